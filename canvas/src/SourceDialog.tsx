// A node's code, its helpers and its file's globals. What is typed stays until saved or discarded.

import { Fragment, useEffect, useEffectEvent, useState } from "react";
import { CodeEditor } from "./CodeEditor";
import { Dialog } from "./Dialog";
import { useEditor } from "./editor";
import { Labelled, useFieldKey } from "./Fields";
import { useKept } from "./kept";
import { call, entry, explained } from "./server";
import type { Card, SourceText } from "./types";

/** By segment: what was typed, and the file's text that it was typed over. */
type Typed = Record<string, { text: string; base: string }>;
type Props = { card: Card; close: () => void };

export function SourceButton({ card }: { card: Card }) {
  const [open, setOpen] = useKept<true>(sessionStorage, useFieldKey("Source"));
  return (
    <>
      <button type="button" onClick={() => setOpen(true)}>
        Source
      </button>
      {open && <SourceDialog card={card} close={() => setOpen(null)} />}
    </>
  );
}

function SourceDialog({ card, close }: Props) {
  const editor = useEditor();
  const [source, setSource] = useState<SourceText | null>(null);
  const [why, setWhy] = useState("");
  async function read() {
    const request = { ...editor.place, node: card.id, node_type: card.type };
    const found = await call<SourceText>("source", request);
    setSource(found);
    return found;
  }
  const open = useEffectEvent(() => read().catch((error) => setWhy(explained(error))));
  useEffect(() => void open(), []);

  if (source) return <Segments key={source.file} {...{ source, card, read, close }} />;
  return (
    <Dialog wide title={`Source of ${card.type}`} action="" close={close}>
      <small>{why}</small>
    </Dialog>
  );
}

type SegmentsProps = Props & { source: SourceText; read: () => Promise<SourceText> };

function Segments({ source, card, read, close }: SegmentsProps) {
  const editor = useEditor();
  const storedAs = JSON.stringify([source.file, source.title]);
  const [kept, keep, now] = useKept<Typed>(localStorage, storedAs);
  const [discards, setDiscards] = useState(0);
  const parts = named(source);
  const typed = pending(kept, parts);
  const editable = !source.why_read_only;
  const clashes = clashesOf(typed, parts);
  const homeless = Object.entries(typed).filter(([id]) => !parts.some((part) => part.id === id));

  function set(all: Typed) {
    keep(Object.keys(all).length ? all : null);
  }

  function onChange({ id, text: base }: Part, text: string) {
    const before = pending(now.value, parts);
    set(pending({ ...before, [id]: { text, base: entry(before, id)?.base ?? base } }, parts));
  }

  async function save() {
    try {
      // A change elsewhere in the file is no conflict, so the typed text goes into its present form.
      const fresh = await read();
      const present = named(fresh);
      const unseen = ({ id }: Part) => {
        const [was, is] = [parts, present].map((all) => all.find((part) => part.id === id)?.text);
        return entry(typed, id) && was !== is;
      };
      if (parts.some(unseen)) {
        editor.tell(`${source.file} has changed here too. Nothing was saved; your code is kept.`);
        return false;
      }
      const segments = present.flatMap(({ id, ...part }) => {
        const own = entry(typed, id);
        return own ? [{ ...part, text: own.text }] : [];
      });
      await call("source/save", { ...fresh, segments });
    } catch (error) {
      editor.tell(explained(error));
      return false;
    }
    set(Object.fromEntries(homeless));
    editor.tell(`Saved ${source.file}.`, false);
    editor.refresh();
    return true;
  }

  function leave() {
    if (Object.keys(pending(now.value, parts)).length)
      editor.tell(`Your code for ${card.id} is not saved, so it does not play. Source keeps it.`);
    close();
  }

  function discard() {
    keep(null);
    setDiscards(discards + 1);
  }

  return (
    <Dialog
      wide
      title={`Source of ${source.title}`}
      action={clashes.length ? "Save mine over it" : "Save source"}
      submit={editable ? save : undefined}
      close={leave}
      aside={
        Object.keys(typed).length > 0 && (
          <button type="button" onClick={discard}>
            Discard my changes
          </button>
        )
      }
    >
      <small>{`${source.file} ${source.why_read_only}`}</small>
      {parts.map((part) => {
        const label = `${part.title}, lines ${part.start_line} to ${part.end_line}`;
        const own = editable ? entry(typed, part.id) : undefined;
        return (
          <Fragment key={`${discards} ${part.id} ${part.start_line} ${part.text}`}>
            <Labelled label={own ? `${label} (not saved)` : label}>
              <CodeEditor
                label={label}
                text={own?.text ?? part.text}
                firstLine={part.start_line}
                onChange={editable ? (text) => onChange(part, text) : undefined}
              />
            </Labelled>
            {own && clashes.includes(part) && (
              <div className="fault warning field">
                This has changed in the file since you began. The file now has:
                <CodeEditor label="In the file" text={part.text} firstLine={part.start_line} />
              </div>
            )}
          </Fragment>
        );
      })}
      {homeless.map(([id, { text }]) => (
        <div className="fault warning field" key={id}>
          The file no longer has the place of this code of yours. Copy what you need from it.
          <CodeEditor label="Your unsaved code" text={text} />
        </div>
      ))}
    </Dialog>
  );
}

type Part = ReturnType<typeof named>[number];

/** The segments, each with an id that holds when lines come or go above it. */
function named({ segments }: SourceText) {
  const titles = segments.map(({ kind, name }) => (kind === "globals" ? name : `${kind} ${name}`));
  return segments.map((segment, place) => {
    const title = titles[place] ?? "";
    const earlier = titles.slice(0, place).filter((other) => other === title).length;
    return { ...segment, title, id: `${title} ${earlier}` };
  });
}

/** The typed text that differs from the file's. */
function pending(typed: Typed | null, parts: Part[]): Typed {
  const differs = ([id, { text }]: [string, Typed[string]]) =>
    parts.find((part) => part.id === id)?.text !== text;
  return Object.fromEntries(Object.entries(typed ?? {}).filter(differs));
}

function clashesOf(typed: Typed, parts: Part[]): Part[] {
  return parts.filter(({ id, text }) => (entry(typed, id)?.base ?? text) !== text);
}
