"""This machine's reservations. Each stands while its owner holds a lock, which dies with it."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ..errors import InputError
from ..files import has_holder, write_json
from .demand import Demand
from .machine import Gpu, Machine, host_folder, is_running, measure
from .rules import Claim, Verdict, judge


def claim_for(demand: Demand, machine: Machine, name: str, rank: int, created_at: float) -> Claim:
    gpus = [gpu.uuid for gpu in demand.gpus_of(machine)]
    claim = Claim(name, rank, created_at, demand.vram_mb, demand.ram_mb, demand.exclusive, gpus)
    claim.memory_group = machine.ram_limit.group if machine.ram_limit else ""
    return claim


def parse_claim(text: str | bytes) -> Claim | None:
    """Fields that a later version has added are ignored."""
    try:
        known = {field.name for field in dataclasses.fields(Claim)}
        return Claim(**{name: value for name, value in json.loads(text).items() if name in known})
    except (ValueError, TypeError, AttributeError):
        return None


class Reservation:
    """A job's claim as the other jobs find it on disk, from its first attempt to its end."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        # The leases of the killed jobs that this one has cleared away.
        self.orphaned_leases: list[str] = []
        self._folder = host_folder() / "reservations"
        self._path = self._folder / f"{claim.id}.json"
        with self._alone():
            self._lock = self._path.with_suffix(".held").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def attempt(self, queued: Sequence[Claim] = (), avoid: Collection[str] = ()) -> Verdict:
        """Reserve, if it is this job's turn and there is room. `queued` adds waiting jobs."""
        claim = self.claim
        with self._alone():
            others = {other.id: other for other in (*queued, *self._others())}
            others.pop(claim.id, None)
            # A suspended job keeps its memory, but not its turn.
            present = [o for o in others.values() if o.holding or is_running(o.pid)]
            verdict = judge(claim, present, measure(), avoid)
            claim.holding = verdict.reason is None
            claim.gpu = verdict.gpu.uuid if verdict.gpu else None
            if not claim.holding:
                claim.waits_only_for_gpu = verdict.only_for_gpu
            self._write()
        return verdict

    def update(self, **fields: object) -> None:
        for name, value in fields.items():
            setattr(self.claim, name, value)
        with self._alone():
            self._write()

    def close(self) -> None:
        """One with leases that were not given back is left for the next job to clear."""
        try:
            if not self.claim.leases:
                with contextlib.suppress(InputError), self._alone():
                    _remove(self._path)
        finally:
            self._lock.close()

    def _write(self) -> None:
        write_json(self._path, dataclasses.asdict(self.claim))

    def _others(self) -> Iterator[Claim]:
        for lock in self._folder.glob("*.held"):
            path, claim = lock.with_suffix(".json"), None
            with contextlib.suppress(FileNotFoundError):
                claim = parse_claim(path.read_bytes())
            if not has_holder(lock):
                self.orphaned_leases += claim.leases if claim else []
                _remove(path)
            elif claim is not None:
                yield claim

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / "ledger.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            fix = "Set AGENTCANVAS_CACHE to a folder that you can write to."
            place = f"Memory cannot be reserved in {self._folder}"
            raise InputError(f"{place}: {error.strerror}. {fix}") from None


class Reservations:
    """A job's reservations, one for each GPU that it takes. It holds all of them or none."""

    def __init__(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            claim.job = claims[0].id
        self.each = [Reservation(claim) for claim in claims]
        # After an attempt that succeeded: the GPU of each reservation.
        self.gpus: list[Gpu | None] = []

    def attempt(self, queued: Sequence[Claim] = (), avoid: Collection[str] = ()) -> Verdict:
        self.gpus, verdict = [], Verdict()
        if len(self.each) > 1:
            self.update(holding=False)
        for reservation in self.each:
            verdict = reservation.attempt(queued, {*avoid, *(gpu.uuid for gpu in self.gpus if gpu)})
            if verdict.reason:
                self.update(holding=False, waits_only_for_gpu=verdict.only_for_gpu)
                break
            self.gpus.append(verdict.gpu)
        return verdict

    def update(self, **fields: object) -> None:
        for reservation in self.each:
            reservation.update(**fields)

    def take_orphaned_leases(self) -> list[str]:
        leases = [lease for reservation in self.each for lease in reservation.orphaned_leases]
        for reservation in self.each:
            reservation.orphaned_leases = []
        return list(dict.fromkeys(leases))

    def close(self, leases: list[str]) -> None:
        """`leases` were not given back, and are left for the next job to clear."""
        for reservation in self.each:
            reservation.claim.leases = leases
            if leases:
                with contextlib.suppress(InputError):
                    reservation.update()
            reservation.close()


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".held").unlink(missing_ok=True)
