"""State containers: named states with reducers, lifetimes and independent keyed copies."""

from __future__ import annotations

import copy
from typing import Any, Hashable, Mapping

from ..errors import InputError, suggest
from .states import BUILT_IN_STATES, BaseState

_SIGNALS_OF_LIFETIME = {
    "forever": (),
    "step": ("step_end",),
    "episode": ("episode_reset",),
    "run": ("run_end",),
    "custom": (),
}
# A host keeps its side of as many checkpoints as the engine does.
KEPT_SNAPSHOTS = 100


class _Entry:
    """A named state, with an instance for each key in use."""

    def __init__(self, definition: Any, kinds: Mapping[str, type[BaseState]], place: str) -> None:
        for given, known in ((definition.type, kinds), (definition.lifetime, _SIGNALS_OF_LIFETIME)):
            if given not in known:
                raise InputError(f"{place}: '{given}' is unknown.{suggest(given, known)}")
        self.kind, self._config = kinds[definition.type], definition.config or {}
        custom = definition.lifetime == "custom"
        self.reset_on = definition.reset_on if custom else _SIGNALS_OF_LIFETIME[definition.lifetime]
        self.by_key: dict[Hashable, BaseState] = {}

    def at(self, key: Hashable) -> BaseState:
        if key not in self.by_key:
            self.by_key[key] = self.kind(self._config, self.reset_on)
        return self.by_key[key]

    def peek(self) -> Any:
        """Read the state without storing a new one, which could undo another thread's write."""
        state = self.by_key.get(None)
        return (self.kind(self._config, self.reset_on) if state is None else state).read()

    def signal(self, name: str) -> None:
        if self.kind.on_signal is not BaseState.on_signal:
            # It hears signals from the start, and not only once it has been used.
            self.at(None)
            for state in self.by_key.values():
                state.on_signal(name)
        elif name in self.reset_on:
            self.by_key = {}


class StateContainer:
    """What a node finds in `ctx.containers`. Reads and writes never cause a firing."""

    def __init__(self, definition: Any, own_kinds: Mapping[str, type[BaseState]]) -> None:
        self.id: str = definition.id
        self.label: str = definition.label or ""
        kinds = {**own_kinds, **BUILT_IN_STATES}
        self._states = {
            name: _Entry(state, kinds, f"container '{self.id}', state '{name}'")
            for name, state in definition.states.items()
        }

    def read(self, name: str, key: Hashable = None) -> Any:
        return self._entry(name).at(key).read()

    def write(self, name: str, data: Any, key: Hashable = None) -> None:
        self._entry(name).at(key).write(data)

    def evict(self, key: Hashable) -> None:
        """Drop the copy of every state that is kept under `key`."""
        for entry in self._states.values():
            entry.by_key.pop(key, None)

    def _entry(self, name: str) -> _Entry:
        if name not in self._states:
            hint = suggest(name, self._states)
            raise KeyError(f"container '{self.id}' declares no state '{name}'.{hint}")
        return self._states[name]

    def _replace(self, name: str, value: Any, key: Hashable = None) -> None:
        """Set a value past the reducer, as changing what `read` returned does."""
        state = self._entry(name).at(key)
        # What another `read` gives need not be the value.
        if type(state).read is BaseState.read:
            state.value = value

    def _signal(self, name: str) -> None:
        for entry in self._states.values():
            entry.signal(name)

    def _snapshot(self) -> dict[str, dict[Hashable, Any]]:
        return {
            name: {key: copy_values(vars(state)) for key, state in entry.by_key.items()}
            for name, entry in self._states.items()
        }

    def _restore(self, snapshot: dict[str, dict[Hashable, Any]]) -> None:
        for name, by_key in snapshot.items():
            entry = self._states[name]
            entry.by_key = {}
            for key, attributes in by_key.items():
                entry.at(key).__dict__ = copy_values(attributes)


def copy_values(values: dict[Any, Any]) -> dict[Any, Any]:
    """Return a deep copy, in which a value that cannot be copied, such as a lock, is shared."""
    copied = {}
    for key, value in values.items():
        try:
            copied[key] = copy.deepcopy(value)
        except Exception:  # noqa: BLE001 - a user's __deepcopy__ may raise anything
            copied[key] = value
    return copied
