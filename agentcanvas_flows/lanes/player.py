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
from .lane import Lane, LaneLostError
from .messages import Begin, Play
from .setup import PoolSetup
from .shared_hosts import SharedHosts

_MIN_TIME_LIMIT_S = 1.0
# Matched as text, since an error may cross a process, be wrapped, or only be logged by its node.
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out.of.memory|(can't|cannot|failed to) allocate|ALLOC_FAILED|bad_alloc", re.I
)
# How the end of a lane, a host or a node's own process by SIGTERM shows.
_CUT_OFF = re.compile(r"SIGTERM|(status|code) (0|143|-15)\b|BrokenPipe|EOFError|ConnectionReset")
_CANCEL_PATIENCE_S = 2.0


class Player:
    """One attempt at an episode, in a lane that is ready."""

    def __init__(self, lane: Lane, setup: PoolSetup, hosts: SharedHosts) -> None:
        self.lane = lane
        # Set if it failed only because a shared host died in another episode's call, or in none.
        self.was_bystander = False
        self._setup, self._hosts = setup, hosts

    async def play(self, episode: Episode, folder: Path, execution_id: str) -> EpisodeResult:
        """Play the episode. Raise only for what would fail every episode, such as a full disk."""
        began, setup, begun, death = time.monotonic(), self._setup, None, None
        try:
            begun = await self.lane.ask(Begin(order=setup.order(episode)), setup.startup_timeout_s)
            episode = begun.episode
            episode.content_hash = episode.content_hash or content_hash(begun.content)
            limit_s = max(_MIN_TIME_LIMIT_S, begun.step_budget * setup.step_time_s)
            outcome = await self.lane.ask(
                Play(folder=str(folder), execution_id=execution_id), limit_s
            )
        except AgentCanvasError as error:
            outcome = _failure(error, folder, execution_id)
            if isinstance(error, LaneLostError) and error.timed_out:
                death = await self._hosts.end_blocked(episode.key, error.activity.node_type, began)
        if self.lane.lost_hosts:
            death = death or self._hosts.death_at(self.lane.lost_hosts)
            self.lane.kill()
        if death is not None and outcome.status == "error":
            self.was_bystander = death.activity.episode != episode.key
            outcome.error = f"{death.cause}\n{outcome.error}"
            report = {"code": "PROCESS_LOST", "details": {"stderr": death.output}}
            _publish(death.cause, report, folder, execution_id)
        result = EpisodeResult.of(episode, outcome, self.lane.number, time.monotonic() - began)
        if death is None and (outcome.status == "error" or outcome.node_errors):
            self._replace_if_out_of_memory(episode.key, folder, began)
        if outcome.status == "error" and _CUT_OFF.search(outcome.error or ""):
            # A scheduler signals a job's processes one by one. If our turn comes, this attempt
            # is cancelled here, and is not stored as a failure.
            await asyncio.sleep(_CANCEL_PATIENCE_S)
        if begun is not None:
            result.seed, result.step_budget = begun.seed, begun.step_budget
        return result

    def _replace_if_out_of_memory(self, key: str, folder: Path, began: float) -> None:
        """End each process that ran out. What it still holds would fail later episodes too."""
        for report in read_lines(folder / "errors.jsonl"):
            said = f"{report.get('message')} {report.get('details', {}).get('traceback')}"
            if _OUT_OF_MEMORY.search(said):
                self.lane.kill()
                self._hosts.end_out_of_memory(key, report["scope"].get("node_type", ""), began)


def _failure(error: AgentCanvasError, folder: Path, execution_id: str) -> EpisodeOutcome:
    """Return the outcome of an episode that the lane could not report on itself."""
    outcome = EpisodeOutcome(status="error", error=str(error), usage=read_usage(folder))
    report: dict[str, Any] = {"code": "EPISODE_REFUSED"}
    if isinstance(error, LaneLostError):
        _, step, node_id, node_type, _ = error.activity
        outcome.step_count, outcome.failed_nodes = step, [node_id] if node_id else []
        report = {
            "code": "TIMEOUT" if error.timed_out else "PROCESS_LOST",
            "scope": {"node_id": node_id, "node_type": node_type, "step": step},
            "details": {"stderr": error.output},
            "hint": "If it was only slow, raise --step-timeout." if error.timed_out else None,
        }
    _publish(str(error), report, folder, execution_id)
    return outcome


def _publish(message: str, report: dict[str, Any], folder: Path, execution_id: str) -> None:
    item = envelope(source="eval", title="The episode failed", message=message, **report)
    # A line that the lane left half written would swallow this one.
    with contextlib.suppress(OSError), (folder / "errors.jsonl").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() != b"\n":
            file.write(b"\n")
    ErrorBus(folder, execution_id).publish(item)
