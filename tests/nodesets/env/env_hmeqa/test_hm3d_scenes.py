"""HM-EQA as its owners run it, with stand-ins for the scans and for the model."""

import asyncio
import sys

import numpy as np
import pytest
import trimesh

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator.recast import machine
from agentcanvas_flows.nodesets.env.env_hmeqa import HMEQANodeSet
from agentcanvas_flows.nodesets.env.env_hmeqa.environment import Environment
from tests.nodesets.env.env_hmeqa.test_env_hmeqa import write_dataset
from tests.nodesets.scene_files import basis_bytes, basis_glb_bytes, navmesh_bytes
from tests.nodesets.test_explore_eqa_graphs import STAND_IN
from tests.reference_data import reference

NAVMESH = navmesh_bytes(((0.2, 0, -3.5), (3.2, 2, -0.5)))


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """The 5 x 4 m scene of episode 0."""
    monkeypatch.delenv("AGENTCANVAS_SCENES", raising=False)
    write_dataset(tmp_path, monkeypatch)
    return write_room(tmp_path / "hm3d/00001-a/a.basis.glb", [0, 0, 0], [5, 4, 3])


def write_room(path, low, high):
    path.parent.mkdir(parents=True)
    room = trimesh.creation.box(bounds=[low, high])
    room.invert()
    room.export(path)
    return path


def test_the_budget_and_the_map_follow_the_navmesh(scene, tmp_path, caplog):
    scene.with_suffix(".navmesh").write_bytes(NAVMESH)
    write_room(tmp_path / "glb/00001-a/a.glb", [0, 0, 0], [9, 9, 3])
    env = Environment()
    asyncio.run(env.check_episodes("val", [0]))
    visit = env.reset(32, 24, False)
    assert visit.num_step == 9
    assert np.allclose(visit.tsdf_bounds, [[0.2, 3.2], [0.5, 3.5], [-0.2, 3.5]])
    assert not caplog.text


def test_without_a_navmesh_the_default_one_is_built(scene, caplog):
    env = Environment()
    asyncio.run(env.check_episodes("val", [0]))
    assert env.visit.num_step == 13 and not caplog.text
    corners = np.concatenate(env.floor_plan())
    # The agent keeps its radius, and a cell, from the walls.
    assert np.allclose(np.ptp(corners, axis=0), [4.7, 0, 3.7], atol=0.11)


def test_without_a_navmesh_or_the_builder_the_run_is_refused(scene, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(machine, "BUILT", tmp_path / "nothing")
    with pytest.raises(InputError, match=r"a\.basis\.glb needs a navigation mesh.*make recast"):
        asyncio.run(Environment().check_episodes("val", [0]))


def test_a_damaged_navmesh_is_refused_before_the_run(scene):
    scene.with_suffix(".navmesh").write_bytes(NAVMESH[:-1])
    with pytest.raises(InputError, match=r"a\.basis\.navmesh cannot be read"):
        asyncio.run(Environment().check_episodes("val", [0]))


def test_a_missing_decoder_is_refused_before_the_run(scene, monkeypatch):
    monkeypatch.setitem(sys.modules, "opengl_basisu", None)
    scene.write_bytes(basis_glb_bytes(basis_bytes([[(1, 2, 3)]], False)))
    with pytest.raises(InputError, match=r'pip install "\.\[basis\]"'):
        asyncio.run(Environment().check_episodes("val", [0]))


def test_a_named_folder_of_scenes_replaces_those_below_the_data(scene, tmp_path, monkeypatch):
    write_room(tmp_path / "named/train/00001-a/a.basis.glb", [0, 0, 0], [2, 2, 3])
    monkeypatch.setenv("AGENTCANVAS_SCENES", str(tmp_path / "named"))
    assert Environment().visit.num_step == 6


def test_choices_with_apostrophes_stay_whole(monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(reference("data/hm-eqa")))
    episodes = [e.content for e in asyncio.run(HMEQANodeSet().list_episodes("val"))]
    quoted = [i for i, e in enumerate(episodes) if any("'" in text for text in e["choices"])]
    assert quoted == [31, 36, 37, 54, 55, 96, 121, 127, 272, 295, 400, 427, 428]
    assert len(episodes) == 500 and {len(e["choices"]) for e in episodes} == {4}


@pytest.mark.soak
def test_published_questions_are_played_and_reported_by_label(bench, tmp_path, monkeypatch, caplog):
    data = reference("data/hm-eqa")
    monkeypatch.setenv("AGENTCANVAS_DATA", str(data))
    monkeypatch.setenv("AGENTCANVAS_SCENES", str(tmp_path / "scans"))
    episodes = [Environment().questions("val")[index] for index in (161, 427)]
    for episode in episodes:
        x, y, z = episode.start_position
        path = tmp_path / "scans" / episode.scene / f"{episode.scene[6:]}.basis.glb"
        write_room(path, [x - 3, -z - 3, y], [x + 3, -z + 3, y + 3])
        bounds = (x - 1.1, y, z - 1.1), (x + 1.1, y + 2, z + 1.1)
        path.with_suffix(".navmesh").write_bytes(navmesh_bytes(bounds))
    (bench.workspace / "nodesets").mkdir(parents=True, exist_ok=True)
    (bench.workspace / "nodesets/stand_in.py").write_text(STAND_IN)
    summary = bench.evaluate(
        "explore_eqa_hmeqa", data=data, episode_indices=[161, 427], swaps={"vlm_hf": "stand_in"}
    )
    assert (summary.errors, summary.metrics["steps_taken"].mean) == (0, 6)
    # The stand-in always answers D.
    assert summary.metrics["success"].mean == np.mean([e.answer == "D" for e in episodes])
    assert summary.chance == pytest.approx(np.mean([e.chance for e in episodes]))
    assert set(summary.by_task) == {e.label for e in episodes}
    assert "Question 161" in caplog.text
