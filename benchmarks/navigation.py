"""The path finder beside the same code uncompiled, and on ten times the polygons."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from agentcanvas_flows.nodesets._simulator.navmesh_polygons import read_polygons
from agentcanvas_flows.nodesets._simulator.path_finder import PathFinder
from tests.nodesets.navmesh_files import cells, navmesh_of

from .measuring import best_times, verdict

# Rooms of 9 polygons, with a door to each neighbour: 211 and 2,084 polygons.
SMALL, LARGE = (5, 4), (16, 12)
QUERIES = 200


def floor(columns: int, rows: int) -> list[list[tuple[float, float, float]]]:
    def mark(x: int, z: int) -> str:
        is_room = x % 4 < 3 and z % 4 < 3
        return "." if is_room or 1 in (x % 4, z % 4) else "#"

    lines = ("".join(mark(x, z) for x in range(4 * columns - 1)) for z in range(4 * rows - 1))
    return cells(" ".join(lines), height=lambda x, z: 0.05 * math.sin(x + z))


class Queries:
    """Paths between places anywhere on the floor, and steps of 0.25 m from them."""

    def __init__(self, rooms: tuple[int, int]) -> None:
        squares, rng = floor(*rooms), np.random.default_rng(0)
        self.polygons = len(squares)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "floor.navmesh")
            file.write_bytes(navmesh_of(squares))
            self._finder = PathFinder(read_polygons(file))
        centres = np.mean(squares, axis=1)[rng.integers(len(squares), size=(QUERIES, 2))]
        self._pairs = centres + rng.uniform(-0.5, 0.5, centres.shape) * [1, 0, 1]
        angles = rng.uniform(0, math.tau, QUERIES)
        moves = 0.25 * np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)])
        self._steps = [(start, start + moves[n]) for n, (start, _) in enumerate(self._pairs)]

    def path(self) -> None:
        if any(self._finder.shortest_path(*pair) is None for pair in self._pairs):
            raise RuntimeError("A path was not found, so its time would mean nothing.")

    def step(self) -> None:
        for start, end in self._steps:
            self._finder.try_step(start, end, True)


def seconds(floors: dict[str, Queries], rounds: int) -> dict[str, float]:
    work = {
        f"{size} {kind}": partial(getattr(Queries, kind), queries)
        for size, queries in floors.items()
        for kind in ("path", "step")
    }
    return {name: time / QUERIES for name, time in best_times(work, rounds).items()}


def main() -> None:
    if os.environ.get("NUMBA_DISABLE_JIT"):
        print(json.dumps(seconds({"small": Queries(SMALL)}, 3)))
        return
    floors = {"small": Queries(SMALL), "large": Queries(LARGE)}
    ours = seconds(floors, 20)
    command, variables = [sys.executable, "-m", __spec__.name], {"NUMBA_DISABLE_JIT": "1"}
    plain = json.loads(subprocess.check_output(command, env=os.environ | variables))
    counts = " and ".join(f"{queries.polygons:,}" for queries in floors.values())
    for kind in ("path", "step"):
        small, large = ours[f"small {kind}"], ours[f"large {kind}"]
        speed, growth = plain[f"small {kind}"] / small, large / small
        print(f"A {kind}: {small * 1e6:.0f} and {large * 1e6:.0f} us on {counts} polygons")
        print(f"  {speed:.0f} times the speed uncompiled (target 30): {verdict(speed >= 30)}")
        print(f"  {growth:.1f} times the cost on the large (target 12): {verdict(growth <= 12)}")


if __name__ == "__main__":
    main()
