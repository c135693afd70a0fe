"""Scores questions with a model. It knows neither nodes nor torch, so either side can change."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from agentcanvas_flows.nodes import AgentCanvasError

from ._candidates import Tokens, are_option_letters, log_sum, make_exclusive, spellings

AUTO = "auto"
LETTER_PREFIX = " Answer:"
# A model that mostly replies with a bare letter is scored on that reply, as published work does.
_ENOUGH_SHARE = 0.5


@dataclass(frozen=True)
class Question:
    image: np.ndarray
    prompt: str
    candidates: tuple[str, ...]
    reply_prefix: str = AUTO


@dataclass(frozen=True)
class Score:
    log_likelihoods: tuple[float, ...]
    share: float
    reply_prefix: str
    prompt_tokens: int

    def probs(self, temperature: float = 1.0) -> list[float]:
        scaled = np.array(self.log_likelihoods) / temperature
        return np.exp(scaled - log_sum(scaled)).tolist()


@dataclass(frozen=True)
class OpenQuestion:
    images: tuple[np.ndarray, ...]
    prompt: str
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Request:
    """Token sequences that may follow `context`, a chat text that holds the image's place."""

    image: np.ndarray
    context: str
    replies: tuple[Tokens, ...]


@dataclass(frozen=True)
class Likelihoods:
    """For each reply, the log-probability of each of its tokens."""

    by_reply: dict[Tokens, list[float]]
    context_tokens: int


class Model(Protocol):
    """What a Scorer needs of a backend."""

    name: str
    revision: str
    device: str
    dtype: str

    def check_side(self, side_px: int | None) -> None:
        """Raise InputError if the model cannot take images of this side."""

    def chat(self, prompt: str) -> str:
        """One user turn with an image and `prompt`, then the assistant's header."""

    def tokens_after(self, context: str, texts: Sequence[str]) -> list[Tokens]:
        """The tokens that each text has when it follows `context`."""

    def likelihoods(self, requests: Sequence[Request], side_px: int | None) -> list[Likelihoods]:
        """Run the model."""

    def generate(self, asked: OpenQuestion, side_px: int | None) -> Reply:
        """Write the reply of which each token is the likeliest."""


@dataclass(frozen=True)
class _Reading:
    """One reply prefix, and each candidate's spellings after it."""

    prefix: str
    prefix_tokens: Tokens
    candidates: list[list[Tokens]]

    def replies(self) -> list[Tokens]:
        return [self.prefix_tokens + tokens for group in self.candidates for tokens in group]

    def score(self, found: Likelihoods) -> Score:
        skip = len(self.prefix_tokens)
        exclusive = make_exclusive(
            {reply[skip:]: sum(found.by_reply[reply][skip:]) for reply in self.replies()}
        )
        return Score(
            tuple(log_sum(exclusive[tokens] for tokens in group) for group in self.candidates),
            share=min(1.0, math.exp(log_sum(exclusive.values()))),
            reply_prefix=self.prefix,
            prompt_tokens=found.context_tokens + skip,
        )


class Scorer:
    """A question's score depends on that question alone, never on earlier ones."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._lock = threading.Lock()

    def score(self, questions: Sequence[Question], side_px: int | None = None) -> list[Score]:
        with self._lock:
            self.model.check_side(side_px)
            plans = [self._plan(question) for question in questions]
            results = self.model.likelihoods([request for request, _ in plans], side_px)
        scores = []
        for (_, readings), found in zip(plans, results, strict=True):
            if not all(math.isfinite(x) for values in found.by_reply.values() for x in values):
                raise AgentCanvasError(
                    f"Model {self.model.name} gave a likelihood that is not finite. "
                    "Set 'dtype' to float32, or check its weights."
                )
            options = [reading.score(found) for reading in readings]
            enough = options[0].share >= _ENOUGH_SHARE
            scores.append(options[0] if enough else max(options, key=lambda score: score.share))
        return scores

    def generate(self, asked: OpenQuestion, side_px: int | None = None) -> Reply:
        with self._lock:
            self.model.check_side(side_px)
            return self.model.generate(asked, side_px)

    def _plan(self, question: Question) -> tuple[Request, list[_Reading]]:
        chat = self.model.chat(question.prompt)
        # Tokenisers join a space to the word after it, so a last space belongs to the reply.
        context = chat.rstrip(" ")
        prefixes = [question.reply_prefix]
        if question.reply_prefix == AUTO:
            prefixes = [""]
            if are_option_letters(question.candidates):
                prefixes.append(LETTER_PREFIX.lstrip() if chat[-1].isspace() else LETTER_PREFIX)
        readings = []
        for prefix in prefixes:
            opened = (chat + prefix).rstrip(" ")
            [prefix_tokens] = self.model.tokens_after(context, [opened[len(context) :]])
            groups = [
                sorted(set(self.model.tokens_after(opened, spellings(text, question.candidates))))
                for text in question.candidates
            ]
            readings.append(_Reading(prefix, prefix_tokens, groups))
        replies = sorted({reply for reading in readings for reply in reading.replies()})
        return Request(question.image, context, tuple(replies)), readings
