"""Questions about generated houses, one house a question, whose answers are free text.

The answer is dealt first, and the house is then drawn or changed to fit it. So each answer to a
wording is about as frequent as the others, and a model that sees nothing gains little by guessing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import cycle
from random import Random
from typing import NamedTuple, Tuple

from .catalog import COLORS, KINDS, ROOM_KINDS
from .generator import choose_start, generate_house
from .layout import House, Piece, Rect

QUESTION_SPLITS = {"demo": 40, "demo_test": 80}
ROOM_COUNTS = (3, 4)
# How much nearer than any other a piece must be, for "nearest" to have one answer.
NEAREST_MARGIN_M = 0.6

Start = Tuple[float, float, float]  # x, y and yaw in radians, on the plan

_COLORED = tuple(name for name, kind in KINDS.items() if not kind.own_color)
# A TV is black and a plant green, and the shades of wood and books are near orange and blue.
_TELLING_COLORS = ("red", "yellow", "purple", "pink")
_USES = {
    "bathtub": "Can I take a bath in this house?",
    "TV": "Can I watch the news on a big screen here?",
    "fridge": "Is there somewhere to keep milk cold?",
    "bookshelf": "Can I find something to read here?",
}


@dataclass(frozen=True)
class HouseQuestion:
    question_id: str
    house: House
    start: Start  # in another room than the subject
    question: str
    answer: str
    extra_answers: tuple[str, ...]  # other true answers
    wrong_answers: tuple[str, ...]  # for checking a judge
    category: str  # one of OpenEQA's
    subject: str  # the kind of furniture that must be seen, or missed


class _Draft(NamedTuple):
    subject: str
    question: str
    answer: str
    answers: Sequence[str]  # all that this wording can have
    fit: Callable[[House, Piece], House | None]  # the house with the answer made true, if it can be
    room_counts: Sequence[int] = ROOM_COUNTS


@lru_cache(maxsize=None)
def generate_questions(split: str) -> tuple[HouseQuestion, ...]:
    """Return a split's questions. The categories take turns, so a few questions hold them all."""
    drafts = {name: draft(Random(f"open/{split}/{name}")) for name, draft in _CATEGORIES.items()}
    questions = []
    for index, category in zip(range(QUESTION_SPLITS[split]), cycle(drafts)):
        draft = next(drafts[category])
        seed = f"open/{split}/{index}"
        house, start = stage_subject(seed, draft.room_counts, draft.subject, draft.fit)
        is_place = category == "object localization"
        questions.append(
            HouseQuestion(
                question_id=f"open-{split}-{index:03d}",
                house=house,
                start=start,
                question=draft.question,
                answer=draft.answer,
                extra_answers=_landmarks(house, draft.subject) if is_place else (),
                wrong_answers=tuple(other for other in draft.answers if other != draft.answer),
                category=category,
                subject=draft.subject,
            )
        )
    return tuple(questions)


def stage_subject(
    seed: str,
    room_counts: Sequence[int],
    subject: str,
    fit: Callable[[House, Piece], House | None],
) -> tuple[House, Start]:
    """Draw houses until one holds the subject once, can be fitted, and has a start elsewhere."""
    rng = Random(seed)
    room_count = rng.choice(room_counts)
    for attempt in range(1000):
        house = generate_house(f"{seed}/{attempt}", room_count)
        found = house.find(subject)
        if len(found) != 1 or (fitted := fit(house, found[0])) is None:
            continue
        start = choose_start(rng, house, [r for r in range(room_count) if r != found[0].room])
        if start is not None:
            return fitted, start
    raise RuntimeError(f"No house of {room_count} rooms holds one {subject} that fits.")


def with_color(color: str, house: House, subject: Piece) -> House:
    """Paint the subject. A piece of that colour in its room gets the subject's old one."""
    pieces = []
    for piece in house.pieces:
        if piece is subject:
            piece = replace(piece, color=color)
        elif piece.room == subject.room and piece.kind in _COLORED and piece.color == color:
            piece = replace(piece, color=subject.color)
        pieces.append(piece)
    return replace(house, pieces=tuple(pieces))


def with_presence(present: bool, house: House, subject: Piece) -> House:
    """Keep the subject, or take it out."""
    return replace(house, pieces=tuple(p for p in house.pieces if present or p is not subject))


def _deal(rng: Random, cards: Sequence[str]) -> Iterator[str]:
    while True:
        yield from rng.sample(cards, len(cards))


def _attributes(rng: Random) -> Iterator[_Draft]:
    answers = [color.capitalize() for color in COLORS]
    for subject, answer in zip(cycle(_COLORED), _deal(rng, answers)):
        fit = partial(with_color, answer.lower())
        yield _Draft(subject, f"What color is the {subject}?", answer, answers, fit)


def _objects(rng: Random) -> Iterator[_Draft]:
    def fit(color: str, house: House, subject: Piece) -> House | None:
        taken = any(piece.color == color and piece is not subject for piece in house.pieces)
        return None if taken else with_color(color, house, subject)

    answers = [f"A {kind}" for kind in _COLORED]
    for color, subject in zip(cycle(_TELLING_COLORS), _deal(rng, _COLORED)):
        question = f"What is the large {color} object in the house?"
        yield _Draft(subject, question, f"A {subject}", answers, partial(fit, color))


def _places(rng: Random) -> Iterator[_Draft]:
    def fit(room: str, house: House, subject: Piece) -> House | None:
        return house if house.rooms[subject.room].kind == room else None

    answers = [f"In the {room}" for room in ROOM_KINDS]
    rooms = {
        subject: _deal(rng, [name for name, room in ROOM_KINDS.items() if subject in room.extras])
        for subject in ("lamp", "plant", "sink")
    }
    for subject in cycle(rooms):
        room = next(rooms[subject])
        question = f"Where is the {subject}?"
        # Of four rooms, two would have a lamp.
        counts = (3,) if subject == "lamp" else ROOM_COUNTS
        yield _Draft(subject, question, f"In the {room}", answers, partial(fit, room), counts)


def _landmarks(house: House, subject: str) -> tuple[str, ...]:
    """Say where the subject is by each other piece in its room."""
    (found,) = house.find(subject)
    others = [p for p in house.pieces if p.room == found.room and p is not found]
    return tuple(f"In the room with the {piece.kind}" for piece in others)


def _neighbors(rng: Random) -> Iterator[_Draft]:
    def fit(kind: str, house: House, subject: Piece) -> House | None:
        gaps = sorted((_gap_m(subject, p), p.kind, p.room) for p in house.pieces if p != subject)
        (gap_m, nearest, room), (next_gap_m, _, _) = gaps[:2]
        clear = next_gap_m - gap_m >= NEAREST_MARGIN_M
        return house if clear and (nearest, room) == (kind, subject.room) else None

    company = {"sofa": ("TV", "plant", "lamp"), "fridge": ("table", "stove", "sink")}
    nearest = {subject: _deal(rng, kinds) for subject, kinds in company.items()}
    for subject in cycle(company):
        kind, answers = next(nearest[subject]), [f"The {other}" for other in company[subject]]
        question = f"What stands nearest to the {subject}?"
        yield _Draft(subject, question, f"The {kind}", answers, partial(fit, kind))


def _gap_m(one: Piece, other: Piece) -> float:
    a, b = one.footprint, other.footprint
    # The gap between two rectangles is that between their difference and the origin.
    return Rect(a.x0 - b.x1, a.y0 - b.y1, a.x1 - b.x0, a.y1 - b.y0).distance_m(0, 0)


def _uses(rng: Random) -> Iterator[_Draft]:
    answers = ("Yes", "No")
    truths = {subject: _deal(rng, answers) for subject in _USES}
    for subject in cycle(_USES):
        answer = next(truths[subject])
        fit = partial(with_presence, answer == "Yes")
        yield _Draft(subject, _USES[subject], answer, answers, fit)


_CATEGORIES = {
    "attribute recognition": _attributes,
    "object recognition": _objects,
    "object localization": _places,
    "spatial understanding": _neighbors,
    "functional reasoning": _uses,
}
