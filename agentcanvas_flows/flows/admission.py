"""Holding an evaluation back until its memory is free, and measuring what it then takes."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext

from ..evaluation.driver import Evaluation
from ..resources.demand import Demand, declared, spread
from ..resources.machine import Gpu, Machine, measure, why_no_gpu
from ..resources.meter import Meter
from ..resources.peaks import store_peak
from ..resources.reservations import Reservations, claim_for
from ..resources.rules import PRIORITIES, Verdict
from .admission_queue import queued_claims, show
from .admission_slots import PATIENCE_S, UNREACHABLE, Slots, ram_limit, usable_vram, vram_limit
from .connecting import denial, is_denial, is_embedded

_POLL_S = 0.25
# Between attempts that reached the server, which all hosts share.
_SERVER_POLL_S = 1.0


@contextlib.asynccontextmanager
async def admitted(evaluation: Evaluation) -> AsyncIterator[None]:
    """Inside a flow: wait for the run's turn and memory, and hold that for the block."""
    todo = evaluation.todo()
    if not todo:
        yield
        return
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        raise RuntimeError("admitted() belongs inside a flow")
    run, machine = context.flow_run, measure()
    lanes = min(evaluation.job.request.worker_count, len(todo))
    asked = _demand(evaluation, lanes)
    demands = spread(partial(_demand, evaluation), lanes, machine, evaluation.job.request.gpu_count)
    if asked.vram_mb and not machine.gpus:
        evaluation.notice(
            f"The nodesets expect {asked.vram_mb:,} MB of GPU memory, but {why_no_gpu()}."
        )
    queue = run.work_queue_name
    rank = PRIORITIES.index(queue if queue in ("high", "low") else evaluation.job.request.priority)
    name = f"{evaluation.job.spec.graph_name} {evaluation.folder.run_id}"
    created_at = run.created.timestamp() if run.created else time.time()
    async with get_client() as client:
        reservations = Reservations(
            [claim_for(each, machine, name, rank, created_at) for each in demands]
        )
        async with contextlib.aclosing(
            _Admission(evaluation, reservations, machine, client, run)
        ) as turn:
            await turn.wait()
            placed = zip(demands, reservations.gpus, strict=True)
            evaluation.gpu_variables = [d.variables(machine, gpu) for d, gpu in placed if gpu]
            meters = [
                Meter(reservation, partial(_pids_on, evaluation, number))
                for number, reservation in enumerate(reservations.each)
            ]
            try:
                with contextlib.ExitStack() as measuring:
                    for meter in meters:
                        measuring.enter_context(meter)
                    yield
            finally:
                for demand, meter in zip(demands, meters, strict=True):
                    # A run that completed nothing may have ended before its models were loaded.
                    if len(evaluation.todo()) < len(todo) and meter.peak_ram_mb:
                        with contextlib.suppress(OSError):
                            store_peak(demand.key, meter.peak_vram_mb, meter.peak_ram_mb)


def _pids_on(evaluation: Evaluation, gpu_number: int) -> list[int]:
    return evaluation.pool.pids(gpu_number) if evaluation.pool else []


def _demand(evaluation: Evaluation, lanes: int) -> Demand:
    subject, request = evaluation.job.subject, evaluation.job.request
    shared = {entry.name for entry in subject.shareable}
    own = [entry for entry in subject.nodesets if entry.name not in request.attach]
    # The env is never shared, so the number of lanes is part of the demand's key.
    copies = [(entry, 1 if entry.name in shared else lanes) for entry in own]
    demand = declared(copies, subject.plan.nodes)
    return demand.asking(request.marginal_vram_mb, request.exclusive_gpu)


class _Admission:
    """One run's way through the queue: this user's reservations first, then the server's limits."""

    def __init__(
        self,
        evaluation: Evaluation,
        reservations: Reservations,
        machine: Machine,
        client: PrefectClient,
        run: FlowRun,
    ) -> None:
        self._evaluation, self._reservations, self._machine = evaluation, reservations, machine
        self._claims = [reservation.claim for reservation in reservations.each]
        self._client, self._run = client, run
        self._slots = Slots(client)
        # An embedded server never expires a lease, so a killed run would keep its slots for good.
        self._uses_limits = any(claim.ram_mb or claim.gpus for claim in self._claims)
        self._uses_limits &= not is_embedded()
        self._shown: tuple[str | None, bool] | None = None
        self._upkeep: list[asyncio.Task[None]] = []

    async def wait(self) -> None:
        phase = self._evaluation.phase
        while True:
            verdict, pause_s = self._reservations.attempt(), _POLL_S
            if self._uses_limits and not verdict.reason:
                verdict, pause_s = await self._ask_server(), _SERVER_POLL_S
            if not verdict.reason:
                break
            self._record(verdict.reason, verdict.reason)
            await self._show(verdict)
            await asyncio.sleep(pause_s)
        self._reservations.update(waiting=False, leases=self._slots.leases)
        self._upkeep.append(asyncio.create_task(self._slots.keep()))
        if self._evaluation.state.waiting:
            self._record(None, phase)
            if not await self._show(verdict):
                self._upkeep.append(asyncio.create_task(self._show_later(verdict)))

    async def aclose(self) -> None:
        self._evaluation.state.waiting = None
        try:
            for task in self._upkeep:
                task.cancel()
            await asyncio.gather(*self._upkeep, return_exceptions=True)
            await self._slots.release()
        finally:
            self._reservations.close(self._slots.leases)

    async def _ask_server(self) -> Verdict:
        """The server also knows the jobs of this host's other users."""
        await self._slots.release(self._reservations.take_orphaned_leases())
        try:
            async with asyncio.timeout(PATIENCE_S):
                verdict = await self._take_slots()
        except UNREACHABLE as error:
            if is_denial(error):
                raise denial() from None
            verdict = Verdict("Waiting for the Prefect server to answer.")
        if verdict.reason:
            self._reservations.update(holding=False, waits_only_for_gpu=verdict.only_for_gpu)
            await self._slots.release()
        return verdict

    async def _take_slots(self) -> Verdict:
        queued = await queued_claims(self._client)
        refused: dict[str, str] = {}
        verdict = self._reservations.attempt(queued)
        while not verdict.reason and (gpu := await self._first_refused_gpu()):
            refused[gpu.uuid] = vram_limit(gpu)
            await self._slots.release()
            verdict = self._reservations.attempt(queued, refused)
        if verdict.reason:
            limits = f"Waiting for slots of {', '.join(sorted(refused.values()))}."
            return replace(verdict, reason=limits) if refused else verdict
        ram_mb, total_mb = sum(claim.ram_mb for claim in self._claims), self._machine.ram_total_mb
        if ram_mb and not await self._slots.take(ram_limit(), total_mb, ram_mb):
            return Verdict(f"Waiting for slots of {ram_limit()}.")
        return verdict

    async def _first_refused_gpu(self) -> Gpu | None:
        for claim, gpu in zip(self._claims, self._reservations.gpus, strict=True):
            if gpu is not None:
                size = await usable_vram(self._client, gpu)
                if not await self._slots.take(
                    vram_limit(gpu), size, claim.vram_mb, claim.exclusive
                ):
                    return gpu
        return None

    def _record(self, reason: str | None, phase: str) -> None:
        evaluation = self._evaluation
        evaluation.phase = phase
        if reason != evaluation.state.waiting:
            evaluation.state.waiting = reason
            evaluation.save_state()

    async def _show(self, verdict: Verdict) -> bool:
        """Whether the server now shows this verdict."""
        wanted = verdict.reason, verdict.only_for_gpu
        if wanted != self._shown:
            with contextlib.suppress(*UNREACHABLE):
                async with asyncio.timeout(PATIENCE_S):
                    await show(self._client, self._run.id, self._claims[0], verdict.reason)
                self._shown = wanted
        return wanted == self._shown

    async def _show_later(self, verdict: Verdict) -> None:
        while not await self._show(verdict):
            await asyncio.sleep(_SERVER_POLL_S)
