// Draws a table of links. It is called again with new data, and then keeps the rows' elements, so
// that a click, the focus and the scroll position all survive a refresh.
const ROWS_AT_ONCE = 200;
const collator = new Intl.Collator("en", { numeric: true });
const isEmpty = (value) => value === null || value === "";
// A row without a link has "#" and its place, which only tells it from the others.
const leadsOn = (link) => !link.startsWith("#");
const shown = (value) => String(typeof value === "number" ? +value.toPrecision(Number.isInteger(value) ? 21 : 4) : (value ?? ""));

function sorted(rows, column, sign) {
  return rows.toSorted(({ cells: { [column]: a } }, { cells: { [column]: b } }) => {
    if (isEmpty(a) || isEmpty(b)) return isEmpty(a) - isEmpty(b);
    return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  });
}

function resize(row, count, makeCell) {
  while (row.children.length > count) row.lastChild.remove();
  while (row.children.length < count) row.append(makeCell());
}

function cell(outer, inner) {
  const element = document.createElement(outer);
  element.append(document.createElement(inner));
  return element;
}

function fill(row, { link, cells }) {
  resize(row, cells.length, () => cell("td", "a"));
  cells.forEach((value, column) => {
    const [anchor, text] = [row.children[column].firstChild, shown(value)];
    if (anchor.textContent !== text) anchor.textContent = text;
    // One stop of the Tab key for each row.
    if (leadsOn(link)) Object.assign(anchor, { href: link, tabIndex: column ? -1 : 0, draggable: false });
    anchor.title = text.length > 25 ? text : "";
    anchor.className = typeof value === "number" ? "number" : "";
  });
}

export default function ({ data, parentElement }) {
  const [box, head, body] = [".rows", "thead tr", "tbody"].map((name) => parentElement.querySelector(name));
  // The tab remembers it, so that Back finds the table as it was left.
  const memory = `table ${data.name}`;
  let order = JSON.parse(sessionStorage.getItem(memory)) ?? {};
  let count = Math.max(ROWS_AT_ONCE, body.children.length);

  function draw() {
    resize(head, data.headings.length, () => cell("th", "button"));
    data.headings.forEach((heading, column) => {
      const [th, sign] = [head.children[column], order.heading === heading ? order.sign : 0];
      th.ariaSort = ["descending", "none", "ascending"][sign + 1];
      th.firstChild.textContent = heading;
      th.firstChild.onclick = () => {
        order = sign < 0 ? {} : { heading, sign: sign ? -1 : 1 };
        sessionStorage.setItem(memory, JSON.stringify(order));
        [count, box.scrollTop] = [ROWS_AT_ONCE, 0];
        draw();
      };
    });
    const column = data.headings.indexOf(order.heading);
    const rows = (column < 0 ? data.rows : sorted(data.rows, column, order.sign)).slice(0, count);
    const elements = new Map([...body.children].map((row) => [row.dataset.link, row]));
    const links = new Set(rows.map((row) => row.link));
    for (const [link, element] of elements) if (!links.has(link)) element.remove();
    let next = body.firstChild;
    for (const row of rows) {
      const element = elements.get(row.link) ?? document.createElement("tr");
      element.dataset.link = row.link;
      element.ariaCurrent = String(row.link === data.current);
      fill(element, row);
      if (element === next) next = next.nextSibling;
      else body.insertBefore(element, next);
    }
  }

  box.style.setProperty("--in-view", data.inView);
  box.onscroll = () => {
    if (count < data.rows.length && box.scrollTop + 3 * box.clientHeight > box.scrollHeight) {
      count += ROWS_AT_ONCE;
      draw();
    }
  };
  draw();
}
