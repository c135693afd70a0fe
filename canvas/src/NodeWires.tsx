// In a node's pane: where each input comes from, and where each output goes.

import { useEditor } from "./editor";
import type { Card, Port, Shown } from "./types";

type Props = { card: Card; shown: Shown; reveal: (nodes: string[]) => void };

export function NodeWires({ card, shown, reveal }: Props) {
  const editor = useEditor();
  const row = (port: Port, here: "source" | "target") => {
    // The level lists the wires in the order in which a LIST input gets their values.
    const wires = shown.level.wires.filter(
      (wire) => wire[here][0] === card.id && wire[here][1] === port.name,
    );
    const isInput = here === "target";
    const List = isInput && port.is_list && wires.length > 1 ? "ol" : "ul";
    return (
      <div key={port.name} className="wired" style={{ borderColor: port.colour }}>
        <span>{port.name}</span>
        <List aria-label={`${isInput ? "Sources" : "Targets"} of ${port.name}`}>
          {wires.map(({ key, source, target }) => {
            const other = isInput ? source : target;
            return (
              <li key={key}>
                <div className="row">
                  <button type="button" className="link" onClick={() => reveal([other[0]])}>
                    {other.join(".")}
                  </button>
                  <button
                    type="button"
                    className="link"
                    title="Remove the wire"
                    aria-label={`Remove the wire ${source.join(".")} → ${target.join(".")}`}
                    disabled={shown.read_only}
                    onClick={() => editor.edit({ kind: "remove", wires: [key] })}
                  >
                    ×
                  </button>
                </div>
              </li>
            );
          })}
        </List>
        {!wires.length && <small>not wired</small>}
      </div>
    );
  };
  return (
    <>
      {card.inputs.length > 0 && (
        <details open>
          <summary>Inputs come from</summary>
          {card.inputs.map((port) => row(port, "target"))}
        </details>
      )}
      {card.outputs.length > 0 && (
        <details>
          <summary>Outputs go to</summary>
          {card.outputs.map((port) => row(port, "source"))}
        </details>
      )}
    </>
  );
}
