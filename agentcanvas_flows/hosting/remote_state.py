"""A state container that lives in the process at the other end of a channel."""

from __future__ import annotations

from typing import Any, Hashable

from .channel import Channel

_OPERATIONS = ("read", "write", "evict", "_replace")
_IMMUTABLE = (type(None), bool, int, float, str, bytes)


def operate(container: Any, operation: str, arguments: tuple[Any, ...]) -> Any:
    """The owner's side of a RemoteContainer's request."""
    if operation not in _OPERATIONS:
        raise ValueError(f"a container has no operation {operation!r}")
    answer = getattr(container, operation)(*arguments)
    if operation == "write":
        # Whether the state is now that very object, which its writer may go on changing.
        name, data, key = arguments
        return container.read(name, key) is data
    return answer


class RemoteContainer:
    """In one process, changing what `read` gave changes the state. `flush` does that here."""

    def __init__(self, channel: Channel, container_id: str, label: str = "") -> None:
        self.id, self.label = container_id, label
        self._channel = channel
        self._lent: dict[tuple[str, Hashable], Any] = {}

    def read(self, name: str, key: Hashable = None) -> Any:
        if (name, key) in self._lent:
            return self._lent[name, key]
        value = self._ask("read", name, key)
        if type(value) not in _IMMUTABLE:
            self._lent[name, key] = value
        return value

    def write(self, name: str, data: Any, key: Hashable = None) -> None:
        if (name, key) in self._lent:
            self._replace(name, self._lent.pop((name, key)), key)
        if self._ask("write", name, data, key) and type(data) not in _IMMUTABLE:
            self._lent[name, key] = data

    def evict(self, key: Hashable) -> None:
        self.flush()
        self._ask("evict", key)

    def flush(self) -> None:
        lent, self._lent = self._lent, {}
        for (name, key), value in lent.items():
            self._replace(name, value, key)

    def _replace(self, name: str, value: Any, key: Hashable = None) -> None:
        self._lent.pop((name, key), None)
        self._ask("_replace", name, value, key)

    def _ask(self, operation: str, *arguments: Any) -> Any:
        return self._channel.request("container", self.id, operation, arguments).result()
