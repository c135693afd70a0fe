"""Islands are the sets of polygons that are joined through neighbours."""

from __future__ import annotations

import numpy as np

from ..navmesh_polygons import WALL, Polygons
from ..raster import kernel


@kernel
def label_islands(mesh: Polygons) -> np.ndarray:
    """Each polygon's island. They are numbered by their lowest polygon."""
    islands, count = np.full(len(mesh.sizes), -1), 0
    for first in range(len(islands)):
        if islands[first] >= 0:
            continue
        islands[first], waiting = count, [first]
        while waiting:
            polygon = waiting.pop()
            for edge in range(mesh.sizes[polygon]):
                beyond = int(mesh.neighbours[polygon, edge])
                if beyond != WALL and islands[beyond] < 0:
                    islands[beyond] = count
                    waiting.append(beyond)
        count += 1
    return islands
