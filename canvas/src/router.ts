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

const [CLEARANCE, PORT_REACH, STUB, BEND_COST] = [4, 8, 12, 40];
const [SPACING, LEAST_SPACING, FARTHEST_SHIFT] = [8, 3.5, 64];
// libavoid takes the shortest way, however many wires are there already. So the cards are made
// taller, which closes the narrow passages and leaves room beside the others.
const PADDINGS = [16, 32, 6, 0];
// Beyond this, each try takes a second or more.
const MOST_WIRES_RETRIED = 600;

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
    // Moving a run lengthens those at its ends, so the level ones are looked at twice.
    pullApart(paths, scene.cards, "y");
    const crowded = pullApart(paths, scene.cards, "x") + pullApart(paths, scene.cards, "y");
    const routes = paths.map((points) => ({ points, blocked: crosses(points, scene.cards) }));
    const faults = crowded + 10 * routes.filter((route) => route.blocked).length;
    if (faults < best.faults) best = { faults, routes };
    if (!faults || scene.wires.length > MOST_WIRES_RETRIED) break;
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
  // Wires turn only at the edges of shapes. With an edge at the stubs' ends, none has to double
  // back, and none touches a port that it passes.
  for (const card of cards) router.addShape(grown(card, STUB - CLEARANCE, padding));
  const connectors = wires.map(({ start, end, isGrant }) => {
    const [dx, dy] = isGrant ? [0, -CLEARANCE - padding] : [STUB, 0];
    const [out, into] = isGrant
      ? [towards.ConnDirUp, towards.ConnDirDown]
      : [towards.ConnDirRight, towards.ConnDirLeft];
    return router.addConnector(
      { x: start.x + dx, y: start.y + dy, directions: out },
      { x: end.x - dx, y: end.y - dy, directions: into },
    );
  });
  router.processTransaction();
  const paths = wires.map(({ start, end, isGrant }, n) => {
    const route = (connectors[n]?.displayRoute() ?? []).map(({ x, y }) => ({ x, y }));
    // A wire that turns at once gets a level run too, which grows if the turn is moved.
    const level = (x: number, [a, b]: Position[]) =>
      !isGrant && a && b && a.y !== b.y ? [{ x, y: a.y }] : [];
    const [first, last] = [level(start.x + STUB, route), level(end.x - STUB, route.toReversed())];
    return [start, ...first, ...route, ...last, end];
  });
  router.delete();
  return paths;
}

/** Moves runs off each other and off ports, to the nearest free track. Returns how many stay. */
function pullApart(paths: Position[][], cards: Box[], across: "x" | "y"): number {
  const along = across === "x" ? "y" : "x";
  const withPorts = cards.map((card) => grown(card, PORT_REACH, CLEARANCE / 2));
  const settled: { track: number; from: number; to: number }[] = [];
  let crowded = 0;
  for (const path of paths)
    for (let n = 1; n < path.length - 2; n++) {
      const [a, b] = path.slice(n, n + 2) as [Position, Position];
      const [from, to] = [Math.min(a[along], b[along]), Math.max(a[along], b[along])];
      if (a[across] !== b[across] || from === to) continue;
      const beside = settled.filter((run) => Math.min(to, run.to) - Math.max(from, run.from) > 2);
      const [track, around] = [a[across], path.slice(n - 1, n + 3)];
      // A run that leads to a port stays near it, or it would seem to lead to the next.
      const atPort = across === "y" && (n === 1 || n === path.length - 3);
      const reach = atPort ? SPACING : FARTHEST_SHIFT;
      const isFreeAt = (shift: number) => {
        a[across] = b[across] = track + shift;
        if (beside.some((run) => Math.abs(run.track - a[across]) < LEAST_SPACING)) return false;
        return !crosses([a, b], withPorts) && !crosses(around, cards);
      };
      let shift = 0;
      while (shift <= reach && !isFreeAt(shift) && !isFreeAt(-shift)) shift++;
      if (shift > reach) {
        a[across] = b[across] = track;
        crowded++;
      }
      settled.push({ track: a[across], from, to });
    }
  return crowded;
}

function grown({ x, y, width, height }: Box, dx: number, dy: number): Box {
  return { x: x - dx, y: y - dy, width: width + 2 * dx, height: height + 2 * dy };
}

function crosses(path: Position[], boxes: Box[]): boolean {
  return path.slice(1).some((b, n) => {
    const a = path[n] as Position;
    const [left, right] = [Math.min(a.x, b.x), Math.max(a.x, b.x)];
    const [top, bottom] = [Math.min(a.y, b.y), Math.max(a.y, b.y)];
    return boxes.some(
      ({ x, y, width, height }) => left < x + width && x < right && top < y + height && y < bottom,
    );
  });
}
