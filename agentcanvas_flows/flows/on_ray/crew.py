"""The driver's side: a run's lanes as Ray actors, each replaced when it is lost."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ...errors import AgentCanvasError, InputError, describe
from ...evaluation.driver import Evaluation
from ...lanes.lane import Lane
from ...runs.results import Episode, EpisodeOutcome, EpisodeResult
from .briefing import Briefing
from .cluster import check_room, gpus_for_a_lane, joined
from .parcels import unpack
from .station import Attempt, Station
from .tasks import RayTasks

_START_ATTEMPTS = 5
_LOOK_EVERY_S = 5.0
_KILL_S = 2.0


async def play(evaluation: Evaluation) -> int:
    job = evaluation.job
    briefing, lanes = Briefing.of(job), min(job.request.worker_count, len(evaluation.todo()))
    evaluation.phase = "joining Ray"
    async with joined(str(job.request.ray_address)) as runner:
        gpus, notice = gpus_for_a_lane(job.subject, lanes)
        evaluation.notice(notice)
        check_room(lanes, gpus)
        tasks = RayTasks(runner, job.spec.graph_name)
        crew, cancelled = RayCrew(evaluation, briefing, gpus, tasks), True
        try:
            # The crew makes the tasks, since a task on Ray cannot hold the driver's retries.
            await evaluation.play_all(lambda _, play: play(), crew)
            cancelled = False
        finally:
            await tasks.deliver(cancelled)
    return tasks.count


@dataclass
class _Seat:
    station: Any
    # The node, once Ray has chosen one.
    place: str = "that was not yet known"


class RayCrew:
    lanes: Sequence[Lane] = ()

    def __init__(
        self, evaluation: Evaluation, briefing: Briefing, gpus: float, tasks: RayTasks
    ) -> None:
        self._evaluation, self._gpus, self._tasks = evaluation, gpus, tasks
        self._briefing = ray.put(briefing)
        options = {"num_cpus": 1, "num_gpus": gpus, "scheduling_strategy": "SPREAD"}
        self._station_class: Any = ray.remote(Station).options(**options)
        self._seats: dict[int, _Seat] = {}
        self._attempts = itertools.count()

    def pids(self, gpu_number: int) -> list[int]:
        return []

    def incidents(self) -> list[str]:
        """Lanes on Ray share no hosts."""
        return []

    async def ready(self, number: int) -> None:
        for _ in range(_START_ATTEMPTS):
            try:
                seat = self._seats.get(number) or await self._start(number)
                loaded = await seat.station.ready.remote()
            except RayTaskError as error:
                raise InputError(self._refusal(number, error)) from None
            except RayError as error:
                cause = self._lose(number, error)
            else:
                for prepared in loaded:
                    self._evaluation.accept_models(prepared)
                return
        fix = "Check that every node has agentcanvas-flows, and the memory for a lane."
        raise InputError(f"{cause} That happened {_START_ATTEMPTS} times in a row. {fix}")

    async def _start(self, number: int) -> _Seat:
        seat = self._seats[number] = _Seat(self._station_class.remote(bool(self._gpus)))
        placing = asyncio.wrap_future(seat.station.place.remote().future())
        while not (await asyncio.wait([placing], timeout=_LOOK_EVERY_S))[0]:
            # Others may hold the resources, but the nodes that had them may also have gone.
            check_room(1, self._gpus)
            if not self._evaluation.has_loaded:
                self._evaluation.phase = "waiting for room on Ray"
        seat.place = await placing
        if others := await seat.station.open.remote(self._briefing):
            has = f"The Ray node {seat.place} has {', '.join(others)}"
            self._evaluation.notice(f"{has}, not the versions that this run records.")
        return seat

    async def play(
        self, number: int, episode: Episode, folder: Path, execution_id: str
    ) -> tuple[EpisodeResult, bool]:
        seat, began = self._seats[number], time.monotonic()
        attempt = Attempt(next(self._attempts), episode, execution_id)
        await self._tasks.run(seat.station, attempt)
        try:
            result, parcel = await seat.station.collect.remote(attempt)
        except RayTaskError as error:
            raise AgentCanvasError(self._refusal(number, error)) from None
        except RayError as error:
            lost = EpisodeOutcome(status="error", error=self._lose(number, error))
            return EpisodeResult.of(episode, lost, number, time.monotonic() - began), True
        unpack(parcel, folder)
        result.worker_id = number
        return result, False

    def _refusal(self, number: int, error: RayTaskError) -> str:
        return f"The Ray node {self._seats[number].place} cannot play. {describe(error.cause)}"

    def _lose(self, number: int, error: RayError) -> str:
        seat = self._seats.pop(number)
        ray.kill(seat.station)
        lost = f"A lane on the Ray node {seat.place} was lost."
        self._evaluation.notice(f"{lost} Its work went to a new lane.")
        return f"{lost} Ray says: {str(error).strip()[-600:]}"

    async def dismiss(self, number: int) -> None:
        """This frees its CPU and GPU, which a lane from a lost node may be waiting for."""
        if seat := self._seats.get(number):
            with contextlib.suppress(RayError, OSError):
                logs = await seat.station.close.remote()
                unpack(logs, self._evaluation.folder.path / "processes" / f"ray-{number}")
            ray.kill(self._seats.pop(number).station)

    def close(self) -> None:
        self.kill()

    def kill(self) -> None:
        stations = [seat.station for seat in self._seats.values()]
        self._seats.clear()
        if stations:
            # Ray ends an actor's children, but not what those have started.
            ending = [station.kill.remote() for station in stations]
            ray.wait(ending, num_returns=len(ending), timeout=_KILL_S)
        for station in stations:
            ray.kill(station)
