"""Holding an evaluation back until its memory is free, and measuring what it then takes."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace

from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext

from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..resources.demand import Demand, charged, declared
from ..resources.ledger import Ticket, claim_for
from ..resources.machine import Machine, measure, why_no_gpu
from ..resources.meter import Meter
from ..resources.peaks import store_peak
from ..resources.rules import PRIORITIES, Verdict
from . import server
from .admission_queue import queued_claims, show
from .admission_slots import PATIENCE_S, UNREACHABLE, Slots, ram_limit, vram_limit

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
    asked = _demand(evaluation, min(evaluation.job.request.worker_count, len(todo)))
    demand = charged(asked, machine)
    if asked.vram_mb and not machine.gpus:
        evaluation.notice(
            f"The nodesets expect {asked.vram_mb:,} MB of GPU memory, but {why_no_gpu()}."
        )
    queue = run.work_queue_name
    rank = PRIORITIES.index(queue if queue in ("high", "low") else evaluation.job.request.priority)
    name = f"{evaluation.job.spec.graph_name} {evaluation.folder.run_id}"
    created_at = run.created.timestamp() if run.created else time.time()
    async with get_client() as client:
        ticket = Ticket(claim_for(demand, machine, name, rank, created_at))
        async with contextlib.aclosing(_Turn(evaluation, ticket, machine, client, run)) as turn:
            if gpu := (await turn.wait()).gpu:
                devices = demand.visible_devices(machine, gpu.uuid)
                evaluation.job.subject.environment["CUDA_VISIBLE_DEVICES"] = devices
            meter = Meter(ticket, lambda: evaluation.crew.pids if evaluation.crew else [])
            try:
                with meter:
                    yield
            finally:
                # A run that completed nothing may have ended before its models were loaded.
                if len(evaluation.todo()) < len(todo) and meter.peak_ram_mb:
                    with contextlib.suppress(OSError):
                        store_peak(demand.key, meter.peak_vram_mb, meter.peak_ram_mb)


def _demand(evaluation: Evaluation, lanes: int) -> Demand:
    subject, request = evaluation.job.subject, evaluation.job.request
    shared = {entry.name for entry in subject.shareable}
    own = [entry for entry in subject.nodesets if entry.name not in request.attach]
    # The env is never shared, so the number of lanes is part of the demand's key.
    copies = [(entry, 1 if entry.name in shared else lanes) for entry in own]
    demand = declared(copies, subject.plan.nodes)
    return demand.asking(request.marginal_vram_mb, request.exclusive_gpu)


class _Turn:
    """One run's way through the queue: the ledger first, then the server's limits."""

    def __init__(
        self,
        evaluation: Evaluation,
        ticket: Ticket,
        machine: Machine,
        client: PrefectClient,
        run: FlowRun,
    ) -> None:
        self._evaluation, self._ticket, self._machine = evaluation, ticket, machine
        self._client, self._run = client, run
        self._slots = Slots(client)
        # An embedded server never expires a lease, so a killed run would keep its slots for good.
        self._uses_limits = bool(ticket.claim.ram_mb or ticket.claim.gpus)
        self._uses_limits &= not server.is_embedded()
        self._shown: tuple[str | None, bool] | None = None
        self._upkeep: list[asyncio.Task[None]] = []

    async def wait(self) -> Verdict:
        phase = self._evaluation.phase
        while True:
            verdict, pause_s = self._ticket.attempt(), _POLL_S
            if self._uses_limits and not verdict.reason:
                verdict, pause_s = await self._ask_server(), _SERVER_POLL_S
            if not verdict.reason:
                break
            self._record(verdict.reason, verdict.reason)
            await self._show(verdict)
            await asyncio.sleep(pause_s)
        self._ticket.update(waiting=False, leases=self._slots.leases)
        self._upkeep.append(asyncio.create_task(self._slots.keep()))
        if self._evaluation.state.waiting:
            self._record(None, phase)
            if not await self._show(verdict):
                self._upkeep.append(asyncio.create_task(self._show_later(verdict)))
        return verdict

    async def aclose(self) -> None:
        self._evaluation.state.waiting = None
        try:
            for task in self._upkeep:
                task.cancel()
            await asyncio.gather(*self._upkeep, return_exceptions=True)
            await self._slots.release()
        finally:
            self._ticket.claim.leases = self._slots.leases
            if self._slots.leases:
                with contextlib.suppress(InputError):
                    self._ticket.update()
            self._ticket.close()

    async def _ask_server(self) -> Verdict:
        """The server also knows the jobs of this host's other users."""
        orphans, self._ticket.orphaned_leases = self._ticket.orphaned_leases, []
        await self._slots.release(orphans)
        try:
            async with asyncio.timeout(PATIENCE_S):
                verdict = await self._take_slots()
        except UNREACHABLE:
            verdict = Verdict("Waiting for the Prefect server to answer.")
        if verdict.reason:
            self._ticket.update(holding=False, waits_only_for_gpu=verdict.only_for_gpu)
            await self._slots.release()
        return verdict

    async def _take_slots(self) -> Verdict:
        claim, queued = self._ticket.claim, await queued_claims(self._client)
        refused: dict[str, str] = {}
        verdict = self._ticket.attempt(queued)
        while (gpu := verdict.gpu) and not await self._slots.take(
            vram_limit(gpu), gpu.total_mb, claim.vram_mb, whole=claim.exclusive
        ):
            refused[gpu.uuid] = vram_limit(gpu)
            verdict = self._ticket.attempt(queued, refused)
        if verdict.reason:
            limits = f"Waiting for slots of {', '.join(sorted(refused.values()))}."
            return replace(verdict, reason=limits) if refused else verdict
        total_mb = self._machine.ram_total_mb
        if claim.ram_mb and not await self._slots.take(ram_limit(), total_mb, claim.ram_mb):
            return Verdict(f"Waiting for slots of {ram_limit()}.")
        return verdict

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
                    await show(self._client, self._run.id, self._ticket.claim, verdict.reason)
                self._shown = wanted
        return wanted == self._shown

    async def _show_later(self, verdict: Verdict) -> None:
        while not await self._show(verdict):
            await asyncio.sleep(_SERVER_POLL_S)
