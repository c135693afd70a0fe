// A modal form. A refusal shows in it, since it covers the page's own notices.

import { type ReactNode, useEffect, useRef, useState } from "react";
import { useEditor } from "./editor";

type Props = {
  title: string;
  action: string;
  /** Gives whether the dialog is done with. */
  submit?: (form: FormData) => Promise<boolean>;
  close: () => void;
  wide?: boolean;
  /** A further button. */
  aside?: ReactNode;
  children: ReactNode;
};

export function Dialog({ title, action, submit, close, wide, aside, children }: Props) {
  const [editor, dialog] = [useEditor(), useRef<HTMLDialogElement>(null)];
  const [refusal, setRefusal] = useState("");
  const [busy, setBusy] = useState(false);
  useEffect(() => dialog.current?.showModal(), [dialog]);

  async function send(form: FormData) {
    setBusy(true);
    if (await submit?.(form)) return close();
    setRefusal(editor.state.notice?.text ?? "");
    editor.tell("");
    setBusy(false);
  }

  return (
    <dialog ref={dialog} aria-label={title} className={wide ? "wide" : ""} onClose={close}>
      <form
        onKeyDown={(event) => {
          if (!submit || event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
          event.preventDefault();
          if (!busy) event.currentTarget.requestSubmit();
        }}
        onSubmit={(event) => {
          event.preventDefault();
          send(new FormData(event.currentTarget));
        }}
      >
        <h5>{title}</h5>
        {children}
        {refusal && <div className="fault error">{refusal}</div>}
        <div className="row buttons">
          {aside}
          <button type="button" onClick={close}>
            Close
          </button>
          {submit && (
            <button type="submit" className="primary" disabled={busy}>
              {action}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}
