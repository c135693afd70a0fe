// A worker that finds each wire's way around the cards, with libavoid.

import type { Avoid } from "libavoid-js";
import type { Position } from "./types";

export type Box = Position & { width: number; height: number };
/** A wire leaves to the right and arrives from the left. A grant leaves and arrives upwards. */
export type Ends = { id: string; start: Position; end: Position; isGrant: boolean };
export type Scene = { cards: Box[]; wires: Ends[] };
/** It is `blocked` if it crosses a card all the same, as when that card covers its port. */
export type Route = { points: Position[]; blocked: boolean };
export type Routes = Map<string, Route>;
type Run = [Position, Position];

const [CLEARANCE, STUB, BEND_COST] = [4, 12, 40];
const [SPACING, LEAST_SPACING, FARTHEST_SHIFT] = [8, 3.5, 64];
// libavoid takes the shortest way, however many wires are there already. So the cards are made
// taller, which closes the narrow passages and leaves room beside the others.
const PADDINGS = [16, 32, 6, 0];

// The library is under the LGPL, so it stays in files of its own that can be replaced.
const beside = (name: string) => new URL(name + location.search, location.href).href;
const loading = import(beside("libavoid.js")).then(
  async ({ AvoidLib }: typeof import("libavoid-js")) => {
    await AvoidLib.load(beside("libavoid.wasm"));
    return AvoidLib.getInstance();
  },
);

self.onmessage = ({ data }: MessageEvent<Scene>) =>
  loading.then((avoid) => postMessage(routesOf(avoid, data))).catch(reportError);

/** Returns the routes of the padding that leaves the fewest wires blocked or on top of others. */
function routesOf(avoid: Avoid, scene: Scene): Routes {
  let best = { faults: Infinity, routes: [] as Route[] };
  for (const padding of PADDINGS) {
    const paths = shortestPaths(avoid, scene, padding);
    const crowded = pullApart(paths, scene.cards);
    const routes = paths.map((points) => ({ points, blocked: crosses(points, scene.cards) }));
    const faults = crowded + 10 * routes.filter((route) => route.blocked).length;
    if (faults < best.faults) best = { faults, routes };
    if (!faults) break;
  }
  return new Map(scene.wires.map(({ id }, n) => [id, best.routes[n] as Route]));
}

function shortestPaths(avoid: Avoid, { cards, wires }: Scene, padding: number): Position[][] {
  const { RoutingParameter: parameter, RoutingOption: option, ConnDirFlag: towards } = avoid;
  const router = new avoid.Router(avoid.RouterFlag.OrthogonalRouting);
  router.setRoutingParameter(parameter.shapeBufferDistance, CLEARANCE);
  router.setRoutingParameter(parameter.idealNudgingDistance, SPACING);
  router.setRoutingParameter(parameter.segmentPenalty, BEND_COST);
  // Wires of one port then fan out from it, so that each can be clicked.
  router.setRoutingOption(option.nudgeOrthogonalSegmentsConnectedToShapes, true);
  // With this step, which is on by default, the routing of some graphs does not end.
  router.setRoutingOption(option.performUnifyingNudgingPreprocessingStep, false);
  for (const card of cards)
    router.addShape({ ...card, y: card.y - padding, height: card.height + 2 * padding });
  const connectors = wires.map(({ start, end, isGrant }) => {
    const [dx, dy] = isGrant ? [0, -STUB - padding] : [STUB, 0];
    const [out, into] = isGrant
      ? [towards.ConnDirUp, towards.ConnDirDown]
      : [towards.ConnDirRight, towards.ConnDirLeft];
    return router.addConnector(
      { x: start.x + dx, y: start.y + dy, directions: out },
      { x: end.x - dx, y: end.y - dy, directions: into },
    );
  });
  router.processTransaction();
  const paths = wires.map(({ start, end }, n) =>
    [start, ...(connectors[n]?.displayRoute() ?? []), end].map(({ x, y }) => ({ x, y })),
  );
  router.delete();
  return paths;
}

/** Moves each run that lies on another to the nearest free track. Returns how many found none. */
function pullApart(paths: Position[][], cards: Box[]): number {
  let crowded = 0;
  for (const [across, along] of [
    ["y", "x"],
    ["x", "y"],
  ] as const) {
    const settled: Run[] = [];
    const span = ([a, b]: Run) => [Math.min(a[along], b[along]), Math.max(a[along], b[along])];
    const isFree = (run: Run) =>
      !settled.some((other) => {
        if (Math.abs(other[0][across] - run[0][across]) >= LEAST_SPACING) return false;
        const [[from = 0, to = 0], [begin = 0, end = 0]] = [span(run), span(other)];
        return Math.min(to, end) - Math.max(from, begin) > STUB;
      });
    for (const path of paths)
      for (let n = 1; n < path.length - 2; n++) {
        const [a, b] = path.slice(n, n + 2) as Run;
        if (a[across] !== b[across]) continue;
        const [track, around] = [a[across], path.slice(n - 1, n + 3)];
        // A run that leads to a port stays near it, or it would seem to lead to the next.
        const atPort = across === "y" && (n === 1 || n === path.length - 3);
        const reach = atPort ? SPACING : FARTHEST_SHIFT;
        const moveBy = (shift: number) => {
          a[across] = b[across] = track + shift;
          return isFree([a, b]) && (!shift || !crosses(around, cards));
        };
        let shift = 0;
        while (shift <= reach && !moveBy(shift) && !moveBy(-shift)) shift++;
        if (shift > reach) {
          moveBy(0);
          crowded++;
        }
        settled.push([a, b]);
      }
  }
  return crowded;
}

/** Returns whether a path meets a card. Between its ports and its stubs, it may graze one. */
function crosses(path: Position[], cards: Box[]): boolean {
  return path.slice(1).some((b, n) => {
    const a = path[n] as Position;
    const margin = n === 0 || n === path.length - 2 ? 0 : CLEARANCE / 2;
    const [left, right] = [Math.min(a.x, b.x) - margin, Math.max(a.x, b.x) + margin];
    const [top, bottom] = [Math.min(a.y, b.y) - margin, Math.max(a.y, b.y) + margin];
    return cards.some(
      ({ x, y, width, height }) => left < x + width && x < right && top < y + height && y < bottom,
    );
  });
}
