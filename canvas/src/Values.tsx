// What a port carried, and what a node shows of it.

import type { Call, Display, NodeValues, Value } from "./types";

export function ValueView({ value }: { value: Value }) {
  if (value.pictures.length) {
    return (
      <div className="pictures">
        {[...new Set(value.pictures)].map((address) => (
          <img key={address} src={address} alt="" draggable={false} />
        ))}
      </div>
    );
  }
  if (value.layers.some(([, points]) => points.length)) return <Points layers={value.layers} />;
  const rows = Object.entries(value.table);
  if (!rows.length) return <div className="text">{value.text}</div>;
  return (
    <dl className="numbers">
      {rows.map(([name, text]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{text}</dd>
        </div>
      ))}
    </dl>
  );
}

/** What a firing printed and logged. */
export function Logged({ values: { printed, log } }: { values: NodeValues }) {
  return (
    <>
      {printed && (
        <div>
          <small>printed</small>
          <div className="text">{printed}</div>
        </div>
      )}
      <LoggedRows rows={log} />
    </>
  );
}

export function LoggedRows({ rows }: { rows: NodeValues["log"] }) {
  return rows.map(([key, value], row) => (
    // biome-ignore lint/suspicious/noArrayIndexKey: rows hold no state, and may be equal
    <div key={row}>
      <small>{key}, logged</small>
      <ValueView value={value} />
    </div>
  ));
}

/** A node's latest model calls: what was new in each, and the reply. */
export function Conversation({ calls }: { calls: Call[] }) {
  return (
    <details open className="values conversation">
      <summary>Its conversation</summary>
      {calls.map((call) => (
        <section key={call.number}>
          <small>
            <b>Step {call.step}</b> {call.about}
          </small>
          {call.turns.map((turn, row) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: rows hold no state, and may be equal
            <div key={row} className={`turn turn-${turn.kind}`}>
              <small>{turn.title}</small>
              <div className="text">{turn.text}</div>
              {turn.pictures.length > 0 && <ValueView value={{ ...turn, table: {}, layers: [] }} />}
            </div>
          ))}
        </section>
      ))}
    </details>
  );
}

export function DisplayView({ display, values }: { display: Display; values: Value[] }) {
  return (
    <div className={`display nowheel kind-${display.kind}`} style={{ height: display.height }}>
      <div>
        {display.label && <small>{display.label}</small>}
        {values.map((value, row) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: rows hold no state, and may be equal
          <ValueView key={row} value={value} />
        ))}
      </div>
    </div>
  );
}

function Points({ layers }: { layers: Value["layers"] }) {
  const all = layers.flatMap(([, points]) => points);
  const [xs, ys] = [all.map(([x]) => x), all.map(([, y]) => y)];
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  const [width, height] = [Math.max(...xs) - left, Math.max(...ys) - top];
  const margin = Math.max(width, height, 1) / 12;
  const box = [left - margin, top - margin, width + 2 * margin, height + 2 * margin];
  return (
    <svg className="points" viewBox={box.join(" ")} role="img" aria-label="Points from above">
      {layers
        .filter(([, points]) => points.length)
        .map(([colour, points]) => (
          <path key={colour} stroke={colour} d={points.map(([x, y]) => `M${x} ${y}h0`).join("")} />
        ))}
    </svg>
  );
}
