"""How a history of answer and relevance probabilities becomes one answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

Rows = Sequence[Sequence[float]]

# What a step records when its frame was black and so was not scored.
BLACK_PRED = (0.25, 0.25, 0.25, 0.25)
BLACK_REL = (0.01, 0.99)


def was_scored(pred: Sequence[float], rel: Sequence[float]) -> bool:
    return (tuple(pred), tuple(rel)) != (BLACK_PRED, BLACK_REL)


def weighted_scores(preds: Rows, rels: Rows) -> np.ndarray:
    """For each option, the most that any one step gave it, weighted by that step's relevance."""
    return (np.array(rels)[:, :1] * np.array(preds)).max(axis=0)


def most_relevant_step(rels: Rows) -> int:
    return int(np.array(rels)[:, 0].argmax())


def deciding_step(preds: Rows, rels: Rows, vote: str, option: int) -> int:
    """The step that gave this option its score under this way of voting."""
    if vote == "max":
        return most_relevant_step(rels)
    return int((np.array(rels)[:, 0] * np.array(preds)[:, option]).argmax())


def cast_votes(preds: Rows, rels: Rows) -> dict[str, int]:
    """The index of the option that each way of voting picks; the first of equals wins."""
    return {
        "weighted": int(weighted_scores(preds, rels).argmax()),
        "max": int(np.argmax(preds[most_relevant_step(rels)])),
    }
