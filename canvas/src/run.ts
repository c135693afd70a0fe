// The run that the canvas shows: the one that is being played, or a stored one.

import { createContext, useEffect, useRef, useState } from "react";
import { asked } from "./address";
import type { Editor } from "./editor";
import { call, command, explained } from "./server";
import type { Moment, RunState, Shown } from "./types";

export type Cursor = { step?: number; firing?: number };
export type Run = ReturnType<typeof useRun>;
export const MomentContext = createContext<Moment | null>(null);

function isUnderWay(state: RunState | null): boolean {
  return state?.status === "running" || state?.status === "paused";
}

export function useRun(editor: Editor, shown: Shown) {
  const [state, setState] = useState<RunState | null>(null);
  const [moment, setMoment] = useState<Moment | null>(null);
  const [cursor, setCursor] = useState<Cursor>(() =>
    /^\d+$/.test(asked("step")) ? { step: Number(asked("step")) } : {},
  );
  const commands = useRef({ last: Promise.resolve(), answered: 0 });
  const isOwn = state?.graph_name === shown.graph.split("/").pop();
  const run = editor.execution || (isOwn && state?.execution_id) || "";
  const underWay = !editor.execution && isUnderWay(state);
  const failed = editor.execution ? null : state?.failed_node;
  const place = JSON.stringify(editor.place);

  useEffect(() => {
    if (shown.read_only) return;
    return every(underWay ? 250 : 1500, async (current) => {
      const { answered } = commands.current;
      const found = await call<RunState>("status", { graph: shown.graph });
      // A command's answer is newer.
      if (current() && answered === commands.current.answered) setState(ifChanged(found));
    });
  }, [shown.read_only, shown.graph, underWay]);

  useEffect(() => {
    if (!run) return setMoment(null);
    return every(underWay ? 250 : 2000, async (current) => {
      const found = await call<Moment>("moment", { ...JSON.parse(place), run, failed, ...cursor });
      if (current()) setMoment(ifChanged(found));
    });
  }, [run, place, cursor, underWay, failed]);

  function send(name: string, delay_ms: number, checkpoint = 0) {
    const seen = underWay || name === "reset" || name === "restore" ? state?.execution_id : null;
    const goesOn = name === "play" || name === "step";
    const body = { command: name, graph: shown.graph, run: seen, delay_ms, checkpoint };
    if (name !== "speed") setCursor({});
    commands.current.last = Promise.all([commands.current.last, goesOn && editor.settled()])
      .then(() => command<RunState>("play", body))
      .then((found) => {
        commands.current.answered++;
        setState(found);
      })
      .catch((error) => editor.tell(explained(error)));
  }

  function inTurn(task: () => Promise<unknown>) {
    commands.current.last = commands.current.last.then(task).then(() => {});
  }

  return { state, isOwn, run, underWay, moment, cursor, setCursor, send, inTurn };
}

function ifChanged<Value>(next: Value) {
  return (old: Value | null) => (JSON.stringify(old) === JSON.stringify(next) ? old : next);
}

/** Now, and again this long after each answer. A look that fails is simply made again. */
function every(ms: number, look: (current: () => boolean) => Promise<void>): () => void {
  let [timer, current] = [0, true];
  const tick = async () => {
    if (!document.hidden) await look(() => current).catch(() => {});
    if (current) timer = setTimeout(tick, ms);
  };
  tick();
  return () => {
    current = false;
    clearTimeout(timer);
  };
}
