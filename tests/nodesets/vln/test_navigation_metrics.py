import math
from dataclasses import replace

import pytest
from pytest import approx

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets import _vln as vln
from tests.nodesets.vln.toy import SCAN


@pytest.fixture
def score(data):
    def scored(dataset, episode_id, path, *options, split="val_unseen", **changes):
        (episode,) = (
            e for e in vln.read_episodes(dataset, split, data) if e.episode_id == episode_id
        )
        graph = vln.load_graph(SCAN, data)
        return vln.score_discrete(dataset, replace(episode, **changes), list(path), graph, *options)

    return scored


def pick(metrics, names):
    return tuple(metrics[name] for name in names.split())


@pytest.mark.glossary("SR")
def test_exactly_three_metres_from_the_goal_is_a_failure(score):
    metrics = score("r2r", "1_0", "abc")
    assert pick(metrics, "tl ne sr osr spl sdtw") == (4, 3, 0, 0, 0, 0)
    assert metrics["ndtw"] == approx(math.exp(-3 / 12))
    coverage = (3 + math.exp(-1)) / 4
    assert metrics["cls"] == approx(coverage * 7 * coverage / (14 * coverage - 4))


@pytest.mark.glossary("SPL", "nDTW", "SDTW")
def test_conventions_differ_on_repeats_and_on_the_length_in_spl(score):
    assert pick(score("r2r", "1_0", "ababcd"), "tl spl") == (11, approx(7 / 11))
    assert score("r2r", "1_0", "aggabcd")["ndtw"] == approx(math.exp(-4 / 12))
    assert score("r2r", "1_0", "aggabcd", "DUET")["ndtw"] == approx(math.exp(-8 / 12))
    assert score("r4r", "1_0", "agheceh")["spl"] == approx(6 / 18)
    assert score("r4r", "1_0", "agheceh", "duet")["spl"] == 1


def test_a_start_at_the_goal_has_a_defined_score(score):
    assert pick(score("r4r", "0_0", "a"), "sr spl start_at_goal") == (1, 1, 1)
    assert pick(score("r4r", "0_0", "aba"), "sr spl") == (1, 0)
    assert pick(score("r2r", "3_0", "a", split="val_seen"), "spl ndtw cls") == (1, 1, 1)
    assert score("r2r", "3_0", "a", "duet", split="val_seen")["spl"] == 0


def test_an_unreachable_goal_fails_and_has_no_distance(score):
    zeros = dict.fromkeys(("sr", "osr", "spl", "ndtw", "sdtw", "cls", "start_at_goal"), 0)
    assert score("r2r", "4_0", "ab", split="val_seen") == zeros | {"tl": 2, "unreachable_goal": 1}
    assert score("ndh", "7", "ab", end_panos=("island",))["unreachable_goal"] == 1


def test_reverie_succeeds_by_sight_and_grounds_without_success(score):
    assert pick(score("reverie", "1_7_0", "abce", "matterport", 7), "sr rgs rgspl") == (1, 1, 7 / 8)
    assert pick(score("reverie", "1_7_0", "abcdc", "matterport", "7"), "sr osr rgs") == (0, 1, 1)
    assert pick(score("reverie", "1_7_0", "abcd"), "sr rgs") == (1, 0)


def test_goal_progress_is_towards_the_nearest_viewpoint_of_the_region(score):
    assert pick(score("ndh", "7", "aghe"), "goal_progress sr") == (7, 0)
    assert pick(score("ndh", "7", "aghe", "hamt"), "sr spl") == (1, 7 / 8)
    assert score("ndh", "7", "ag", end_panos=("d",))["goal_progress"] == -4


def test_continuous_success_needs_a_stop_and_a_way_to_the_goal():
    truth = [(0, 0, 0), (0, 0, -4)]
    walk = [(0, 0, 0), (3, 0, 0), (3, 0, 0), (0, 0, -4)]
    metrics = vln.score_continuous(walk, [4, 5, 5, 0], truth, stopped=True)
    assert pick(metrics, "tl ne sr spl ndtw") == (8, 0, 1, 0.5, approx(math.exp(-3 / 6)))
    assert pick(vln.score_continuous(walk, [4, 5, 5, 0], truth, False), "sr osr") == (0, 1)
    for distance in (math.inf, math.nan):
        lost = vln.score_continuous(walk, [distance] * 4, truth, True)
        assert pick(lost, "sr ndtw unreachable_goal") == (0, 0, 1)
        assert "ne" not in lost
    # Leaving this walk out would lower the mean of `ne`.
    with pytest.raises(InputError, match="ends where no way leads to the goal"):
        vln.score_continuous(walk, [4, 5, 5, math.inf], truth, True)
