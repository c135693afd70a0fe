"""One interactive run, from loading its nodesets until it is forgotten."""

from __future__ import annotations

import asyncio
import re
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..engine.executor import GraphExecutor
from ..engine.records import Firing, Observer, RunSettings
from ..episodes.beginning import EpisodeOrder, begin_episode, end_episode, order_for
from ..episodes.playing import Rollout
from ..errors import InputError, describe
from ..evaluation.single import RunResult, describe_execution, save_result
from ..graph.display import to_plain
from ..graph.plan import Plan, PlanNode
from ..hosting.process import ActivityWriter
from ..nodes.containers import KEPT_SNAPSHOTS
from ..runs.error_bus import ErrorEnvelope, envelope
from ..runs.executions import find_execution
from ..runs.folder import make_dated_folder
from ..runs.live import LiveWriter, NavTracker, Sight, encode
from ..runs.recording import recording
from ..workspace import OpenGraph
from .loaded_nodesets import LoadedNodesets
from .protocol import (
    IDLE,
    Command,
    NotFoundError,
    PlayedEpisode,
    PlayState,
    RunRequest,
    Unit,
    frame,
)

_RESTORED = "A checkpoint was restored, and the simulator was not: do not use these metrics."
_STOPPED = "The run was stopped before its end, so its metrics, if any, are not a score."
_BACKLOG = 512
# Once a batch has taken this long, only the newest frame of each view is still encoded.
_BATCH_S = 0.15


class Relay(Observer):
    """Turns a run's events into WebSocket frames, away from the run's own thread.

    It does nothing while nobody listens, and drops the oldest frames when it falls behind.
    """

    def __init__(self, send: Callable[[list[str]], None]) -> None:
        self.listened = False
        self.execution_id: str | None = None
        self.nav: NavTracker | None = None
        self._send = send
        self._waiting: deque[tuple[str, str, Callable[[], Any]]] = deque(maxlen=_BACKLOG)
        self._flushing = threading.Lock()

    def node_finish(self, firing: Firing) -> None:
        if self.listened:
            node = firing.node
            timing: Any = next(
                (e["value"] for e in firing.inner_log if e["key"] == "_transport"), {}
            )
            data = {
                "step": firing.step,
                "node_id": node.id,
                "node_type": node.type,
                "node_label": node.label,
                "duration_ms": round(firing.duration_s * 1e3, 3),
                "queue_wait_ms": timing.get("queue_wait_ms"),
                "compute_ms": timing.get("compute_ms"),
                "error": firing.error,
                "has_inner_log": len(firing.inner_log) > bool(timing),
            }
            self._waiting.append(("exec_log", "", partial(to_plain, data)))

    node_error = node_finish

    def step_end(self, step: int, outputs: dict[str, Any], containers: object) -> None:
        if self.listened and self.nav is not None and len(snapshot := self.nav.snapshot()) > 1:
            self._waiting.append(("nav_step", "", partial(encode, snapshot)))

    def view(self, node_id: str, step: int, render: Callable[[], object]) -> None:
        if self.listened:
            about = {"node_id": node_id, "step": step}
            self._waiting.append(("viewer_data", node_id, lambda: about | {"fields": render()}))

    def flush(self) -> None:
        with self._flushing:
            batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
            deadline, texts, seen = time.thread_time() + _BATCH_S, [], set()
            for kind, node_id, make in reversed(batch):
                droppable = kind != "exec_log" and (kind, node_id) in seen
                seen.add((kind, node_id))
                if not (droppable and time.thread_time() > deadline):
                    with suppress(Exception):  # Such as a value that changed while it was read.
                        texts.append(frame(kind, make(), self.execution_id))
            if texts:
                self._send(texts[::-1])


class _Trail(Observer):
    """Notes which node is firing, for after a crash, and what each step showed, for a restore."""

    def __init__(self, live: LiveWriter, activity: ActivityWriter) -> None:
        self.firing_step: int | None = None
        self._live, self._activity = live, activity
        self._sights: dict[int, Sight] = {}
        activity.set()

    def node_start(self, node: PlanNode, step: int) -> None:
        self.firing_step = step
        self._activity.set("", step, node.id, node.type)

    def step_end(self, step: int, outputs: dict[str, Any], containers: object) -> None:
        self._sights[step] = self._live.sight()
        self._sights.pop(step - KEPT_SNAPSHOTS, None)

    def go_back(self, step: int) -> None:
        self.firing_step = step - 1
        self._live.go_back(self._sights[step], step)


class Play:
    """A live run. Its record stays open after the end, since a restored run goes on in it."""

    def __init__(
        self,
        request: RunRequest,
        opened: OpenGraph,
        plan: Plan,
        loaded_nodesets: LoadedNodesets,
        out: Path,
        relay: Relay,
        report: Callable[[ErrorEnvelope], None],
        activity: ActivityWriter,
    ) -> None:
        self._request, self._opened, self._plan = request, opened, plan
        self._loaded_nodesets, self._relay = loaded_nodesets, relay
        self.folder = _new_folder(out, request.execution_id)
        describe_execution(self.folder, opened, "full")
        self._open = ExitStack()
        self._record = self._open.enter_context(
            recording(self.folder, self.folder.name, "canvas", "full", interactive=True)
        )
        self._record.bus.subscribers.append(report)
        self._trail = _Trail(self._record.live, activity)
        self._delay_s = request.step_delay_ms / 1e3
        self._was_restored = False
        self._rollout: Rollout | None = None
        self._episode: PlayedEpisode | None = None
        self._result: RunResult | None = None
        # What was asked for while the nodesets were loading.
        self._early: list[tuple[Command, Unit]] = [("pause", "iteration")] if request.paused else []
        self._loop = asyncio.get_running_loop()
        self._task = self._loop.create_task(self._play())

    @property
    def over(self) -> bool:
        return self._result is not None

    @property
    def _executor(self) -> GraphExecutor | None:
        return self._rollout.executor if self._rollout else None

    def state(self) -> PlayState:
        """Return where the run stands. Any thread may ask."""
        executor, result = self._executor, self._result
        state = IDLE | {"execution_id": self.folder.name, "run_dir": str(self.folder)}
        state |= {"graph_name": self._opened.name, "episode": self._episode}
        if executor is not None:
            state |= {"step": executor.step, "firing_step": self._trail.firing_step}
            state |= {"checkpoints": executor.checkpoints.steps}
        if result is None:
            state |= {"warnings": [_RESTORED] if self._was_restored and self._episode else []}
            paused = executor is not None and executor.controls.standing.is_set()
            return state | {
                "status": "paused" if paused else "running",
                "loading": executor is None,
            }
        ended = getattr(self._rollout, "ended", None)
        for failure in ended.failures[:1] if ended else ():
            state |= {"failed_node": failure.node_id or None, "firing_step": failure.step}
        return state | {
            "status": "error" if result.status == "error" else "done",
            "stopped": result.status == "stopped",
            "metrics": result.metrics,
            "error": "\n".join(result.errors) or None,
            "warnings": [*map(str, result.privileged), *result.warnings],
        }

    def control(self, command: Command, unit: Unit) -> None:
        """Give a command, from any thread. It takes effect before the next firing."""
        if command != "pause" and self._executor is not None:
            # At once, or the caller's next look could take the old pause for a new one.
            self._executor.controls.standing.clear()
        self._loop.call_soon_threadsafe(self._obey, command, unit)

    def set_delay(self, delay_ms: float) -> None:
        """Change the rest after each step. Any thread may."""
        self._loop.call_soon_threadsafe(self._set_delay, delay_ms / 1e3)

    def _set_delay(self, delay_s: float) -> None:
        self._delay_s = delay_s
        if self._executor is not None:
            self._executor.controls.set_delay(delay_s)

    def restore(self, step: int) -> None:
        if self._executor is None or self.state()["status"] == "running":
            raise InputError("Only a paused or finished run can go back to a checkpoint.")
        if step not in self._executor.checkpoints.steps:
            raise NotFoundError(f"There is no checkpoint at step {step}.")
        self._executor.restore(step)
        self._executor.controls.standing.set()
        (self.folder / "result.json").unlink(missing_ok=True)
        self._trail.go_back(step)
        self._result, self._was_restored = None, True

    async def close(self) -> None:
        self._obey("stop")
        await asyncio.wait([self._task])
        if self._rollout is not None:
            end_episode(self._loaded_nodesets.toolbox, self._rollout.begun)
        # Not before, since a restored checkpoint plays on after the episode's end.
        for failure in await self._loaded_nodesets.toolbox.close_agents():
            self._publish_crash(InputError(failure), "The agent did not close")
        try:
            self._open.close()
        except OSError as error:
            self._publish_crash(error, "The run's log is incomplete")

    def _obey(self, command: Command, unit: Unit = "iteration") -> None:
        if self._result is not None:
            return
        if self._executor is None:
            self._early.append((command, unit))
            return
        controls = self._executor.controls
        if command == "step":
            controls.step(unit)
        else:
            getattr(controls, command)()
        if self._task.done() and command != "pause":
            self._task = self._loop.create_task(self._play())

    async def _play(self) -> None:
        try:
            rollout = self._rollout or await self._set_up()
            result = await RunResult.of(rollout, self._opened, self._plan, self.folder)
            if self._was_restored and self._episode is not None:
                result.warnings.append(_RESTORED)
            if result.status == "stopped":
                result.warnings.append(_STOPPED)
            if self._plan.root is None:
                self._relay.step_end(result.steps, {}, {})
        except Exception as error:  # noqa: BLE001 - it becomes the run's result
            self._publish_crash(error, "The run could not go on")
            result = RunResult(status="error", errors=[describe(error)], run_dir=str(self.folder))
        self._record.live.write()
        self._relay.flush()
        try:
            save_result(self.folder, result)
        except OSError as error:
            self._publish_crash(error, "The run's result could not be saved")
            result.status, result.errors = "error", [*result.errors, describe(error)]
        self._result = result

    async def _set_up(self) -> Rollout:
        toolbox, order = self._loaded_nodesets.toolbox, await self._order()
        order.episode.key = self.folder.name
        begun = await begin_episode(toolbox, order, self._plan)
        if order.env is not None:
            self._episode = PlayedEpisode(
                env=order.env,
                selectors=begun.episode.selectors,
                episode_index=begun.episode.episode_index,
                episode_id=begun.episode.episode_id,
                scene_id=begun.episode.scene_id,
                instruction=begun.episode.instruction,
                seed=begun.seed,
                step_budget=begun.step_budget,
            )
        settings = RunSettings(
            step_delay_s=self._delay_s,
            allow_node_errors=self._request.allow_node_errors,
            interactive=True,
        )
        observers = [self._relay, self._trail]
        rollout = Rollout(self._plan, toolbox, begun, self._record, settings, observers)
        self._relay.execution_id, self._relay.nav = self.folder.name, self._record.live.nav
        self._rollout = rollout
        for command, unit in self._early:
            self._obey(command, unit)
        return rollout

    async def _order(self) -> EpisodeOrder:
        env = await self._loaded_nodesets.prepare(self._opened, self._plan)
        if env is None:
            return EpisodeOrder(env=None, run_seed=self._request.seed)
        selectors, index = await self._loaded_nodesets.chosen_episode(env, self._opened)
        env.offer(self._plan, selectors.get("dataset"))
        return await order_for(env, selectors, index, self._request.seed)

    def _publish_crash(self, error: Exception, title: str) -> None:
        trace = "".join(traceback.format_exception(error))
        details = (
            {} if isinstance(error, InputError) and not error.__cause__ else {"traceback": trace}
        )
        about = {"title": title, "message": describe(error), "details": details}
        self._record.bus.publish(envelope(source="graph", code="GRAPH_CRASH", **about))


def check_execution_id(out: Path, execution_id: str | None) -> None:
    if not execution_id:
        return
    if not re.fullmatch(r"\w[\w.-]{0,127}", execution_id, re.ASCII):
        raise InputError(
            "execution_id takes up to 128 letters, digits, _, - and dots, and starts with a "
            "letter or a digit."
        )
    if find_execution(out, execution_id):
        raise InputError(f"The execution '{execution_id}' exists. Give a new id, or none.")


def _new_folder(out: Path, execution_id: str | None) -> Path:
    if not execution_id:
        return make_dated_folder(out / "runs")
    folder = out / "runs" / execution_id
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}.") from None
    return folder
