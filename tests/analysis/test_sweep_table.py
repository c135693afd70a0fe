from agentcanvas_flows.analysis.sweeps import conclude_sweep, sweep_rows
from agentcanvas_flows.runs.folder import RunFolder
from tests.analysis.runs import NOT_RUN, store


def test_variants_that_did_not_play_or_changed_nothing_are_named(tmp_path):
    runs = [store(tmp_path, outcomes) for outcomes in ([1, 0], [NOT_RUN] * 2, [1, 0], [1, 1])]
    folders = [RunFolder.find(tmp_path, run) for run in runs]
    sweep = conclude_sweep([{"n.k": n} for n in range(4)], folders)
    assert [row["Against the first"] for row in sweep_rows(sweep)] == ["", "", "+0.000", "+0.500"]
    _, unplayed, unchanged = sweep.warnings
    assert unplayed.startswith(f"With {runs[1]} as B: 2 paired episodes")
    assert unchanged.startswith(f"Run {runs[2]} has the first variant's metrics")
