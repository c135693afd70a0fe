// Wires as they are drawn: along the routes that router.ts finds whenever the cards have settled.

import type { EdgeProps } from "@xyflow/react";
import { useEffect, useMemo, useRef, useState } from "react";
import { useEditor } from "./editor";
import { classes, type FlowEdge, type FlowNode, portId, rounded } from "./flow";
import type { Ends, Route, Routes, Scene } from "./router";
import type { Position } from "./types";

// The heights of a card's head and of a port's row, as in editing/cards.py.
const [HEAD, ROW] = [38, 18];
const CORNER = 7;
const [HOPELESS_MS, WORTH_WAITING_MS] = [120_000, 1000];
// React Flow puts a selected card at 1000, and the others at 0.
const OVER_THE_CARDS = 999;

export function WireView({ data, style, sourceX, sourceY, targetX, targetY }: EdgeProps<FlowEdge>) {
  const [start, end] = [`${sourceX} ${sourceY}`, `${targetX} ${targetY}`];
  const [dx, dy] = data?.grant ? [0, -50] : [50, 0];
  const path = data?.route
    ? pathOf(data.route.points)
    : `M${start}C${sourceX + dx} ${sourceY + dy} ${targetX - dx} ${targetY - dy} ${end}`;
  return <path className="react-flow__edge-path" d={path} style={style} />;
}

/** Returns an SVG path with round corners, by which a bend is told from a crossing. */
function pathOf(points: Position[]): string {
  const steps = points.map((at, n) => {
    const [before, after] = [points[n - 1], points[n + 1]];
    if (!before || !after) return `${n ? "L" : "M"}${at.x} ${at.y}`;
    const towards = ({ x, y }: Position) => {
      const share = Math.min(CORNER / Math.hypot(x - at.x, y - at.y), 0.5);
      return `${at.x + share * (x - at.x)} ${at.y + share * (y - at.y)}`;
    };
    return `L${towards(before)}Q${at.x} ${at.y} ${towards(after)}`;
  });
  return steps.join("");
}

/** Returns the edges with their routes, lit at the selected nodes, and whether routes are due. */
export function useWires(nodes: FlowNode[], edges: FlowEdge[]): [FlowEdge[], boolean] {
  const ids = (wanted: FlowNode[]) => wanted.map((node) => node.id).join(" ");
  const chosen = ids(nodes.filter((node) => node.selected));
  const dragged = ids(nodes.filter((node) => node.dragging));
  // As text, so that it is the same until something has moved. It stands still during a drag.
  const last = useRef("");
  const scene = useMemo(() => {
    if (!dragged) last.current = JSON.stringify(sceneOf(nodes, edges));
    return last.current;
  }, [nodes, edges, dragged]);
  const routed = useRouted(scene);
  const wires = useMemo(() => {
    const [selected, moving] = [new Set(chosen.split(" ")), new Set(dragged.split(" "))];
    const ends = new Map((JSON.parse(scene) as Scene).wires.map((wire) => [wire.id, wire]));
    return edges.map((edge): FlowEdge => {
      const touches = (some: Set<string>) => some.has(edge.source) || some.has(edge.target);
      const found = routed.routes.get(edge.id);
      const route = !touches(moving) && joins(found, ends.get(edge.id)) ? found : undefined;
      // Behind a card, a wire would seem to end there and another to start.
      const over = route ? route.blocked : touches(moving) || routed.scene === scene;
      return {
        ...edge,
        className: classes(
          edge.data?.look,
          touches(selected) && "lit",
          !route && !over && "unrouted",
        ),
        zIndex: over ? OVER_THE_CARDS : 0,
        data: { ...edge.data, route },
      };
    });
  }, [edges, scene, routed, chosen, dragged]);
  return [wires, routed.scene !== scene];
}

function joins(route: Route | undefined, ends: Ends | undefined): boolean {
  const same = (a?: Position, b?: Position) => a?.x === b?.x && a?.y === b?.y;
  return same(route?.points[0], ends?.start) && same(route?.points.at(-1), ends?.end);
}

function sceneOf(nodes: FlowNode[], edges: FlowEdge[]): Scene {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const box = ({ position, width = 0, height = 0 }: FlowNode) => ({
    ...rounded(position),
    width,
    height,
  });
  const place = (node: FlowNode, handle: unknown, side: "inputs" | "outputs"): Position => {
    const { x, y, width, height } = box(node);
    if (node.type !== "card") return { x: x + width / 2, y };
    const row = node.data.card[side].findIndex((port) => portId(port.name) === handle);
    if (row < 0) return { x: x + width / 2, y: y + height };
    return { x: side === "inputs" ? x : x + width, y: y + HEAD + ROW * (row + 0.5) };
  };
  const wires = edges.flatMap(({ id, data, ...edge }) => {
    const [source, target] = [byId.get(edge.source), byId.get(edge.target)];
    if (!source || !target) return [];
    const start = place(source, edge.sourceHandle, "outputs");
    return { id, start, end: place(target, edge.targetHandle, "inputs"), isGrant: !!data?.grant };
  });
  return { cards: nodes.map(box), wires };
}

type Routed = { scene: string; routes: Routes };

/** Returns the latest routes, and the scene that they were found for. */
function useRouted(scene: string): Routed {
  const editor = useEditor();
  const [routed, setRouted] = useState<Routed>({ scene: "", routes: new Map() });
  const [router] = useState(
    () =>
      new Router((done, routes) => {
        setRouted({ scene: done, routes: routes ?? new Map() });
        if (!routes) editor.tell("The wires could not be routed, so they run over the nodes.");
      }),
  );
  useEffect(() => router.ask(scene), [router, scene]);
  useEffect(() => () => router.stop(), [router]);
  return routed;
}

/** Keeps the worker on the latest scene. `answer` gets no routes if the worker has failed. */
class Router {
  private worker: Worker | null = null;
  private wanted = "";
  private busy: { since: number; timer: number } | null = null;

  constructor(private answer: (scene: string, routes: Routes | null) => void) {}

  ask(scene: string): void {
    this.wanted = scene;
    if (this.busy && performance.now() - this.busy.since > WORTH_WAITING_MS) this.stop();
    if (this.busy) return;
    const { href, search } = new URL(import.meta.url);
    this.worker ??= new Worker(new URL(`router.js${search}`, href), { type: "module" });
    const fail = () => {
      this.stop();
      this.answer(this.wanted, null);
    };
    this.busy = { since: performance.now(), timer: setTimeout(fail, HOPELESS_MS) };
    this.worker.onerror = (event) => {
      event.preventDefault();
      fail();
    };
    this.worker.onmessage = ({ data }: MessageEvent<Routes>) => {
      this.rest();
      if (this.wanted === scene) this.answer(scene, data);
      else this.ask(this.wanted);
    };
    this.worker.postMessage(JSON.parse(scene));
  }

  stop(): void {
    this.worker?.terminate();
    this.worker = null;
    this.rest();
  }

  private rest(): void {
    clearTimeout(this.busy?.timer);
    this.busy = null;
  }
}

/** Returns the wire that passes nearest to a point, if one is within reach. */
export function wireNear(wires: FlowEdge[], at: Position, reach: number): FlowEdge | undefined {
  let [nearest, least]: [FlowEdge | undefined, number] = [undefined, reach];
  for (const wire of wires)
    wire.data?.route?.points.forEach((b, n, points) => {
      const a = points[n - 1] ?? b;
      const off = (axis: "x" | "y") =>
        Math.max(Math.min(a[axis], b[axis]) - at[axis], 0, at[axis] - Math.max(a[axis], b[axis]));
      const distance = Math.hypot(off("x"), off("y"));
      if (distance < least) [nearest, least] = [wire, distance];
    });
  return nearest;
}
