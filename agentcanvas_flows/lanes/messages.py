"""What a lane is asked, and what it answers. Each message is one line of JSON."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from ..episodes.beginning import BegunEpisode, EpisodeOrder
from ..hosting.host import Address
from ..llm.spending import Caps
from ..runs.log import LogLevel
from ..runs.results import EpisodeOutcome

Answer = TypeVar("Answer")


class LaneSetup(BaseModel):
    """All that a lane needs to build the same Plan as its parent."""

    graph_name: str
    graph: dict[str, Any]
    bundled: bool
    workspaces: list[str]
    # The workspace's files that the graph does not use, with their node types. A lane imports
    # one only when a fire list asks for it, so that they are no inputs of the run.
    unused_files: dict[str, list[str]] = {}
    env_nodeset: str
    log_level: LogLevel = "full"
    check_values: bool = False
    strict: bool = False
    allow_node_errors: bool = False
    hosted: list[str] = []
    environment: dict[str, str] = {}
    caps: Caps = Caps()
    # Shared by the lanes of one machine.
    spending_file: str | None = None


class Loaded(BaseModel):
    # What each nodeset's `prepare` returned.
    models: dict[str, JsonValue]
    warnings: list[str]


class Request(BaseModel, Generic[Answer]):
    answer: ClassVar[TypeAdapter[Any]] = TypeAdapter(None)


class Open(Request[None]):
    kind: Literal["open"] = "open"
    setup: LaneSetup
    activity_file: str


class Prepare(Request[Loaded]):
    kind: Literal["prepare"] = "prepare"
    answer = TypeAdapter(Loaded)
    shared: dict[str, Address]


class Count(Request[int | None]):
    kind: Literal["count"] = "count"
    answer = TypeAdapter(int | None)
    selectors: dict[str, Any]


class Begin(Request[BegunEpisode]):
    kind: Literal["begin"] = "begin"
    answer = TypeAdapter(BegunEpisode)
    order: EpisodeOrder


class Play(Request[EpisodeOutcome]):
    """Play the episode that was begun last."""

    kind: Literal["play"] = "play"
    answer = TypeAdapter(EpisodeOutcome)
    folder: str
    execution_id: str


class Close(Request[None]):
    kind: Literal["close"] = "close"


AnyRequest = Open | Prepare | Count | Begin | Play | Close
REQUESTS: TypeAdapter[AnyRequest] = TypeAdapter(Annotated[AnyRequest, Field(discriminator="kind")])


class Reply(BaseModel):
    value: Any = None
    error: str | None = None
    errno: int | None = None
    # The ports of the hosts that the lane has found dead.
    lost_hosts: list[int] = []
