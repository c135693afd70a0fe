"""Playing episodes in a lane, so that whatever happens there costs one episode."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import AgentCanvasError, InputError
from ..hosting.episode_seeds import episode_seed
from ..hosting.lane import Lane, LaneLostError
from ..runs.error_bus import ErrorBus, envelope
from ..runs.log import read_usage
from ..runs.results import Episode, EpisodeResult
from .job import Subject
from .provenance import content_hash
from .shared_hosts import SharedHosts

_MIN_TIME_LIMIT_S = 1.0


@dataclass(frozen=True)
class Limits:
    requested_budget: int | None
    graph_budget: int
    # The root iterIn's own budget, which overrides all others.
    loop_budget: int | None
    step_time_s: float
    startup_timeout_s: float

    @classmethod
    def of(cls, subject: Subject) -> Limits:
        root = subject.plan.root
        return cls(
            subject.request.step_budget,
            subject.plan.graph.budget,
            root.budget if root else None,
            subject.step_time_s,
            subject.startup_timeout_s,
        )


class Player:
    """One attempt at an episode, in a lane that is ready."""

    def __init__(self, lane: Lane, limits: Limits, hosts: SharedHosts) -> None:
        self.lane = lane
        # Set if it failed only because a shared host died in another episode's call, or in none.
        self.was_bystander = False
        self._limits, self._hosts = limits, hosts

    async def play(self, episode: Episode, folder: Path, execution_id: str) -> EpisodeResult:
        """It raises only for what would fail every episode, such as a full disk."""
        fields: dict[str, Any] = {**dict(episode), "worker_id": self.lane.number}
        began, limits, death = time.monotonic(), self._limits, None
        try:
            fields |= await self._choose(episode)
            steps = limits.loop_budget or fields["step_budget"]
            fields |= await self.lane.ask(
                "play",
                max(_MIN_TIME_LIMIT_S, steps * limits.step_time_s),
                folder=str(folder),
                execution_id=execution_id,
                episode_id=fields["episode_id"],
                seed=fields["seed"],
                step_budget=fields["step_budget"],
            )
        except AgentCanvasError as error:
            fields |= _failure(error, folder, execution_id)
            if isinstance(error, LaneLostError) and error.timed_out:
                death = await self._hosts.end_blocked(episode.key, error.activity.node_type, began)
        if self.lane.lost_hosts:
            death = death or self._hosts.death_at(self.lane.lost_hosts)
            self.lane.kill()
        if death is not None and fields["status"] == "error":
            self.was_bystander = death.activity.episode != episode.key
            fields["error"] = f"{death.cause}\n{fields['error']}"
            report = {"code": "PROCESS_LOST", "details": {"stderr": death.output}}
            _publish(death.cause, report, folder, execution_id)
        return EpisodeResult(**fields, elapsed_sec=round(time.monotonic() - began, 4))

    async def _choose(self, episode: Episode) -> dict[str, Any]:
        limits, index = self._limits, episode.episode_index
        chosen = await self.lane.ask(
            "choose",
            limits.startup_timeout_s,
            key=episode.key,
            selectors=episode.selectors,
            index=index,
        )
        content, budget = chosen.pop("content"), chosen.pop("step_budget")
        if not episode.content_hash:
            fields = {**chosen, "content_hash": content_hash(content)}
        elif chosen["episode_id"] in ("", episode.episode_id):
            fields = {"episode_id": episode.episode_id}
        else:
            listed = f"lists episode {index} as '{episode.episode_id}'"
            raise InputError(f"The env {listed}, but its panel chose '{chosen['episode_id']}'.")
        return fields | {
            "seed": episode_seed(self.lane.setup.seed, fields["episode_id"], index),
            "step_budget": limits.requested_budget or budget or limits.graph_budget,
        }


def _failure(error: AgentCanvasError, folder: Path, execution_id: str) -> dict[str, Any]:
    """The result of an episode that the lane could not report on itself."""
    fields: dict[str, Any] = {"status": "error", "error": str(error), "usage": read_usage(folder)}
    report: dict[str, Any] = {"code": "EPISODE_REFUSED"}
    if isinstance(error, LaneLostError):
        _, step, node_id, node_type, _ = error.activity
        fields |= {"step_count": step, "failed_nodes": [node_id] if node_id else []}
        report = {
            "code": "TIMEOUT" if error.timed_out else "PROCESS_LOST",
            "scope": {"node_id": node_id, "node_type": node_type, "step": step},
            "details": {"stderr": error.output},
            "hint": "If it was only slow, raise --step-timeout." if error.timed_out else None,
        }
    _publish(str(error), report, folder, execution_id)
    return fields


def _publish(message: str, report: dict[str, Any], folder: Path, execution_id: str) -> None:
    item = envelope(source="eval", title="The episode failed", message=message, **report)
    # A line that the lane left half written would swallow this one.
    with contextlib.suppress(OSError), (folder / "errors.jsonl").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() != b"\n":
            file.write(b"\n")
    ErrorBus(folder, execution_id).publish(item)
