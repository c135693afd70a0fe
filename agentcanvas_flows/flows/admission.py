"""Holding an evaluation back until its memory is free, and measuring what it then takes.

A run first reserves among this user's jobs, on disk. It then asks the Prefect server, which knows
the host's other users: its queue is the flow runs in the state Queued, each with its claim as a
label, and its memory is counted in concurrency limits.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict, replace
from functools import partial
from uuid import UUID

import httpx
import psutil
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.states import Running, State
from prefect.types import KeyValueLabels

from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..paths import host_name
from ..resources.demand import Demand, declared, spread, store_peak
from ..resources.machine import Gpu, measure, why_no_gpu
from ..resources.reservations import Reservation, claim_for, parse_claim
from ..resources.rules import PRIORITIES, Claim, Verdict
from .connecting import denial, is_denial, is_embedded

_POLL_S = 0.25
# Between attempts that reached the server, which all hosts share.
_SERVER_POLL_S = 1.0
# Prefect's client retries for a minute, so each use of it has a time limit.
_PATIENCE_S = 10.0
_RELEASE_PATIENCE_S = 3.0
_UNREACHABLE = (httpx.HTTPError, TimeoutError, ObjectNotFound)
# The shortest that Prefect allows. Renewed this often, it outlasts an outage of 45 s.
_LEASE_S = 60.0
_RENEWAL_S = 5.0
_QUEUED = "Queued"
_HOST, _CLAIM, _STARTED = "agentcanvas.host", "agentcanvas.claim", "agentcanvas.process-start"


@contextlib.asynccontextmanager
async def admitted(evaluation: Evaluation) -> AsyncIterator[None]:
    """Wait, inside a flow, for the run's turn and memory, and hold that for the block.

    The memory of warm lanes is held beyond it, and passes to the next run that needs the same.
    """
    todo, warm = len(evaluation.todo()), evaluation.warm
    if not todo:
        yield
        return
    admission: _Admission | None = warm.admission if warm else None
    if admission is None or not await admission.pass_to(evaluation):
        if warm:
            await warm.aclose()
        admission = _Admission(evaluation)
    try:
        await admission.wait()
        if warm:
            warm.admission, warm.size = admission, admission.lanes
        yield
    finally:
        # A run that completed nothing may have ended before its models were loaded.
        admission.has_played |= len(evaluation.todo()) < todo
        if not warm or warm.admission is not admission:
            await admission.aclose()


class _Admission:
    """The memory of one run, or of several that follow each other in the same lanes."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self.lanes = evaluation, evaluation.lane_count()
        self._asked = _demand(evaluation, self.lanes)
        self._gpu_count = evaluation.job.request.gpu_count
        self._gpu_variables: list[dict[str, str]] | None = None
        self._holding = contextlib.AsyncExitStack()
        self.has_played = False

    async def wait(self) -> None:
        """Return once the memory is held, which it may be already."""
        if self._asked.vram_mb and not measure().gpus:
            expected = f"The nodesets expect {self._asked.vram_mb:,} MB of GPU memory"
            self._evaluation.notice(f"{expected}, but {why_no_gpu()}.")
        if self._gpu_variables is None:
            self._gpu_variables = await self._reserve(self._evaluation)
        self._evaluation.gpu_variables = self._gpu_variables

    async def _reserve(self, evaluation: Evaluation) -> list[dict[str, str]]:
        context = FlowRunContext.get()
        if context is None or context.flow_run is None:
            raise RuntimeError("admitted() belongs inside a flow")
        run, machine = context.flow_run, measure()
        demands = spread(partial(_demand, evaluation), self.lanes, machine, self._gpu_count)
        queue, priority = run.work_queue_name, evaluation.job.request.priority
        rank = PRIORITIES.index(queue if queue in ("high", "low") else priority)
        created_at = run.created.timestamp() if run.created else time.time()
        claims = [claim_for(d, machine, _name_of(evaluation), rank, created_at) for d in demands]
        client = await self._holding.enter_async_context(get_client())
        self._reservation = reservation = Reservation(*claims)
        self._turn = _Turn(evaluation, reservation, client, run.id)
        self._holding.push_async_callback(self._turn.aclose)
        await self._turn.wait()
        self._holding.callback(self._store_peaks, demands)
        self._holding.enter_context(reservation.metered(self._pids_on))
        placed = zip(demands, reservation.gpus, strict=True)
        return [demand.variables(machine, gpu) for demand, gpu in placed if gpu]

    async def pass_to(self, evaluation: Evaluation) -> bool:
        """Give it to the next run. Return False if that needs other memory, or must queue."""
        if (
            evaluation.lane_count() > self.lanes
            or _demand(evaluation, self.lanes) != self._asked
            or evaluation.job.request.gpu_count != self._gpu_count
            or await self._turn.keeps_others_waiting()
        ):
            return False
        self._evaluation = evaluation
        self._reservation.update(name=_name_of(evaluation))
        return True

    async def aclose(self) -> None:
        await self._holding.aclose()

    def _pids_on(self, gpu_number: int) -> list[int]:
        pool, warm = self._evaluation.pool, self._evaluation.warm
        resting = warm.pids(gpu_number, len(self._reservation.claims)) if warm else []
        return resting + (pool.pids(gpu_number) if pool else [])

    def _store_peaks(self, demands: list[Demand]) -> None:
        for demand, (vram_mb, ram_mb) in zip(demands, self._reservation.peaks_mb, strict=True):
            if self.has_played and ram_mb:
                with contextlib.suppress(OSError):
                    store_peak(demand.key, vram_mb, ram_mb)


async def create_limits(client: PrefectClient) -> None:
    """Create this host's concurrency limits, in MB. One that exists keeps its size."""
    machine = measure()
    for gpu in machine.gpus:
        await _size_of(client, _vram_limit(gpu), gpu.total_mb)
    await _size_of(client, _ram_limit(), machine.ram_total_mb)


def _name_of(evaluation: Evaluation) -> str:
    return f"{evaluation.job.spec.graph_name} {evaluation.folder.run_id}"


def _demand(evaluation: Evaluation, lanes: int) -> Demand:
    subject, request = evaluation.job.subject, evaluation.job.request
    shared = {entry.name for entry in subject.shareable}
    own = [entry for entry in subject.nodesets if entry.name not in request.attach]
    # The env is never shared, so the number of lanes is part of the demand's key.
    copies = [(entry, 1 if entry.name in shared else lanes) for entry in own]
    demand = declared(copies, subject.plan.nodes)
    return demand.asking(request.marginal_vram_mb, request.exclusive_gpu)


class _Turn:
    """One run's way through the queue, until it gives its memory back."""

    def __init__(
        self, evaluation: Evaluation, reservation: Reservation, client: PrefectClient, run_id: UUID
    ) -> None:
        self._evaluation, self._reservation = evaluation, reservation
        self._claims = reservation.claims
        self._client, self._run_id = client, run_id
        self._slots = _Slots(client)
        # An embedded server never expires a lease, so a killed run would keep its slots for good.
        self._uses_limits = any(claim.ram_mb or claim.gpus for claim in self._claims)
        self._uses_limits &= not is_embedded()
        self._shown: tuple[str | None, bool] | None = None
        self._upkeep: list[asyncio.Task[None]] = []

    async def wait(self) -> None:
        phase = self._evaluation.phase
        while True:
            verdict, pause_s = self._reservation.attempt(), _POLL_S
            if self._uses_limits and not verdict.reason:
                verdict, pause_s = await self._ask_server(), _SERVER_POLL_S
            if not verdict.reason:
                break
            self._record(verdict.reason, verdict.reason)
            await self._show(verdict)
            if (warm := self._evaluation.warm) and warm.make_room:
                await warm.make_room()
            await asyncio.sleep(pause_s)
        self._reservation.update(waiting=False, leases=self._slots.leases)
        self._upkeep.append(asyncio.create_task(self._slots.keep()))
        if self._evaluation.state.waiting:
            self._record(None, phase)
            if not await self._show(verdict):
                self._upkeep.append(asyncio.create_task(self._show_later(verdict)))

    async def keeps_others_waiting(self) -> bool:
        """Return whether another job waits that would go before a new run of this rank."""
        own = self._claims[0]
        if not (own.ram_mb or own.gpus):
            return False
        waiting = self._reservation.others_waiting()
        if self._uses_limits:
            with contextlib.suppress(*_UNREACHABLE):
                async with asyncio.timeout(_PATIENCE_S):
                    waiting += await _queued_claims(self._client)
        others = (each for each in waiting if each.pid != own.pid and each.rank <= own.rank)
        return any(each.ram_mb or each.gpus for each in others)

    async def aclose(self) -> None:
        self._evaluation.state.waiting = None
        try:
            for task in self._upkeep:
                task.cancel()
            await asyncio.gather(*self._upkeep, return_exceptions=True)
            await self._slots.release()
        finally:
            self._reservation.close(self._slots.leases)

    async def _ask_server(self) -> Verdict:
        """Take slots on the server, or give the reservation up for now and say why."""
        await self._slots.release(self._reservation.take_orphaned_leases())
        try:
            async with asyncio.timeout(_PATIENCE_S):
                verdict = await self._take_slots()
        except _UNREACHABLE as error:
            if is_denial(error):
                raise denial() from None
            verdict = Verdict("Waiting for the Prefect server to answer.")
        if verdict.reason:
            self._reservation.update(holding=False, waits_only_for_gpu=verdict.only_for_gpu)
            await self._slots.release()
        return verdict

    async def _take_slots(self) -> Verdict:
        queued = await _queued_claims(self._client)
        refused: dict[str, str] = {}
        verdict = self._reservation.attempt(queued)
        while not verdict.reason and (gpu := await self._first_refused_gpu()):
            refused[gpu.uuid] = _vram_limit(gpu)
            await self._slots.release()
            verdict = self._reservation.attempt(queued, refused)
        if verdict.reason:
            limits = f"Waiting for slots of {', '.join(sorted(refused.values()))}."
            return replace(verdict, reason=limits) if refused else verdict
        ram_mb = sum(claim.ram_mb for claim in self._claims)
        if ram_mb and not await self._slots.take(_ram_limit(), measure().ram_total_mb, ram_mb):
            return Verdict(f"Waiting for slots of {_ram_limit()}.")
        return verdict

    async def _first_refused_gpu(self) -> Gpu | None:
        for claim, gpu in zip(self._claims, self._reservation.gpus, strict=True):
            if gpu is not None and not await self._slots.take(
                _vram_limit(gpu), gpu.total_mb, claim.vram_mb, claim.exclusive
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
        """Have the server show this verdict. Return whether it now does."""
        wanted = verdict.reason, verdict.only_for_gpu
        if wanted != self._shown:
            with contextlib.suppress(*_UNREACHABLE):
                async with asyncio.timeout(_PATIENCE_S):
                    await self._set_queued(verdict.reason)
                self._shown = wanted
        return wanted == self._shown

    async def _show_later(self, verdict: Verdict) -> None:
        while not await self._show(verdict):
            await asyncio.sleep(_SERVER_POLL_S)

    async def _set_queued(self, reason: str | None) -> None:
        """Put the run in the queue with this reason, or take it out."""
        if reason:
            await self._client.update_flow_run_labels(self._run_id, _labels_of(self._claims[0]))
        state = (await self._client.read_flow_run(self._run_id)).state
        # The server would let Running replace Cancelling, and the cancel would be lost.
        if state is not None and state.is_running():
            # Not AwaitingConcurrencySlot: a worker would start a second copy of the run.
            shown: State[None] = Running(name=_QUEUED, message=reason) if reason else Running()
            await self._client.set_flow_run_state(self._run_id, shown)


class _Slots:
    """One job's leases. Prefect's `concurrency` would not do: it cannot try without waiting."""

    def __init__(self, client: PrefectClient) -> None:
        self._client = client
        # By the limit's name: the lease, and its number of slots.
        self._held: dict[str, tuple[str, int]] = {}

    @property
    def leases(self) -> list[str]:
        return [lease for lease, _ in self._held.values()]

    async def take(self, name: str, size_if_new: int, amount_mb: int, whole: bool = False) -> bool:
        size = await _size_of(self._client, name, size_if_new)
        if max(amount_mb, 1) > size:
            raise InputError(
                f"The graph needs {amount_mb:,} MB, and the Prefect concurrency limit {name} "
                f"allows {size:,}. Raise the limit, or use fewer workers."
            )
        return await self._lease(name, size if whole else max(amount_mb, 1))

    async def keep(self) -> None:
        """Renew until cancelled. Whatever the server does, the job goes on."""
        while True:
            await asyncio.sleep(_RENEWAL_S)
            for name in list(self._held):
                with contextlib.suppress(*_UNREACHABLE):
                    async with asyncio.timeout(_PATIENCE_S):
                        await self._renew(name)

    async def release(self, orphans: Iterable[str] = ()) -> None:
        """Give back these leases and this job's own. Any that the server misses will expire."""
        with contextlib.suppress(*_UNREACHABLE):
            async with asyncio.timeout(_RELEASE_PATIENCE_S):
                for name, (lease, _) in list(self._held.items()):
                    await self._client.release_concurrency_slots_with_lease(UUID(lease))
                    del self._held[name]
                for lease in orphans:
                    await self._client.release_concurrency_slots_with_lease(UUID(lease))

    async def _lease(self, name: str, slots: int) -> bool:
        try:
            response = await self._client.increment_concurrency_slots_with_lease(
                [name], slots, "concurrency", _LEASE_S
            )
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.LOCKED:
                return False
            raise
        self._held[name] = response.json()["lease_id"], slots
        return True

    async def _renew(self, name: str) -> None:
        lease, slots = self._held[name]
        try:
            await self._client.renew_concurrency_lease(UUID(lease), _LEASE_S)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.GONE:
                raise
            # It expired during a long outage.
            await self._lease(name, slots)


def _vram_limit(gpu: Gpu) -> str:
    """Name a GPU's limit by its UUID: under Slurm, each job has its own GPU as number 0."""
    return f"vram-mb-{host_name()}-{gpu.uuid}"


def _ram_limit() -> str:
    return f"ram-mb-{host_name()}"


async def _size_of(client: PrefectClient, name: str, size_if_new: int) -> int:
    try:
        return (await client.read_global_concurrency_limit_by_name(name)).limit
    except ObjectNotFound:
        with contextlib.suppress(ObjectAlreadyExists):
            limit = GlobalConcurrencyLimitCreate(name=name, limit=size_if_new)
            await client.create_global_concurrency_limit(limit)
        return size_if_new


def _labels_of(claim: Claim) -> KeyValueLabels:
    waiting = json.dumps(asdict(replace(claim, holding=False, leases=[])))
    return {_HOST: host_name(), _CLAIM: waiting, _STARTED: _started(claim.pid)}


async def _queued_claims(client: PrefectClient) -> list[Claim]:
    """Return this host's whose process lives, since a killed run stays Queued on the server."""
    claims: list[Claim] = []
    seen: list[UUID] = []
    while True:
        # The server gives a page at a time. Asking by offset would skip a run whenever an earlier
        # one left the queue meanwhile.
        unseen = {"id": {"not_any_": seen}} if seen else {}
        wanted = FlowRunFilter.model_validate({"state": {"name": {"any_": [_QUEUED]}}, **unseen})
        if not (page := await client.read_flow_runs(flow_run_filter=wanted)):
            return claims
        seen += [run.id for run in page]
        for labels in (run.labels for run in page if run.labels.get(_HOST) == host_name()):
            claim = parse_claim(str(labels.get(_CLAIM)))
            if claim is not None and _started(claim.pid) == labels.get(_STARTED):
                claims.append(claim)


def _started(pid: int) -> str:
    """Return when a process started, to tell it from a later one with its id."""
    try:
        # Counted from boot, since the clock may be set.
        return f"{psutil.Process(pid).create_time() - psutil.boot_time():.2f}"
    except psutil.Error:
        return ""
