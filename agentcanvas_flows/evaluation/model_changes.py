"""Noticing that the model behind a name is another: one that was loaded, or one that answered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import eq
from typing import Any

from ..runs.results import EpisodeResult
from .provenance import is_same_graph


def model_changes(
    earlier: Any, now: Any, is_same_path: Callable[[str, str], bool] = eq, place: str = ""
) -> list[str]:
    """Return what differs between two records of what nodesets loaded, a phrase each."""
    if isinstance(earlier, dict) and isinstance(now, dict):
        # A record of release 0.1 lacks these, which is no change.
        keys = (k for k in earlier | now if k in earlier or k not in ("device", "dtype", "devices"))
        parts = [(f"{place} {key}".strip(), earlier.get(key), now.get(key)) for key in keys]
    elif isinstance(earlier, list) and isinstance(now, list) and len(earlier) == len(now):
        parts = [(place, *pair) for pair in zip(earlier, now, strict=True)]
    else:
        is_same = earlier == now or is_same_graph(earlier, now, is_same_path)
        return [] if is_same else [f"{place} went from {earlier} to {now}"]
    return [each for where, a, b in parts for each in model_changes(a, b, is_same_path, where)]


class ServedModels:
    """The models that have answered under each name. A provider can move a name at any time."""

    def __init__(self, results: Iterable[EpisodeResult]) -> None:
        self._known: dict[str, set[str]] = defaultdict(set)
        self.add(results)

    def add(self, results: Iterable[EpisodeResult]) -> list[str]:
        """Take these episodes in, and return a phrase for each name that gained a second model."""
        changes = {}
        for result in (result for result in results if result.is_final):
            for asked, names in result.answered_by.items():
                known = self._known[asked]
                if not known.issuperset(names):
                    known.update(names)
                    if len(known) > 1:
                        changes[asked] = f"{asked} was answered by {' and '.join(sorted(known))}"
        return list(changes.values())

    def mismatches(self, other: ServedModels) -> list[str]:
        """Return a phrase for each name under which the two had no model in common."""
        return [
            f"{asked} was answered by {min(names)} and by {min(other._known[asked])}"
            for asked, names in self._known.items()
            if asked in other._known and names.isdisjoint(other._known[asked])
        ]
