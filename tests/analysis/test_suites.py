"""A suite's scores, from stored runs: the mean of the tasks, its interval, and its tables."""

import shutil

import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.analysis.experiments import experiment_rows, task_rows
from agentcanvas_flows.analysis.exporting import export_experiment
from agentcanvas_flows.analysis.seeds import SeedScore, interval_of_tasks
from agentcanvas_flows.nodes import Metric
from agentcanvas_flows.runs.experiments import Choice
from agentcanvas_flows.runs.inputs import InputFile, Inputs, append_inputs
from agentcanvas_flows.runs.statistics import interval
from tests.analysis.runs import FAILED, NOT_RUN, experiment, store


def suite(out, small, large, **spec):
    """Each task has a list of outcomes for each variant."""
    tasks = {"small": small, "large": large}
    runs = [store(out, each, scenes=0, split=t, **spec) for t in tasks for each in tasks[t]]
    return experiment(out, runs, [{"n.k": n} for n in range(len(small))], tasks, name="paper")


def table(out, metrics=(), file_format="markdown"):
    return export_experiment(Choice.of(out, "paper"), file_format, metrics, "-")[1].decode()


def test_tasks_weigh_equally_and_are_compared_one_by_one(tmp_path):
    result = suite(tmp_path, [[1, 1], [1, 0]], [[0] * 8, [1] * 8])
    first, second = result.variants
    # Pooling the episodes would give 0.2 and 0.9.
    assert [each.metrics["success"].mean for each in result.variants] == [0.5, 0.75]
    assert first.summary is second.comparison is None and len(first.summaries) == 2
    small, large = (task.comparison.metrics["success"] for task in second.tasks)
    assert (small.difference, large.difference, large.p_corrected) == (-0.5, 1, 2 * large.p)
    assert not any("cannot be compared" in text for text in result.warnings)
    row = experiment_rows(result)[1]
    assert [row[name] for name in ("small", "large", "Mean success")] == ["0.500", "1.000", "0.750"]
    assert len(task_rows(result)) == 4 and "| **75.0** (" in table(tmp_path)
    assert ",v1,large" in table(tmp_path, file_format="csv")

    assert acf.compare("paper/1", "paper/v1", task="large", out=tmp_path).paired == 8
    with pytest.raises(acf.InputError, match=r"within each task.*small, large"):
        acf.compare("paper/1", "paper/2", out=tmp_path)
    with pytest.raises(acf.InputError, match="no variant '3'"):
        acf.compare("paper/1", "paper/3", out=tmp_path)


@pytest.mark.parametrize("lost", [FAILED, NOT_RUN])
def test_a_task_that_was_not_completed_counts_as_the_worst(tmp_path, lost):
    result = suite(tmp_path, [[1, 1], [1, 1]], [[1, 0, 0, 0], [lost] * 4])
    assert [each.metrics["success"].mean for each in result.variants] == [0.625, 0.5]
    assert experiment_rows(result)[1]["large"] == f"0.000 (4 {lost})"
    assert rf"\[4 {lost}\] | 50.0 (" in table(tmp_path)


def test_a_deleted_run_leaves_no_mean_and_no_table(tmp_path):
    result = suite(tmp_path, [[1, 1], [1, 1]], [[1, 0], [0, 0]])
    shutil.rmtree(result.variants[1].summaries[1].run_dir)
    result = acf.open_experiment("paper", out=tmp_path)
    lacking = result.variants[1]
    assert (result.status, lacking.metrics, lacking.coverage) == ("incomplete", {}, "1 run missing")
    with pytest.raises(acf.InputError, match=r"lacks 1 of its runs.*--resume exp_"):
        table(tmp_path)


def test_a_metric_in_which_lower_is_better_has_an_arrow_and_no_mean_after_a_crash(tmp_path):
    near, far = {"miss": 1}, {"miss": 9}
    small, large = [[far] * 2, [near] * 2, [near] * 2], [[far] * 2, [near] * 2, [near, FAILED]]
    result = suite(tmp_path, small, large, metrics=[Metric("miss", better="lower")])
    assert [row["Mean miss ↓"] for row in experiment_rows(result)] == ["9.000", "1.000", "-"]
    heading, _, worse, better, crashed = table(tmp_path).splitlines()[:5]
    assert "miss ↓" in heading and crashed.endswith("| n/a |")
    assert (worse.count("**"), better.count("**")) == (0, 6)


def test_a_checkpoint_that_changed_between_tasks_leaves_no_mean(tmp_path):
    result = suite(tmp_path, [[1, 1]], [[1, 0]])
    for summary in result.summaries:
        read = Inputs(files={"/latest.pt": InputFile(hash=summary.split)})
        append_inputs(tmp_path / "eval_runs" / summary.run_id, read)
    result = acf.open_experiment("paper", out=tmp_path)
    assert (result.status, result.variants[0].metrics) == ("incomplete", {})
    assert "latest.pt" in result.warnings[0] and "| n/a |" in table(tmp_path)


def test_the_users_labels_name_the_rows_of_any_table(tmp_path):
    runs = [store(tmp_path, [1, n], fingerprints={"graph": str(n)}) for n in (0, 1)]
    experiment(tmp_path, runs, [{}, {}], name="paper", request={"variants": [{"label": "v0"}]})
    assert Choice.of(tmp_path, "paper").has_own_labels
    assert [row[:6] for row in table(tmp_path).splitlines()[2:4]] == ["| v0 |", "| v1 |"]


def test_variants_that_played_other_tasks_get_one_warning_and_no_advice_to_compare(bench):
    runs = [store(bench.out, [1, 0], conventions={"radius": n}) for n in range(4)]
    result = experiment(bench.out, runs, [{"n.k": n} for n in range(4)])
    assert len(result.warnings) == 1 and "v1; v2; v3" in result.warnings[0]
    assert "agentcanvas compare" not in bench.command("show", result.experiment_id).stdout


@pytest.mark.parametrize("shared", [0, 1], ids=["independent tasks", "the same scenes"])
@pytest.mark.parametrize("rate", [0.5, 0.97])
def test_the_interval_of_the_mean_covers_the_truth(shared, rate):
    random, rate_metric, covered, widths = np.random.default_rng(0), Metric.rate("success"), 0, []
    for _ in range(300):
        common, scores, samples = random.uniform(-1, 1, 10), [], []
        for task, size in enumerate((2, 4, 12)):
            ease = common if shared else random.uniform(-1, 1, 10)
            chances = np.repeat(rate + (1 - rate) * ease, size)
            values = (random.random(10 * size) < chances).astype(float).tolist()
            scenes = [f"{0 if shared else task}/{n // size}" for n in range(10 * size)]
            ends = interval(values, scenes, rate_metric)
            scores.append(SeedScore(mean=np.mean(values), sd=None, ci95=ends, by_seed=[]))
            samples.append(([values], scenes))
        low, high = interval_of_tasks(scores, samples)
        covered += low <= rate <= high
        widths.append((high - low) / np.mean([each.ci95[1] - each.ci95[0] for each in scores]))
    assert covered / 300 >= 0.93 and np.mean(widths) < (1 if shared else 0.75)
