"""Playing episodes in a lane, so that whatever happens there costs one episode."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any

from ..errors import AgentCanvasError
from ..runs.error_bus import ErrorBus, envelope
from ..runs.hashes import content_hash
from ..runs.log import read_lines, read_usage
from ..runs.results import Episode, EpisodeOutcome, EpisodeResult
from .lane import Lane, LaneLostError, PoolSetup
from .main import LaneWorker
from .shared_hosts import SharedHosts

_MIN_TIME_LIMIT_S = 1.0
# Matched as text, since an error may cross a process, be wrapped, or only be logged by its node.
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out.of.memory|(can't|cannot|failed to) allocate|ALLOC_FAILED|bad_alloc", re.I
)
# How the end of a lane, a host or a node's own process by SIGTERM shows.
_CUT_OFF = re.compile(r"SIGTERM|(status|code) (0|143|-15)\b|BrokenPipe|EOFError|ConnectionReset")
_CANCEL_PATIENCE_S = 2.0


async def play_in(
    lane: Lane,
    hosts: SharedHosts,
    setup: PoolSetup,
    episode: Episode,
    folder: Path,
    execution_id: str,
) -> tuple[EpisodeResult, bool]:
    """Play an episode in a lane that is ready. Raise only for what would fail every episode.

    Return its result, and whether it failed only because a shared host died outside its own calls.
    """
    began, begun, death, was_bystander = time.monotonic(), None, None, False
    try:
        begun = await lane.ask(setup.startup_timeout_s, LaneWorker.begin, setup.order(episode))
        episode = begun.episode
        episode.content_hash = episode.content_hash or content_hash(begun.content)
        limit_s = max(_MIN_TIME_LIMIT_S, begun.step_budget * setup.step_time_s)
        outcome = await lane.ask(limit_s, LaneWorker.play, str(folder), execution_id)
    except AgentCanvasError as error:
        outcome = _failure(error, folder, execution_id)
        if isinstance(error, LaneLostError) and error.timed_out:
            death = await hosts.end_blocked(episode.key, error.activity.node_type, began)
    if lane.lost_hosts:
        death = death or hosts.death_at(lane.lost_hosts)
        lane.kill()
    if death is not None and outcome.status == "error":
        was_bystander = death.activity.episode != episode.key
        outcome.error = f"{death.cause}\n{outcome.error}"
        _publish(
            folder, execution_id, death.cause, "PROCESS_LOST", details={"stderr": death.output}
        )
    result = EpisodeResult.of(episode, outcome, lane.number, time.monotonic() - began)
    if death is None and (outcome.status == "error" or outcome.node_errors):
        _replace_if_out_of_memory(lane, hosts, episode.key, folder, began)
    if outcome.status == "error" and _CUT_OFF.search(outcome.error or ""):
        # A scheduler signals a job's processes one by one. If our turn comes, this attempt
        # is cancelled here, and is not stored as a failure.
        await asyncio.sleep(_CANCEL_PATIENCE_S)
    if begun is not None:
        result.seed, result.step_budget = begun.seed, begun.step_budget
    return result, was_bystander


def _replace_if_out_of_memory(
    lane: Lane, hosts: SharedHosts, key: str, folder: Path, began: float
) -> None:
    """End each process that ran out. What it still holds would fail later episodes too."""
    for report in read_lines(folder / "errors.jsonl"):
        said = f"{report.get('message')} {report.get('details', {}).get('traceback')}"
        if _OUT_OF_MEMORY.search(said):
            lane.kill()
            hosts.end_out_of_memory(key, report["scope"].get("node_type", ""), began)


def _failure(error: AgentCanvasError, folder: Path, execution_id: str) -> EpisodeOutcome:
    """Return the outcome of an episode that the lane could not report on itself."""
    outcome = EpisodeOutcome(status="error", error=str(error), usage=read_usage(folder))
    if not isinstance(error, LaneLostError):
        _publish(folder, execution_id, str(error), "EPISODE_REFUSED")
        return outcome
    _, step, node_id, node_type, _ = error.activity
    outcome.step_count, outcome.failed_nodes = step, [node_id] if node_id else []
    code = "TIMEOUT" if error.timed_out else "PROCESS_LOST"
    scope = {"node_id": node_id, "node_type": node_type, "step": step}
    hint = "If it was only slow, raise --step-timeout." if error.timed_out else None
    details = {"stderr": error.output}
    _publish(folder, execution_id, str(error), code, scope=scope, details=details, hint=hint)
    return outcome


def _publish(folder: Path, execution_id: str, message: str, code: str, **about: Any) -> None:
    item = envelope(source="eval", title="The episode failed", message=message, code=code, **about)
    # A line that the lane left half written would swallow this one.
    with contextlib.suppress(OSError), (folder / "errors.jsonl").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() != b"\n":
            file.write(b"\n")
    ErrorBus(folder, execution_id).publish(item)
