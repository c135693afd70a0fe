// Python in CodeMirror.

import { indentWithTab } from "@codemirror/commands";
import { python } from "@codemirror/lang-python";
import { indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorState } from "@codemirror/state";
import { keymap, lineNumbers } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { basicSetup, EditorView } from "codemirror";
import { useEffect, useEffectEvent, useRef } from "react";
import "./code.css";

type Props = {
  label: string;
  /** What it starts with. To replace the text, give the editor a new key. */
  text: string;
  firstLine?: number;
  /** Without this, it is read-only. */
  onChange?: (text: string) => void;
};

export function CodeEditor({ label, text, firstLine = 1, onChange }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const changed = useEffectEvent((now: string) => onChange?.(now));
  const open = useEffectEvent(
    () =>
      new EditorView({
        parent: host.current ?? undefined,
        doc: text,
        extensions: [
          basicSetup,
          python(),
          indentUnit.of(/^\t/m.test(text) ? "\t" : "    "),
          keymap.of([indentWithTab]),
          syntaxHighlighting(classHighlighter),
          lineNumbers({ formatNumber: (line) => String(line + firstLine - 1) }),
          EditorState.readOnly.of(!onChange),
          EditorView.contentAttributes.of({ "aria-label": label }),
          EditorView.updateListener.of((update) => {
            if (update.docChanged) changed(update.state.doc.toString());
          }),
        ],
      }),
  );
  useEffect(() => {
    const view = open();
    return () => view.destroy();
  }, []);
  return <div ref={host} className="code-editor" />;
}
