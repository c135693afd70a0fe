"""A request that arrives twice, as after a lost reply, acts once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

from pydantic import Field

RequestId = Annotated[str, Field(min_length=1, max_length=100)]
Outcome = TypeVar("Outcome")
_REMEMBERED = 2000


class AtMostOnce(Generic[Outcome]):
    def __init__(self) -> None:
        self._outcomes: dict[str, Outcome] = {}

    def do(self, request_id: str, action: Callable[[], Outcome]) -> Outcome:
        """A request that was refused has not acted, so it may be tried again."""
        if request_id not in self._outcomes:
            self._outcomes[request_id] = action()
            if len(self._outcomes) > _REMEMBERED:
                self._outcomes.pop(next(iter(self._outcomes)), None)
        return self._outcomes[request_id]
