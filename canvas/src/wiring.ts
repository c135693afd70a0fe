// What a dragged wire means, by where it is dropped. Python then makes it, or says why not.

import type { FinalConnectionState, OnConnectStart } from "@xyflow/react";
import { useMemo, useState } from "react";
import type { Dragged } from "./Cards";
import type { Editor } from "./editor";
import { GRANT, NEW_PORT, nameOf } from "./flow";
import { entry } from "./server";
import type { End, Level, LooseEnd, Position } from "./types";

/** A wire that was dropped on empty space, at this place of the window. */
export type LooseWire = { end: End; fromOutput: boolean; at: Position };

export function useWiring(editor: Editor, level: Level) {
  const [dragged, setDragged] = useState<Dragged | null>(null);
  const [loose, setLoose] = useState<LooseWire | null>(null);

  // React Flow looks at every node and wire again whenever it is given a new handler.
  const handlers = useMemo(() => {
    const onConnectStart: OnConnectStart = (_, { nodeId, handleId, handleType }) => {
      if (!nodeId || !handleId || handleId === GRANT) return;
      const [node, fromOutput] = [nameOf(nodeId), handleType === "source"];
      const ports = level.cards.find(({ id }) => id === node)?.[fromOutput ? "outputs" : "inputs"];
      const own = ports?.find((port) => port.name === nameOf(handleId))?.wire_type ?? "";
      const whyNot = (other: string | null) => {
        const [given, wanted] = fromOutput ? [own, other ?? ""] : [other ?? "", own];
        return entry(entry(level.mismatches, given), wanted) ?? "";
      };
      setDragged({ node, fromOutput, whyNot });
    };

    function onConnectEnd(event: MouseEvent | TouchEvent, state: FinalConnectionState) {
      setDragged(null);
      const [from, to] = [state.fromHandle, state.toHandle];
      const pointer = "changedTouches" in event ? event.changedTouches[0] : event;
      if (!from?.id || !pointer || (to?.nodeId === from.nodeId && to.id === from.id)) return;
      const at = { x: pointer.clientX, y: pointer.clientY };
      const under = document.elementFromPoint(at.x, at.y);
      const onNode = to?.nodeId ?? under?.closest<HTMLElement>(".react-flow__node")?.dataset.id;
      const [start, fromOutput] = [nameOf(from.nodeId), from.type === "source"];
      if (from.id === GRANT) {
        if (onNode?.startsWith("n"))
          editor.edit({ kind: "grant", node: nameOf(onNode), container: start });
        return;
      }
      const end: End = [start, nameOf(from.id)];
      if (!onNode) {
        if (under?.closest(".react-flow")) setLoose({ end, fromOutput, at });
      } else if (onNode.startsWith("c")) {
        editor.tell("A container takes no wire. Drag from its dot to a node to grant it.");
      } else if (to?.type === from.type) {
        editor.tell("A wire goes from an output, on the right, to an input, on the left.");
      } else {
        const other: LooseEnd = [nameOf(onNode), portUnder(to?.id, under, fromOutput)];
        const [source, target] = fromOutput ? [end, other] : [other, end];
        editor.edit({ kind: "connect", source, target });
      }
    }

    return { onConnectStart, onConnectEnd };
  }, [editor, level]);

  return { dragged, loose, dropLoose: () => setLoose(null), ...handlers };
}

/** A port's dot or its name. Anywhere else on the node leaves the choice to Python. */
function portUnder(handle: string | null | undefined, under: Element | null, isInput: boolean) {
  if (handle && handle !== GRANT) return handle === NEW_PORT ? null : nameOf(handle);
  const name = under?.closest(isInput ? ".input > span" : ".output > span");
  return name?.parentElement?.dataset.port ?? null;
}
