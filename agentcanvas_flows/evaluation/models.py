"""Whether two lanes, or two starts of a run, loaded the same models."""

from __future__ import annotations

from typing import Any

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
