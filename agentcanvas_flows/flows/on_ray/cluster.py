"""Joining a cluster, and how many lanes it has room for."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import ray
from prefect_ray import RayTaskRunner

from ...errors import InputError, describe
from ...evaluation.job import Subject
from ...resources.demand import declared
from ...runs.numerals import counted

_CONNECT_S = 5.0


@asynccontextmanager
async def joined(address: str) -> AsyncIterator[RayTaskRunner[Any]]:
    # Given "auto" as its own address, the runner starts a cluster where it finds none.
    options = {"address": address, "log_to_driver": False, "logging_level": logging.ERROR}
    runner: RayTaskRunner[Any] = RayTaskRunner(init_kwargs=options)
    try:
        # On the main thread, Ray would also take over SIGTERM, by which a run is cancelled.
        await asyncio.to_thread(_join, runner, address)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"The Ray cluster at {address} cannot be joined: {describe(error).rstrip('.')}. "
            "Check that it is up, and that this machine is one of its nodes."
        ) from None
    try:
        yield runner
    finally:
        runner.__exit__(None, None, None)


def _join(runner: RayTaskRunner[Any], address: str) -> None:
    if address != "auto":
        # Ray itself tries a dead address for minutes.
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    runner.__enter__()


def gpus_for_a_lane(subject: Subject, lanes: int) -> tuple[float, str | None]:
    """Return a lane's share of GPUs, and a notice if a model that would use one gets none."""
    request = subject.request
    if request.ray_gpus is not None:
        return request.ray_gpus, None
    demand = declared([(entry, 1) for entry in subject.nodesets], subject.plan.nodes)
    if demand.vram_mb or request.marginal_vram_mb or request.exclusive_gpu:
        return 1, None
    if not demand.prefers_gpu:
        return 0, None
    if sum(_room_on(node, 1) for node in _live_nodes()) >= lanes:
        return 1, None
    return 0, (
        f"The graph's models run on the CPU, because the Ray cluster has no GPU for each of "
        f"{counted(lanes, 'lane')}. To share GPUs, give a fraction, such as --ray-gpus 0.5."
    )


def _live_nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def check_room(lanes: int, gpus: float) -> None:
    """Refuse lanes that cannot fit, which Ray would leave pending for ever."""
    nodes = _live_nodes()
    room = sum(_room_on(node, gpus) for node in nodes)
    if room < lanes:
        cpus, cards = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        fixes = [f"use --workers {room}"] * bool(room) + ["lower --ray-gpus"] * bool(gpus)
        raise InputError(
            f"The Ray cluster has room for {room} of {lanes} lanes: each needs 1 CPU and {gpus:g} "
            f"GPU on one node, and it has {cpus:g} CPU and {cards:g} GPU in all. "
            f"{', or '.join(['Add nodes', *fixes])}."
        )


def _room_on(node: dict[str, float], gpus: float) -> int:
    cpus, cards = int(node.get("CPU", 0)), int(node.get("GPU", 0))
    if not gpus:
        return cpus
    # A fraction cannot span two cards.
    return min(cpus, cards * int(1 / gpus) if gpus < 1 else int(cards // gpus))
