"""Playing a run's episodes on a Ray cluster.

Each lane is a Ray actor, so it stays warm and keeps its GPU between episodes. Each episode is a
Prefect task, submitted through prefect-ray, which has its lane play it.
"""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ...errors import InputError, MissingExtraError, describe

if TYPE_CHECKING:
    from ...evaluation.driver import Evaluation
    from ...evaluation.request import EvalRequest


def check_request(request: EvalRequest) -> None:
    """Refuse what no cluster could play. It loads neither Ray nor Prefect."""
    if not (find_spec("prefect_ray") and find_spec("ray")):
        raise MissingExtraError("--ray", "ray")
    address, gpus = request.ray_address or "", request.ray_gpus or 0
    host, _, port = address.rpartition(":")
    # Given anything else, Ray may start a cluster of its own on this machine.
    if address != "auto" and not (host and "/" not in host and _is_port(port)):
        raise InputError(
            f"--ray {address}: expected the head node's HOST:PORT, or auto. "
            "Start the run on a node of the cluster; ray:// addresses are not supported."
        )
    if 0 < gpus < 0.001 or (gpus > 1 and gpus % 1):
        raise InputError(f"--ray-gpus {gpus:g}: expected 0, 0.001 to 1, or a whole number.")
    if request.gpu_count:
        raise InputError("--gpus is for this machine. With --ray, use --ray-gpus.")
    if request.attach:
        raise InputError("--attach uses a host on this machine, so it cannot go with --ray.")


def _is_port(text: str) -> bool:
    return text.isdecimal() and len(text) <= 5 and 0 < int(text) < 2**16


async def play_on_ray(evaluation: Evaluation) -> int:
    """Play what a run lacks, inside its flow. Return the number of task runs that finished."""
    check_request(evaluation.job.request)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # After a SIGTERM, which is our cancel, that handler aborts the process within seconds.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    try:
        from .pool import play
    except ImportError as error:
        cause = f"prefect-ray cannot be imported ({describe(error)})"
        raise InputError(f"{cause}. Run: pip install --upgrade prefect-ray") from None

    return await play(evaluation)
