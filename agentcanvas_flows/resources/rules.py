"""Whether a job may start now, and on which GPU."""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from .machine import Gpu, Machine

PRIORITIES = ("high", "normal", "low")


@dataclass
class Claim:
    """What a job waits for or holds, as the other jobs see it."""

    name: str
    # Its priority's place in PRIORITIES.
    rank: int
    created_at: float
    vram_mb: int = 0
    ram_mb: int = 0
    exclusive: bool = False
    # The UUIDs of the GPUs that would do. Empty if it needs none.
    gpus: list[str] = field(default_factory=list)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    pid: int = field(default_factory=os.getpid)
    # Both hold while it asks the server for slots, so that nobody passes it meanwhile.
    waiting: bool = True
    holding: bool = False
    waits_only_for_gpu: bool = False
    gpu: str | None = None
    taken_vram_mb: int = 0
    taken_ram_mb: int = 0
    # Its slots on a Prefect server, for the next job to give back if this one is killed.
    leases: list[str] = field(default_factory=list)
    # A job that takes several GPUs has a claim for each, all with this id of the first.
    job: str = ""
    # The control group whose memory limit it is under, if any.
    memory_group: str = ""

    @property
    def turn(self) -> tuple[int, float, str]:
        return self.rank, self.created_at, self.id


@dataclass(frozen=True)
class Verdict:
    # None if it may start. It names no figure that moves, since each change is a new state.
    reason: str | None = None
    gpu: Gpu | None = None
    only_for_gpu: bool = False


def judge(
    claim: Claim, others: Sequence[Claim], machine: Machine, avoid: Collection[str] = ()
) -> Verdict:
    """Say whether the job may start. `avoid` names GPUs that jobs outside `others` have taken."""
    # The nearest first, so that the reason stays the same while the queue moves up.
    ahead = [other for other in others if other.waiting and other.turn < claim.turn]
    ahead = [other for other in ahead if not claim.job or other.job != claim.job]
    ahead.sort(key=lambda other: other.turn, reverse=True)
    holders = [other for other in others if other.holding]
    if claim.ram_mb:
        for other in ahead:
            # One that waits within its own job's limit takes nothing from the other jobs.
            competes = other.memory_group in ("", claim.memory_group)
            if other.ram_mb and competes and not other.waits_only_for_gpu:
                return Verdict(f"Waiting behind {other.name}.")
        if claim.ram_mb > _ram_room(claim, machine, holders):
            users = _users([holder for holder in holders if holder.ram_mb])
            return Verdict(f"Waiting for {claim.ram_mb:,} MB of RAM, in use by {users}.")
    if not claim.gpus:
        return Verdict()
    promised = {gpu for other in ahead for gpu in other.gpus}
    if promised.issuperset(claim.gpus):
        nearest = next(other for other in ahead if set(other.gpus) & set(claim.gpus))
        return Verdict(f"Waiting behind {nearest.name}.", only_for_gpu=True)
    possible = set(claim.gpus) - promised - set(avoid)
    rooms = {gpu: _vram_room(claim, gpu, holders) for gpu in machine.gpus if gpu.uuid in possible}
    fitting = [gpu for gpu, room in rooms.items() if room >= max(claim.vram_mb, 1)]
    if fitting:
        return Verdict(gpu=max(fitting, key=rooms.__getitem__))
    wanted = f"{claim.vram_mb:,} MB of GPU memory" if claim.vram_mb else "a GPU"
    wanted = "a GPU to itself" if claim.exclusive else wanted
    users = _users([holder for holder in holders if holder.gpu in claim.gpus])
    return Verdict(f"Waiting for {wanted}, in use by {users}.", only_for_gpu=True)


def _ram_room(claim: Claim, machine: Machine, holders: list[Claim]) -> int:
    def shares(claims: list[Claim]) -> list[tuple[int, int]]:
        return [(each.ram_mb, each.taken_ram_mb) for each in claims]

    room = _room(machine.ram_total_mb, machine.ram_free_mb, shares(holders))
    limit = machine.ram_limit
    inside = [holder for holder in holders if limit and holder.memory_group == limit.group]
    # Alone under its limit, a job has nobody to wait for.
    if limit is None or all(claim.job and holder.job == claim.job for holder in inside):
        return room
    return min(room, _room(limit.total_mb, limit.free_mb, shares(inside)))


def _vram_room(claim: Claim, gpu: Gpu, holders: list[Claim]) -> int:
    sharing = [holder for holder in holders if holder.gpu == gpu.uuid]
    if any(claim.exclusive or holder.exclusive for holder in sharing):
        return 0
    return _room(gpu.total_mb, gpu.free_mb, [(h.vram_mb, h.taken_vram_mb) for h in sharing])


def _room(total_mb: int, free_mb: int, shares: list[tuple[int, int]]) -> int:
    """Return what is neither reserved nor in use. A share is a job's grant, and its use."""
    yet_to_take = sum(max(0, granted - taken) for granted, taken in shares)
    return min(total_mb - sum(granted for granted, _ in shares), free_mb - yet_to_take)


def _users(holders: list[Claim]) -> str:
    names = sorted(holder.name for holder in holders)
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more or "other programs"
