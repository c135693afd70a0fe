"""Sweeps as subflows on a real server, and `compare` on the runs that they leave."""

import signal

import httpx
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.cli.options import parse_sweeps
from agentcanvas_flows.runs.folder import RunFolder
from tests.harness import wait_for


@pytest.mark.slow
def test_stopping_early_loses_66_points(bench, on_server):
    arguments = ["eval", "my_env_graph", "--episodes", "50", "--sweep", "policy.stop_radius=0,1"]
    baseline, early = bench.json(*arguments)["variants"]
    assert early["settings"] == {"policy.stop_radius": 1}
    assert early["comparison"]["metrics"]["success"]["difference"] == pytest.approx(-0.66)
    summaries = baseline["summary"], early["summary"]
    assert len({tuple(episode["seed"] for episode in s["episodes"]) for s in summaries}) == 1

    def read(route):
        return httpx.get(f"{on_server}/{route}", trust_env=False).json()

    tasks = [read(f"flow_runs/{s['flow_run_id']}")["parent_task_run_id"] for s in summaries]
    (parent,) = {read(f"task_runs/{task}")["flow_run_id"] for task in tasks}
    assert read(f"flow_runs/{parent}")["state"]["message"] == "2 of 2 runs completed."

    a, b = (summary["run_id"] for summary in summaries)
    compared = bench.json("compare", a, b)
    assert compared["paired"] == 50 and len(compared["flipped"]) == 33
    assert compared["metrics"]["success"]["difference"] == pytest.approx(-0.66)
    assert (
        compared["divergence"]["description"] == "At step 4, node policy differs in outputs.action."
    )
    shown = bench.command("compare", a, b, "--episode", 3).stdout
    assert "B's success is lower: -0.660" in shown and "Episode ep0003: " in shown
    itself = acf.compare(a, a, out=bench.out)
    assert {(m.difference, m.ci95, m.p) for m in itself.metrics.values()} == {(0, (0, 0), 1)}
    assert not itself.flipped and not itself.changes


@pytest.mark.slow
def test_a_stopped_sweep_plays_no_further_variant(bench, on_server):
    sweep = bench.start("eval", "my_env_graph", "--sweep", "policy.stop_radius=0,1,2")
    wait_for(lambda: any(bench.out.glob("eval_runs/*/episodes/*/episode.json")), every_s=0.01)
    sweep.send_signal(signal.SIGINT)
    stdout, stderr = sweep.communicate()
    assert sweep.returncode == 1 and "Traceback" not in stderr
    assert stdout.count("60 not run") == 2
    assert {folder.state().status for folder in RunFolder.all_in(bench.out)} == {"cancelled"}


@pytest.mark.parametrize(
    ("values", "options", "named"),
    [
        ({"policy.stop_radius": [1]}, {}, "two values or more"),
        ({"policy.stop_radius": "01"}, {}, "two values or more"),
        ({"policy.stop_radius": [1, 1]}, {}, "given twice"),
        ({"policy.stop_radius": range(65)}, {}, "2 to 64 variants"),
        ({"policy.stop_radius": [0, 1]}, {"overrides": {"policy.stop_radius": 2}}, "both --set"),
        ({"policy.stop_radius": [0, 1]}, {"resume": "x"}, "cannot be resumed"),
        ({"policy.stop_radius": [0, 1], "pol*.stop_radius": [2, 3]}, {}, "would take no effect"),
        ({"pol*.stop_radius": [0, 1]}, {"overrides": {"policy.stop_radius": 2}}, "no effect"),
        ({"polcy.stop_radius": [0, 1]}, {}, "Did you mean 'policy'"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_played(bench, values, options, named):
    with pytest.raises(acf.InputError, match=named):
        acf.sweep("my_env_graph", values, workspace=bench.workspace, out=bench.out, **options)
    assert not bench.out.exists()


def test_values_are_json_where_they_can_be():
    assert parse_sweeps(["n.a=0.5, max,False", 'n.b="x,y",[1,2]']) == {
        "n.a": [0.5, "max", False],
        "n.b": ["x,y", [1, 2]],
    }
    for bad in (["n.a=1,,2"], ['n.a="x,y",z'], ["n.a=1,2", "n.a=3,4"], ["1,2"]):
        with pytest.raises(acf.InputError, match="--sweep"):
            parse_sweeps(bad)
