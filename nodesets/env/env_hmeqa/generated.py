"""Splits of generated houses, one house a question.

Each wording, with its options in one order, is asked once for each of its real options, in a
house where that option is true. A model that ignores the images therefore scores exactly chance
on a whole split, whatever letters or words it prefers.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import cycle
from random import Random
from typing import NamedTuple

from ..._houses.catalog import COLORS
from ..._houses.questions import stage_subject, with_color, with_presence
from .episode import FILLER, LETTERS, Episode


class Split(NamedTuple):
    episode_count: int
    room_counts: tuple[int, ...]
    fixed_steps: int | None


GENERATED_SPLITS = {
    "demo": Split(48, (3, 4), 10),
    "demo_test": Split(96, (3, 4), 10),
    "generated": Split(200, (5, 6, 7), None),
}

_COLOR_SUBJECTS = ("sofa", "bed", "fridge", "chair", "table", "bathtub")
_PRESENCE_SUBJECTS = ("TV", "plant", "bookshelf", "toilet")


class _Question(NamedTuple):
    subject: str
    text: str
    choices: tuple[str, ...]
    truth: str
    label: str


@lru_cache(maxsize=None)
def generated_episodes(name: str) -> tuple[Episode, ...]:
    rng, groups = Random(name), GENERATED_SPLITS[name].episode_count // len(LETTERS)
    presence_groups = groups // 6
    questions = [
        *_color_questions(rng, groups - presence_groups),
        *_presence_questions(rng, presence_groups),
    ]
    rng.shuffle(questions)
    return tuple(_stage(name, index, question) for index, question in enumerate(questions))


def _color_questions(rng: Random, groups: int) -> Iterator[_Question]:
    deck: list[str] = []
    for _, subject in zip(range(groups), cycle(_COLOR_SUBJECTS)):
        # Dealing from a deck makes every colour the answer equally often.
        deck = deck or rng.sample(list(COLORS), len(COLORS))
        choices = tuple(deck.pop().capitalize() for _ in LETTERS)
        text = f"What color is the {subject}?"
        for truth in choices:
            yield _Question(subject, text, choices, truth, "identification")


def _presence_questions(rng: Random, groups: int) -> Iterator[_Question]:
    for _, subject in zip(range(groups), cycle(_PRESENCE_SUBJECTS)):
        text = f"Is there a {subject} in the house?"
        places = rng.sample(range(4), 4)
        for yes, no in (places[:2], places[2:]):
            choices = tuple({yes: "Yes", no: "No"}.get(place, FILLER) for place in range(4))
            for truth in ("Yes", "No"):
                yield _Question(subject, text, choices, truth, "existence")


def _stage(name: str, index: int, question: _Question) -> Episode:
    split = GENERATED_SPLITS[name]
    # The house is drawn without regard to the answer, so no other room gives it away.
    if question.label == "existence":
        fit = partial(with_presence, question.truth == "Yes")
    else:
        fit = partial(with_color, question.truth.lower())
    seed = f"{name}/{index}"
    house, (x, y, yaw_rad) = stage_subject(seed, split.room_counts, question.subject, fit)
    return Episode(
        index=index,
        scene=f"{name}-{index:03d}",
        floor="0",
        question=question.text,
        choices=question.choices,
        answer=LETTERS[question.choices.index(question.truth)],
        label=question.label,
        start_position=(x, 0.0, -y),
        start_yaw_rad=yaw_rad,
        house=house,
        subject=question.subject,
        fixed_steps=split.fixed_steps,
    )
