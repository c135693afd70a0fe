// The canvas, as the Graph page mounts it.

import "@xyflow/react/dist/style.css";
import "./panels.css";
import "./drawing.css";
import { ReactFlowProvider } from "@xyflow/react";
import { useEffect, useSyncExternalStore } from "react";
import { createRoot } from "react-dom/client";
import { Editor, EditorContext } from "./editor";
import { Toolbar } from "./Toolbar";
import { Workbench } from "./Workbench";

export function mount(host: HTMLElement): () => void {
  const [root, editor] = [createRoot(host), new Editor()];
  const refresh = () => editor.refresh();
  editor.openFromAddress();
  addEventListener("focus", refresh);
  root.render(
    <EditorContext value={editor}>
      <Canvas editor={editor} />
    </EditorContext>,
  );
  return () => {
    removeEventListener("focus", refresh);
    root.unmount();
  };
}

function Canvas({ editor }: { editor: Editor }) {
  const { shown, notice, waiting } = useSyncExternalStore(editor.subscribe, () => editor.state);
  const isOpen = shown !== null;
  useEffect(() => {
    // With no graph, the notice is all that the page has to say.
    if (!notice || !isOpen) return;
    const timer = setTimeout(() => editor.tell(""), notice.refused ? 15_000 : 4000);
    return () => clearTimeout(timer);
  }, [editor, notice, isOpen]);
  return (
    <div className="agent-canvas" aria-busy={waiting > 0}>
      {/* A new one for each level, or it would fit the view to what it knew of the last. */}
      <ReactFlowProvider
        key={JSON.stringify([shown?.graph, shown?.read_only, shown?.level.inside])}
      >
        <Toolbar shown={shown} />
        <div className="bench">{shown && <Workbench shown={shown} />}</div>
      </ReactFlowProvider>
      {notice && (
        <div role="alert" className={`notice fault ${notice.refused ? "error" : "done"}`}>
          <span>{notice.text}</span>
          <button type="button" aria-label="Dismiss" onClick={() => editor.tell("")}>
            ×
          </button>
        </div>
      )}
    </div>
  );
}
