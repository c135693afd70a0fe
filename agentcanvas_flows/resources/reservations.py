"""This machine's reservations. Each stands while its owner holds a lock, which dies with it."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..errors import InputError
from ..files import is_locked, locked, write_json
from ..graph.plan import PlanNode
from ..nodes.catalog import NodesetEntry
from ..paths import using_variables
from .demand import Demand, charged, declared
from .machine import Gpu, Machine, host_folder, is_running, measure, usage
from .rules import PRIORITIES, Claim, Verdict, judge

_POLL_S = 0.2
_PLAY_PATIENCE_S = 3.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0
# Reading the memory maps of large processes is slow, and holds them up.
_PAUSE_PER_SAMPLING_S = 20


def claim_for(demand: Demand, machine: Machine, name: str, rank: int, created_at: float) -> Claim:
    gpus = [gpu.uuid for gpu in demand.gpus_of(machine)]
    claim = Claim(name, rank, created_at, demand.vram_mb, demand.ram_mb, demand.exclusive, gpus)
    claim.memory_group = machine.ram_limit.group if machine.ram_limit else ""
    return claim


def parse_claim(text: str | bytes) -> Claim | None:
    """Return the claim, or None if it is damaged. A later version's fields are ignored."""
    try:
        known = {field.name for field in dataclasses.fields(Claim)}
        return Claim(**{name: value for name, value in json.loads(text).items() if name in known})
    except (ValueError, TypeError, AttributeError):
        return None


class Reservation:
    """A job's claims as other jobs find them on disk: one for each GPU, held all or none."""

    def __init__(self, *claims: Claim) -> None:
        self.claims = claims
        # After an attempt that succeeded: the GPU of each claim.
        self.gpus: list[Gpu | None] = []
        # The most VRAM and RAM that each claim's processes have taken while they were metered.
        self.peaks_mb = [(0, 0)] * len(claims)
        self._orphaned_leases: set[str] = set()
        self._folder, self._locks = host_folder() / "reservations", ExitStack()
        with self._alone():
            for claim in claims:
                claim.job = claims[0].id
                self._locks.enter_context(locked(self._folder / f"{claim.id}.held"))

    def attempt(self, queued: Sequence[Claim] = (), avoid: Collection[str] = ()) -> Verdict:
        """Reserve, if it is this job's turn and there is room. `queued` adds waiting jobs."""
        with self._alone():
            known = {claim.id: claim for claim in (*queued, *self._stored_claims())}
            others = [other for other in known.values() if other.job != self.claims[0].id]
            # A suspended job keeps its memory, but not its turn.
            present = [other for other in others if other.holding or is_running(other.pid)]
            machine, self.gpus = measure(), []
            for number, claim in enumerate(self.claims):
                taken = {*avoid, *(gpu.uuid for gpu in self.gpus if gpu)}
                verdict = judge(claim, [*present, *self.claims[:number]], machine, taken)
                claim.holding, claim.gpu = True, verdict.gpu.uuid if verdict.gpu else None
                if verdict.reason:
                    self._write(holding=False, waits_only_for_gpu=verdict.only_for_gpu)
                    return verdict
                self.gpus.append(verdict.gpu)
            self._write()
        return verdict

    def update(self, **fields: object) -> None:
        """Set these fields of every claim."""
        with self._alone():
            self._write(**fields)

    def others_waiting(self) -> list[Claim]:
        """Return the claims of other processes that wait for memory."""
        with self._alone():
            others = [each for each in self._stored_claims() if each.pid != os.getpid()]
        return [each for each in others if each.waiting and is_running(each.pid)]

    def take_orphaned_leases(self) -> set[str]:
        """Return the leases of the killed jobs that this one has cleared away, each only once."""
        leases, self._orphaned_leases = self._orphaned_leases, set()
        return leases

    @contextmanager
    def metered(self, pids_of: Callable[[int], list[int]]) -> Iterator[None]:
        """Follow in a thread how much memory the processes of each claim, by its number, take."""
        done = threading.Event()

        def follow() -> None:
            pause_s, spent_s = _FIRST_PAUSE_S, 0.0
            while not done.wait(max(pause_s, spent_s * _PAUSE_PER_SAMPLING_S)):
                began = time.thread_time()
                for number in range(len(self.claims)):
                    # Its processes may change while they are listed, and the disk may be full.
                    with suppress(RuntimeError, InputError):
                        self._sample(number, pids_of(number))
                pause_s, spent_s = min(pause_s * 1.2, _LONGEST_PAUSE_S), time.thread_time() - began

        thread = threading.Thread(target=follow, name="memory meter", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def close(self, leases: Sequence[str] = ()) -> None:
        """End it. `leases` were not given back, and are left for the next job to clear."""
        with self._locks, suppress(InputError), self._alone():
            if leases:
                self._write(leases=list(leases))
            else:
                for claim in self.claims:
                    _remove(self._folder / f"{claim.id}.json")

    def _sample(self, number: int, pids: list[int]) -> None:
        claim, (ram_mb, by_gpu) = self.claims[number], usage(pids)
        if claim.gpu:
            vram_mb = by_gpu.get(claim.gpu, 0)
        else:
            # A peak would confine the next run to one GPU, which fails a job that uses several.
            vram_mb = sum(by_gpu.values()) if len(by_gpu) == 1 else 0
        most_vram_mb, most_ram_mb = self.peaks_mb[number]
        self.peaks_mb[number] = max(most_vram_mb, vram_mb), max(most_ram_mb, ram_mb)
        if (vram_mb, ram_mb) != (claim.taken_vram_mb, claim.taken_ram_mb):
            claim.taken_vram_mb, claim.taken_ram_mb = vram_mb, ram_mb
            self.update()

    def _write(self, **fields: object) -> None:
        for claim in self.claims:
            vars(claim).update(fields)
            write_json(self._folder / f"{claim.id}.json", dataclasses.asdict(claim))

    def _stored_claims(self) -> Iterator[Claim]:
        """Yield the claims of living jobs, and clear away the others."""
        for lock in self._folder.glob("*.held"):
            path, claim = lock.with_suffix(".json"), None
            with suppress(FileNotFoundError):
                claim = parse_claim(path.read_bytes())
            if not is_locked(lock):
                self._orphaned_leases.update(claim.leases if claim else ())
                _remove(path)
            elif claim is not None:
                yield claim

    @contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with locked(self._folder / "ledger.lock"):
                yield
        except OSError as error:
            fix = "Set AGENTCANVAS_CACHE to a folder that you can write to."
            place = f"Memory cannot be reserved in {self._folder}"
            raise InputError(f"{place}: {error.strerror}. {fix}") from None


@contextmanager
def reserve_for_play(
    entries: Sequence[NodesetEntry], nodes: Sequence[PlanNode], name: str
) -> Iterator[None]:
    """Hold what these nodesets need outside an evaluation, and show this process only its GPU."""
    demand = declared([(entry, 1) for entry in entries], nodes)
    if demand.is_nothing:
        yield
        return
    machine = measure()
    demand = charged(demand, machine)
    label, rank = f"{name} (process {os.getpid()})", PRIORITIES.index("normal")
    with ExitStack() as stack:
        claim = claim_for(demand, machine, label, rank, time.time())
        reservation = stack.enter_context(closing(Reservation(claim)))
        deadline = time.monotonic() + _PLAY_PATIENCE_S
        while (verdict := reservation.attempt()).reason:
            if time.monotonic() > deadline:
                fix = "Try again later, or use `agentcanvas eval`, which waits for its turn."
                raise InputError(f"There is no memory for {name} now. {verdict.reason} {fix}")
            time.sleep(_POLL_S)
        reservation.update(waiting=False)
        if verdict.gpu:
            # CUDA reads the variables once. A process that has started it stays on that GPU, and
            # its next graph must reserve there.
            variables = demand.variables(machine, verdict.gpu)
            stack.enter_context(using_variables(variables, must_stay=_has_started_cuda))
        stack.enter_context(reservation.metered(lambda _: [os.getpid()]))
        yield


def _has_started_cuda() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and bool(cuda.is_initialized())


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".held").unlink(missing_ok=True)
