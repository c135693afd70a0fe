"""The open questions of generated houses: each answer is read again from the house."""

import hashlib
import math
from collections import Counter

import pytest

from agentcanvas_flows.nodesets._houses import QUESTION_SPLITS, generate_questions


def gap_m(a, b):
    return math.hypot(max(a.x0 - b.x1, b.x0 - a.x1, 0), max(a.y0 - b.y1, b.y0 - a.y1, 0))


def answer_in_house(asked):
    house, found = asked.house, asked.house.find(asked.subject)
    if asked.category == "functional reasoning":
        return "Yes" if found else "No"
    if asked.category == "object recognition":
        (piece,) = [p for p in house.pieces if f" {p.color} " in asked.question]
        return f"A {piece.kind}"
    (piece,) = found
    assert asked.subject in asked.question
    if asked.category == "attribute recognition":
        return piece.color.capitalize()
    if asked.category == "object localization":
        return f"In the {house.rooms[piece.room].kind}"
    others = [other for other in house.pieces if other is not piece]
    return f"The {min(others, key=lambda other: gap_m(other.footprint, piece.footprint)).kind}"


@pytest.mark.parametrize("split", QUESTION_SPLITS)
def test_every_answer_follows_from_the_house(split):
    questions = generate_questions(split)
    assert Counter(Counter(q.category for q in questions).values()) == {len(questions) // 5: 5}
    for asked in questions:
        assert asked.answer == answer_in_house(asked)
        assert asked.wrong_answers
        assert asked.answer not in asked.wrong_answers
        assert bool(asked.extra_answers) == (asked.category == "object localization")
        for piece in asked.house.find(asked.subject):
            assert asked.house.rooms[piece.room].floor.distance_m(*asked.start[:2]) > 0


def test_the_commonest_answer_to_each_wording_is_mostly_wrong_on_the_held_out_split():
    questions = generate_questions("demo_test")
    counts = Counter((q.question, q.answer) for q in questions)
    best = {wording: count for (wording, _), count in reversed(counts.most_common())}
    assert sum(best.values()) / len(questions) <= 0.5


def test_the_splits_share_no_house_and_never_change():
    questions = [q for split in QUESTION_SPLITS for q in generate_questions(split)]
    assert len({q.house.content_hash() for q in questions}) == len(questions) == 120
    assert hashlib.sha256(repr(questions).encode()).hexdigest()[:12] == "478226f9533a"
