"""The habitat-sim backend, on a strict fake in a Python 3.8 that has NumPy alone."""

import gzip
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import BODIES, contract, habitat, habitat_python
from agentcanvas_flows.nodesets._simulator.contract_checks import CHECKS
from agentcanvas_flows.nodesets._simulator.contract_scene import write_scene
from agentcanvas_flows.nodesets._simulator.habitat_choice import DEVICE_VARIABLE, VARIABLE
from agentcanvas_flows.nodesets._simulator.navmesh import read_tiles
from tests.engine.graphs import graph, out
from tests.harness import TESTS

FAKES = TESTS / "nodesets" / "fakes"
ALL_HOLD = f"{len(CHECKS)} of {len(CHECKS)} checks hold on"


@pytest.fixture
def fake_here(monkeypatch):
    fake = SimpleNamespace(**runpy.run_path(str(FAKES / "habitat_sim.py")))
    monkeypatch.setitem(sys.modules, "habitat_sim", fake)
    monkeypatch.setenv(VARIABLE, sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(FAKES))
    for variable in ("MAGNUM_LOG", "HABITAT_SIM_LOG"):
        monkeypatch.setenv(variable, "quiet")


@pytest.fixture
def old_python(fake_here, monkeypatch):
    old = os.environ.get("AGENTCANVAS_TEST_PYTHON38") or str(Path(sys.prefix) / "py38/bin/python")
    if not Path(old).exists():
        pytest.skip("no Python 3.8 environment: run `make python38`")
    monkeypatch.setenv(VARIABLE, old)
    return old


@pytest.fixture
def data(tmp_path, fake_here):
    """One episode of HM-EQA and one of R2R-CE, which ends a step above its start."""
    root = tmp_path / "data"
    for scene in (root / "00001-a/a.basis.glb", root / "mp3d/room/room.glb"):
        scene.parent.mkdir(parents=True)
        habitat.write_navmesh(write_scene(scene))
    (root / "questions.csv").write_text(
        "scene,floor,question,choices,answer,label\n"
        "00001-a,0,Which wall is ahead?,\"['Red', 'Green', 'Blue', 'None']\",A,state\n"
    )
    (root / "scene_init_poses.csv").write_text(
        "scene_floor,init_x,init_y,init_z,init_angle\n00001-a_0,0,0,0,0\n"
    )
    start, goal = [-1.5, 0.1, 1.5], [-1.5, 0.4, -3.5]
    episode = {
        "episode_id": 1,
        "scene_id": "mp3d/room/room.glb",
        "start_position": start,
        "start_rotation": [0, 0, 0, 1],
        "goals": [{"position": goal, "radius": 3}],
        "instruction": {"instruction_text": "Walk on."},
    }
    (root / "r2r_ce").mkdir()
    files = {"": {"episodes": [episode]}, "_gt": {"1": {"locations": [start, goal]}}}
    for suffix, content in files.items():
        packed = gzip.compress(json.dumps(content).encode())
        (root / f"r2r_ce/val_unseen{suffix}.json.gz").write_bytes(packed)
    return root


def answering():
    nodes = {
        "reset": ("env_hmeqa__reset", {"img_width": 32, "img_height": 24}),
        "see": "env_hmeqa__observe_egocentric",
        "score": "env_hmeqa__evaluate",
        "metrics": out("metrics"),
        "depth": out("depth"),
    }
    wires = "reset.scene > see.trigger, reset.answer > score.pred_letter, see.depth > depth,"
    return graph(nodes, f"{wires} score.metrics > metrics", eval_graph=True)


def test_the_embedded_simulator_keeps_the_contract(capsys):
    assert contract.main() == 0, capsys.readouterr().out
    assert f"{ALL_HOLD} the embedded simulator" in capsys.readouterr().out


def test_one_command_checks_the_backend_in_its_own_interpreter(old_python, tmp_path, monkeypatch):
    monkeypatch.delenv("MAGNUM_LOG")
    monkeypatch.delenv("HABITAT_SIM_LOG")
    command = [sys.executable, "-m", contract.__name__]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{ALL_HOLD} habitat-sim 0.3.fake" in done.stdout
    assert len(done.stdout.splitlines()) == len(CHECKS) + 1


def test_a_missing_gpu_refuses_the_run_and_software_plays_it(bench, data, monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", "0")
    ask = bench.write("graphs/ask.json", answering())
    advice = f"GPU 0 .unable to find CUDA device 0.*{DEVICE_VARIABLE}.* -1 to draw in software"
    with pytest.raises(InputError, match=advice):
        bench.evaluate(ask, data=str(data))
    monkeypatch.setenv(DEVICE_VARIABLE, "-1")
    assert bench.evaluate(ask, data=str(data)).completed == 1
    monkeypatch.setenv(DEVICE_VARIABLE, "gpu")
    with pytest.raises(InputError, match=f"{DEVICE_VARIABLE} is 'gpu'"):
        habitat.habitat_device()


def test_the_mesh_is_built_again_for_another_body(data):
    simulator, start = habitat.HabitatSimulator(), np.zeros(3)
    simulator.load(data / "mp3d/room/room.glb")
    before = sorted(data.rglob("*"))
    for body in BODIES.values():
        simulator.render(habitat.Camera(8, 8, 90), habitat.Pose.from_angles(start, 0))
        simulator.open_floor(start, body)
        assert read_tiles(simulator.navmesh)[0].body.climb_m == pytest.approx(body.climb_m)
        assert simulator.snap(np.array([-3.0, 0, 0]))[0] == pytest.approx(
            body.radius_m - 3, abs=0.002
        )
    simulator.close()
    assert sorted(data.rglob("*")) == before


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        (".navmesh", lambda data: data[:200], "cut short"),
        (".navmesh", lambda data: data[:256] + b"\xff" + data[257:], "polygons are damaged"),
        (".glb", lambda data: data.replace(b'"count": 8', b'"count": 9'), "beyond buffer view"),
        (".glb", lambda data: data.replace(b'"count": 8', b'"count": 7'), "beyond its vertices"),
        (".glb", lambda data: data.replace(b'"material": 2', b'"material": 9'), "no entry 9"),
    ],
)
def test_a_damaged_file_never_reaches_the_library(data, monkeypatch, suffix, damage, cause):
    scene = data / "mp3d/room/room.glb"
    scene.with_suffix(suffix).write_bytes(damage(scene.with_suffix(suffix).read_bytes()))
    monkeypatch.setattr(sys.modules["habitat_sim"], "PathFinder", None)
    with pytest.raises(InputError, match=rf"room\{suffix} cannot be read .*{cause}"):
        habitat.HabitatSimulator().load(scene)


def test_the_contract_tells_a_breach(fake_here, monkeypatch, capsys):
    pathfinder = sys.modules["habitat_sim"].PathFinder
    monkeypatch.setattr(pathfinder, "try_step", pathfinder.try_step_no_sliding)
    assert contract.check_here() == 1
    (failed,) = (line for line in capsys.readouterr().out.splitlines() if "FAILED" in line)
    assert "the slide is" in failed


def test_an_hmeqa_episode_is_played_on_python_3_8(bench, data, old_python):
    summary = bench.evaluate(bench.write("graphs/ask.json", answering()), data=str(data))
    camera = {"img_width": 32, "img_height": 24}
    assert (summary.errors, summary.conventions) == (0, {"simulator": "habitat-sim", **camera})
    # 3 steps a metre of the side of a square as large as the bounds, 14.1 m by 6.1 m.
    assert (summary.metrics["success"].mean, summary.metrics["num_steps"].mean) == (1, 27)


def test_an_active_openeqa_episode_is_played_on_python_3_8(bench, data, old_python):
    asked = {"question_id": "q", "question": "Which wall?", "answer": "Red"}
    start = {"episode_history": "00001-a", "position": [0, 0, 0], "rotation": [1, 0, 0, 0]}
    (data / "aeqa_questions-184.json").write_text(json.dumps([asked | start]))
    (data / "gt_path_length.json").write_text('{"q": 2}')
    code = """
def act(obs, ctx):
    ctx.answer = "Red"
    return None if ctx.step else {"position_normal": [-1, 0], "angle": 0}
"""
    agent = f"{bench.write('agent.py', code)}:act"
    summary = bench.evaluate(agent, env="env_openeqa_active", data=str(data), judge="none")
    assert (summary.errors, summary.episodes[0].answer) == (0, "Red")
    assert summary.metrics["path_length"].mean == pytest.approx(1, abs=0.01)


def test_an_r2r_ce_episode_that_changes_level_is_played_on_python_3_8(bench, data, old_python):
    summary = bench.evaluate("habitat_shortest_path", dataset="r2r_ce", data=str(data))
    assert (summary.errors, summary.conventions["simulator"]) == (0, "habitat-sim")
    assert summary.metrics["sr"].mean == 1 and summary.metrics["spl"].mean > 0.99
    assert summary.metrics["tl"].mean == pytest.approx(5, abs=0.26)


def test_a_panorama_needs_no_pillow(data, old_python, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(data))
    code = """
import asyncio
from agentcanvas_flows.nodesets.env.env_habitat import HabitatNodeSet
from agentcanvas_flows.nodesets._walking.nodes import ObservePanorama
env = HabitatNodeSet()
env._select({"dataset": "r2r_ce", "split": "val_unseen"}, 0)
node = ObservePanorama(env)
node.config = {"n_views": 1}
print(asyncio.run(node.forward({}, None))["views"][0]["depth_base64"])
"""
    done = subprocess.run([old_python, "-c", code], cwd=TESTS.parent, capture_output=True)
    assert done.stdout.startswith(b"iVBORw0KGgo"), done.stderr


@pytest.mark.parametrize("name", ["habitat_random", "explore_eqa_demo"])
def test_generated_houses_are_refused_before_the_run(bench, fake_here, name):
    with pytest.raises(InputError, match=f"embedded simulator only, and {VARIABLE}"):
        bench.evaluate(name, episode_count=1)


def test_a_damaged_navigation_mesh_is_refused_and_a_missing_one_is_built(bench, data):
    navmesh = data / "mp3d/room/room.navmesh"
    navmesh.write_text("cut")
    with pytest.raises(InputError, match=r"room\.navmesh cannot be read"):
        bench.evaluate("habitat_random", dataset="r2r_ce", data=str(data))
    navmesh.unlink()
    summary = bench.evaluate("habitat_shortest_path", dataset="r2r_ce", data=str(data))
    assert summary.metrics["sr"].mean == 1 and not navmesh.exists()


def test_an_interpreter_without_the_library_is_refused(bench, fake_here, monkeypatch):
    monkeypatch.setitem(sys.modules, "habitat_sim", None)
    with pytest.raises(InputError, match="cannot import habitat_sim"):
        bench.run("habitat_random")


def test_a_conda_env_is_used_only_when_it_is_named(tmp_path, monkeypatch):
    python = tmp_path / "envs/habitat/bin/python"
    python.parent.mkdir(parents=True)
    python.touch()
    monkeypatch.setenv("CONDA_EXE", str(tmp_path / "bin/conda"))
    monkeypatch.delenv(VARIABLE, raising=False)
    assert habitat_python() is None
    monkeypatch.setenv(VARIABLE, "habitat")
    assert habitat_python() == str(python)
