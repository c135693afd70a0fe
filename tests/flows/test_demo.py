import json
import os
from pathlib import Path

import httpx
import pytest

from tests.harness import install_wheel
from tests.reference_data import REPO

pytestmark = pytest.mark.slow


def test_the_installed_wheel_plays_the_real_model_on_the_embedded_server(bench, tmp_path):
    site = install_wheel(tmp_path)
    assert {p.name for p in site.iterdir() if "." not in p.name} == {"agentcanvas_flows", "bin"}
    (bundle,) = site.rglob("canvas.js")
    assert bundle.parts[-4:-1] == ("dashboards", "graph", "built") and not list(site.rglob("*.tsx"))
    (recast,) = site.rglob("recast.wasm")
    assert {path.name for path in recast.parent.iterdir()} >= {"names.json", "LICENSE"}

    arguments = ["eval", "explore_eqa_demo", "--episodes", 1, "--step-budget", 2]
    summary = bench.json(*arguments, PYTHONPATH=str(site))

    (episode,) = summary["episodes"]
    assert (summary["status"], episode["step_count"]) == ("completed", 2)
    assert summary["metrics"]["success"]["mean"] == (
        episode["outputs"]["answer"] == episode["truth"]
    )
    assert summary["usage"]["model_calls"] >= 4
    run = Path(summary["run_dir"])
    assert json.loads((run / "spec.json").read_text())["graph_path"].startswith(str(site))
    (model,) = json.loads((run / "state.json").read_text())["loaded"]["vlm_hf"]["models"]
    assert "SmolVLM" in model["id"] and len(model["revision"]) == 40
    assert (run / "episodes/ep0000/animation.gif").stat().st_size > 10_000
    assert (run / "episodes/ep0000/frames.tar").is_file()


def test_a_model_that_cannot_load_gives_no_score(bench, on_server, tmp_path):
    (tmp_path / "empty").mkdir()
    arguments = ["eval", "explore_eqa_demo", "--episodes", 1, "--set", f"*.model={tmp_path}/empty"]
    refusal = bench.json(*arguments, exits=2)
    assert "metrics" not in refusal
    assert "vlm_hf" in refusal["errors"][0] and "empty" in refusal["errors"][0]


def test_a_missing_scene_is_refused_before_any_run(bench, tmp_path):
    (tmp_path / "questions.csv").write_text(
        "scene,floor,question,choices,question_formatted,answer,label\n"
        "00001-abc,0,Is it on?,\"['a', 'b', 'c', 'd']\",,A,state\n"
    )
    (tmp_path / "scene_init_poses.csv").write_text(
        "scene_floor,init_x,init_y,init_z,init_angle\n00001-abc_0,0,0,0,0\n"
    )
    refusal = bench.json("eval", "explore_eqa_hmeqa", "--data", tmp_path, exits=2)
    assert "00001-abc" in refusal["errors"][0]
    assert not bench.out.exists()


def test_a_misspelt_type_is_refused_with_the_closest_match(bench):
    text = (REPO / "graphs/explore_eqa_demo.json").read_text()
    bench.write("graphs/typo.json", text.replace("__next_pose", "__next_psoe"))
    (fault,) = bench.json("eval", "typo", exits=2)["errors"]
    assert "Did you mean 'explore_eqa_tsdf__next_pose'" in fault


def test_prefect_holds_a_flow_named_for_the_graph_and_a_task_for_each_episode(bench, on_server):
    arguments = ["--episodes", 5, "--set", "policy.raise_on_collision=true"]
    summary = bench.json("eval", "my_env_graph", *arguments, exits=1)
    with httpx.Client(base_url=on_server, trust_env=False) as client:
        run = client.get(f"/flow_runs/{summary['flow_run_id']}").json()
        flow = client.get(f"/flows/{run['flow_id']}").json()
        query = {"task_runs": {"flow_run_id": {"any_": [run["id"]]}}}
        tasks = {t["name"]: t["state"] for t in client.post("/task_runs/filter", json=query).json()}
    assert (flow["name"], run["state_type"]) == ("my_env_graph", "FAILED")
    states = [tasks[f"my_env_graph ep{index:04d}"]["type"] for index in range(5)]
    assert states == ["COMPLETED"] * 3 + ["FAILED"] * 2
    assert "greedy policy is stuck" in tasks["my_env_graph ep0003"]["message"]


@pytest.mark.parametrize("arguments", [["--help"], ["validate", "--all"], ["run", "my_env_graph"]])
def test_light_commands_load_neither_prefect_nor_torch(bench, arguments):
    done = bench.command(*arguments, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.split(os.linesep)}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"prefect", "torch", "numba", "streamlit", "scipy"}
