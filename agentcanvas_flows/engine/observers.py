"""Passing events to observers, whose faults must not reach the run."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import describe
from ..graph.plan import PlanNode
from .records import EngineWarning, Observer

logger = logging.getLogger(__name__)
Listener = Callable[..., None]


class Audience:
    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self._listeners: dict[str, list[Listener]] = {}
        self._reported: set[Listener] = set()

    def listeners(self, event: str) -> list[Listener]:
        """The methods that override this event, so that an unheard event costs nothing."""
        if event not in self._listeners:
            inherited = getattr(Observer, event)
            methods = (getattr(observer, event, None) for observer in self._observers)
            self._listeners[event] = [
                m for m in methods if m and getattr(m, "__func__", None) is not inherited
            ]
        return self._listeners[event]

    def doubt(self, node: PlanNode | None, text: str, code: str) -> None:
        self.tell("warning", EngineWarning(code, text, node))

    def remark(self, node: PlanNode, text: str, code: str) -> None:
        self.tell("warning", EngineWarning(code, text, node, puts_in_doubt=False))

    def tell(self, event: str, *details: Any) -> None:
        for listener in self._listeners.get(event) or self.listeners(event):
            try:
                listener(*details)
            except Exception as error:  # noqa: BLE001 - reported once; the run goes on
                if listener not in self._reported:
                    self._reported.add(listener)
                    logger.warning("An observer of %s failed: %s", event, describe(error))
