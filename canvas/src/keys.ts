// The keyboard.

import { useEffect } from "react";
import type { Editor } from "./editor";
import type { Position, Selection } from "./types";

export type KeyTargets = {
  selection: () => Selection;
  select: (all: boolean) => void;
  freeSpot: () => Position;
};

export function useKeys(editor: Editor, { selection, select, freeSpot }: KeyTargets) {
  useEffect(() => {
    function remove() {
      const chosen = selection();
      if (Object.values(chosen).some((listed) => listed.length))
        editor.edit({ kind: "remove", ...chosen });
      select(false);
    }
    function copy() {
      const { nodes } = selection();
      return nodes.length > 0 && editor.copy(nodes);
    }
    const actions: Record<string, () => unknown> = {
      delete: remove,
      backspace: remove,
      escape: () => select(false),
      "mod+a": () => select(true),
      "mod+c": copy,
      "mod+x": () => copy() && remove(),
      "mod+v": () => editor.paste(freeSpot()),
      "mod+g": () => editor.edit({ kind: "group", nodes: selection().nodes }),
      "mod+shift+g": () => editor.edit({ kind: "ungroup", nodes: selection().nodes }),
      "mod+z": () => editor.edit({ kind: "undo" }),
      "mod+y": () => editor.edit({ kind: "redo" }),
      "mod+shift+z": () => editor.edit({ kind: "redo" }),
      "mod+s": () => editor.save(),
    };
    function onKeyDown(event: KeyboardEvent) {
      const held = `${event.ctrlKey || event.metaKey ? "mod+" : ""}${event.shiftKey ? "shift+" : ""}`;
      const keys = held + event.key.toLowerCase();
      const target = event.target as Element;
      // Tab also reaches the buttons of a port's or a state's entry.
      const typing = target.closest("input, textarea, select, .entry") && keys !== "mod+s";
      const copiesText = keys === "mod+c" && getSelection()?.toString();
      if (!actions[keys] || typing || copiesText || target.closest("dialog, [role=dialog]")) return;
      event.preventDefault();
      event.stopPropagation();
      actions[keys]();
    }
    addEventListener("keydown", onKeyDown, true);
    return () => removeEventListener("keydown", onKeyDown, true);
  }, [editor, selection, select, freeSpot]);
}
