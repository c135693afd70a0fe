"""The driver's side: a run's lanes as Ray actors, each replaced when it is lost."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ...errors import AgentCanvasError, InputError, describe
from ...evaluation.driver import Evaluation
from ...lanes.pool import AnyLanePool
from ...runs.results import Episode, EpisodeOutcome, EpisodeResult
from .cluster import check_room, gpus_for_a_lane, joined
from .lane_actor import Attempt, LaneActor
from .packing import unpack
from .remote_setup import RemoteSetup
from .tasks import RayTasks

_START_ATTEMPTS = 5
_LOOK_EVERY_S = 5.0
_KILL_S = 2.0


async def play(evaluation: Evaluation) -> int:
    job = evaluation.job
    remote_setup, lanes = RemoteSetup.of(job), evaluation.lane_count()
    evaluation.phase = "joining Ray"
    async with joined(str(job.request.ray_address)) as runner:
        gpus, notice = gpus_for_a_lane(job.subject, lanes)
        evaluation.notice(notice)
        check_room(lanes, gpus)
        tasks = RayTasks(runner, job.spec.graph_name)
        pool, cancelled = RayLanePool(evaluation, remote_setup, gpus, tasks), True
        try:
            # The pool makes the tasks, since a task on Ray cannot hold the driver's retries.
            await evaluation.play_all(lambda _, play: play(), pool)
            cancelled = False
        finally:
            await tasks.deliver(cancelled)
    return tasks.count


@dataclass
class _PlacedActor:
    actor: Any
    # The node, once Ray has chosen one.
    place: str = "that was not yet known"


class RayLanePool(AnyLanePool):
    def __init__(
        self, evaluation: Evaluation, remote_setup: RemoteSetup, gpus: float, tasks: RayTasks
    ) -> None:
        self._evaluation, self._gpus, self._tasks = evaluation, gpus, tasks
        self._remote_setup = ray.put(remote_setup)
        options = {"num_cpus": 1, "num_gpus": gpus, "scheduling_strategy": "SPREAD"}
        self._actor_class: Any = ray.remote(LaneActor).options(**options)
        self._placed_actors: dict[int, _PlacedActor] = {}
        self._attempts = itertools.count()

    async def ready(self, number: int) -> None:
        for _ in range(_START_ATTEMPTS):
            try:
                placed = self._placed_actors.get(number) or await self._start(number)
                loaded, heard = await placed.actor.ready.remote()
            except RayTaskError as error:
                raise InputError(self._refusal(number, error)) from None
            except RayError as error:
                cause = self._lose(number, error)
            else:
                for each in heard:
                    self._evaluation.accept_inputs(each)
                for prepared in loaded:
                    self._evaluation.accept_models(prepared)
                return
        fix = "Check that every node has agentcanvas-flows, and the memory for a lane."
        raise InputError(f"{cause} That happened {_START_ATTEMPTS} times in a row. {fix}")

    async def _start(self, number: int) -> _PlacedActor:
        placed = self._placed_actors[number] = _PlacedActor(
            self._actor_class.remote(bool(self._gpus))
        )
        placing = asyncio.wrap_future(placed.actor.place.remote().future())
        while not (await asyncio.wait([placing], timeout=_LOOK_EVERY_S))[0]:
            # Others may hold the resources, but the nodes that had them may also have gone.
            check_room(1, self._gpus)
            if not self._evaluation.has_loaded:
                self._evaluation.phase = "waiting for room on Ray"
        placed.place = await placing
        if others := await placed.actor.open.remote(self._remote_setup, number):
            has = f"The Ray node {placed.place} has {', '.join(others)}"
            self._evaluation.notice(f"{has}, not the versions that this run records.")
        return placed

    async def play(
        self, number: int, episode: Episode, folder: Path, execution_id: str
    ) -> tuple[EpisodeResult, bool]:
        placed, began = self._placed_actors[number], time.monotonic()
        attempt = Attempt(next(self._attempts), episode, execution_id)
        await self._tasks.run(placed.actor, attempt)
        try:
            result, packed, large, heard = await placed.actor.collect.remote(attempt)
            for name in large:
                with (folder / name).open("wb") as file:
                    while piece := await placed.actor.piece.remote(name, file.tell()):
                        file.write(piece)
        except RayTaskError as error:
            raise AgentCanvasError(self._refusal(number, error)) from None
        except RayError as error:
            lost = EpisodeOutcome(status="error", error=self._lose(number, error))
            return EpisodeResult.of(episode, lost, number, time.monotonic() - began), True
        unpack(packed, folder)
        for each in heard:
            self._evaluation.accept_inputs(each)
        result.worker_id = number
        return result, False

    def _refusal(self, number: int, error: RayTaskError) -> str:
        return (
            f"The Ray node {self._placed_actors[number].place} cannot play. {describe(error.cause)}"
        )

    def _lose(self, number: int, error: RayError) -> str:
        placed = self._placed_actors.pop(number)
        ray.kill(placed.actor)
        lost = f"A lane on the Ray node {placed.place} was lost."
        self._evaluation.notice(f"{lost} Its work went to a new lane.")
        return f"{lost} Ray says: {str(error).strip()[-600:]}"

    async def dismiss(self, number: int) -> list[str]:
        """End a lane and free its CPU and GPU, which a lost node's lane may be waiting for."""
        failures: list[str] = []
        if placed := self._placed_actors.get(number):
            with contextlib.suppress(RayError, OSError):
                failures, logs = await placed.actor.close.remote()
                unpack(logs, self._evaluation.folder.path / "processes" / f"ray-{number}")
            ray.kill(self._placed_actors.pop(number).actor)
        return failures

    def kill(self) -> None:
        actors = [placed.actor for placed in self._placed_actors.values()]
        self._placed_actors.clear()
        if actors:
            # Ray ends an actor's children, but not what those have started.
            ending = [actor.kill.remote() for actor in actors]
            ray.wait(ending, num_returns=len(ending), timeout=_KILL_S)
        for actor in actors:
            ray.kill(actor)
