"""Admission's part on a Prefect server: a host's limits, and the leases on their slots."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound

from ..errors import InputError
from ..paths import host_name
from ..resources.machine import Gpu, measure

# Prefect's client retries for a minute, so each use of it has a time limit.
PATIENCE_S = 10.0
UNREACHABLE = (httpx.HTTPError, TimeoutError, ObjectNotFound)
# The shortest that Prefect allows. Renewed this often, it outlasts an outage of 45 s.
_LEASE_S = 60.0
_RENEWAL_S = 5.0
_RELEASE_PATIENCE_S = 3.0


def vram_limit(gpu: Gpu) -> str:
    """By UUID: under Slurm, each job on a host has its own GPU as number 0."""
    return f"vram-mb-{host_name()}-{gpu.uuid}"


async def usable_vram(client: PrefectClient, gpu: Gpu) -> int:
    """The size of a new limit. Release 0.1 named limits by index, and one may be lowered."""
    try:
        old_name = f"vram-mb-{host_name()}-gpu{gpu.index}"
        return min(
            gpu.total_mb, (await client.read_global_concurrency_limit_by_name(old_name)).limit
        )
    except ObjectNotFound:
        return gpu.total_mb


def ram_limit() -> str:
    return f"ram-mb-{host_name()}"


async def create_limits() -> dict[str, int]:
    """This host's limits, in MB by name. One that exists keeps its size."""
    machine = measure()
    async with get_client() as client:
        sizes = {vram_limit(gpu): await usable_vram(client, gpu) for gpu in machine.gpus}
        sizes[ram_limit()] = machine.ram_total_mb
        return {name: await _size_of(client, name, size) for name, size in sizes.items()}


async def _size_of(client: PrefectClient, name: str, size_if_new: int) -> int:
    try:
        return (await client.read_global_concurrency_limit_by_name(name)).limit
    except ObjectNotFound:
        with contextlib.suppress(ObjectAlreadyExists):
            limit = GlobalConcurrencyLimitCreate(name=name, limit=size_if_new)
            await client.create_global_concurrency_limit(limit)
        return size_if_new


class Slots:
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
                with contextlib.suppress(*UNREACHABLE):
                    async with asyncio.timeout(PATIENCE_S):
                        await self._renew(name)

    async def release(self, orphans: Iterable[str] = ()) -> None:
        """Give back these leases and this job's own. Any that the server misses will expire."""
        with contextlib.suppress(*UNREACHABLE):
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
