"""The record of runs that were refused before they had a folder."""

import json

from typer.testing import CliRunner

from agentcanvas_flows.cli import app
from agentcanvas_flows.runs import refusals


def refuse(out, flow_run_id, graph_name):
    refusal = refusals.Refusal(
        graph_name=graph_name,
        cause=f"cause {flow_run_id}",
        flow_run_url=f"http://127.0.0.1/{flow_run_id}",
    )
    refusals.record_refusal(out, str(flow_run_id), refusal)


def test_the_newest_are_kept_until_their_graph_runs(tmp_path):
    for number in range(25):
        refuse(tmp_path, number, "even" if number % 2 == 0 else "odd")
    assert len(list(tmp_path.glob("refusals/*"))) == refusals.MAX_KEPT
    refusals.forget_refusals(tmp_path, "even")
    causes = [refusal.cause for refusal in refusals.recent_refusals(tmp_path)]
    assert causes == ["cause 23", "cause 21", "cause 19"]


def test_runs_warns_of_them_and_passes_over_what_it_cannot_read(tmp_path):
    refuse(tmp_path, "a", "walk")
    newer = json.loads((tmp_path / "refusals/a.json").read_text()) | {"format": 2}
    (tmp_path / "refusals/newer.json").write_text(json.dumps(newer))
    (tmp_path / "refusals/cut.json").write_text("{")
    done = CliRunner().invoke(app, ["runs", "--json", "--out", str(tmp_path)])
    (warning,) = json.loads(done.stdout)["warnings"]
    assert warning.startswith("A run of walk did not start")
    assert "cause a" in warning and warning.endswith("http://127.0.0.1/a")
