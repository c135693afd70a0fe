import json

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.analysis import wording
from tests.analysis.runs import FAILED, NOT_RUN, REJECTED, store


@pytest.fixture
def compare(tmp_path):
    def both(a, b, in_a=None, in_b=None, asked=None, **in_both):
        first = store(tmp_path, a, **in_both | (in_a or {}))
        second = store(tmp_path, b, **in_both | (in_b or {}))
        result = acf.compare(first, second, out=tmp_path, **asked or {})
        json.dumps(result.to_dict(), allow_nan=False)
        return result

    return both


def test_a_gain_is_paired_and_its_flips_are_listed(compare):
    result = compare([0] * 20 + [1] * 10, [1] * 29 + [0])
    success = result.metrics["success"]
    assert (success.a, success.b, success.difference) == pytest.approx((1 / 3, 29 / 30, 19 / 30))
    assert (success.mcnemar.gained, success.mcnemar.lost) == (20, 1)
    assert [flip.episode_index for flip in result.flipped] == [*range(20), 29]
    assert wording.conclusions(result)[0].startswith("B's success is higher: +0.633")
    assert result.clustered and not result.warnings


def test_a_gain_in_one_scene_is_not_clear_whatever_mcnemar_says(compare):
    result = compare([0] * 100, [index % 10 == 0 for index in range(100)])
    assert result.metrics["success"].mcnemar.p < 0.01 < 0.3 < result.metrics["success"].p
    assert wording.conclusions(result)[0].startswith("No clear difference")


@pytest.mark.parametrize("missing", [FAILED, NOT_RUN])
def test_crashes_in_the_baseline_do_not_pass_for_a_gain(compare, missing):
    played = {"success": 1, "length": 5}
    result = compare([missing] * 20 + [played] * 10, [played | {"length": 7}] * 30)
    success, length = result.metrics["success"], result.metrics["length"]
    assert success.difference == pytest.approx(2 / 3)
    assert success.bounds == pytest.approx((0, 2 / 3))
    assert success.ci95[0] < 0 and success.p == success.mcnemar.p == 1
    assert (length.difference, length.difference_completed, length.missing_a) == (None, 2, 20)
    assert result.coverage == f"30 of 100 episodes of val, 20 {missing} in A"
    assert all("20 in A" in row["Missing"] for row in wording.metric_rows(result))
    assert len(result.flipped) == 20
    assert wording.conclusions(result)[0].startswith("Cannot tell, with 20 results missing")


def test_a_run_that_completed_nothing_has_rates_of_zero(compare):
    result = compare([1] * 10, [FAILED] * 10)
    assert (result.metrics["success"].b, result.metrics["success"].bounds) == (0, (-1, 0))
    assert wording.conclusions(compare([FAILED], [FAILED])) == [
        "These runs have no metric in common."
    ]


def test_a_metric_that_other_episodes_give_in_each_run_has_no_difference(compare):
    timed = {"success": 1, "time": 4}
    result = compare([timed, timed, 0], [timed, 0, timed | {"extra": 1}])
    assert result.metrics["time"].difference is None
    assert "Only B gives 'extra'." in result.warnings
    assert compare([timed, 0], [timed | {"time": 5}, 0]).metrics["time"].difference == 1


def test_episodes_that_only_one_run_selected_are_counted(compare):
    result = compare([1] * 10, [0] * 10, in_b={"first": 6}, scenes=2)
    assert (result.paired, result.a.unpaired, result.b.unpaired) == (4, 6, 6)
    assert "6 episodes of A are left out" in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("scenes", "said", "clustered"),
    [(0, "name no scene", False), (4, "Too few scenes", False), (5, "are rough", True)],
)
def test_too_few_scenes_are_announced(compare, scenes, said, clustered):
    result = compare([0, 1] * 10, [1] * 20, scenes=scenes)
    assert said in result.warnings[0] and result.clustered == clustered


@pytest.mark.parametrize(
    ("in_b", "named"),
    [
        ({"split": "test"}, "A played the split val, and B test"),
        ({"conventions": {"metrics": "duet"}}, "metrics is None in A and 'duet' in B"),
        ({"first": 50}, "no episode in common"),
        ({"episode": {"content_hash": "x"}}, "episode 0, 1 differs: its content_hash"),
        ({"episode": {"content_hash": "x", "instruction": "Go."}}, "instruction is '' in A"),
        ({"episode": {"content_hash": "", "selectors": {"level": 2}}}, "its selectors is {}"),
    ],
)
def test_runs_that_measured_different_things_are_refused(compare, in_b, named):
    with pytest.raises(acf.InputError, match=named):
        compare([1, 0], [1, 0], in_b=in_b)


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"metric": "sucess"}, "Did you mean 'success'"),
        ({"gap": 0}, "above 0"),
        ({"gap": float("nan")}, "above 0"),
        ({"gap": 5}, "For 5 points, give 0.05"),
    ],
)
def test_a_bad_option_is_refused(compare, asked, named):
    with pytest.raises(acf.InputError, match=named):
        compare([1, 0], [0, 0], asked=asked)


def test_a_smaller_gap_takes_more_episodes(compare):
    wide, narrow = (
        compare([0, 1, 1] * 20, [1, 1, 0, 1] * 15, asked={"gap": gap}).needed for gap in (0.1, 0.05)
    )
    assert 3.5 < narrow.episodes / wide.episodes < 4
    assert narrow.scenes == pytest.approx(narrow.episodes / 6, abs=1)


def test_what_differs_is_named_and_what_cannot_matter_is_not(compare):
    def side(version, source):
        inner = acf.Graph().add("say", "llmCall", temperature=version)
        graph = acf.Graph(name=f"v{version}").add("a", "x").add("b", "x").add("part", inner)
        return {
            "graph": graph.connect(f"{source}.out", "part.in").to_dict(),
            "request": {"seed": version, "worker_count": version, "out": f"/o{version}"},
            "fingerprints": {"nodeset x": f"h{version}", "nodeset y": "same"},
            "loaded": {"vlm": f"revision{version}"},
            "notices": [f"Notice {version}."],
        }

    result = compare([1], [1], side(1, "a"), side(2, "b"))
    assert [(c.kind, c.name, c.a, c.b) for c in result.changes] == [
        ("graph", "part__say.temperature", 1, 2),
        ("graph", "wires to part.in", "a.out", "b.out"),
        ("settings", "seed", 1, 2),
        ("sources", "nodeset x", "h1", "h2"),
        ("models", "vlm", "revision1", "revision2"),
    ]
    assert result.warnings[-2:] == ["A: Notice 1.", "B: Notice 2."]


@pytest.mark.parametrize("scale", [1e-200, 1e-5, 1e200])
def test_the_scale_of_a_metric_changes_nothing_but_its_unit(compare, scale):
    plain, scaled = (
        compare([{"x": 0}] * 6, [{"x": n * unit} for n in range(6)], asked={"gap": 1})
        for unit in (1, scale)
    )
    assert scaled.metrics["x"].p == pytest.approx(plain.metrics["x"].p)
    assert f"higher: {2.5 * scale:+.3g} (" in wording.conclusions(scaled)[0]


def test_a_rate_that_the_env_declares_is_the_headline(compare):
    played = [{"steps": 3, "accuracy": 1}]
    assert compare(played, played, rates=["accuracy"]).headline == "accuracy"


def test_episodes_of_other_tasks_are_not_paired_for_having_the_same_id(compare):
    a, b = (
        {"episode": {"selectors": task}, "request": {"episode_selectors": [task]}}
        for task in ({"task": 1}, {"task": 2})
    )
    with pytest.raises(acf.InputError, match="its selectors is"):
        compare([1], [0], a, b)


def test_long_settings_are_shown_where_they_differ(compare):
    a, b = (
        {
            "graph": acf.Graph().add("say", "llmCall", prompt="Think. " * 99 + word).to_dict(),
            "request": {"episode_indices": list(range(last - 30, last))},
        }
        for word, last in (("Left", 30), ("Right", 31))
    )
    prompt, indices = wording.change_rows(compare([1], [1], a, b))
    assert prompt["A"].endswith('Left"') and prompt["B"].endswith('Right"')
    assert indices["What"] == "episode_indices"


def test_a_gap_is_answered_with_enough_flips_or_with_a_reason(compare):
    assert compare([0] * 20, [1] + [0] * 19, scenes=0, asked={"gap": 0.5}).needed.episodes == 16
    assert "cannot be estimated" in compare([1, 0], [1, 0], asked={"gap": 0.1}).warnings[-1]


@pytest.mark.parametrize("last", [1, REJECTED, FAILED, NOT_RUN])
def test_a_resume_is_advised_only_if_it_would_play_something(compare, last):
    (warning,) = (w for w in compare([1] * 12, [1] * 10 + [REJECTED, last]).warnings if "in B" in w)
    assert ("--resume" in warning) == (last in (FAILED, NOT_RUN))
    assert "start a new run" in warning


def test_of_several_seeds_the_one_that_a_resume_can_finish_is_named(tmp_path):
    outcomes = [1, REJECTED, REJECTED], [1, 1, FAILED]
    seeds = [store(tmp_path, each, request={"seed": n}) for n, each in enumerate(outcomes)]
    warnings = acf.compare(seeds, store(tmp_path, [1, 1, 1]), out=tmp_path).warnings
    assert any(f"--resume {seeds[1]} " in warning for warning in warnings)
