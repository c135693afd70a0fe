// Lists of what can be added: the palette, and what fits a loose wire.

import { useReactFlow } from "@xyflow/react";
import { Fragment, useEffect, useState } from "react";
import { useEditor } from "./editor";
import { call, explained } from "./server";
import type { Item, Position } from "./types";
import type { LooseWire } from "./wiring";

export const DRAGGED_ITEM = "application/x-agentcanvas-item";

export function Palette({ graph, freeSpot }: { graph: string; freeSpot: () => Position }) {
  const editor = useEditor();
  const items = useItems("palette", { graph });
  return (
    <aside className="palette">
      <Items
        items={items}
        grouped
        pick={(item) => editor.edit({ kind: "add", item, at: freeSpot() })}
      />
    </aside>
  );
}

export function Offers({ wire, close }: { wire: LooseWire; close: () => void }) {
  const [editor, flow] = [useEditor(), useReactFlow()];
  const items = useItems("offers", {
    ...editor.place,
    end: wire.end,
    from_output: wire.fromOutput,
  });

  function pick(item: Item) {
    const { x, y } = flow.screenToFlowPosition(wire.at);
    // So that its first port comes to lie where the wire was dropped.
    const at = { x: Math.round(wire.fromOutput ? x : x - 150), y: Math.round(y - 47) };
    editor.edit({ kind: "add", item, at, [wire.fromOutput ? "source" : "target"]: wire.end });
    close();
  }

  const left = Math.min(wire.at.x, innerWidth - 270);
  const top = Math.min(wire.at.y, innerHeight - 330);
  return (
    <div
      className="veil"
      onPointerDown={(event) => event.target === event.currentTarget && close()}
    >
      <div
        className="offers"
        role="dialog"
        aria-label="Nodes that fit"
        style={{ left, top }}
        onKeyDown={(event) => event.key === "Escape" && close()}
      >
        <Items items={items} pick={pick} />
      </div>
    </div>
  );
}

function useItems(route: string, request: object): Item[] | null {
  const [editor, body] = [useEditor(), JSON.stringify(request)];
  const [items, setItems] = useState<Item[] | null>(null);
  useEffect(() => {
    const load = () =>
      editor
        .settled()
        .then(() => call<Item[]>(route, JSON.parse(body)))
        .then(setItems, (error) => editor.tell(explained(error)));
    load();
    // A nodeset may have been written in another window, or a graph node saved here.
    addEventListener("focus", load);
    let notice = editor.state.notice;
    const stop = editor.subscribe(() => {
      if (notice !== editor.state.notice && editor.state.notice?.refused === false) load();
      notice = editor.state.notice;
    });
    return () => {
      removeEventListener("focus", load);
      stop();
    };
  }, [editor, route, body]);
  return items;
}

type ItemsProps = { items: Item[] | null; grouped?: boolean; pick: (item: Item) => void };

function Items({ items, grouped, pick }: ItemsProps) {
  const [words, setWords] = useState("");
  const has = (text: string) =>
    words
      .toLowerCase()
      .split(" ")
      .every((word) => text.toLowerCase().includes(word));
  const named = (items ?? []).filter((item) => has(`${item.name} ${item.group}`));
  const found = named.length ? named : (items ?? []).filter((item) => has(item.description));
  return (
    <>
      <input
        type="search"
        placeholder="Search nodes"
        aria-label="Search nodes"
        // biome-ignore lint/a11y/noAutofocus: a menu that has just opened takes the keys
        autoFocus={!grouped}
        value={words}
        onChange={(event) => setWords(event.target.value)}
        onKeyDown={(event) => event.key === "Enter" && found[0] && pick(found[0])}
      />
      <div className="items">
        {found.map((item, row) => (
          <Fragment key={`${item.kind} ${item.name}`}>
            {grouped && item.group !== found[row - 1]?.group && <h6>{item.group}</h6>}
            <button
              type="button"
              aria-label={item.name}
              title={item.description}
              draggable={grouped}
              onDragStart={(event) =>
                event.dataTransfer.setData(DRAGGED_ITEM, JSON.stringify(item))
              }
              onClick={() => pick(item)}
            >
              {item.name.replace(`${item.group}__`, "")}
              {!grouped && <small>{item.group}</small>}
            </button>
          </Fragment>
        ))}
        {!found.length && <small>{items ? "No node matches." : "Loading"}</small>}
      </div>
    </>
  );
}
