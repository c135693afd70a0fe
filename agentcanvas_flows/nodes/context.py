"""The `ctx` that a node's `forward` receives."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Hashable, Mapping, Protocol

from ..llm.call_record import current_call_record
from .shown import shown_entry

_PROVIDED = ("containers", "graph_state", "episode_seed", "episode_dir", "step", "_executor")


class Container(Protocol):
    """State that nodes share without a wire."""

    def read(self, name: str, key: Hashable = None) -> Any: ...

    def write(self, name: str, data: Any, key: Hashable = None) -> None: ...

    def evict(self, key: Hashable) -> None: ...


class Context(Protocol):
    """The type of `ctx`. Any other public name is the node's own memory: None until it is set."""

    @property
    def step(self) -> int:
        """The finished iterations of the root loop."""

    @property
    def episode_seed(self) -> int: ...

    @property
    def episode_dir(self) -> Path | None:
        """A folder for the node's own files. None for a call to a host over HTTP."""

    @property
    def containers(self) -> Mapping[str, Container]: ...

    @property
    def graph_state(self) -> Container | None: ...

    def log(self, name: str, value: Any) -> None:
        """Store a picture, a text or a number with this firing, as it is now."""

    def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None: ...


class NodeContext:
    """One for each node of a run. Any public name not set here is the node's own memory."""

    def __init__(
        self,
        executor: Any,
        containers: Mapping[str, Container],
        episode_seed: int,
        episode_dir: Path | None,
    ) -> None:
        self.containers = containers
        self.graph_state = containers.get("graph_state")
        self.episode_seed = episode_seed
        self.episode_dir = episode_dir
        self.step = 0
        self._executor = executor

    def log(self, name: str, value: Any) -> None:
        # In a shared host, a thread's current record may be that of another lane.
        record = getattr(self._executor, "call_record", None) or current_call_record()
        record.note_shown(shown_entry(name, value))

    def __getattr__(self, name: str) -> Any:
        if name == "_graph_state":
            return self.graph_state
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def _memory(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in _PROVIDED}

    def _set_memory(self, memory: dict[str, object]) -> None:
        for name in self._memory():
            delattr(self, name)
        vars(self).update(memory)


def fresh_copy(tool: Any, node_id: str, config: dict[str, Any]) -> Any:
    """Return the instance for one firing: a shallow copy, which keeps the tool's nodeset."""
    node = object.__new__(type(tool))
    node.__dict__ = {**tool.__dict__, "config": config, "node_id": node_id, "_log_buffer": []}
    return node
