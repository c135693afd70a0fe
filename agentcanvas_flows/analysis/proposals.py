"""Drawing a search's variants from ranges and lists, with Optuna."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..errors import InputError
from ..runs.searches import Range, Space

# A range of whole numbers has only so many values.
_MAX_REPEATS = 200
# No setting is named so, since a setting is NODE.KEY.
_AGENT = "agent"
_SHAPE = "LOW:HIGH, with :int for whole numbers and :log for a logarithmic scale"


class Proposal(NamedTuple):
    # Its place among the space's agents.
    agent: int
    settings: dict[str, Any]


def parse_range(target: str, given: str | Sequence[Any]) -> Range:
    """Read "1:64:int:log", or the same as a tuple."""
    try:
        parts: Sequence[Any] = given.split(":") if isinstance(given, str) else given
        low, high, *words = parts
        found = Range(low=low, high=high, whole="int" in words, log="log" in words)
        if set(words) - {"int", "log"} or not math.isfinite(found.high - found.low):
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(f"--range {target}={given}: expected {_SHAPE}.") from None
    for is_broken, rule in (
        (found.low >= found.high, "give the lower end first"),
        (found.log and found.low <= 0, "a logarithmic range must lie above 0"),
        (found.whole and (found.low % 1 or found.high % 1), "with :int, both ends are whole"),
    ):
        if is_broken:
            raise InputError(f"--range {target}={given}: {rule}.")
    return found


def draws(
    space: Space, count: int, seed: int, known: Sequence[tuple[Proposal, float | None]]
) -> list[Proposal]:
    """Return up to `count` new proposals, drawn near the known ones that have the most merit."""
    import optuna

    lists: dict[str, list[Any]] = {_AGENT: list(range(len(space.agents))), **space.values}
    kinds = optuna.distributions
    # Optuna chooses among plain values only, so it is given their places.
    shapes: dict[str, Any] = {
        name: kinds.CategoricalDistribution(range(len(own))) for name, own in lists.items()
    }
    for name, each in space.ranges.items():
        shapes[name] = (
            kinds.IntDistribution(int(each.low), int(each.high), log=each.log)
            if each.whole
            else kinds.FloatDistribution(each.low, each.high, log=each.log)
        )
    seen, found, repeats = [proposal for proposal, _ in known], list[Proposal](), 0
    with _quiet(optuna):
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for proposal, merit in known:
            params = _params(proposal, lists, space.ranges)
            if merit is not None and params is not None:
                trial = optuna.trial.create_trial(params=params, distributions=shapes, value=merit)
                study.add_trial(trial)
        while len(found) < count and repeats < _MAX_REPEATS:
            if repeats == _MAX_REPEATS // 2:
                # It keeps returning to what is best, and all that is known there.
                study.sampler = optuna.samplers.RandomSampler(seed=seed % 2**32)
            drawn = study.ask(shapes).params
            settings = {name: own[drawn[name]] for name, own in space.values.items()}
            settings |= {name: _rounded(drawn[name], each) for name, each in space.ranges.items()}
            if (proposal := Proposal(drawn[_AGENT], settings)) in seen + found:
                repeats += 1
            else:
                found.append(proposal)
    return found


def _params(
    proposal: Proposal, lists: Mapping[str, list[Any]], ranges: Mapping[str, Range]
) -> dict[str, Any] | None:
    """Return a proposal as Optuna's parameters, or None if it lies outside the space."""
    own = {_AGENT: proposal.agent, **proposal.settings}
    if own.keys() != {*lists, *ranges} or any(own[name] not in lists[name] for name in lists):
        return None
    for name, each in ranges.items():
        is_number = type(own[name]) is int or (type(own[name]) is float and not each.whole)
        if not (is_number and each.low <= own[name] <= each.high):
            return None
    return own | {name: values.index(own[name]) for name, values in lists.items()}


def _rounded(value: float, within: Range) -> float:
    """Return the value to a thousandth of the range's scale, so that it is short enough to type."""
    if within.whole:
        return value
    scale = min(value, within.high - within.low) if within.log else within.high - within.low
    return min(within.high, max(within.low, round(value, 3 - math.floor(math.log10(scale)))))


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
