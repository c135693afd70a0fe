import shutil
from pathlib import Path

import numpy as np

from agentcanvas_flows.nodesets._simulator import DEFAULT_BODY, Surface
from agentcanvas_flows.nodesets._simulator.navmesh_supply import navmesh_for
from agentcanvas_flows.nodesets._simulator.recast import machine

CORNERS = np.array([(0, 0, 0), (0, 0, 3), (4, 0, 3), (4, 0, 0)], "f4")
FLOOR = [Surface("floor", CORNERS, np.array([(0, 1, 2), (0, 2, 3)]), np.zeros((4, 3), "u1"))]


def test_a_cached_mesh_is_read_and_is_what_would_be_built_today(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "empty"))
    built = navmesh_for(FLOOR, DEFAULT_BODY)
    shutil.copytree(Path(__file__).with_name("navmeshes-0.3"), tmp_path / "old/navmeshes")
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "old"))
    monkeypatch.setattr(machine, "BUILT", tmp_path / "no builder")
    assert navmesh_for(FLOOR, DEFAULT_BODY) == built
