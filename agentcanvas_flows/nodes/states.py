"""One entry of a state container: the three built-in kinds, and the base class for a user's."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Mapping, Sequence


class BaseState:
    """Subclass it and define `write`. A container has an instance for each key in use."""

    # What a graph gives as the state's `type`. A nodeset's own are "<nodeset>__<name>".
    state_type: ClassVar[str] = ""
    # Where `config` has no `initial_value`.
    default_value: ClassVar[Any] = None

    def __init__(self, config: Mapping[str, Any], reset_on: Sequence[str]) -> None:
        self.config, self.reset_on = config, reset_on
        stated = config.get("initial_value")
        self.initial_value = self.default_value if stated is None else stated
        self.reset()

    def read(self) -> Any:
        return self.value

    def write(self, data: Any) -> None:
        """Combine `data` with `self.value`."""
        raise NotImplementedError(f"{type(self).__name__} must define write(self, data).")

    def reset(self) -> None:
        self.value = copy.deepcopy(self.initial_value)

    def on_signal(self, name: str) -> None:
        if name in self.reset_on:
            self.reset()


class LastWriteState(BaseState):
    state_type = "lastWrite"

    def write(self, data: Any) -> None:
        self.value = data


class AccumulatorState(BaseState):
    state_type = "accumulator"
    default_value: ClassVar[Any] = []

    def write(self, data: Any) -> None:
        # A new list, so that one read earlier and sent down a wire does not grow.
        self.value = [*self.value, data][-int(self.config.get("max_size") or 0) :]


class CounterState(BaseState):
    state_type = "counter"
    default_value = 0

    def write(self, data: Any) -> None:
        self.value = self.value + data


BUILT_IN_STATES: dict[str, type[BaseState]] = {
    kind.state_type: kind for kind in (LastWriteState, AccumulatorState, CounterState)
}
