"""The reasoning nodes: prompts, marks, black frames, lost replies, votes and the animation."""

import math

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.nodes import AgentCanvasError, InputError
from tests.nodesets.explore_eqa_rig import Episode

QUESTION, CHOICES = "What color is the sofa?", ["red", "green", "blue", "white"]
FRAME = np.full((480, 640, 3), 90, np.uint8)
PIXELS = [[100, 300], [320, 250], [500, 400]]


def darkened(rows):
    frame = FRAME.copy()
    frame[:rows] = 0
    return frame


def ask(episode, rgb=FRAME, config=None, **more):
    lettered = episode.fire("build_question", question=QUESTION, choices=CHOICES)
    return episode.fire("vlm_score_pre", config, rgb=rgb, question=QUESTION, **lettered, **more)


def record(episode, pred, rel):
    ask(episode, FRAME if len(pred) else darkened(480))
    return episode.fire("vlm_score_post", pred_probs=pred, rel_probs=rel, episode_id="0")


def vote(episode, config=None, **more):
    return episode.fire("aggregate_answer", config, episode_id="0", choices=CHOICES, **more)


def mark(episode, rgb=FRAME, pixels=PIXELS, **config):
    points = {"candidates_pix": pixels, "num_candidates": len(pixels)}
    return episode.fire("frontier_pre", config, rgb=rgb, question=QUESTION, **points)


def score_points(episode, marked, lsv, gsv):
    passed = {port: marked[port] for port in ("num_candidates", "skip")}
    return episode.fire("frontier_post", lsv_probs=lsv, gsv_probs=gsv, **passed)["frontier_scores"]


def test_letter_prompts():
    asked = ask(Episode())
    assert asked["prompt_pred"] == (
        "What color is the sofa?\nA. red\nB. green\nC. blue\nD. white\n"
        "Answer with the option's letter from the given choices directly."
    )
    assert (asked["tokens_pred"], asked["tokens_rel"]) == (list("ABCD"), ["Yes", "No"])
    assert f"'{QUESTION}'. Are you confident" in asked["prompt_rel"]


def test_text_prompts_score_the_options_and_need_them_wired():
    by_text = {"answer_by": "text"}
    asked = ask(Episode(), config=by_text, choices=CHOICES)
    assert asked["prompt_pred"] == f"{QUESTION} Answer with one word."
    assert asked["tokens_pred"] == CHOICES
    longer = ask(Episode(), config=by_text, choices=["a TV", "b", "c", "d"])
    assert (longer["prompt_pred"], longer["tokens_pred"][0]) == (
        f"{QUESTION} Answer briefly.",
        "a TV",
    )
    with pytest.raises(InputError, match="'choices' has no value"):
        ask(Episode(), config=by_text)


@pytest.mark.parametrize("choices", ["abcd", ["a", "b"], None])
def test_choices_must_be_four(choices):
    with pytest.raises(InputError, match="four options"):
        Episode().fire("build_question", question=QUESTION, choices=choices)


@pytest.mark.parametrize(("rows", "black"), [(239, False), (240, True)])
def test_a_frame_is_black_from_half_its_pixels_whatever_its_alpha(rows, black):
    rgba = np.dstack([darkened(rows), np.full((480, 640), 255, np.uint8)])
    outputs = ask(Episode(), rgba) | mark(Episode(), rgba)
    assert [not outputs[f"tokens_{x}"] for x in ("pred", "rel", "lsv", "gsv")] == [black] * 4
    assert outputs["skip"] == black


def test_a_black_step_is_recorded_but_cannot_win_the_vote():
    episode = Episode()
    assert record(episode, [], []) == {"pred_probs": [0.25] * 4, "rel_probs": [0.01, 0.99]}
    record(episode, [0.1, 0.1, 0.7, 0.1], [0.001, 0.999])
    result = vote(episode, answer_gt="C")
    assert result["metrics"] == {"num_steps_scored": 1, "success_weighted": 1, "success_max": 1}
    assert [item["key"] for item in episode.log] == ["history", "deciding_step"]
    assert episode.log[0]["value"]["rels"] == [[0.01, 0.99], [0.001, 0.999]]


def test_no_scored_frame_gives_no_answer():
    episode = Episode()
    with pytest.raises(AgentCanvasError, match="no step was scored"):
        vote(episode)
    record(episode, [], [])
    with pytest.raises(AgentCanvasError, match="frames were black"):
        vote(episode)


@pytest.mark.parametrize(
    "pred", [[], None, "oops", [1.0], [math.nan] * 4, [0.0] * 4, [2, -1, 0, 0], [0.5] * 4]
)
def test_a_lost_or_malformed_reply_fails(pred):
    episode = Episode()
    ask(episode)
    with pytest.raises(InputError, match="'pred_probs'"):
        episode.fire("vlm_score_post", pred_probs=pred, rel_probs=[], episode_id="0")


def test_the_two_votes():
    episode = Episode()
    record(episode, [0.2, 0.4, 0.2, 0.2], [0.9, 0.1])
    record(episode, [0.2, 0.4, 0.2, 0.2], [0.9, 0.1])
    record(episode, np.array([0.0, 0.1, 0.1, 0.8]), [0.5, 0.5])
    weighted = vote(episode, answer_gt=" b")
    assert (weighted["pred_letter"], weighted["pred_text"]) == ("D", "white")
    assert (weighted["success_weighted"], weighted["success_max"]) == (False, True)
    by_max = vote(episode, {"vote": "max"})
    assert by_max["pred_letter"] == "B"
    assert "success_max" not in by_max


@pytest.mark.parametrize("truth", ["white", "D.", "AB", 0, 3])
def test_a_truth_that_is_no_letter_is_refused_and_not_marked_wrong(truth):
    episode = Episode()
    record(episode, [0.0, 0.1, 0.1, 0.8], [0.5, 0.5])
    with pytest.raises(InputError, match=r"'answer_gt' is .*A to D"):
        vote(episode, answer_gt=truth)


def test_a_missing_grant_is_named():
    episode = Episode()
    del episode.containers["explore_eqa_mem"]
    with pytest.raises(InputError, match="grant to a container 'explore_eqa_mem'"):
        vote(episode)


def test_marks_go_on_a_copy_that_only_the_local_prompt_sees():
    marked = mark(Episode())
    assert (FRAME == 90).all()
    assert np.array_equal(marked["image_gsv"], FRAME)
    assert marked["tokens_lsv"] == ["A", "B", "C"]
    image = marked["image_lsv"][:, :, 0]
    for u, v in PIXELS:
        assert image[v, [u + 13, u + 17, u + 20]].tolist() == [200, 0, 90]
    letters = [image[v - 10 : v + 10, u - 10 : u + 10] for u, v in PIXELS]
    assert all(letter.min() < 30 for letter in letters)
    assert len({letter.tobytes() for letter in letters}) == 3


@pytest.mark.parametrize(
    ("config", "radius"), [({}, 4.5), ({"mark_scale": 2}, 9), ({"original_behavior": True}, 18)]
)
def test_marks_scale_with_the_frame(config, radius):
    image = mark(Episode(), FRAME[:120, :160], [[40, 60], [900, -50]], **config)["image_lsv"]
    assert (image[60, :, 0] != 90).sum() == pytest.approx(2 * radius + 1, abs=1)


def test_point_scores_and_their_switches():
    episode, overall = Episode(), math.exp(1.6) / 3
    scores = score_points(episode, mark(episode, pixels=PIXELS[:2]), [0.75, 0.25], [0.8, 0.2])
    assert scores == pytest.approx([0.5 * overall, overall / 6])
    marked = mark(episode, use_lsv=False)
    assert marked["tokens_lsv"] == []
    assert score_points(episode, marked, [], [0.8, 0.2]) == pytest.approx([overall / 3] * 3)
    marked = mark(episode, use_gsv=False)
    assert score_points(episode, marked, [0.5, 0.3, 0.2], []) == pytest.approx([0.5, 0.3, 0.2])
    with pytest.raises(InputError, match="'lsv_probs'"):
        score_points(episode, mark(episode), [], [0.8, 0.2])


def test_a_single_point_is_not_scored():
    episode = Episode()
    marked = mark(episode, pixels=PIXELS[:1])
    assert (marked["skip"], marked["num_candidates"], marked["tokens_gsv"]) == (True, 0, [])
    assert score_points(episode, marked, [], []) == []


@pytest.mark.parametrize("saved", [True, False])
def test_the_animation_has_a_frame_a_step(tmp_path, saved):
    episode = Episode(folder=tmp_path if saved else None)
    shown = {"rgb": FRAME, "map_image": FRAME, "question": QUESTION * 9, "choices": CHOICES}
    for episode.step, scores in enumerate([([], []), ([0.1, 0.6, 0.2, 0.1], [0.5, 0.5])]):
        view = episode.fire("compose_view", **shown, **record(episode, *scores))
    assert view["answer_probs"]["B. green"] == 0.6
    result = episode.fire("save_animation", trigger=True)
    assert result == ({"path": str(tmp_path / "animation.gif")} if saved else {})
    if saved:
        with Image.open(result["path"]) as gif:
            assert (gif.n_frames, gif.size[::-1]) == (2, view["view"].shape[:2])


@pytest.mark.parametrize("brightest", [0, 255])
def test_a_blind_baseline_shows_the_model_nothing_of_the_frame(brightest):
    frame = np.linspace(0, brightest, 6 * 8 * 3).astype(np.uint8).reshape(6, 8, 3)
    inputs = {"rgb": frame, "question": "Is it on?", "vlm_question": "Is it on?"}
    asked = Episode().fire("vlm_score_pre", {"blank_image": True}, **inputs)
    for name in ("pred", "rel"):
        assert np.array_equal(asked[f"image_{name}"], np.full((6, 8, 3), 128))
        assert asked[f"tokens_{name}"]
    assert frame.max() == brightest
