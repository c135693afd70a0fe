"""The stopping rule on made-up score histories."""

import math

import numpy as np
import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets.method.explore_eqa import stopping
from agentcanvas_flows.nodesets.method.explore_eqa.replay import History
from agentcanvas_flows.nodesets.method.explore_eqa.votes import BLACK_PRED, BLACK_REL
from tests.nodesets.explore_eqa_rig import Episode

SURE, UNSURE = (0.9, 0.1), (0.1, 0.9)
A, B, A_OR_B = (0.85, 0.05, 0.05, 0.05), (0.05, 0.85, 0.05, 0.05), (0.55, 0.45, 0, 0)


def made_up(rng):
    """Views that favour the truth as they grow relevant; one in ten is black."""
    truth, preds, rels = int(rng.integers(4)), [], []
    for step in range(rng.integers(3, 15)):
        relevance = rng.beta(1, 3)
        odds = np.exp(rng.normal(size=4) + 5 * relevance * (np.arange(4) == truth))
        black = step > 0 and rng.random() < 0.1
        preds.append(BLACK_PRED if black else (odds / odds.sum()).tolist())
        rels.append(BLACK_REL if black else [relevance, 1 - relevance])
    return History(preds, rels, truth)


@pytest.mark.parametrize("error_rate", [0.05, 0.2, 0.5])
def test_coverage_holds_over_many_splits_and_is_not_wasteful(error_rate):
    rng = np.random.default_rng(0)
    pool = [made_up(rng) for _ in range(1000)]
    scores = np.array([stopping.nonconformity(h.preds, h.rels, h.truth) for h in pool])
    to_the_end, at_the_stop, stopped = [], [], []
    for _ in range(1000):
        order = rng.permutation(len(pool))
        threshold = stopping.threshold_for(scores[order[:39]], error_rate)
        to_the_end.append(np.mean(scores[order[39:]] <= threshold))
        for index in order[39:42]:
            replay = pool[index].replay(threshold)
            assert replay.truth_in_set or scores[index] > threshold
            at_the_stop.append(replay.truth_in_set)
            stopped.append(replay.steps < pool[index].steps)
    # With 39 episodes the expectation is exact, and one rank either way moves it by 0.025.
    assert np.mean(to_the_end) == pytest.approx(1 - error_rate, abs=0.008)
    assert np.mean(at_the_stop) >= 1 - error_rate - 0.01
    assert np.mean(stopped) > 0.3


@pytest.mark.parametrize(("error_rate", "needed"), [(0.05, 19), (0.1, 9), (0.3, 3), (0.7, 1)])
def test_too_few_episodes_rule_nothing_out(error_rate, needed):
    assert stopping.episodes_needed(error_rate) == needed
    assert stopping.threshold_for([0.5] * needed, error_rate) == 0.5
    assert stopping.threshold_for([0.5] * (needed - 1), error_rate) == 1


def test_float_error_does_not_move_the_rank():
    assert math.ceil(10 * (1 - 0.7)) == 4
    assert stopping.threshold_for([n / 10 for n in range(1, 10)], 0.7) == 0.3


@pytest.mark.parametrize(
    ("steps", "threshold", "taken", "letter", "size"),
    [
        ([(B, UNSURE), (A, SURE), (B, SURE)], 0.3, 2, "A", 1),
        ([(BLACK_PRED, BLACK_REL), ((0, 1, 0, 0), SURE), (A, SURE)], 0.001, 2, "B", 1),
        ([(A_OR_B, SURE), ((0, 0, 1, 0), (0.95, 0.05)), (A, SURE)], 0.6, 2, "C", 0),
        ([(A_OR_B, SURE), (B, (0.6, 0.4))], 0.6, 2, "A", 2),
        ([(A_OR_B, SURE), (B, (0.8, 0.2))], 0.6, 2, "B", 1),
        ([(A, SURE), (A, SURE)], 0.9 * (1 - 0.85), 1, "A", 1),
    ],
    ids=["unsure first", "black first", "empty set", "out of budget", "last step", "tie"],
)
def test_the_nodes_and_the_replay_follow_the_rule(steps, threshold, taken, letter, size):
    episode = Episode()
    for count, (pred, rel) in enumerate(steps, 1):
        scores = episode.fire("vlm_score_post", pred_probs=pred, rel_probs=rel, episode_id="0")
        config, last = {"threshold": threshold}, count == len(steps)
        if episode.fire("stop_when_confident", config, truncated=last, **scores)["stop"]:
            break
    vote = episode.fire("aggregate_answer", episode_id="0", choices=[*"abcd"], answer_gt="A")
    replay = History(*zip(*steps, strict=True), truth=0).replay(threshold)
    assert (count, vote["pred_letter"], vote["set_size"]) == (taken, letter, size)
    assert (replay.steps, replay.answer, replay.set_size) == (taken, letter, size)
    assert vote["truth_in_set"] == replay.truth_in_set == (letter == "A")
    assert vote["stopped_early"] == (taken < len(steps))


def test_without_a_threshold_only_the_budget_stops():
    scores = {"pred_probs": A, "rel_probs": SURE}
    for flag in (False, True):
        assert Episode().fire("stop_when_confident", truncated=flag, **scores) == {"stop": flag}
    with pytest.raises(InputError, match="'truncated' is 'no'"):
        Episode().fire("stop_when_confident", truncated="no", **scores)
