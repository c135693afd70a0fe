"""One interactive run, from loading its nodesets until it is forgotten."""

from __future__ import annotations

import asyncio
import re
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..engine.records import RunSettings
from ..engine.runner import LoopRunner
from ..episodes.beginning import EpisodeOrder, begin_episode, end_episode, order_for
from ..episodes.playing import Rollout
from ..errors import InputError, describe
from ..evaluation.single import RunResult, describe_execution
from ..files import json_bytes, write_atomically
from ..graph.plan import Plan
from ..keys import Masker
from ..runs.error_bus import ErrorEnvelope, envelope
from ..runs.executions import find_execution
from ..runs.folder import make_dated_folder
from ..runs.recording import recording
from ..workspace import OpenGraph
from .loaded_nodesets import LoadedNodesets
from .protocol import IDLE, NotFoundError, PlayedEpisode, PlayState, RunRequest
from .relay import Relay

_RESTORED = "A checkpoint was restored, and the simulator was not: do not use these metrics."
_STOPPED = "The run was stopped before its end, so its metrics, if any, are not a score."


class Play:
    """Its record stays open after the end, since a restored run goes on in the same folder."""

    def __init__(
        self,
        request: RunRequest,
        opened: OpenGraph,
        plan: Plan,
        loaded_nodesets: LoadedNodesets,
        out: Path,
        relay: Relay,
        report: Callable[[ErrorEnvelope], None],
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
        self._was_restored = False
        self._rollout: Rollout | None = None
        self._episode: PlayedEpisode | None = None
        self._result: RunResult | None = None
        # What was asked for while the nodesets were loading.
        self._early: list[tuple[Any, ...]] = [("pause",)] if request.paused else []
        self._loop = asyncio.get_running_loop()
        self._task = self._loop.create_task(self._play())

    @property
    def over(self) -> bool:
        return self._result is not None

    @property
    def _runner(self) -> LoopRunner | None:
        return self._rollout.runner if self._rollout else None

    def state(self) -> PlayState:
        """Any thread may ask."""
        runner, result = self._runner, self._result
        state = IDLE | {"execution_id": self.folder.name, "run_dir": str(self.folder)}
        state |= {"graph_name": self._opened.name, "episode": self._episode}
        if runner is not None:
            state |= {"step": runner.executor.step}
            state |= {"checkpoints": runner.executor.checkpoints.steps}
        if result is None:
            state |= {"warnings": [_RESTORED] if self._was_restored and self._episode else []}
            paused = runner is not None and runner.controls.standing.is_set()
            return state | {"status": "paused" if paused else "running", "loading": runner is None}
        return state | {
            "status": "error" if result.status == "error" else "done",
            "stopped": result.status == "stopped",
            "metrics": result.metrics,
            "error": "\n".join(result.errors) or None,
            "warnings": [*map(str, result.privileged), *result.warnings],
        }

    def control(self, command: str, *arguments: Any) -> None:
        """Any thread may give a command; it takes effect before the next firing."""
        if command != "pause" and self._runner is not None:
            # At once, or the caller's next look could take the old pause for a new one.
            self._runner.controls.standing.clear()
        self._loop.call_soon_threadsafe(self._obey, command, *arguments)

    def restore(self, step: int) -> None:
        if self._runner is None or self.state()["status"] == "running":
            raise InputError("Only a paused or finished run can go back to a checkpoint.")
        if step not in self._runner.executor.checkpoints.steps:
            raise NotFoundError(f"There is no checkpoint at step {step}.")
        self._runner.restore(step)
        self._runner.controls.standing.set()
        (self.folder / "result.json").unlink(missing_ok=True)
        self._result, self._record.live.finished = None, False
        self._record.live.write()
        self._was_restored = True

    async def close(self) -> None:
        self._obey("stop")
        await asyncio.wait([self._task])
        if self._rollout is not None:
            end_episode(self._loaded_nodesets.toolbox, self._rollout.begun)
        try:
            self._open.close()
        except OSError as error:
            self._publish_crash(error, "The run's log is incomplete")

    def _obey(self, command: str, *arguments: Any) -> None:
        if self._result is not None:
            return
        if self._runner is None:
            self._early.append((command, *arguments))
            return
        getattr(self._runner.controls, command)(*arguments)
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
            write_atomically(self.folder / "result.json", Masker()(json_bytes(result.to_dict())))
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
            step_delay_s=self._request.step_delay_ms / 1e3,
            allow_node_errors=self._request.allow_node_errors,
            interactive=True,
        )
        rollout = Rollout(self._plan, toolbox, begun, self._record, settings, [self._relay])
        self._relay.execution_id, self._relay.nav = self.folder.name, self._record.live.nav
        for command, *arguments in self._early:
            getattr(rollout.runner.controls, command)(*arguments)
        self._rollout = rollout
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
