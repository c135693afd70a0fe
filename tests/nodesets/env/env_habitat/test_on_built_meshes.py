"""Runs and scores in a scene that comes with no mesh for the dataset's body."""

import json
import shutil
from pathlib import Path

import pytest
import trimesh

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import DEFAULT_BODY
from agentcanvas_flows.nodesets._simulator.navmesh_supply import save_navmesh
from agentcanvas_flows.nodesets._simulator.recast import machine
from agentcanvas_flows.nodesets.env.env_habitat.ground import ON_GRID
from tests.nodesets.env.env_habitat.player import write_split
from tests.nodesets.env.env_habitat.test_on_navmeshes import START, benchmark, episode


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A hall with the default body's mesh. Only RxR-CE's body fits under the beam across it."""
    root, goal = tmp_path / "data", [5.5, 0.1, 0.5]
    root.mkdir()
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(root / "cache"))
    boxes = [(0, -4, -0.1), (7, 0, 0)], [(3, -3, 1.4), (4, 0, 1.45)]
    hall = trimesh.util.concatenate(trimesh.creation.box(bounds=box) for box in boxes)
    hall.export(root / "hall.glb")
    save_navmesh(root / "hall.glb", DEFAULT_BODY, root / "hall.navmesh")
    episodes = [episode(number, "hall", goal) for number in range(2)]
    write_split(root, "val_unseen", episodes, {n: {"locations": [START, goal]} for n in range(2)})
    return root


def scored(data, dataset, walk):
    file = data.with_name("predictions.json")
    file.write_text(json.dumps({"0": walk}))
    return benchmark(dataset).score(file, "val_unseen", data, None, True)


def test_each_dataset_is_scored_on_the_mesh_of_its_body(data, monkeypatch):
    under_beam = [[1.5 + n / 4, 0.1 * bool(n), 0.5] for n in range(17)]
    with monkeypatch.context() as patch:
        patch.setattr(machine, "BUILT", data / "nothing")
        with pytest.raises(InputError, match=r"0\.18 m in radius.*none can be built"):
            scored(data, "rxr_ce", under_beam)
    result = scored(data, "rxr_ce", under_beam)
    assert (result.convention, result.warnings) == ("vln-ce", [])
    assert result.episodes["0"]["spl"] == pytest.approx(1, abs=0.01)
    with pytest.raises(InputError, match="leaves the navigation mesh"):
        scored(data, "r2r_ce", under_beam)

    (data / "hall.glb").unlink()
    assert scored(data, "r2r_ce", [START]).episodes["0"]["ne"] > 6
    with pytest.raises(InputError, match=r"(?s)for a body 0\.18 m.*hall/hall\.glb"):
        scored(data, "rxr_ce", under_beam)


def test_the_cache_is_no_input_of_a_run_and_a_run_on_the_grid_is_not_resumed(bench, data):
    options = {"dataset": "rxr_ce", "data": str(data), "episode_count": 1}
    run = Path(bench.evaluate("habitat_shortest_path", **options).run_dir)
    shutil.rmtree(data / "cache/navmeshes")
    summary = bench.evaluate(resume=str(run), episode_count=2)
    assert (summary.completed, summary.warnings) == (2, [])
    assert summary.metrics["tl"].mean == pytest.approx(4, abs=0.26)

    spec = json.loads((run / "spec.json").read_text())
    spec["conventions"]["simulator"] = ON_GRID
    (run / "spec.json").write_text(json.dumps(spec))
    with pytest.raises(InputError, match=r"cannot be resumed.*conventions \(simulator\)"):
        bench.evaluate(resume=str(run))
