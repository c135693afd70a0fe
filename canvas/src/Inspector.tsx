// The panel on the right: the selected node or container, else the graph itself.

import { Fragment, useContext, useRef } from "react";
import { ContainerPanel } from "./ContainerPanel";
import { useEditor } from "./editor";
import { FieldScope, NumberField, SettingField, TextField, Toggle } from "./Fields";
import { NodeWires } from "./NodeWires";
import { MomentContext } from "./run";
import { SourceButton } from "./SourceDialog";
import { entry } from "./server";
import type { Card, Fault, GraphSettings, Level, Selection, Shown } from "./types";
import { Conversation, Logged, LoggedRows, ValueView } from "./Values";

type Props = { shown: Shown; selection: Selection; reveal: (nodes: string[]) => void };

export function Inspector({ shown, selection: chosen, ...rest }: Props) {
  const editor = useEditor();
  const followed = ({ nodes, containers }: Selection) => ({
    nodes: nodes.map((id) => editor.idNow("node", id)),
    containers: containers.map((id) => editor.idNow("container", id)),
  });
  const scopeOf = (selection: Selection) =>
    JSON.stringify([shown.graph, shown.level.inside, followed(selection)]);
  const selection = { ...chosen, ...followed(chosen) };
  // Another selection gets a new pane. A rename keeps it, and with it the focus.
  const pane = useRef({ selection, key: 0 }).current;
  if (scopeOf(pane.selection) !== scopeOf(selection)) pane.key++;
  pane.selection = selection;
  return (
    <FieldScope key={pane.key} value={scopeOf(selection)}>
      <Pane {...{ shown, selection, ...rest }} />
    </FieldScope>
  );
}

function Pane({ shown, selection, reveal }: Props) {
  const { level } = shown;
  const editor = useEditor();
  const { nodes, containers, wires, grants } = selection;
  const count = nodes.length + containers.length || wires.length + grants.length;
  const card = count === 1 && level.cards.find(({ id }) => id === nodes[0]);
  const container = count === 1 && level.containers.find(({ id }) => id === containers[0]);
  const wire = count === 1 && level.wires.find(({ key }) => key === wires[0]);
  return (
    <aside className="inspector">
      {card && <NodePanel card={card} shown={shown} reveal={reveal} />}
      <fieldset disabled={shown.read_only}>
        {container && <ContainerPanel container={container} level={level} />}
        {count > 0 && !card && !container && (
          <h5>
            {wire ? `${wire.source.join(".")} → ${wire.target.join(".")}` : `${count} selected`}
          </h5>
        )}
        {count > 0 && (
          <div className="row">
            {nodes.length > 0 && (
              <button
                type="button"
                title="Ctrl+G"
                onClick={() => editor.edit({ kind: "group", nodes })}
              >
                Group
              </button>
            )}
            {level.cards.some(({ id, composite }) => composite && nodes.includes(id)) && (
              <button
                type="button"
                title="Ctrl+Shift+G"
                onClick={() => editor.edit({ kind: "ungroup", nodes })}
              >
                Ungroup
              </button>
            )}
            <button
              type="button"
              title="Delete"
              onClick={() => editor.edit({ kind: "remove", ...selection })}
            >
              Delete
            </button>
          </div>
        )}
      </fieldset>
      {!count && <GraphPanel level={level} readOnly={shown.read_only} reveal={reveal} />}
    </aside>
  );
}

function Faults({ faults, reveal }: { faults: Fault[]; reveal?: Props["reveal"] }) {
  return [...new Map(faults.map((fault) => [fault.message, fault])).values()].map((fault) => (
    <div key={fault.message} className={`fault ${fault.severity}`}>
      {fault.message}{" "}
      {reveal && fault.nodes.length > 0 && (
        <button type="button" className="link" onClick={() => reveal(fault.nodes)}>
          Show
        </button>
      )}
    </div>
  ));
}

function NodePanel({ card, shown, reveal }: { card: Card } & Omit<Props, "selection">) {
  const [editor, node, { level }] = [useEditor(), card.id, shown];
  const values = entry(useContext(MomentContext)?.nodes, node);
  return (
    <>
      <h5>{card.label || node}</h5>
      <small>
        {card.type}. {card.description}
        {!card.declared && "Its type is not available, so its ports are those that its wires name."}
      </small>
      <Faults faults={level.faults.filter((fault) => fault.nodes.includes(node))} />
      {values && (
        <details open className="values">
          <summary>Its firing at step {values.step}</summary>
          {values.error && <div className="fault error">{values.error}</div>}
          <LoggedRows rows={values.shown} />
          {(["inputs", "outputs"] as const).flatMap((side) =>
            Object.entries(values[side]).map(([port, value]) => (
              <div key={`${side} ${port}`}>
                <small>{side === "inputs" ? `${port}, in` : `${port}, out`}</small>
                <ValueView value={value} />
              </div>
            )),
          )}
          <Logged values={values} />
        </details>
      )}
      {values && values.calls.length > 0 && <Conversation calls={values.calls} />}
      <fieldset disabled={shown.read_only}>
        <div className="row">
          <TextField
            label="Id"
            value={node}
            commit={(new_id) => editor.edit({ kind: "rename", node, new_id })}
          />
          <TextField
            label="Label"
            value={card.label}
            commit={(label) => editor.edit({ kind: "label", node, label })}
          />
        </div>
        {card.settings.map((setting, row) => (
          <Fragment key={setting.name}>
            {setting.section && setting.section !== card.settings[row - 1]?.section && (
              <h6>{setting.section}</h6>
            )}
            <SettingField
              setting={setting}
              wireTypes={level.choices.wire_type}
              commit={(value) => editor.edit({ kind: "setting", node, key: setting.name, value })}
            />
          </Fragment>
        ))}
      </fieldset>
      <NodeWires card={card} shown={shown} reveal={reveal} />
      <details open={!card.settings.length && card.config_text !== "{}"}>
        <summary>All keys, as JSON</summary>
        <fieldset disabled={shown.read_only}>
          <TextField
            bare
            code
            label="Config as JSON"
            rows={Math.min(card.config_text.split("\n").length + 2, 18)}
            value={card.config_text}
            commit={(text) => editor.edit({ kind: "config", node, text })}
          />
        </fieldset>
      </details>
      {card.composite ? (
        <button type="button" onClick={() => editor.enter([...level.inside, node])}>
          Open
        </button>
      ) : (
        <SourceButton card={card} />
      )}
    </>
  );
}

function GraphPanel({
  level,
  readOnly,
  reveal,
}: {
  level: Level;
  readOnly: boolean;
  reveal: Props["reveal"];
}) {
  const [editor, { settings }] = [useEditor(), level];
  const set = (key: keyof GraphSettings) => (value: unknown) =>
    editor.edit({ kind: "graph", key, value });
  return (
    <>
      <h5>{level.inside.length ? "This composite" : "This graph"}</h5>
      <fieldset disabled={readOnly}>
        <TextField label="Title" value={settings.name} commit={set("name")} />
        <TextField
          label="Description"
          rows={3}
          value={settings.description}
          commit={set("description")}
        />
        {!level.inside.length && (
          <>
            <div className="row">
              <NumberField
                label="Step budget"
                value={settings.step_budget}
                commit={set("step_budget")}
              />
              <TextField
                label="Split"
                placeholder="The env's"
                value={settings.split}
                commit={(to) => set("split")(to || null)}
              />
            </div>
            <Toggle
              label="It must give metrics"
              on={settings.eval_graph}
              commit={set("eval_graph")}
            />
          </>
        )}
        {Object.entries(level.loose_wires).map(([key, text]) => (
          <button
            type="button"
            key={key}
            onClick={() => editor.edit({ kind: "remove", wires: [key] })}
          >
            Remove the loose wire {text}
          </button>
        ))}
      </fieldset>
      <h6>{level.faults.length ? "Faults" : "No faults"}</h6>
      <Faults faults={level.faults} reveal={reveal} />
    </>
  );
}
