"""State containers: named states with reducers, lifetimes and independent keyed copies."""

from __future__ import annotations

import copy
from typing import Any, Hashable

from ..errors import InputError, suggest

_SIGNALS_OF_LIFETIME = {
    "forever": (),
    "step": ("step_end",),
    "episode": ("episode_reset",),
    "run": ("run_end",),
    "custom": (),
}
# A host keeps its side of as many checkpoints as the engine does.
KEPT_SNAPSHOTS = 100
_INITIAL_VALUES: dict[str, Any] = {"lastWrite": None, "accumulator": [], "counter": 0}


class _State:
    def __init__(self, definition: Any, place: str) -> None:
        for given, known in (
            (definition.type, _INITIAL_VALUES),
            (definition.lifetime, _SIGNALS_OF_LIFETIME),
        ):
            if given not in known:
                raise InputError(f"{place}: '{given}' is unknown.{suggest(given, known)}")
        self.reducer = definition.type
        config = definition.config or {}
        stated = config.get("initial_value")
        self.initial = _INITIAL_VALUES[self.reducer] if stated is None else stated
        self.max_size = int(config.get("max_size") or 0)
        custom = definition.lifetime == "custom"
        self.reset_on = definition.reset_on if custom else _SIGNALS_OF_LIFETIME[definition.lifetime]
        self.values: dict[Hashable, Any] = {}


class StateContainer:
    """What a node finds in `ctx.containers`. Reads and writes never cause a firing."""

    def __init__(self, definition: Any) -> None:
        self.id: str = definition.id
        self.label: str = definition.label or ""
        self._states = {
            name: _State(state, f"container '{self.id}', state '{name}'")
            for name, state in definition.states.items()
        }

    def read(self, name: str, key: Hashable = None) -> Any:
        state = self._state(name)
        if key not in state.values:
            state.values[key] = copy.deepcopy(state.initial)
        return state.values[key]

    def write(self, name: str, data: Any, key: Hashable = None) -> None:
        state = self._state(name)
        if state.reducer == "accumulator":
            # A new list, so that one read earlier and sent down a wire does not grow.
            data = [*self.read(name, key), data][-state.max_size :]
        elif state.reducer == "counter":
            data = self.read(name, key) + data
        state.values[key] = data

    def evict(self, key: Hashable) -> None:
        """Drop the copy of every state that is kept under `key`."""
        for state in self._states.values():
            state.values.pop(key, None)

    def _state(self, name: str) -> _State:
        if name not in self._states:
            hint = suggest(name, self._states)
            raise KeyError(f"container '{self.id}' declares no state '{name}'.{hint}")
        return self._states[name]

    def _replace(self, name: str, value: Any, key: Hashable = None) -> None:
        """Set a value past the reducer, as changing what `read` returned does."""
        self._state(name).values[key] = value

    def _signal(self, name: str) -> None:
        for state in self._states.values():
            if name in state.reset_on:
                state.values = {}

    def _snapshot(self) -> dict[str, dict[Hashable, Any]]:
        return {name: copy_values(state.values) for name, state in self._states.items()}

    def _restore(self, snapshot: dict[str, dict[Hashable, Any]]) -> None:
        for name, values in snapshot.items():
            self._states[name].values = copy_values(values)


def copy_values(values: dict[Any, Any]) -> dict[Any, Any]:
    """A deep copy in which a value that cannot be copied, such as a lock, is shared instead."""
    copied = {}
    for key, value in values.items():
        try:
            copied[key] = copy.deepcopy(value)
        except Exception:  # noqa: BLE001 - a user's __deepcopy__ may raise anything
            copied[key] = value
    return copied
