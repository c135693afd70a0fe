"""What a run's score means while it plays, and how the list of runs shows a score."""

import pytest

from agentcanvas_flows.analysis.stored import StoredRun
from agentcanvas_flows.api.evaluations import read
from agentcanvas_flows.cli import runs as commands
from agentcanvas_flows.nodes import Metric
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import list_runs, stored_summary
from agentcanvas_flows.runs.results import RunState
from tests.analysis.runs import FAILED, NOT_RUN, store


@pytest.fixture
def running(tmp_path):
    won = {"success": 1, "length": 4}
    folder = RunFolder.find(tmp_path, store(tmp_path, [won, won, won, FAILED] + [NOT_RUN] * 16))
    folder.write_state(RunState())
    return folder


def test_a_running_run_is_scored_over_what_it_played_and_says_so(running, tmp_path, capsys):
    with running.held():
        summary = stored_summary(running)
        assert (summary.metrics["success"].mean, summary.metrics["success"].n) == (0.75, 4)
        assert summary.metrics["length"].mean is None
        served = read(running.run_id, tmp_path)
        assert served["so_far"] and served["aggregate_metrics"]["success"] == 0.75
        # The second listing comes from the index.
        assert [list_runs(tmp_path).runs[0].score for _ in "12"] == ["success 0.750 so far"] * 2
        commands.show(running.run_id, tmp_path)
        assert "score so far, 1 failed, 16 to play" in capsys.readouterr().out


def test_a_failed_episode_counts_against_it_while_it_is_played_again(running):
    with running.held():
        running.begin_attempt("ep0003")
        assert stored_summary(running).metrics["success"].mean == 0.75


def test_unplayed_episodes_count_once_it_has_died_and_in_any_analysis(running, tmp_path):
    with running.held():
        list_runs(tmp_path)
        analysed = StoredRun(running).summary
    for summary in (analysed, stored_summary(running), list_runs(tmp_path).runs[0]):
        assert summary.metrics["success"].mean == 0.15 and not summary.so_far
        assert summary.coverage.endswith("1 failed, 16 not run")


def test_the_list_marks_a_metric_of_which_less_is_better(tmp_path):
    store(tmp_path, [{"effort": 2}], metrics=[Metric("effort", better="lower")])
    assert [list_runs(tmp_path).runs[0].score for _ in "12"] == ["effort ↓ 2.000"] * 2


@pytest.mark.parametrize(
    ("declared", "shown"),
    [([], "steps 9.000"), ([Metric("return"), Metric("max_reward")], "return 500.000")],
)
def test_a_list_shows_the_metric_that_a_comparison_leads_with(tmp_path, declared, shown):
    store(tmp_path, [{"steps": 9, "return": 500, "max_reward": 1}] * 2, metrics=declared)
    # The second list comes from the index.
    assert [list_runs(tmp_path).runs[0].score for _ in "12"] == [shown] * 2
