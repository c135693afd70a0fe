"""What 2,000 view points add to an ObjectNav episode of 500 steps, beside one view point."""

from __future__ import annotations

import asyncio
import gzip
import json
import os
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import trimesh

from agentcanvas_flows.nodesets._simulator import BODIES, habitat_to_z_up
from agentcanvas_flows.nodesets._simulator.navmesh_polygons import read_polygons
from agentcanvas_flows.nodesets._simulator.navmesh_supply import navmesh_for
from agentcanvas_flows.nodesets._simulator.path_finder import PathFinder
from agentcanvas_flows.nodesets.env.env_objnav import ObjectNavNodeSet

from .floors import build_floor
from .measuring import best_times, verdict

TARGET_S = 0.5
VIEW_POINTS, STEPS = 2000, 500
# Rendering costs the same with any number of view points, and would only add noise.
SMALL_FRAMES = {"rgb_resolution": 16, "depth_resolution": 16}


def write_split(folder: Path, start: np.ndarray, view_points: list[np.ndarray]) -> None:
    views = [{"agent_state": {"position": point.tolist()}, "iou": 1.0} for point in view_points]
    episode = {
        "scene_id": "floor.glb",
        "start_position": start.tolist(),
        "start_rotation": [0, 0, 0, 1],
        "object_category": "chair",
        "goals": [{"position": view_points[0].tolist(), "view_points": views}],
    }
    folder.mkdir()
    packed = gzip.compress(json.dumps({"episodes": [episode]}).encode())
    (folder / f"{folder.name}.json.gz").write_bytes(packed)


async def play(split: str) -> None:
    """All that a lane does for one episode: reading the split, checking it, playing, scoring."""
    env, context = ObjectNavNodeSet(), SimpleNamespace(episode_dir=None)
    nodes = {node.node_type.partition("__")[2]: node for node in env.get_tools()}
    await env.prepare([("env_objnav__reset", SMALL_FRAMES)])
    env._begin_episode({"dataset": "mp3d_v1", "split": split}, 0, 0)
    for step in range(STEPS):
        await nodes["observe"].forward({}, context)  # type: ignore[arg-type]
        await nodes["step"].forward({"action": 2 if step % 7 == 3 else 1}, context)  # type: ignore[arg-type]
    await nodes["evaluate"].forward({}, context)  # type: ignore[arg-type]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(AGENTCANVAS_DATA=name, AGENTCANVAS_CACHE=str(folder / ".cache"))
        floor, scene = build_floor(4, 4), folder / "floor.glb"
        trimesh.Trimesh(habitat_to_z_up(floor.vertices), floor.faces, process=False).export(scene)
        finder = PathFinder(read_polygons(navmesh_for(scene, BODIES["objectnav2022"])))
        draws = np.random.default_rng(0)

        def places(low: tuple[float, float], high: tuple[float, float]) -> list[np.ndarray]:
            drawn = draws.uniform(low, high, (VIEW_POINTS, 2))
            return [p for x, y in drawn if (p := finder.snap(np.array([x, 0, -y]))) is not None]

        start = places((2.5, 3), (2.5, 3))[0]
        splits = {
            "one": places((12, 14), (13, 15))[:1],
            "spread": places((5, 6), (20, 24)),
            # All are nearer in a straight line than the best walk is long, so none is skipped.
            "hidden": places((15.6, 22.5), (16.2, 23.2)),
        }
        for split, view_points in splits.items():
            write_split(folder / split, start, view_points)
        plays = {split: partial(lambda s: asyncio.run(play(s)), split) for split in splits}
        times = best_times(plays)
    print(f"{STEPS} steps with one view point: {times['one']:.2f} CPU s")
    for split, where in (("spread", "all over the floor"), ("hidden", "in one far corner")):
        added_s = times[split] - times["one"]
        print(
            f"{len(splits[split]):,} view points {where} add {added_s:.2f} s (target {TARGET_S}), "
            f"{times[split] / times['one']:.1f} times as long: {verdict(added_s < TARGET_S)}"
        )


if __name__ == "__main__":
    main()
