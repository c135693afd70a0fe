// A box around the nodes of each loop.

import { ViewportPortal } from "@xyflow/react";
import type { CardNode, FlowNode } from "./flow";

const MARGIN = 14;

export function Loops({ nodes }: { nodes: FlowNode[] }) {
  const cards = nodes.filter((node): node is CardNode => node.type === "card");
  const loops = new Set(cards.flatMap((node) => node.data.card.loops));
  return (
    <ViewportPortal>
      {[...loops].map((loop) => {
        const held = cards.filter((node) => node.data.card.loops.includes(loop));
        const depths = held.map(
          ({ data: { card } }) => card.loops.length - card.loops.indexOf(loop),
        );
        const pad = MARGIN * Math.max(...depths);
        const left = Math.min(...held.map((node) => node.position.x)) - pad;
        const top = Math.min(...held.map((node) => node.position.y)) - 2 * pad;
        const right = Math.max(...held.map((n) => n.position.x + n.data.card.width)) + pad;
        const bottom = Math.max(...held.map((n) => n.position.y + n.data.card.height)) + pad;
        const box = { left, top, width: right - left, height: bottom - top };
        return (
          <div key={loop} className="loop" style={box}>
            Loop
          </div>
        );
      })}
    </ViewportPortal>
  );
}
