"""Wired outputs that a result left out: how a graph branches, and how a misspelt key shows."""

from __future__ import annotations

from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from ..graph.plan import PlanNode
from .records import Audience

# Above the 0.74 of "terminated" and "truncated", which are different words.
_NEAR = 0.8
_MAX_KEYS = 8


class AbsentOutputs:
    """Hears of a firing only when one of the node's edges found nothing to carry."""

    def __init__(self, fired_at: list[int], audience: Audience) -> None:
        self._fired_at, self._audience = fired_at, audience
        # When each node last left an output out, and the keys that it gave then.
        self._latest: dict[PlanNode, tuple[int, tuple[Any, ...]]] = {}
        self._warned: set[PlanNode] = set()

    def note(self, node: PlanNode, result: dict[str, Any]) -> None:
        keys, earlier = tuple(result), self._latest.get(node)
        self._latest[node] = (self._fired_at[node.index], keys)
        if (earlier and earlier[1] == keys) or node in self._warned:
            return
        if fault := misspelling(node, result):
            self._warned.add(node)
            text = f"Node '{node.id}' ({node.type}) {fault}"
            self._audience.doubt(None, text, "MISSPELT_OUTPUT")

    def has_left_out(self, node: PlanNode) -> bool:
        return node in self._latest

    def explain(self, wires: list[tuple[PlanNode, str]]) -> str:
        """Return a sentence on the last of these outputs that its node left out, if any.

        One that looks misspelt comes first, as the others may be branches that were not taken.
        """
        found = ""
        for node, handle in reversed(wires):
            when, keys = self._latest.get(node, (None, ()))
            if when != self._fired_at[node.index] or handle in keys or handle == "default":
                continue
            given = ", ".join(f"{key!r:.40}" for key in keys[:_MAX_KEYS]) or "nothing"
            given += ", ..." if len(keys) > _MAX_KEYS else ""
            said = f"Node '{node.id}' ({node.type}) gave no '{handle}'; it returned {given}."
            if any(_resembles(key, handle) for key in _strays(node, keys)):
                return f"{said} Did you mean '{handle}'? "
            found = found or f"{said} "
        return found


def misspelling(node: PlanNode, result: dict[str, Any]) -> str:
    """Return what to say if an undeclared key resembles an absent wired output, else ""."""
    declared = node.ports.outputs
    # An iterOut returns its `x`, which resembles the `final_x` that it declares.
    if node.loop is not None or result.keys() <= declared.keys():
        return ""
    absent = dict.fromkeys(h for h, *_ in node.routes if h in declared and h not in result)
    strays = sorted(_strays(node, tuple(result))) if absent else []
    faults = (
        f"returned the undeclared key '{key}', and its wired output '{handle}' got nothing. "
        f"Did you mean '{handle}'?"
        for handle in absent
        for key in strays
        if _resembles(key, handle)
    )
    return " It also ".join(faults)


def _strays(node: PlanNode, keys: tuple[Any, ...]) -> set[str]:
    """Return the keys that nothing expects. An undeclared key with a wire of its own is meant."""
    expected = {"error", *node.ports.outputs, *(handle for handle, *_ in node.routes)}
    return {key for key in keys if isinstance(key, str) and key not in expected}


@lru_cache(maxsize=1024)
def _resembles(key: str, handle: str) -> bool:
    key, handle = key.lower()[:200], handle.lower()
    # Two swapped letters are too large a share of a short name for the ratio to find.
    return sorted(key) == sorted(handle) or SequenceMatcher(None, key, handle).ratio() >= _NEAR
