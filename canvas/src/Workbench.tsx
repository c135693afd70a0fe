// An open graph: the palette, the drawing, the inspector and the run.

import { useReactFlow, useStoreApi } from "@xyflow/react";
import { useCallback, useEffect, useMemo, useRef, useState } from "react";
import { remember } from "./address";
import { useEditor } from "./editor";
import { cardId, type FlowEdge, type FlowNode, NOTHING, rounded, selectionOf } from "./flow";
import { Inspector } from "./Inspector";
import { useKeys } from "./keys";
import { Palette } from "./Palette";
import { RunBar } from "./RunBar";
import { MomentContext, useRun } from "./run";
import { FIT, Surface } from "./Surface";
import type { Position, Shown } from "./types";

export function Workbench({ shown }: { shown: Shown }) {
  const editor = useEditor();
  const [flow, store] = [useReactFlow<FlowNode, FlowEdge>(), useStoreApi()];
  const [selection, setSelection] = useState(NOTHING);
  const [panels, setPanels] = useState(true);
  const pointer = useRef<Position | null>(null);
  const run = useRun(editor, shown);
  const { graph, level, read_only } = shown;
  const { inside } = level;

  useEffect(() => {
    const node = selection.nodes.length === 1 ? [...inside, ...selection.nodes].join("__") : "";
    if (!read_only) remember({ graph, execution: "", step: "" });
    remember({ inside, node });
  }, [graph, inside, selection, read_only]);

  const select = useCallback(
    (wanted: (node: FlowNode) => boolean) => {
      flow.setNodes((nodes) => nodes.map((node) => ({ ...node, selected: wanted(node) })));
      flow.setEdges((edges) => edges.map((edge) => ({ ...edge, selected: false })));
    },
    [flow],
  );

  const keyTargets = useMemo(() => {
    const chosen = <Part extends { selected?: boolean }>(parts: Part[]) =>
      parts.filter((p) => p.selected);
    return {
      selection: () => selectionOf(chosen(flow.getNodes()), chosen(flow.getEdges())),
      select: (all: boolean) => select(() => all),
      /** Under the pointer, else in the middle; and not on top of another node. */
      freeSpot() {
        const area = store.getState().domNode?.getBoundingClientRect() ?? new DOMRect();
        const middle = { x: area.x + area.width / 2.5, y: area.y + area.height / 2.5 };
        const spot = flow.screenToFlowPosition(pointer.current ?? middle);
        while (flow.getIntersectingNodes({ ...spot, width: 130, height: 70 }).length) spot.y += 30;
        return rounded(spot);
      },
    };
  }, [flow, store, select]);
  useKeys(editor, keyTargets);

  function reveal(ids: string[]) {
    const nodes = ids.map((id) => ({ id: cardId(id) }));
    select((node) => nodes.some(({ id }) => id === node.id));
    flow.fitView({ ...FIT, nodes, padding: 0.4, duration: 250 });
  }

  const errors = level.faults.filter((fault) => fault.severity === "error").length;
  return (
    <MomentContext value={run.moment}>
      {panels && !read_only && <Palette graph={graph} freeSpot={keyTargets.freeSpot} />}
      <main
        onPointerMove={(event) => {
          pointer.current = { x: event.clientX, y: event.clientY };
        }}
        onPointerLeave={() => {
          pointer.current = null;
        }}
      >
        <nav className="crumbs" aria-label="Levels">
          {inside.length > 0 &&
            [graph, ...inside].map((name, depth) => (
              <button
                type="button"
                key={inside.slice(0, depth).join("/")}
                onClick={() => editor.enter(inside.slice(0, depth))}
              >
                {name}
              </button>
            ))}
        </nav>
        <div className="corner">
          {level.faults.some((fault) => fault.severity === "privileged") && (
            <button type="button" className="fault privileged" onClick={() => select(() => false)}>
              Privileged
            </button>
          )}
          {errors > 0 && (
            <button type="button" className="fault error" onClick={() => select(() => false)}>
              {errors === 1 ? "1 error" : `${errors} errors`}
            </button>
          )}
          <select
            aria-label="Find a node"
            value=""
            onChange={(event) => reveal([event.target.value])}
          >
            <option value="">Find a node</option>
            {level.cards.map(({ id }) => (
              <option key={id} value={id}>
                {id}
              </option>
            ))}
          </select>
          <button type="button" onClick={() => setPanels(!panels)}>
            {panels ? "Hide panels" : "Show panels"}
          </button>
        </div>
        <Surface shown={shown} onSelect={setSelection} />
        <RunBar run={run} graph={graph} stored={read_only} />
      </main>
      {panels && <Inspector shown={shown} selection={selection} reveal={reveal} />}
    </MomentContext>
  );
}
