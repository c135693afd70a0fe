"""`agentcanvas calibrate` on real runs of the demo, with a stand-in for the model."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from agentcanvas_flows.cli import app
from agentcanvas_flows.cli.options import parse
from agentcanvas_flows.paths import BUNDLED
from agentcanvas_flows.runs.log import read_lines
from tests.harness import Bench

# Its scores hang on every pixel, so equal scores show equal frames.
STAND_IN = """
import zlib
import numpy as np
from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

class Score(BaseCanvasNode):
    node_type = "stand_in__score_tokens"
    input_ports = [PortDef("image", "IMAGE"), PortDef("prompt", "TEXT"), PortDef("tokens", "ANY")]
    output_ports = [PortDef("probs", "ANY")]

    async def forward(self, inputs, ctx):
        seed = zlib.crc32(inputs["image"].tobytes() + inputs["prompt"].encode())
        odds = np.random.default_rng(seed).exponential(size=len(inputs["tokens"]))
        return {"probs": (odds / odds.sum()).tolist()}

class StandIn(BaseNodeSet):
    name = "stand_in"

    def get_tools(self):
        return [Score()]
"""


def evaluate(bench, graph, indices, overrides=None):
    small = {"reset.img_width": 96, "reset.img_height": 72}
    summary = bench.evaluate(
        graph,
        episode_indices=indices,
        overrides=small | (overrides or {}),
        swaps={"vlm_hf": "stand_in"},
        log_level="values",
    )
    assert summary.status == "completed", [episode.error for episode in summary.episodes]
    return summary


def calibrate(run, *options, exits=0):
    done = CliRunner().invoke(app, ["calibrate", str(run), "--json", *map(str, options)])
    assert done.exit_code == exits, done.output
    return json.loads(done.stdout)


def refusal(run, *options, error_rate=0.5):
    return calibrate(run, "--error-rate", error_rate, *options, exits=2)["errors"][0]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrating")
    bench = Bench(folder / "workspace", folder / "out")
    bench.write("nodesets/stand_in.py", STAND_IN)
    return bench


@pytest.fixture(scope="module")
def whole(bench):
    """A run of the demo with `truncated` wired straight to the loop, and no stopping node."""
    graph = json.loads((BUNDLED / "graphs" / "explore_eqa_demo.json").read_text())
    graph["nodes"] = [node for node in graph["nodes"] if node["id"] != "stop"]
    graph["edges"] = [edge for edge in graph["edges"] if edge["target"] != "stop"]
    (feeder,) = (edge for edge in graph["edges"] if edge["targetHandle"] == "stop")
    feeder.update(source="move", sourceHandle="truncated")
    return evaluate(bench, bench.write("graphs/plain.json", graph), [0, 9, 18, 27])


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.run_dir, tmp_path / "eval_runs" / "copy")


def test_a_run_with_the_threshold_does_what_the_replay_said(bench, whole):
    # Of so few episodes, some splits stop none early, which would show little.
    splits = (calibrate(whole.run_dir, "--error-rate", 0.7, "--seed", seed) for seed in range(9))
    result = next(split for split in splits if split["steps_saved"])
    assert not set(result["calibration"]["scenes"]) & set(result["test"]["scenes"])
    indices = [e.episode_index for e in whole.episodes if e.scene_id in result["test"]["scenes"]]
    run = evaluate(
        bench, "explore_eqa_demo", indices, parse({"overrides": [result["set"]]})["overrides"]
    )
    assert result["episodes"] == [
        {"episode_id": e.episode_id, "steps": e.step_count, "answer": e.outputs["pred_letter"]}
        | {name: e.metrics[name] for name in ("success", "truth_in_set", "set_size")}
        for e in run.episodes
    ]
    assert 0 < result["steps_saved"] == pytest.approx(1 - run.metrics["norm_step"].mean)
    assert result["coverage"]["mean"] == run.metrics["truth_in_set"].mean
    assert result["success"]["ci95"] == list(run.metrics["success"].ci95)
    full = [e.metrics["success"] for e in whole.episodes if e.episode_index in indices]
    assert result["full_budget"]["success"]["weighted"]["mean"] == sum(full) / len(full)
    assert "stopped early" in refusal(run.run_dir)


def test_without_a_threshold_the_node_changes_nothing_and_that_run_can_be_the_test(
    bench, whole, copy
):
    def scoring_calls(summary):
        log = read_lines(Path(summary.run_dir, "episodes", summary.episodes[0].key, "log.jsonl"))
        return [(f["node_id"], f["outputs"]) for f in log if f["node_id"].startswith("score_")]

    run = evaluate(bench, "explore_eqa_demo", [0])
    assert scoring_calls(run) == scoring_calls(whole) != []
    assert run.episodes[0].metrics == whole.episodes[0].metrics
    assert "has one scene" in refusal(run.run_dir)
    assert "share 1 scenes" in refusal(whole.run_dir, "--test", run.run_dir)
    spec = json.loads((copy / "spec.json").read_text())
    (copy / "spec.json").write_text(json.dumps(spec | {"episodes": spec["episodes"][1:]}))
    (copy / "summary.json").unlink(missing_ok=True)
    result = calibrate(copy, "--error-rate", 0.3, "--test", run.run_dir)
    assert (result["calibration"]["episodes"], result["test"]["episodes"]) == (3, 1)
    assert "graphs or settings differ" in result["warnings"][0]


def test_it_prints_the_setting_and_draws_the_plot(whole, tmp_path):
    plot = tmp_path / "plot.png"
    options = ["--error-rate", "0.4", "--plot", str(plot)]
    printed = CliRunner().invoke(app, ["calibrate", whole.run_dir, *options]).stdout
    result = calibrate(whole.run_dir, *options)
    assert f"--set stop.threshold={result['threshold']}\n" in printed
    assert calibrate(whole.run_dir, *options, "--seed", 1)["test"] != result["test"]
    with Image.open(plot) as picture:
        assert picture.format == "PNG"


def test_bad_options_are_refused(whole):
    assert "at least 19 episodes" in refusal(whole.run_dir, error_rate=0.05)
    assert ".png" in refusal(whole.run_dir, "--plot", "plot.pdf")
    for error_rate in (0, 1, 20, "nan"):
        assert "between 0 and 1" in refusal(whole.run_dir, error_rate=error_rate)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("episode.json", '"completed"', '"error"', "1 failed"),
        ("episode.json", None, None, "1 not run"),
        ("log.jsonl", None, None, "--log-level values"),
        ("log.jsonl", '"history"', '"other"', "--log-level values"),
        ("log.jsonl", '"answer_gt"', '"other"', "no true letter"),
    ],
)
def test_a_run_with_a_gap_is_refused(copy, file, old, new, message):
    path = next(copy.glob(f"episodes/*/{file}"))
    if old is None:
        path.unlink()
    else:
        path.write_text(path.read_text().replace(old, new))
    assert message in refusal(copy)
