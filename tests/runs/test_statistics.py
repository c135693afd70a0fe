import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from agentcanvas_flows.nodes import Metric
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.statistics import summarise_metrics
from agentcanvas_flows.runs.summary import summarise
from tests.analysis.runs import store


def test_a_success_rate_has_wilsons_interval():
    summary = summarise_metrics([{"success": float(i < 33)} for i in range(50)])["success"]
    expected = stats.binomtest(33, 50).proportion_ci(method="wilson")
    assert (summary.mean, summary.n, summary.bounds) == (0.66, 50, None)
    assert summary.ci95 == pytest.approx(tuple(expected))


def test_equal_values_of_a_rate_claim_no_certainty():
    expected = stats.binomtest(1, 2).proportion_ci(method="wilson")
    assert summarise_metrics([{"spl": 0.5}] * 2)["spl"].ci95 == pytest.approx(tuple(expected))


def test_other_metrics_have_students_interval():
    values = [1.0, 4.0, 2.5, 9.0]
    summary = summarise_metrics([{"length": v} for v in values])["length"]
    assert summary.ci95 == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_with_equal_scenes_the_interval_is_students_over_their_means(tmp_path):
    lengths = [{"length": index % 6 + index / 100} for index in range(60)]
    run = store(tmp_path, lengths, scenes=6, episode={"task_id": "walk"})
    summary = summarise(RunFolder.find(tmp_path, run))
    expected = stats.ttest_1samp([n + (n + 27) / 100 for n in range(6)], 0).confidence_interval()
    assert summary.metrics["length"].ci95 == pytest.approx(tuple(expected))
    assert summary.by_task["walk"].metrics == summary.metrics


def test_an_episode_that_failed_before_it_named_its_scene_does_not_narrow_the_interval():
    episodes, scenes = [{"sr": n % 2} for n in range(100)], [str(n % 10) for n in range(100)]
    low, high = summarise_metrics([*episodes, None], [*scenes, ""])["sr"].ci95
    assert low < 0.15 and high > 0.85


def test_failed_episodes_count_as_zero_in_a_rate_and_void_any_other_mean():
    done = [{"spl": 1.0, "mine": 0.5, "length": 3.0}] * 3
    metrics = summarise_metrics([*done, None], declared=[Metric.rate("mine")])
    assert (metrics["spl"].mean, metrics["spl"].bounds) == (0.75, (0.75, 1.0))
    assert (metrics["mine"].mean, metrics["mine"].mean_completed) == (0.375, 0.5)
    assert (metrics["length"].mean, metrics["length"].mean_completed) == (None, 3.0)


def test_a_rate_that_only_good_episodes_report_is_not_inflated():
    assert summarise_metrics([{"success": 1.0}, {"steps": 3.0}])["success"].mean == 0.5


def test_a_percentage_is_not_taken_for_a_rate():
    assert summarise_metrics([{"sr": 66.0}, None])["sr"].mean is None


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=30))
def test_a_crash_never_raises_a_rate(episodes):
    whole = summarise_metrics([{"spl": v} for v, _ in episodes])["spl"]
    left = summarise_metrics([None if crashed else {"spl": v} for v, crashed in episodes])
    assert not left or left["spl"].mean <= whole.mean + 1e-12
