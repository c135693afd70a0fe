"""Judge: how a language model marks an env's open answers, and how the env stores those."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

from ..errors import ActionRejectedError, InputError
from .scoring import Metric

MAX_ANSWER_CHARACTERS = 100_000
# It carries the answer from the env's process to the episode's record, and is then removed.
_ANSWER_FILE = ".answer-to-judge"


@dataclass(frozen=True)
class Answered:
    """What a Judge gets of an episode."""

    # None if the agent gave none.
    answer: str | None
    # All that defines the episode, such as its question and its true answer.
    content: Mapping[str, Any]
    # Those that the env gave.
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Judge:
    """What to ask a model about an answer, and what its reply is worth. Users choose the model."""

    # The message to send. It is not called for an episode without an answer.
    prompt: Callable[[Answered], str]
    # The mark in a reply, or None if the reply states none.
    read_mark: Callable[[str], float | None]
    # The episode's metrics, given its mark. That is None if there was no answer.
    score: Callable[[Answered, float | None], Mapping[str, float]]
    # What `score` gives. The first is the main one.
    metrics: Sequence[Metric]
    # The name of these rules, and the texts that prompts are made from. Runs record the name and
    # the texts' hash, and compare marks only where both agree.
    protocol: str
    templates: Sequence[str] = ()
    temperature: float = 0.0
    seed: int = 0
    max_tokens: int | None = None
    # The answer to a reply that states no mark. Without one, the prompt is sent with a new seed.
    reminder: str = ""
    # Whether a run is complete without it, as when its graph has a judge of its own.
    optional: bool = False
    # The metrics of that judge in the graph. An episode that completes without one is unscored.
    of_graph: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.metrics or not all(isinstance(metric, Metric) for metric in self.metrics):
            raise InputError(f"A Judge's `metrics` is a list of Metric, not {self.metrics!r:.60}.")


def save_answer(episode_dir: Path | None, answer: object) -> str | None:
    """Keep the agent's answer for the env's judge, and return it as text. None is no answer."""
    if answer is not None and not isinstance(answer, (str, Real)):
        raise ActionRejectedError(f"The answer is {answer!r:.60}; give a text.")
    # A lone surrogate could be neither stored nor sent.
    text = None if answer is None else str(answer).encode(errors="backslashreplace").decode()
    if text is not None and len(text) > MAX_ANSWER_CHARACTERS:
        raise ActionRejectedError(
            f"The answer has {len(text):,} characters; give at most {MAX_ANSWER_CHARACTERS:,}."
        )
    if episode_dir is not None:
        (Path(episode_dir) / _ANSWER_FILE).write_text(json.dumps(text), encoding="utf-8")
    return text


def take_answer(episode_dir: Path | None) -> str | None:
    """Return what `save_answer` kept, for the episode's record."""
    if episode_dir is None or not (file := episode_dir / _ANSWER_FILE).is_file():
        return None
    text = json.loads(file.read_text(encoding="utf-8"))
    file.unlink()
    return text if isinstance(text, str) else None
