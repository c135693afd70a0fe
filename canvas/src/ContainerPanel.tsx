// A container's states and grants.

import { useEditor } from "./editor";
import { Choice, Labelled, TextField } from "./Fields";
import type { Container, Level, StateKey } from "./types";

export function ContainerPanel({
  container: shown,
  level,
}: {
  container: Container;
  level: Level;
}) {
  const [editor, container] = [useEditor(), shown.id];
  const own = (key: "id" | "label") => (value: string) =>
    editor.edit({ kind: "container", container, key, value });
  const change = (state: string, key: StateKey | "add" | "remove", value?: string) =>
    editor.edit({ kind: "state", container, state, key, value });
  return (
    <>
      <h5>{shown.label || container}</h5>
      {!shown.declared && <small>This graph does not declare it. A nodeset may own it.</small>}
      {shown.declared && (
        <>
          <div className="row">
            <TextField label="Id" value={container} commit={own("id")} />
            <TextField label="Label" value={shown.label} commit={own("label")} />
          </div>
          <h6>States</h6>
          {shown.states.map((state, row) => {
            const of = (key: StateKey, label: string) => ({
              id: `${key} of state ${row}`,
              label,
              value: state[key],
              commit: (value: string) => change(state.name, key, value),
            });
            return (
              // biome-ignore lint/suspicious/noArrayIndexKey: a renamed state must keep the focus
              <div className="entry" key={row}>
                <div className="row">
                  <TextField bare {...of("name", "State name")} />
                  <button
                    type="button"
                    aria-label={`Remove ${state.name}`}
                    onClick={() => change(state.name, "remove")}
                  >
                    ×
                  </button>
                </div>
                <div className="row">
                  <Labelled label="Reducer">
                    <Choice {...of("type", "Reducer")} options={level.choices.type} />
                  </Labelled>
                  <Labelled label="Lifetime">
                    <Choice {...of("lifetime", "Lifetime")} options={level.choices.lifetime} />
                  </Labelled>
                </div>
                {state.lifetime === "custom" && <TextField {...of("reset_on", "Cleared on")} />}
                <div className="row">
                  <TextField {...of("value_type", "Value type")} />
                  <TextField {...of("config", "Config")} />
                </div>
              </div>
            );
          })}
          <button type="button" onClick={() => change("state", "add")}>
            Add a state
          </button>
        </>
      )}
      <h6>Granted to</h6>
      {shown.granted.map((node) => (
        <div className="row" key={node}>
          <span>{node}</span>
          <button
            type="button"
            aria-label={`Revoke ${node}`}
            onClick={() => editor.edit({ kind: "remove", grants: [[node, container]] })}
          >
            ×
          </button>
        </div>
      ))}
      <small>Drag from the container's dot to a node to grant it.</small>
    </>
  );
}
