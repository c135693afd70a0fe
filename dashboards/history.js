// Mends two ways in which Streamlit writes the browser's history.
export default function () {
  const { pushState, replaceState } = History.prototype;
  let left = null;
  const note = ({ target }) => {
    left = target.closest?.("a") ? new URL(location.href) : null;
  };
  addEventListener("click", note, true);
  history.pushState = (state, title, address) => {
    const stays = new URL(address, location.href).pathname === location.pathname;
    // It adds a step for each parameter that a page writes, so Back would not leave the page.
    if (stays && !location.pathname.endsWith("/graph")) {
      return replaceState.call(history, state, title, address);
    }
    // It drops a page's filters from the address just before it leaves that page.
    if (!stays && left?.pathname === location.pathname) replaceState.call(history, null, "", left);
    left = null;
    pushState.call(history, state, title, address);
  };
  return () => removeEventListener("click", note, true);
}
