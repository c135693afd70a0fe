// A level as React Flow's nodes and edges.

import type { Edge, Node } from "@xyflow/react";
import type { Route } from "./router";
import { entry } from "./server";
import type { Card, Container, Level, Position, Selection } from "./types";

export type CardNode = Node<{ card: Card; marks: string[]; granted: boolean }, "card">;
export type ContainerNode = Node<{ container: Container }, "container">;
export type FlowNode = CardNode | ContainerNode;
export type FlowEdge = Edge<{
  wire?: string;
  grant?: [string, string];
  look?: string;
  route?: Route;
}>;

export const NOTHING: Selection = { nodes: [], wires: [], containers: [], grants: [] };
// The handle that makes a new input, and those of a grant's two ends.
export const NEW_PORT = "new";
export const GRANT = "grant";

// React Flow puts ids into CSS selectors, and takes an empty one for none.
export const cardId = (id: string) => `n${escaped(id)}`;
export const portId = (name: string) => `p${escaped(name)}`;
export const containerId = (id: string) => `c${escaped(id)}`;

function escaped(text: string): string {
  return text.replace(/\W/g, (character) => `~${character.charCodeAt(0)}~`);
}

export function nameOf(id: string): string {
  return id.slice(1).replace(/~(\d+)~/g, (_, code) => String.fromCharCode(Number(code)));
}

export function nodesOf(level: Level): FlowNode[] {
  const granted = new Set(level.containers.flatMap((container) => container.granted));
  const cards = level.cards.map((card): CardNode => {
    const marks = level.faults.filter((f) => f.nodes.includes(card.id)).map((f) => f.severity);
    return {
      id: cardId(card.id),
      type: "card",
      position: entry(level.positions, card.id) ?? { x: 0, y: 0 },
      width: card.width,
      height: card.height,
      data: { card, marks: [...new Set(marks)], granted: granted.has(card.id) },
    };
  });
  const containers = level.containers.map((container): ContainerNode => {
    const { position, width, height, declared } = container;
    const node = { id: containerId(container.id), position, width, height, data: { container } };
    return { ...node, type: "container", ...(declared ? {} : { draggable: false }) };
  });
  return [...cards, ...containers];
}

export function edgesOf(level: Level): FlowEdge[] {
  const wires = level.wires.map((wire) => ({
    id: `w${escaped(wire.key)}`,
    source: cardId(wire.source[0]),
    sourceHandle: portId(wire.source[1]),
    target: cardId(wire.target[0]),
    targetHandle: portId(wire.target[1]),
    ariaLabel: `${wire.source.join(".")} to ${wire.target.join(".")}`,
    style: { stroke: wire.colour },
    data: {
      wire: wire.key,
      look: classes("wire", wire.faulty && "faulty", wire.privileged && "privileged"),
    },
  }));
  const grants = level.containers.flatMap((container) =>
    container.granted.map(
      (node): FlowEdge => ({
        id: `g${escaped(JSON.stringify([node, container.id]))}`,
        source: containerId(container.id),
        sourceHandle: GRANT,
        target: cardId(node),
        targetHandle: GRANT,
        ariaLabel: `${node} may use ${container.id}`,
        data: { grant: [node, container.id], look: "grant" },
      }),
    ),
  );
  return [...wires, ...grants];
}

export function selectionOf(nodes: FlowNode[], edges: FlowEdge[]): Selection {
  return {
    nodes: nodes.filter((node) => node.type === "card").map((node) => nameOf(node.id)),
    containers: nodes.filter((node) => node.type === "container").map((node) => nameOf(node.id)),
    wires: edges.flatMap((edge) => edge.data?.wire ?? []),
    grants: edges.flatMap((edge) => (edge.data?.grant ? [edge.data.grant] : [])),
  };
}

export function rounded({ x, y }: Position): Position {
  return { x: Math.round(x), y: Math.round(y) };
}

export function classes(...names: (string | false | null | undefined)[]): string {
  return names.filter(Boolean).join(" ");
}
