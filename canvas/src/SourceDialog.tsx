// A node's class, its helpers and its file's globals.

import { useEffect, useState } from "react";
import { Dialog } from "./Dialog";
import { useEditor } from "./editor";
import { Labelled } from "./Fields";
import { call, explained } from "./server";
import type { SourceText } from "./types";

export function SourceDialog({ nodeType, close }: { nodeType: string; close: () => void }) {
  const editor = useEditor();
  const [source, setSource] = useState<SourceText | null>(null);
  const [why, setWhy] = useState("");
  useEffect(() => {
    const request = { ...editor.place, node_type: nodeType };
    call<SourceText>("source", request).then(setSource, (error) => setWhy(explained(error)));
  }, [editor, nodeType]);

  async function save(form: FormData) {
    const segments = source?.segments.map((part) => ({
      ...part,
      text: form.get(`${part.start_line}`),
    }));
    try {
      await call("source/save", { ...source, segments });
    } catch (error) {
      editor.tell(explained(error));
      return false;
    }
    editor.tell(`Saved ${source?.file}.`, false);
    editor.refresh();
    return true;
  }

  const editable = source && !source.why_read_only;
  return (
    <Dialog
      wide
      title={`Source of ${nodeType}`}
      action="Save source"
      submit={editable ? save : undefined}
      close={close}
    >
      <small>{source ? `${source.file} ${source.why_read_only}` : why}</small>
      {source?.segments.map(({ kind, name, start_line, end_line, text }) => {
        const label = `${kind === "globals" ? name : `${kind} ${name}`}, lines ${start_line} to ${end_line}`;
        return (
          <Labelled key={start_line} label={label}>
            <textarea
              className="code"
              aria-label={label}
              name={`${start_line}`}
              rows={Math.min(end_line - start_line + 2, 26)}
              defaultValue={text}
              readOnly={!editable}
              spellCheck={false}
            />
          </Labelled>
        );
      })}
    </Dialog>
  );
}
