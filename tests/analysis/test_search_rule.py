"""The rule of a search, and the drawing of variants, without playing anything."""

import numpy as np
import pytest

from agentcanvas_flows.analysis import search_rule as rule
from agentcanvas_flows.analysis.proposals import Proposal, draws, parse_range
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.nodes import Metric
from agentcanvas_flows.runs.experiments import VariantSpec
from agentcanvas_flows.runs.searches import Space
from benchmarks.search import BUDGET, TRUTHS, simulate

SUCCESS, MISS = Metric.rate("success"), Metric("miss", better="lower")


def following(values, metric=SUCCESS, left=10_000):
    size = len(values[0])
    played = dict.fromkeys(range(len(values)), size)
    return rule.next_round(dict(enumerate(values)), [""] * size, metric, played, 1000, left)


def test_a_simulated_search_finds_a_good_winner_and_does_not_flatter_it():
    outcomes = [simulate(TRUTHS["variants a few points apart"], seed) for seed in range(40)]
    _, regret, bias, selection_bias, covered = np.mean(np.array(outcomes, dtype=float), axis=0)
    assert max(each.episodes for each in outcomes) <= BUDGET
    # With so few searches, the bias has a standard error of 0.8 points.
    assert regret < 0.01 and abs(bias) < 0.02 < selection_bias and covered >= 0.92


@pytest.mark.parametrize("count", [2, 3, 5, 24, 100])
@pytest.mark.parametrize("left", [450, 777, 5000])
def test_no_sequence_of_rounds_exceeds_the_budget_even_if_all_tie(count, left):
    played = dict.fromkeys(range(count), 0)
    variants, size = list(played), rule.round_size([0] * count, 300, left)
    while len(variants) > 1:
        assert size > max(played[variant] for variant in variants)
        played |= dict.fromkeys(variants, size)
        values, rest = {v: [0.0] * size for v in variants}, left - sum(played.values())
        variants, size = rule.next_round(values, [""] * size, SUCCESS, played, 300, rest)
    assert sum(played.values()) <= left and variants == [0]


@pytest.mark.parametrize(("scenes", "held"), [(8, 5), (11, 5), (20, 5), (60, 15)])
def test_whole_scenes_are_set_aside_and_enough_for_an_interval(scenes, held):
    names = [f"s{n % scenes}" for n in range(scenes * 6)]
    places = rule.set_aside(names, 0)
    assert len({names[place] for place in places}) == held and len(places) == held * 6
    assert places != rule.set_aside(names, 1)


@pytest.mark.parametrize("names", [[""], ["a"], ["a", "b", "c"], list("abcdefg")])
def test_with_few_scenes_a_part_of_each_is_set_aside(names):
    scenes = names * 8
    assert sorted(scenes[place] for place in rule.set_aside(scenes, 0)) == sorted(names * 2)


def test_a_small_steady_lead_decides_however_much_the_episodes_differ():
    hard = [float(n * n) for n in range(12)]
    values = [[value + gap + (n % 2) * gap / 9 for n, value in enumerate(hard)] for gap in range(4)]
    assert following(values, MISS).variants == [0]
    assert following(values, Metric("return", better="higher")).variants == [3]


def test_a_crash_never_helps():
    assert following([[1, 0, 0, 1], [1, None, None, None]], left=0).variants == [0]
    # It would have missed by 90 there, which is worse than anything that was seen.
    assert following([[5.0, 5.0, 5.0], [1.0, 1.0, None]], MISS, left=0).variants == [0]


def test_draws_follow_their_seed_and_move_towards_what_is_good(capfd):
    ranges = {"a.x": parse_range("a.x", "0:1"), "a.n": parse_range("a.n", (1, 64, "int", "log"))}
    space = Space(agents=[VariantSpec()], values={"a.p": [["u"], ["v"]]}, ranges=ranges)
    first = draws(space, 30, 0, [])
    assert first == draws(space, 30, 0, []) != draws(space, 30, 1, [])
    assert {type(each.settings["a.n"]) for each in first} == {int}
    known = [(each, -abs(each.settings["a.x"] - 0.9)) for each in first]
    assert np.median([each.settings["a.x"] for each in draws(space, 9, 1, known)]) > 0.7
    assert capfd.readouterr() == ("", "")


def test_no_variant_is_drawn_twice():
    space = Space(agents=[VariantSpec()], ranges={"a.n": parse_range("a.n", "1:3:int")})
    found = draws(space, 9, 0, [(Proposal(0, {"a.n": 2}), None)])
    assert sorted(each.settings["a.n"] for each in found) == [1, 3]


@pytest.mark.parametrize("text", ["1", "a:b", "2:1", "0:1:log", "0:inf", "0.5:2:int", "0:1:x", 3])
def test_a_bad_range_is_refused(text):
    with pytest.raises(InputError, match=r"--range a\.x="):
        parse_range("a.x", text)
