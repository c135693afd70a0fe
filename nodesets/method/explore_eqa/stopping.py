"""The conformal rule for stopping when confident, as pure functions of score histories.

A step's doubt about an option is relevance x (1 - its probability), and an option stays in the
prediction set while no step's doubt exceeds the threshold. The truth therefore survives a whole
episode exactly when its largest doubt is within the threshold, which makes that one number a
split-conformal score. Calibration and stopping share `doubts`, so rounding cannot part them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from ..._eqa import LETTERS
from .votes import Rows, cast_votes, was_scored

ALL_OPTIONS = tuple(range(len(LETTERS)))


@dataclass(frozen=True)
class Stop:
    steps: int
    # The prediction set at that point, as indices.
    options: tuple[int, ...]


def doubts(pred: Sequence[float], rel: Sequence[float]) -> list[float]:
    # A black frame's filler scores would empty the set under a small threshold.
    weight = rel[0] if was_scored(pred, rel) else 0.0
    return [min(1.0, max(0.0, weight * (1 - probability))) for probability in pred]


def nonconformity(preds: Rows, rels: Rows, truth: int) -> float:
    return max(doubts(pred, rel)[truth] for pred, rel in zip(preds, rels, strict=True))


def episodes_needed(error_rate: float) -> int:
    return math.ceil(1 / _exact(error_rate)) - 1


def threshold_for(scores: Sequence[float], error_rate: float) -> float:
    """With too few scores it is 1, which rules nothing out."""
    rank = math.ceil((len(scores) + 1) * (1 - _exact(error_rate)))
    return sorted(scores)[rank - 1] if rank <= len(scores) else 1.0


def narrow(
    options: Sequence[int], pred: Sequence[float], rel: Sequence[float], threshold: float
) -> tuple[int, ...]:
    doubt = doubts(pred, rel)
    return tuple(option for option in options if doubt[option] <= threshold)


def is_settled(options: Sequence[int]) -> bool:
    """The set only shrinks, so an empty one has nothing to wait for either."""
    return len(options) <= 1


def find_stop(preds: Rows, rels: Rows, threshold: float) -> Stop:
    options = ALL_OPTIONS
    for steps, (pred, rel) in enumerate(zip(preds, rels, strict=True), 1):
        options = narrow(options, pred, rel, threshold)
        if is_settled(options):
            return Stop(steps, options)
    return Stop(len(preds), options)


def votes_after(preds: Rows, rels: Rows, steps: int) -> dict[str, int]:
    """Each vote over the first steps; none if they were all black."""
    # A black step is uniform, so a vote that it won would always say "A".
    scored = [step for step in zip(preds[:steps], rels[:steps], strict=True) if was_scored(*step)]
    return cast_votes(*zip(*scored, strict=True)) if scored else {}


def answer_from(options: Sequence[int], votes: dict[str, int]) -> int:
    return options[0] if len(options) == 1 else votes["max"]


def _exact(error_rate: float) -> Fraction:
    # In floats 10 * (1 - 0.7) exceeds 3, and its ceiling would be a rank too high.
    return Fraction(str(error_rate))
