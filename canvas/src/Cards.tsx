// Nodes and containers as they are drawn. Their sizes come from editing/cards.py.

import { Handle, type NodeProps, Position, useUpdateNodeInternals } from "@xyflow/react";
import { type CSSProperties, createContext, useContext, useEffect, useRef, useState } from "react";
import { type CardNode, type ContainerNode, classes, GRANT, NEW_PORT, portId } from "./flow";
import { MomentContext } from "./run";
import { entry } from "./server";
import type { Port, Value } from "./types";
import { DisplayView, ValueView } from "./Values";

/** A wire that is being dragged. `whyNot` is empty for a type that fits its loose end. */
export type Dragged = {
  node: string;
  fromOutput: boolean;
  whyNot: (type: string | null) => string;
};
export const DraggedContext = createContext<Dragged | null>(null);

export function CardView({ id, data: { card, marks, granted } }: NodeProps<CardNode>) {
  const moment = useContext(MomentContext);
  const dragged = useContext(DraggedContext);
  const values = entry(moment?.nodes, card.id);
  const title = card.label || card.id;
  const wire = dragged?.node === card.id ? null : dragged;
  useMeasuredAgain(id, JSON.stringify([card.inputs, card.outputs, granted]));
  const state = [moment?.lit === card.id && "firing", values?.error && "error", ...marks];
  const kind = [card.composite && "composite", !card.declared && "inferred", card.layout];
  return (
    <div
      className={classes("card", ...state, ...kind)}
      data-node={card.id}
      style={{ "--own": card.colour, borderRadius: card.radius } as CSSProperties}
    >
      <div className="head" title={`${card.id}: ${card.type}`}>
        <b>{title}</b>
        <small>{card.composite ? "double-click to open" : card.type}</small>
      </div>
      <div className="ports">
        <div>
          {card.inputs.map((port) => (
            <PortRow
              key={port.name}
              port={port}
              value={entry(values?.inputs, port.name)}
              whyNot={wire?.fromOutput ? wire.whyNot(port.wire_type) : undefined}
            />
          ))}
          {card.grows && (
            <div className={classes("port input new", wire?.fromOutput && "fits")}>
              <Handle
                type="target"
                position={Position.Left}
                id={NEW_PORT}
                isConnectableStart={false}
              />
              <span>new input</span>
            </div>
          )}
        </div>
        <div>
          {card.outputs.map((port) => (
            <PortRow
              key={port.name}
              port={port}
              isOutput
              value={entry(values?.outputs, port.name)}
              whyNot={wire && !wire.fromOutput ? wire.whyNot(port.wire_type) : undefined}
            />
          ))}
        </div>
      </div>
      {card.lines.length > 0 && <div className="lines">{card.lines.join("\n")}</div>}
      {card.displays.length > 0 && (
        <div className="displays" style={{ gridTemplateColumns: `repeat(${card.columns}, 1fr)` }}>
          {card.displays.map((display) => (
            <DisplayView
              key={display.name}
              display={display}
              values={entry(values?.displays, display.name) ?? []}
            />
          ))}
        </div>
      )}
      {card.layout === "block" && !card.displays.length && (
        <div className="far">{title.replaceAll("_", " ")}</div>
      )}
      {marks.length > 0 && <div className="badge">{marks[0] === "privileged" ? "truth" : "!"}</div>}
      {granted && (
        <Handle
          type="target"
          position={Position.Bottom}
          id={GRANT}
          className="granted"
          isConnectable={false}
        />
      )}
    </div>
  );
}

/** React Flow finds the handles again only when a node's size changes. */
function useMeasuredAgain(id: string, ports: string) {
  const [measure, known] = [useUpdateNodeInternals(), useRef(ports)];
  useEffect(() => {
    if (known.current !== ports) measure(id);
    known.current = ports;
  }, [id, ports, measure, known]);
}

type PortProps = { port: Port; isOutput?: boolean; value?: Value; whyNot?: string };

function PortRow({ port, isOutput, value, whyNot }: PortProps) {
  const [hovered, setHovered] = useState(false);
  const fit = whyNot !== undefined && (whyNot ? "unfit" : "fits");
  return (
    <div
      className={classes("port", isOutput ? "output" : "input", fit, port.is_list && "list")}
      data-port={port.name}
      style={{ "--wire": port.colour } as CSSProperties}
      onPointerEnter={() => setHovered(true)}
      onPointerLeave={() => setHovered(false)}
    >
      <Handle
        type={isOutput ? "source" : "target"}
        position={isOutput ? Position.Right : Position.Left}
        id={portId(port.name)}
      />
      <span>{port.name}</span>
      {isOutput && value && <samp>{value.text.slice(0, 40)}</samp>}
      {hovered && (
        <div className="tip" role="tooltip">
          <b>{port.name}</b>: {port.wire_type ?? "type unknown"}
          {port.required && ", required"}
          {whyNot ? (
            <div className="error-text">{whyNot}</div>
          ) : (
            value && <ValueView value={value} />
          )}
        </div>
      )}
    </div>
  );
}

export function ContainerView({ data: { container } }: NodeProps<ContainerNode>) {
  const states = container.states.map((state) => state.name).join(", ") || "no states yet";
  return (
    <div className="container" data-container={container.id}>
      <Handle type="source" position={Position.Top} id={GRANT} title="Drag to a node to grant it" />
      <b>{container.label || container.id}</b>
      <small>{container.declared ? states : "not declared in this graph"}</small>
    </div>
  );
}
