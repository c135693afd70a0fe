// Below the drawing: playing the graph, and stepping through a run that has ended.

import { useEffect, useState } from "react";
import "./run.css";
import { remember } from "./address";
import { EpisodeDialog } from "./EpisodeDialog";
import type { Run } from "./run";
import type { Moment, RunState, StepView } from "./types";

const COMMANDS = ["Play", "Pause", "Step", "Stop", "Reset"];
const SPEEDS = { Slow: 1000, Normal: 200, "Full speed": 0 };

export function RunBar({ run, graph, stored }: { run: Run; graph: string; stored: boolean }) {
  const [delay, setDelay] = useState(SPEEDS.Normal);
  const [choosing, setChoosing] = useState(false);
  const { state, moment, cursor } = run;
  useEffect(() => {
    if (stored && moment) remember({ step: String(cursor.step ?? moment.step) });
  }, [stored, moment, cursor]);
  return (
    <footer className="run">
      {moment?.view && <StepPanel view={moment.view} step={moment.step} />}
      {!stored && run.isOwn && state && <Outcome state={state} />}
      {moment && !run.underWay && moment.firings > 0 && <Stepper run={run} moment={moment} />}
      {stored && moment?.firings === 0 && <small>No firing was logged.</small>}
      {/* Last, so that no button moves from under the pointer when the rest grows. */}
      {!stored && (
        <div className="row">
          {COMMANDS.map((label) => (
            <button
              type="button"
              key={label}
              className={label === "Play" ? "primary" : ""}
              onClick={() => run.send(label.toLowerCase(), delay)}
            >
              {label}
            </button>
          ))}
          <select
            aria-label="Speed"
            value={delay}
            onChange={({ target }) => {
              setDelay(Number(target.value));
              run.send("speed", Number(target.value));
            }}
          >
            {Object.entries(SPEEDS).map(([label, ms]) => (
              <option key={label} value={ms}>
                {label}
              </option>
            ))}
          </select>
          <span role="status">
            {state?.execution_id && (run.isOwn || run.underWay) ? state.described : ""}
          </span>
          {run.isOwn && state && state.status !== "running" && state.checkpoints.length > 0 && (
            <select
              aria-label="Checkpoints"
              title="The simulator is not rewound."
              value=""
              onChange={({ target }) => run.send("restore", delay, Number(target.value))}
            >
              <option value="">Go back to</option>
              {[...state.checkpoints].reverse().map((complete) => (
                <option key={complete} value={complete}>{`End of step ${complete - 1}`}</option>
              ))}
            </select>
          )}
          <button type="button" onClick={() => setChoosing(true)}>
            Choose an episode
          </button>
        </div>
      )}
      {choosing && (
        <EpisodeDialog graph={graph} inTurn={run.inTurn} close={() => setChoosing(false)} />
      )}
    </footer>
  );
}

function StepPanel({ view, step }: { view: StepView; step: number }) {
  return (
    <details open className="step-panel">
      <summary>Step {step}</summary>
      <div>
        {Object.entries(view.pictures).map(([name, address]) => (
          <img key={name} src={address} alt={name} title={name} />
        ))}
        {[view.facts, view.states].map(
          (table) =>
            Object.keys(table).length > 0 && (
              <dl key={table === view.facts ? "facts" : "states"}>
                {Object.entries(table).map(([name, text]) => (
                  <div key={name}>
                    <dt>{name}</dt>
                    <dd className="text">{text}</dd>
                  </div>
                ))}
              </dl>
            ),
        )}
      </div>
    </details>
  );
}

function Outcome({ state }: { state: RunState }) {
  const metrics = Object.entries(state.metrics).map(
    ([name, value]) => `${name} ${+Number(value).toPrecision(4)}`,
  );
  return (
    <div className="outcome">
      {state.episode && (
        <small>{`Episode ${state.episode.episode_index}: ${state.episode.instruction}`}</small>
      )}
      {metrics.length > 0 && <b>{metrics.join(", ")}</b>}
      {state.error && <div className="fault error">{state.error}</div>}
      {[...new Set(state.warnings)].map((warning) => (
        <div key={warning} className="fault warning">
          {warning}
        </div>
      ))}
    </div>
  );
}

function Stepper({ run, moment }: { run: Run; moment: Moment }) {
  const { cursor, setCursor } = run;
  const by = (count: number) =>
    setCursor(({ firing = moment.firing }) => ({
      firing: Math.max(0, Math.min(firing + count, moment.firings - 1)),
    }));
  return (
    <div className="row">
      <button type="button" onClick={() => by(-1)}>
        Previous firing
      </button>
      <button type="button" onClick={() => by(1)}>
        Next firing
      </button>
      <input
        type="range"
        aria-label="Stored step"
        max={moment.last_step}
        value={cursor.step ?? moment.step}
        onChange={(event) => setCursor({ step: Number(event.target.value) })}
      />
      <span>{`Step ${moment.step} of ${moment.last_step}, firing ${moment.firing + 1} of ${moment.firings}`}</span>
    </div>
  );
}
