// The drawing area. It holds what changes at each frame of a drag, so the panels are left alone.

import {
  applyEdgeChanges,
  applyNodeChanges,
  Background,
  Controls,
  type NodeChange,
  type OnSelectionChangeFunc,
  ReactFlow,
  SelectionMode,
  useReactFlow,
  useStore,
  useStoreApi,
} from "@xyflow/react";
import { type DragEvent, type MouseEvent, useCallback, useEffect, useRef, useState } from "react";
import { CardView, ContainerView, DraggedContext } from "./Cards";
import { useEditor } from "./editor";
import {
  cardId,
  classes,
  containerId,
  edgesOf,
  type FlowEdge,
  type FlowNode,
  nameOf,
  nodesOf,
  rounded,
  selectionOf,
} from "./flow";
import { Loops } from "./Loops";
import { DRAGGED_ITEM, Offers } from "./Palette";
import type { Selection, Shown } from "./types";
import { useWires, WireView, wireNear } from "./Wires";
import { useWiring } from "./wiring";

const NODE_TYPES = { card: CardView, container: ContainerView };
const EDGE_TYPES = { default: WireView };
const ADDING_KEYS = ["Shift", "Control", "Meta"];
const UNREADABLE_BELOW = 0.42;
const NEAR_MISS_PX = 7;
const PANEL_PX = 100;
const EMPTY_VIEW = { x: 0, y: 0, zoom: 0.8 };
export const FIT = { maxZoom: 1, padding: 0.06 };

type Props = { shown: Shown; onSelect: (selection: Selection) => void };

export function Surface({ shown, onSelect }: Props) {
  const [editor, flow, { level }] = [useEditor(), useReactFlow<FlowNode, FlowEdge>(), shown];
  const [nodes, setNodes] = useState<FlowNode[]>(() => nodesOf(level));
  const [edges, setEdges] = useState<FlowEdge[]>(() => edgesOf(level));
  const startedEmpty = useRef(!level.cards.length).current;
  const afar = useStore((state) => state.transform[2] < UNREADABLE_BELOW);
  const wiring = useWiring(editor, level);
  const [[wires, routing], store] = [useWires(nodes, edges), useStoreApi()];

  useEffect(() => {
    const made = shown.made.map(cardId);
    const idNow = ({ type, id }: FlowNode) =>
      type === "card"
        ? cardId(editor.idNow("node", nameOf(id)))
        : containerId(editor.idNow("container", nameOf(id)));
    const renamed = (old: FlowNode[]) => old.map((node) => ({ ...node, id: idNow(node) }));
    setNodes((old) => carriedOver(nodesOf(shown.level), renamed(old), made));
    setEdges((old) => {
      const chosen = new Set(made.length ? [] : old.filter((e) => e.selected).map((e) => e.id));
      return edgesOf(shown.level).map((edge) => ({ ...edge, selected: chosen.has(edge.id) }));
    });
  }, [editor, shown]);

  // The step's panel takes the lower part of the area. What was in the middle stays there.
  useEffect(
    () =>
      store.subscribe(({ height, panBy }, before) => {
        const change = before.height ? height - before.height : 0;
        if (Math.abs(change) > PANEL_PX) panBy({ x: 0, y: change / 2 });
      }),
    [store],
  );

  const onNodesChange = useCallback(
    (changes: NodeChange<FlowNode>[]) => {
      setNodes((old) => applyNodeChanges(changes, old));
      // The end of a drag, or an arrow key.
      const moved = changes.flatMap((change) =>
        change.type === "position" && !change.dragging && change.position
          ? [{ id: change.id, to: rounded(change.position) }]
          : [],
      );
      const of = (kind: string) =>
        Object.fromEntries(
          moved.filter(({ id }) => id[0] === kind).map((m) => [nameOf(m.id), m.to]),
        );
      if (moved.length) editor.edit({ kind: "move", nodes: of("n"), containers: of("c") });
    },
    [editor],
  );
  const onEdgesChange = useCallback(
    (changes: Parameters<typeof applyEdgeChanges<FlowEdge>>[0]) =>
      setEdges((old) => applyEdgeChanges(changes, old)),
    [],
  );
  const onSelectionChange: OnSelectionChangeFunc<FlowNode, FlowEdge> = useCallback(
    (chosen) => onSelect(selectionOf(chosen.nodes, chosen.edges)),
    [onSelect],
  );
  const onNodeDoubleClick = useCallback(
    (_: unknown, node: FlowNode) => {
      const card = node.type === "card" ? node.data.card : null;
      if (card?.composite) editor.enter([...editor.place.inside, card.id]);
    },
    [editor],
  );

  // Wires have no wide band to click, since one wire's would cover its neighbours.
  const onPaneClick = useCallback(
    ({ clientX: x, clientY: y }: MouseEvent) => {
      const at = flow.screenToFlowPosition({ x, y });
      const near = wireNear(flow.getEdges(), at, NEAR_MISS_PX / flow.getZoom());
      // React Flow clears the selection after this call. A timer could come after the next key.
      if (near) queueMicrotask(() => store.getState().addSelectedEdges([near.id]));
    },
    [flow, store],
  );

  function onDrop(event: DragEvent) {
    const text = event.dataTransfer.getData(DRAGGED_ITEM);
    event.preventDefault();
    const { x, y } = flow.screenToFlowPosition({ x: event.clientX, y: event.clientY });
    if (text)
      editor.edit({ kind: "add", item: JSON.parse(text), at: rounded({ x: x - 30, y: y - 15 }) });
  }

  return (
    <DraggedContext value={wiring.dragged}>
      <ReactFlow<FlowNode, FlowEdge>
        className={classes(
          afar && "afar",
          nodes.some((node) => node.selected) && "choosing",
          nodes.some((node) => node.dragging) && "moving",
        )}
        aria-busy={routing}
        nodes={nodes}
        edges={wires}
        nodeTypes={NODE_TYPES}
        edgeTypes={EDGE_TYPES}
        onNodesChange={onNodesChange}
        onEdgesChange={onEdgesChange}
        onSelectionChange={onSelectionChange}
        onNodeDoubleClick={onNodeDoubleClick}
        onPaneClick={onPaneClick}
        onConnectStart={wiring.onConnectStart}
        onConnectEnd={wiring.onConnectEnd}
        onDragOver={(event) => event.preventDefault()}
        onDrop={onDrop}
        nodesDraggable={!shown.read_only}
        nodesConnectable={!shown.read_only}
        connectOnClick={false}
        connectionRadius={10}
        nodeDragThreshold={3}
        nodeClickDistance={3}
        deleteKeyCode={null}
        multiSelectionKeyCode={ADDING_KEYS}
        selectionMode={SelectionMode.Partial}
        zoomOnDoubleClick={false}
        minZoom={0.03}
        fitView={!startedEmpty}
        fitViewOptions={FIT}
        defaultViewport={EMPTY_VIEW}
      >
        {!afar && <Background gap={24} />}
        <Controls showInteractive={false} fitViewOptions={FIT} />
        <Loops nodes={nodes} />
        {!nodes.length && <p className="empty">Drag a node in from the list on the left.</p>}
      </ReactFlow>
      {wiring.loose && <Offers wire={wiring.loose} close={wiring.dropLoose} />}
    </DraggedContext>
  );
}

/** The new nodes, with what only the browser knows of the old ones. */
function carriedOver(fresh: FlowNode[], old: FlowNode[], made: string[]): FlowNode[] {
  const known = new Map(old.map((node) => [node.id, node]));
  return fresh.map((node) => {
    const before = known.get(node.id);
    const selected = made.length ? made.includes(node.id) : !!before?.selected;
    if (!before) return { ...node, selected };
    const position = before.dragging ? before.position : node.position;
    // The same data object spares the card from being drawn again.
    const data =
      JSON.stringify(before.data) === JSON.stringify(node.data) ? before.data : node.data;
    return { ...before, ...node, position, selected, data } as FlowNode;
  });
}
