"""What a lane and a host say to each other. The codec carries these as they are."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..llm.call_record import LogEntry
from ..llm.chat import ChatReply, ChatRequest
from ..llm.profiles import LLMConfig
from ..nodes.declarations import ActionSpec, FireList, FireSpec, PortDef
from ..nodes.episode import DescribedEpisode
from ..nodes.logged import LoggedError
from ..nodes.panel import EnvPanelAction, EnvPanelField

PROTOCOL = 3


@dataclass
class HostSetup:
    """All that a host needs to import the nodeset that its parent found."""

    nodeset: str
    module: str
    file: str
    workspaces: list[str]
    activity_file: str
    source_hash: str = ""
    # Whether it may be asked to rest, and to serve a further run.
    stays_warm: bool = False


@dataclass
class NodeManifest:
    input_ports: list[PortDef]
    output_ports: list[PortDef]
    batched: bool


@dataclass
class PanelManifest:
    display_name: str
    fields: list[EnvPanelField]
    actions: list[EnvPanelAction]


@dataclass
class Manifest:
    """A host's nodeset."""

    protocol: int
    name: str
    source_hash: str
    nodes: dict[str, NodeManifest]
    # Their labels, by id.
    containers: dict[str, str]
    panel: PanelManifest | None
    load_errors: list[LoggedError]


@dataclass
class Grant:
    container_id: str
    label: str
    # Whether the container is the host's own, and not the lane's.
    is_own: bool


@dataclass
class NodeSetup:
    """Sent with a node's first firing of a run."""

    config: dict[str, Any]
    # By the id under which the node sees each container.
    grants: dict[str, Grant]
    episode_seed: int
    episode_dir: Path | None


@dataclass
class FireRequest:
    """A firing; with `children` in place of `inputs`, the folding of its fire list."""

    node_id: str
    node_type: str
    step: int
    # The state of the lane's random generators.
    generators: Any
    server_urls: dict[str, str]
    setup: NodeSetup | None
    inputs: dict[str, Any] = field(default_factory=dict)
    children: list[dict[str, Any]] | None = None


@dataclass
class CallOutcome:
    """A call's value or exception, and its effects that the lane must carry over."""

    value: Any = None
    raised: list[str] | None = None
    # The generators' state, if the call drew from them.
    generators: Any = None
    # Python log records, as (logger, level, file, message).
    records: list[tuple[str, int, str, str]] = field(default_factory=list)
    compute_s: float = 0.0
    queued_s: float = 0.0
    inner_log: list[LogEntry] = field(default_factory=list)
    absent_model: str | None = None
    model_failure: str | None = None
    panel_reads: set[str] = field(default_factory=set)
    load_errors: list[LoggedError] = field(default_factory=list)


RECORDS = (
    *(NodeManifest, PanelManifest, Manifest, Grant, NodeSetup, FireRequest, CallOutcome),
    *(FireList, FireSpec, PortDef, EnvPanelField, EnvPanelAction, DescribedEpisode),
    *(LLMConfig, ChatRequest, ChatReply, LoggedError, ActionSpec),
)


def as_declared(kind: Any, declaration: Any) -> Any:
    """Convert a port, field or action of a user's own subclass to the class the codec knows."""
    known = (name for name in kind.__dataclass_fields__ if hasattr(declaration, name))
    return kind(**{name: getattr(declaration, name) for name in known})
