"""One declaration gives a metric its direction, bounds and value on failure, in every view."""

import shutil

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.analysis import wording
from agentcanvas_flows.analysis.exporting import exported
from agentcanvas_flows.analysis.seeds import SeedGroup
from agentcanvas_flows.analysis.stored import StoredRun
from agentcanvas_flows.nodes import Metric
from agentcanvas_flows.nodes.scoring import declared_metrics
from agentcanvas_flows.runs.folder import RunFolder
from tests.analysis.runs import FAILED, store
from tests.reference_data import REPO

BUMPS = Metric("bumps", bounds=(0, 10), better="lower", display_name="Bumps")


@pytest.fixture
def run(tmp_path):
    def stored(values, metric=BUMPS, **spec):
        outcomes = [value if value == FAILED else {"bumps": value} for value in values]
        run_id = store(tmp_path, outcomes, metrics=[metric] if metric else [], **spec)
        return StoredRun(RunFolder.locate(tmp_path, run_id))

    return stored


def compare(a, b):
    return acf.compare(a.folder.path, b.folder.path)


def test_an_env_declares_a_metric_and_its_run_keeps_that(bench):
    env = (REPO / "workspace/nodesets/corridor.py").read_text()
    declaration = 'metrics = [nodes.Metric("bumps", (0, 10), "lower", display_name="Bumps")]'
    env = env.replace('name = "corridor"', f'name = "corridor"\n    {declaration}')
    file = bench.write(
        "nodesets/corridor.py", env.replace('{"success":', '{"bumps": 3, "success":')
    )
    shutil.copy(REPO / "workspace/graphs/corridor_walk.json", bench.workspace / "graphs")
    played = bench.evaluate("corridor_walk", episode_count=2)
    file.unlink()
    shutil.rmtree(acf.open_run(played.run_dir).path / "episodes/ep0001")
    summary = acf.open_run(played.run_dir).summary
    assert (summary.declared, summary.metrics["bumps"].mean) == ([BUMPS], 6.5)


def test_a_failure_counts_as_the_worst_value_in_the_summary_the_csv_and_seeds(run):
    first, second = run([2, 4, FAILED]), run([0, 1, 2], request={"seed": 1})
    bumps = first.summary.metrics["bumps"]
    assert (bumps.mean, bumps.mean_completed, bumps.bounds) == (16 / 3, 3, (2, 16 / 3))
    assert bumps.ci95 == SeedGroup.checked([first, second]).score("bumps").ci95 == (0, 10)
    note = wording.summary_rows(first.summary)[0][""]
    assert note.endswith("1 failed, counted as 10; as 0 it would be 2.000, lower is better")
    assert exported([first], "csv", []).splitlines()[-1].endswith(",10.0")
    assert SeedGroup.checked([first, second]).score("bumps").by_seed == [16 / 3, 1]


def test_compare_and_the_bold_know_that_lower_is_better(run):
    worse, better = run([5, 6, 7] * 7), run([1, 3, 2] * 7, graph_name="careful")
    verdict = wording.conclusions(compare(worse, better))[0]
    assert verdict.startswith("B's bumps is lower, which is better: -4.000")
    assert "higher, which is worse" in wording.conclusions(compare(better, worse))[0]
    table = exported([worse, better], "markdown", [])
    assert "Bumps ↓" in table and "**2.00**" in table and "**6.00**" not in table
    # A run from before the declaration follows it.
    assert compare(run([5, 6, 7] * 7, metric=None), better).metrics["bumps"].better == "lower"


def test_a_crash_in_the_baseline_is_no_gain_where_lower_is_better(run):
    collided = Metric("bumps", (0, 1), "lower")
    a, b = run([1, 1, 0, *[FAILED] * 9], collided), run([0, 0, 1, *[0] * 8, 1], collided)
    bumps = compare(a, b).metrics["bumps"]
    assert (bumps.a, bumps.bounds) == (11 / 12, (-9 / 12, 0)) and not bumps.is_clear
    assert (bumps.mcnemar.gained, bumps.mcnemar.lost) == (2, 1)


def test_a_value_on_failure_holds_only_while_no_episode_does_worse(run):
    penalised = Metric("bumps", better="lower", on_failure=20)
    assert run([2, FAILED], penalised).summary.metrics["bumps"].mean == 11
    summary = run([50, FAILED], penalised).summary
    assert summary.metrics["bumps"].mean is None and "gave 50 for 'bumps'" in summary.warnings[0]
    # With no best value, the failed episode could have been any gain.
    assert compare(run([2, FAILED], penalised), run([2, 3], penalised)).metrics["bumps"].p is None


def test_runs_that_declare_opposite_directions_have_no_best(run):
    runs = [run([1, 2]), run([3, 4], Metric("bumps", better="higher"), graph_name="other")]
    assert "**" not in exported(runs, "markdown", [])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"better": "less"}, "use 'higher', 'lower' or None"),
        ({"bounds": (1, 0)}, "lower end first"),
        ({"bounds": (0, float("nan"))}, "lower end first"),
        ({"bounds": 5}, r"is \(low, high\)"),
        ({"on_failure": 3}, "needs `better`"),
        ({"bounds": (0, 9), "better": "lower", "on_failure": 0}, "`on_failure` is 9"),
    ],
)
def test_a_declaration_that_makes_no_sense_is_refused(fields, cause):
    with pytest.raises(acf.InputError, match=f"Metric 'x': .*{cause}"):
        Metric("x", **fields)


def test_rates_are_the_short_form_and_mere_names_declare_nothing():
    assert declared_metrics(["spl", BUMPS], ["x"]) == [BUMPS, Metric("x", (0, 1), "higher")]
    with pytest.raises(acf.InputError, match="'bumps' is declared in two ways"):
        declared_metrics([BUMPS], ["bumps"])
