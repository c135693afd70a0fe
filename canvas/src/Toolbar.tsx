// Choosing, making and saving graphs.

import { useReactFlow } from "@xyflow/react";
import { useCallback, useEffect, useState } from "react";
import { Dialog } from "./Dialog";
import { useEditor } from "./editor";
import { Labelled } from "./Fields";
import { FIT } from "./Surface";
import { call, explained } from "./server";
import type { Library, Shown } from "./types";

export function Toolbar({ shown }: { shown: Shown | null }) {
  const editor = useEditor();
  const [library, setLibrary] = useState<Library>({ graphs: [], unsaved: [], envs: [] });
  const [creating, setCreating] = useState(false);
  const name = shown && !shown.read_only ? shown.graph : "";
  const isUnsaved = (graph: string) =>
    graph === name ? shown?.changed : library.unsaved.includes(graph);
  const list = useCallback(() => {
    call<Library>("library").then(setLibrary, (error) => editor.tell(explained(error)));
  }, [editor]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: a new name changes the list
  useEffect(list, [list, name, creating]);

  return (
    <header className="toolbar">
      <select
        aria-label="Graph"
        value={name}
        onFocus={list}
        onChange={(event) => editor.open(event.target.value)}
      >
        {[...new Set([...library.graphs, name])].map((graph) => (
          <option key={graph} value={graph} disabled={!graph}>
            {graph || (shown ? `${shown.graph}, as it was played` : "Choose a graph")}
            {graph && isUnsaved(graph) ? " ● unsaved" : ""}
          </option>
        ))}
      </select>
      <button type="button" onClick={() => setCreating(true)}>
        New
      </button>
      {shown && !shown.read_only && <EditingTools shown={shown} />}
      {creating && (
        <Dialog
          title="New graph"
          action="Create"
          submit={(form) => editor.create(String(form.get("name")), String(form.get("env")))}
          close={() => setCreating(false)}
        >
          <Labelled label="Name">
            <input name="name" aria-label="Name" required placeholder="my_agent" />
          </Labelled>
          <Labelled label="Start with">
            <select name="env" aria-label="Start with">
              <option value="">An empty canvas</option>
              {library.envs.map((env) => (
                <option key={env} value={env}>
                  A loop for {env}
                </option>
              ))}
            </select>
          </Labelled>
        </Dialog>
      )}
    </header>
  );
}

function EditingTools({ shown }: { shown: Shown }) {
  const [editor, flow] = [useEditor(), useReactFlow()];
  const [dialog, setDialog] = useState<"save" | "discard" | null>(null);
  const close = () => setDialog(null);
  const isInside = shown.level.inside.length > 0;

  async function arrange() {
    await editor.edit({ kind: "arrange" });
    requestAnimationFrame(() => flow.fitView(FIT));
  }

  return (
    <>
      <button
        type="button"
        title="Ctrl+S"
        className={shown.changed ? "primary" : ""}
        onClick={() => editor.save()}
      >
        Save
      </button>
      <button type="button" onClick={() => setDialog("save")}>
        Save as
      </button>
      <span className="gap" />
      <button
        type="button"
        title="Ctrl+Z"
        disabled={!shown.can_undo}
        onClick={() => editor.edit({ kind: "undo" })}
      >
        Undo
      </button>
      <button
        type="button"
        title="Ctrl+Shift+Z"
        disabled={!shown.can_redo}
        onClick={() => editor.edit({ kind: "redo" })}
      >
        Redo
      </button>
      <button type="button" onClick={arrange}>
        Auto layout
      </button>
      {shown.has_file && (
        <button
          type="button"
          title="Read the file again. Undo brings your changes back."
          onClick={() => editor.edit({ kind: "revert" })}
        >
          Reload file
        </button>
      )}
      {shown.changed && (
        <button type="button" onClick={() => setDialog("discard")}>
          Discard
        </button>
      )}
      <small>
        {shown.changed && "Unsaved changes."} {shown.outdated && "The file has changed too."}
      </small>
      {shown.warning && <small className="fault warning">{shown.warning}</small>}
      {dialog === "discard" && (
        <Dialog
          title={`Discard the draft of ${shown.graph}?`}
          action="Discard it"
          submit={() => editor.discard()}
          close={close}
        >
          {shown.has_file
            ? "Your unsaved changes are lost. The file stays as it is."
            : "It has no file, so all of it is lost."}
        </Dialog>
      )}
      {dialog === "save" && (
        <Dialog
          title="Save as"
          action="Save to the workspace"
          submit={(form) => editor.save(String(form.get("name")), String(form.get("kind")))}
          close={close}
        >
          <Labelled label="Name">
            <input name="name" aria-label="Name" required />
          </Labelled>
          <Labelled label="Kind">
            <select name="kind" aria-label="Kind" defaultValue={isInside ? "node" : "graph"}>
              <option value="graph">A graph: the whole of it</option>
              <option value="node">A graph node: the level that is open</option>
            </select>
          </Labelled>
          <small>A graph node appears in the list of nodes, to be added to any graph.</small>
        </Dialog>
      )}
    </>
  );
}
