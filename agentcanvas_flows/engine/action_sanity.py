"""Noticing continuous actions that are constant or saturated, as skipped normalisation gives."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from ..nodes.actions import plain_action, unwrapped_action
from ..nodes.declarations import ActionSpec

# Fewer actions say nothing of a policy, and more need not be kept.
FEWEST, MOST = 10, 5000
_NEARLY_ALWAYS = 0.9
_ADVICE = "Check that the policy's inputs are normalised, and its outputs scaled for this env."
CONSTANT = f"The agent's actions were constant through the episode. {_ADVICE}"
SATURATED = f"The agent's actions were nearly always saturated at the env's bounds. {_ADVICE}"
NOT_FINITE = f"The env was given actions that hold NaN or infinity. {_ADVICE}"


def suspicion(actions: list[Any], spec: ActionSpec) -> str | None:
    """Return what is suspect about an episode's actions, or None."""
    if not actions:
        return None
    # Late, so that a lane whose env is discrete need not load NumPy.
    import numpy as np

    try:
        if type(actions[0]) not in (np.ndarray, list):
            actions = [each for action in actions for each in _unpacked(action, spec)]
        if isinstance(actions[0], Mapping):
            actions = [[*a["pos"], *a["rot"], *np.ravel(a["gripper"])] for a in actions]
            spec = _of_controls(spec)
        rows = np.array(actions, dtype=float).reshape(len(actions), -1)
    except (TypeError, ValueError, LookupError, RuntimeError):
        return None  # Only the env knows what these mean.
    if rows.shape[1] != np.prod(spec.shape or ()):
        return None
    if not np.isfinite(rows).all():
        return NOT_FINITE
    if len(rows) < FEWEST:
        return None
    # An open end becomes NaN, which no number reaches.
    low, high = (np.array(ends or [None], dtype=float) for ends in (spec.low, spec.high))
    margin = np.nan_to_num(high - low) / 1000
    # A network that ignores its inputs still varies in its last digits.
    if (np.ptp(rows, axis=0) <= np.minimum(margin, abs(rows[0]) / 1000)).all():
        return CONSTANT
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


def _unpacked(action: Any, spec: ActionSpec) -> list[Any]:
    """Return the actions that one step was given. One that takes JSON may be given several."""
    if not isinstance(action, str):
        return [unwrapped_action(plain_action(action))]
    given = json.loads(action)
    is_list = isinstance(given, list) and len(spec.shape or ()) == 1
    return given if is_list and isinstance(given[0], list | dict) else [given]


def _of_controls(spec: ActionSpec) -> ActionSpec:
    """Return a CONTROL's bounds: those of the env's axes whose unit is like `0.05 m`."""
    ends: list[tuple[float | None, float | None]] = []
    for unit in ("m", "rad"):
        own: list[tuple[float | None, float | None]] = [
            (low * float(found[1]), high * float(found[1]))
            for text, low, high in zip(spec.units, spec.low, spec.high, strict=False)
            if (found := re.fullmatch(rf"(\d[\d.e-]*) {unit}", text))
            and low is not None
            and high is not None
        ]
        ends += own if len(own) == 3 else [(None, None)] * 3
    # An axis without bounds has no say in whether most are saturated, just as a gripper has none.
    names = ["gripper" if low is None else "" for low, _ in ends]
    low, high = zip(*ends, (-1, 1), strict=True)
    return ActionSpec([*names, "gripper"], (7,), low, high)
