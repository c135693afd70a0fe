"""Scores and replies from the model cache, where it has them."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import cache
from importlib.metadata import version

from agentcanvas_flows.nodes import ModelCache

from ._loading import ModelSpec
from ._scorer import OpenQuestion, Question, Reply, Score, Scorer

# Part of every cached score's key. Change it when a change to the scorer moves its numbers, and
# only then: users lose their cached scores with it.
METHOD = "0421965bd77cf8c42e96f8c1db1c8d49592d407121edcf1b3d30a25dfab88dc0"


def score_or_recall(
    scorer: Scorer, spec: ModelSpec, questions: list[Question], side_px: int | None
) -> list[tuple[Score, bool]]:
    """Each question's score, and whether it came from the cache."""
    kept = _cache(scorer, spec, side_px)
    found = [kept.get(vars(question)) for question in questions]
    missing = [question for question, hit in zip(questions, found, strict=True) if hit is None]
    fresh = scorer.score(missing, side_px) if missing else []
    for question, score in zip(missing, fresh, strict=True):
        kept.put(vars(question), asdict(score))
    scored = iter(fresh)
    return [(next(scored), False) if hit is None else (Score(**hit), True) for hit in found]


def generate_or_recall(
    scorer: Scorer, spec: ModelSpec, asked: OpenQuestion, side_px: int | None
) -> tuple[Reply, bool]:
    """Return the model's reply, and whether it came from the cache."""
    kept = _cache(scorer, spec, side_px)
    if (hit := kept.get(vars(asked))) is not None:
        return Reply(**hit), True
    reply = scorer.generate(asked, side_px)
    kept.put(vars(asked), asdict(reply))
    return reply, False


def _cache(scorer: Scorer, spec: ModelSpec, side_px: int | None) -> ModelCache:
    loaded = replace(spec.resolved(), revision=scorer.model.revision)
    # Scores that were cached while such a model still got tiles must not be used.
    untiled = ["untiled"] if getattr(scorer.model, "untiled", None) else []
    # Nor those of a model in half precision whose logits were still rounded to it.
    unrounded = [] if scorer.model.dtype == "float32" else ["float32 logits"]
    return ModelCache([asdict(loaded), side_px, _method(), *untiled, *unrounded])


@cache
def _method() -> list[str]:
    """Another release of transformers may give other numbers too."""
    return [METHOD, version("transformers")]
