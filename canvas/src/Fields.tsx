// Inputs that write only what the user has changed, and only when the user is done with them.

import { createContext, type KeyboardEvent, useContext, useEffect, useRef, useState } from "react";
import { useEditor } from "./editor";
import { useKept } from "./kept";
import type { PortEntry, Setting } from "./types";

type Commit<Value> = (value: Value) => Promise<boolean>;
type TextProps = {
  /** Tells it from the pane's other fields, if its label does not. */
  id?: string;
  label: string;
  value: string;
  commit: Commit<string>;
  placeholder?: string;
  rows?: number;
  bare?: boolean;
  code?: boolean;
};

/** Text that the graph does not hold, the value that it was typed over, and why it was refused. */
type Typed = { text: string; base: string; refusal?: string };

/** Names the graph, the level and the selection whose fields these are. */
export const FieldScope = createContext("");
export const useFieldKey = (name: string) => `${useContext(FieldScope)} ${name}`;

export function TextField({ id, label, value, commit, placeholder, rows, bare, code }: TextProps) {
  const editor = useEditor();
  const [typed, setTyped, now] = useKept<Typed>(sessionStorage, useFieldKey(id ?? label));
  const sending = useRef<{ sent: Typed; refusal: Promise<string> } | null>(null);

  async function send(sent: Typed) {
    const done = (sent.text === value && !sending.current) || (await commit(sent.text));
    const refusal = done ? "" : editor.state.notice?.text || `${label} was refused.`;
    // Text that is refused stays, to be corrected.
    if (now.value === sent) setTyped(done ? null : { ...sent, refusal });
    return refusal;
  }

  async function apply(again = false) {
    const sent = now.value;
    if (!sent) return "";
    if (sent.refusal && !again) return sent.refusal;
    if (sending.current?.sent !== sent) sending.current = { sent, refusal: send(sent) };
    const refusal = await sending.current.refusal;
    if (sending.current?.sent === sent) sending.current = null;
    return refusal;
  }

  const latest = useRef({ apply, value });
  useEffect(() => {
    latest.current = { apply, value };
  });
  // biome-ignore lint/correctness/useExhaustiveDependencies: only for text kept from an earlier page
  useEffect(() => {
    if (typed?.text === value) setTyped(null);
    else if (typed && typed.base !== value)
      setTyped({ ...typed, refusal: `${label} has changed since. Enter applies your text.` });
    // A refusal may have passed, as when the dashboard was away. Another's value is left alone.
    const field = { apply: () => latest.current.apply(now.value?.base === latest.current.value) };
    editor.fields.add(field);
    return () => {
      editor.fields.delete(field);
      // The panel may go before the field loses the focus.
      latest.current.apply();
    };
  }, []);

  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Enter" && (!rows || event.ctrlKey || event.metaKey)) apply(true);
    if (event.key === "Escape") setTyped(null);
  }

  const shared = {
    "aria-label": label,
    "aria-invalid": !!typed?.refusal,
    className: `${code ? "code" : ""} ${typed ? "typed" : ""}`,
    title: typed ? (typed.refusal ?? "Not applied yet") : undefined,
    value: typed?.text ?? value,
    placeholder,
    spellCheck: false,
    onChange: (event: { target: { value: string } }) =>
      setTyped({ text: event.target.value, base: value }),
    onKeyDown,
    onBlur: () => apply(),
  };
  const input = rows ? <textarea rows={rows} {...shared} /> : <input {...shared} />;
  if (bare) return input;
  return (
    <Labelled label={label}>
      {input}
      {typed?.refusal && <small className="error-text">{typed.refusal}</small>}
    </Labelled>
  );
}

export function Labelled({ label, children }: { label: string; children: React.ReactNode }) {
  return (
    <div className="field">
      <span>{label}</span>
      {children}
    </div>
  );
}

type NumberProps = Omit<TextProps, "value" | "commit"> & {
  value: unknown;
  commit: Commit<number | null>;
};

export function NumberField({ value, commit, ...rest }: NumberProps) {
  const editor = useEditor();
  async function parsed(text: string) {
    const number = text.trim() ? Number(text) : null;
    if (number === null || Math.abs(number) <= Number.MAX_SAFE_INTEGER) return commit(number);
    editor.tell(`${rest.label}: '${text}' is not a number, such as 3 or 0.25.`);
    return false;
  }
  return <TextField {...rest} value={String(value ?? "")} commit={parsed} />;
}

type ChoiceProps = { label: string; value: string; options: string[]; commit: Commit<string> };

export function Choice({ label, value, options, commit }: ChoiceProps) {
  return (
    <select aria-label={label} value={value} onChange={(event) => commit(event.target.value)}>
      {[...new Set([...options, value])].map((option) => (
        <option key={option}>{option}</option>
      ))}
    </select>
  );
}

export function Toggle({
  label,
  on,
  commit,
}: {
  label: string;
  on: boolean;
  commit: Commit<boolean>;
}) {
  // Shown at once, or a second click before the answer would ask for the same again.
  const [wanted, setWanted] = useState<boolean | null>(null);
  async function onChange({ target: { checked } }: { target: { checked: boolean } }) {
    setWanted(checked);
    await commit(checked);
    setWanted((now) => (now === checked ? null : now));
  }
  return (
    <label className="toggle">
      <input type="checkbox" checked={wanted ?? on} onChange={onChange} />
      {label}
    </label>
  );
}

type SettingProps = { setting: Setting; wireTypes: string[]; commit: Commit<unknown> };

export function SettingField({ setting, wireTypes, commit }: SettingProps) {
  const { label, widget, value, placeholder } = setting;
  const id = `setting ${setting.name}`;
  const shown = value ?? setting.default;
  switch (widget) {
    case "toggle":
      return <Toggle label={label} on={!!shown} commit={commit} />;
    case "text":
    case "textarea": {
      const rows = widget === "textarea" ? 5 : undefined;
      return (
        <TextField {...{ id, label, placeholder, rows, commit }} value={String(shown ?? "")} />
      );
    }
    case "number":
      return <NumberField {...{ id, label, placeholder, value, commit }} />;
    case "slider":
      return <Slider setting={setting} commit={commit} />;
    case "select":
      return <Select setting={setting} commit={commit} />;
    case "ports":
      return <PortList {...{ setting, wireTypes, commit }} />;
    case "label":
      return <small>{`${label} ${setting.default ?? ""}`}</small>;
    default:
      return <small>{label} is in the JSON below, since its field cannot show this value.</small>;
  }
}

function Slider({ setting, commit }: Omit<SettingProps, "wireTypes">) {
  const { label, value, placeholder } = setting;
  const [held, setHeld] = useState<number | null>(null);
  const unsent = useRef(false);
  async function release() {
    if (!unsent.current) return;
    unsent.current = false;
    await commit(held);
    setHeld((now) => (now === held ? null : now));
  }
  return (
    <Labelled label={label}>
      <div className="row">
        <input
          type="range"
          aria-label={`${label}, slider`}
          min={setting.min ?? 0}
          max={setting.max ?? 1}
          step={setting.step}
          value={held ?? Number(value ?? setting.default)}
          onChange={(event) => {
            unsent.current = true;
            setHeld(Number(event.target.value));
          }}
          onPointerUp={release}
          onKeyUp={release}
        />
        <NumberField
          bare
          id={`setting ${setting.name}`}
          {...{ label, placeholder, commit }}
          value={held ?? value}
        />
      </div>
    </Labelled>
  );
}

function Select({ setting, commit }: Omit<SettingProps, "wireTypes">) {
  const { label, value, placeholder } = setting;
  const options: Setting["choices"] = [
    [null, placeholder && `(${placeholder})`],
    ...setting.choices,
  ];
  const found = () => options.findIndex(([choice]) => String(choice) === String(value));
  if (found() < 0) options.push([value, `${value} (not a declared choice)`]);
  return (
    <Labelled label={label}>
      <select
        aria-label={label}
        value={found()}
        onChange={(e) => commit(options[Number(e.target.value)]?.[0])}
      >
        {options.map(([choice, text], number) => (
          <option key={`${choice} ${text}`} value={number}>
            {text}
          </option>
        ))}
      </select>
    </Labelled>
  );
}

function PortList({ setting, wireTypes, commit }: SettingProps) {
  const ports = (setting.value ?? []) as PortEntry[];
  // With the changes that are on their way, which the next one must not undo.
  const sent = useRef<PortEntry[] | null>(null);
  async function write(change: (now: PortEntry[]) => PortEntry[]) {
    const next = change(sent.current ?? ports);
    sent.current = next;
    const done = await commit(next);
    if (sent.current === next) sent.current = null;
    return done;
  }
  const set = (name: string, keys: Partial<PortEntry>) =>
    write((now) => now.map((port) => (port.name === name ? { ...port, ...keys } : port)));
  function withAnother(now: PortEntry[]): PortEntry[] {
    let number = now.length + 1;
    while (now.some((port) => port.name === `port_${number}`)) number++;
    return [...now, { name: `port_${number}`, wire_type: "ANY" }];
  }
  return (
    <Labelled label={setting.label}>
      {ports.map(({ name, wire_type, required, persist }, row) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: a renamed port must keep the focus
        <div className="entry" key={row}>
          <div className="row">
            <TextField
              bare
              id={`port ${row} of ${setting.name}`}
              label="Port name"
              value={name ?? ""}
              commit={(to) => set(name, { name: to })}
            />
            <Choice
              label={`Type of ${name}`}
              value={wire_type ?? ""}
              options={wireTypes}
              commit={(to) => set(name, { wire_type: to })}
            />
            <button
              type="button"
              aria-label={`Remove ${name}`}
              onClick={() => write((now) => now.filter((port) => port.name !== name))}
            >
              ×
            </button>
          </div>
          <div className="row">
            <Toggle label="required" on={!!required} commit={(on) => set(name, { required: on })} />
            {setting.persists !== null && (
              <Toggle
                label="persists"
                on={persist ?? setting.persists}
                commit={(on) => set(name, { persist: on })}
              />
            )}
          </div>
        </div>
      ))}
      <button type="button" onClick={() => write(withAnother)}>
        Add a port
      </button>
    </Labelled>
  );
}
