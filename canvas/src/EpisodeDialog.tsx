// The env's own form for choosing the episode that Play begins. Each change takes effect at once.

import { useEffect, useRef, useState } from "react";
import { Dialog } from "./Dialog";
import { useEditor } from "./editor";
import { Labelled } from "./Fields";
import { call, explained } from "./server";
import type { EpisodeForm, FormField } from "./types";

type Props = {
  graph: string;
  /** Runs a request after those before it, and before a Play that follows. */
  inTurn: (task: () => Promise<unknown>) => void;
  close: () => void;
};

export function EpisodeDialog({ graph, inTurn, close }: Props) {
  const editor = useEditor();
  const [form, setForm] = useState<EpisodeForm | null>(null);
  const [refusal, setRefusal] = useState("");
  const isOpen = useRef(true);

  useEffect(() => {
    editor
      .settled()
      .then(() => call<EpisodeForm>("episodes", { graph }))
      .then(setForm, (error) => setRefusal(explained(error)));
    return () => {
      isOpen.current = false;
    };
  }, [editor, graph]);

  function change(what: object) {
    inTurn(async () => {
      try {
        setForm(await call<EpisodeForm>("episodes/choose", { env: form?.env, ...what }));
        setRefusal("");
      } catch (error) {
        if (isOpen.current) setRefusal(explained(error));
        else editor.tell(explained(error));
      }
    });
  }

  return (
    <Dialog title="Choose an episode" action="" close={close}>
      {!form && !refusal && <small>Loading the graph's nodesets…</small>}
      {form?.fields.map((field) => (
        <Labelled key={field.name} label={field.label}>
          <Input field={field} set={(value) => change({ field: field.name, value })} />
        </Labelled>
      ))}
      {Object.entries(form?.actions ?? {}).map(([action, label]) => (
        <button type="button" key={action} onClick={() => change({ action })}>
          {label}
        </button>
      ))}
      {form?.instruction && <div className="text">{form.instruction}</div>}
      {form?.message && <div className="fault warning">{form.message}</div>}
      {refusal && <div className="fault error">{refusal}</div>}
    </Dialog>
  );
}

function Input({ field, set }: { field: FormField; set: (value: unknown) => void }) {
  const { label, kind, choices } = field;
  const shown = String(field.value ?? "");
  if (kind === "select") {
    const row = choices.findIndex(([value]) => String(value) === shown);
    return (
      <select
        aria-label={label}
        value={row}
        onChange={({ target }) => set(choices[Number(target.value)]?.[0])}
      >
        {row < 0 && <option value={-1}>{shown}</option>}
        {choices.map(([, text], place) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: a value may be of any type
          <option key={place} value={place}>
            {text}
          </option>
        ))}
      </select>
    );
  }
  function commit(text: string) {
    const isNumber = kind !== "text" && text.trim() && Number.isFinite(Number(text));
    if (text !== shown) set(isNumber ? Number(text) : text);
  }
  return (
    <input
      key={shown}
      aria-label={label}
      defaultValue={shown}
      onBlur={({ target }) => commit(target.value)}
      onKeyDown={({ key, currentTarget }) => key === "Enter" && currentTarget.blur()}
    />
  );
}
