from agentcanvas_flows.analysis.experiments import experiment_rows
from tests.analysis.runs import NOT_RUN, experiment, store


def test_variants_that_did_not_play_or_changed_nothing_are_named(tmp_path):
    runs = [store(tmp_path, outcomes) for outcomes in ([1, 0], [NOT_RUN] * 2, [1, 0], [1, 1])]
    sweep = experiment(tmp_path, runs, [{"n.k": n} for n in range(4)])
    assert [row["Against the first"] for row in experiment_rows(sweep)] == [
        "",
        "",
        "+0.000",
        "+0.500",
    ]
    _, unplayed, unchanged = sweep.warnings
    assert unplayed.startswith(f"With {runs[1]} as B: 2 paired episodes")
    assert unchanged.startswith(f"Run {runs[2]} has the first variant's metrics")
