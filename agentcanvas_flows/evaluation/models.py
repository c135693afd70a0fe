"""Whether two lanes, or two starts of a run, loaded or were answered by the same models."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..runs.results import EpisodeResult

# The first release did not record these, so their absence from an earlier record is no change.
_ADDED_LATER = ("device", "dtype", "devices")


def model_changes(earlier: Any, now: Any, place: str = "") -> list[str]:
    """What differs between two records of what nodesets loaded, a phrase each."""
    if isinstance(earlier, dict) and isinstance(now, dict):
        keys = (key for key in earlier | now if key in earlier or key not in _ADDED_LATER)
        parts = [(f"{place} {key}".strip(), earlier.get(key), now.get(key)) for key in keys]
    elif isinstance(earlier, list) and isinstance(now, list) and len(earlier) == len(now):
        parts = [(place, *pair) for pair in zip(earlier, now, strict=True)]
    else:
        return [] if earlier == now else [f"{place} went from {earlier} to {now}"]
    return [change for where, a, b in parts for change in model_changes(a, b, where)]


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
