"""Building the navigation mesh of a house of 400,000 triangles, in a fresh process."""

from __future__ import annotations

import os
import tempfile
import time
from functools import partial
from pathlib import Path

import trimesh

from agentcanvas_flows.nodesets._houses import build_surfaces
from agentcanvas_flows.nodesets._simulator import BODIES, habitat_to_z_up
from agentcanvas_flows.nodesets._simulator.navmesh_polygons import read_polygons
from agentcanvas_flows.nodesets._simulator.navmesh_supply import navmesh_for
from agentcanvas_flows.nodesets.env.env_hmeqa.generated import generated_episodes

from .measuring import best_times, verdict

TRIANGLES = 400_000
TARGET_S = 5


def write_house(file: Path) -> int:
    """Write a generated house with its triangles split as finely as a scan's, and count them."""
    house = trimesh.util.concatenate(
        trimesh.Trimesh(habitat_to_z_up(surface.vertices), surface.faces, process=False)
        for surface in build_surfaces(generated_episodes("generated")[0].house)
    )
    while (lacking := TRIANGLES - len(house.faces)) > 0:
        largest = house.area_faces.argsort()[::-1][: min(len(house.faces) // 4, lacking // 3 + 1)]
        house = house.subdivide(largest)
    house.export(file)
    return len(house.faces)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTCANVAS_CACHE"] = folder
        scene = Path(folder, "house.glb")
        print(f"A house of {write_house(scene):,} triangles. The first build compiles Recast too.")
        for name, body in BODIES.items():
            began = time.process_time()
            polygons = len(read_polygons(navmesh_for(scene, body)).sizes)
            built_s = time.process_time() - began
            cached_s = best_times({name: partial(navmesh_for, scene, body)})[name]
            print(
                f"{name}: {polygons} polygons in {built_s:.2f} CPU s (target {TARGET_S}): "
                f"{verdict(built_s < TARGET_S)}; {cached_s:.2f} s from the cache"
            )


if __name__ == "__main__":
    main()
