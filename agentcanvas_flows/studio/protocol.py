"""What the studio and its process say to each other."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from pydantic import Field, JsonValue
from pydantic.dataclasses import dataclass as checked_dataclass
from pydantic.json_schema import SkipJsonSchema

from ..errors import AgentCanvasError, InputError
from ..hosting.codec import Codec

Command = Literal["pause", "resume", "step", "stop"]
Unit = Literal["iteration", "firing"]
Mode = Literal["local", "server"]
DelayMs = Annotated[float, Field(ge=0, le=3_600_000)]
# By path: when the file was last changed, and its size.
Stamps = dict[str, list[int]]


class PlayedEpisode(TypedDict):
    env: str
    selectors: dict[str, JsonValue]
    episode_index: int
    episode_id: str
    scene_id: str
    instruction: str
    seed: int
    step_budget: int


class PlayState(TypedDict):
    """A live run, as the API gives it."""

    status: str
    # How many steps are complete.
    step: int
    # The step of the latest firing, from 0 as in the log. After a failure, that of the failure.
    firing_step: int | None
    failed_node: str | None
    # Whether a source file has changed since the run's process read it.
    code_changed: bool
    metrics: dict[str, float]
    execution_id: str | None
    run_dir: str | None
    graph_name: str | None
    error: str | None
    # Once it has ended. They include each way by which ground truth reached the agent.
    warnings: list[str]
    stopped: bool
    loading: bool
    episode: PlayedEpisode | None
    checkpoints: list[int]


class Memory(TypedDict):
    """What outlasts the studio's process, by nodeset."""

    modes: dict[str, Mode]
    # The value of each field of its panel, and the fields that somebody set.
    selections: dict[str, dict[str, JsonValue]]
    chosen_fields: dict[str, list[str]]


IDLE: PlayState = {
    "status": "idle",
    "step": 0,
    "firing_step": None,
    "failed_node": None,
    "code_changed": False,
    "metrics": {},
    "execution_id": None,
    "run_dir": None,
    "graph_name": None,
    "error": None,
    "warnings": [],
    "stopped": False,
    "loading": False,
    "episode": None,
    "checkpoints": [],
}


class BusyError(InputError):
    """Refused while a run is in progress."""


class NotFoundError(InputError):
    """There is no such graph, nodeset, panel or checkpoint."""


class ProcessLostError(AgentCanvasError):
    """The process that holds the nodesets has died."""


@checked_dataclass
class RunRequest:
    loop_definition: dict[str, JsonValue] | None = None
    graph_name: str | None = None
    execution_id: str | None = None
    step_delay_ms: DelayMs = 200
    paused: bool = False
    seed: int = 0
    allow_node_errors: bool = False
    # Whether the hooks of `loop_definition` may run. The server decides that, never its client.
    trusted: SkipJsonSchema[bool] = False


@dataclass
class News:
    """What the studio's process tells without being asked."""

    state: PlayState | None = None
    memory: Memory | None = None
    # An ErrorEnvelope, as JSON.
    error: str | None = None
    frames: list[str] | None = None
    # The user's modules that it has imported since it last told.
    imported: Stamps | None = None


CODEC = Codec(records=(RunRequest, News))


def stamps_of(paths: Iterable[str]) -> Stamps:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            found = Path(path).stat()
            stamps[path] = [found.st_mtime_ns, found.st_size]
    return stamps


def frame(kind: str, data: object, execution_id: str | None) -> str:
    """Return the text of one WebSocket frame."""
    about = {"timestamp": datetime.now(UTC).isoformat(), "execution_id": execution_id}
    return json.dumps({"type": kind, "data": data, **about, "source": "canvas"})
