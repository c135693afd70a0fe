"""Noticing continuous actions that are constant or saturated, as skipped normalisation gives."""

from __future__ import annotations

from typing import Any

from ..nodes.actions import out_of_habitats_dict, plain_action
from ..nodes.declarations import ActionSpec

# Fewer actions say nothing of a policy, and more need not be kept.
FEWEST, MOST = 10, 5000
_NEARLY_ALWAYS = 0.9
_ADVICE = "Check that the policy's inputs are normalised, and its outputs scaled for this env."
CONSTANT = f"The agent's actions were constant through the episode. {_ADVICE}"
SATURATED = f"The agent's actions were nearly always saturated at the env's bounds. {_ADVICE}"


def suspicion(actions: list[Any], spec: ActionSpec) -> str | None:
    """Return what is suspect about an episode's actions, or None."""
    if len(actions) < FEWEST:
        return None
    # Late, so that a lane whose env is discrete need not load NumPy.
    import numpy as np

    if type(actions[0]) not in (np.ndarray, list):
        actions = [out_of_habitats_dict(plain_action(action)) for action in actions]
    try:
        rows = np.array(actions, dtype=float).reshape(len(actions), -1)
    except (TypeError, ValueError, RuntimeError):
        return None  # Such as a CONTROL, which has other units than the bounds.
    if rows.shape[1] != np.prod(spec.shape or ()):
        return None
    if (rows == rows[0]).all():
        return CONSTANT
    # An open end becomes NaN, which no number reaches.
    low, high = (np.array(ends or [None], dtype=float) for ends in (spec.low, spec.high))
    margin = np.nan_to_num(high - low) / 1000
    shares = ((rows <= low + margin) | (rows >= high - margin)).mean(axis=0)
    names = spec.names or [""] * len(shares)
    stuck = [
        s >= _NEARLY_ALWAYS for s, n in zip(shares, names, strict=True) if "grip" not in n.lower()
    ]
    if len(shares) == 1:
        # Bang-bang control stays on the bounds, or has only a few values.
        is_beyond = ((rows < low - margin) | (rows > high + margin)).mean() >= _NEARLY_ALWAYS
        return SATURATED if all(stuck) and is_beyond and len(np.unique(rows)) > 3 else None
    # Of any two axes, one may be bang-bang and the other a gripper that has no name.
    is_most = sum(stuck) >= 3 and sum(stuck) > len(stuck) / 2
    return SATURATED if is_most or (len(stuck) > 1 and all(stuck)) else None
