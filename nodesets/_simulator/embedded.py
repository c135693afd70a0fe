"""The simulator that needs only pip and a CPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import AgentCanvasError, InputError

from .coloring import color_pixels
from .geometry import Camera, Pose
from .glb import read_glb
from .interface import DEFAULT_BODY, BodySize, Frame, Scene, Simulator, no_floor_near
from .navmesh import Navmesh, read_navmesh_bounds
from .navmesh_polygons import read_polygons
from .navmesh_supply import navmesh_for, own_navmesh
from .packing import PackedScene, pack
from .path_finder import PathFinder
from .raster import FAR_M, View, clusters_in_view, find_faces

if TYPE_CHECKING:
    from .floor_grid import FloorGrid


_MAX_OVERHANG_M = 1.0


class _Rasterised(NamedTuple):
    view: tuple[Camera, Pose]
    for_labels: bool
    depth_m: np.ndarray
    seen: np.ndarray  # the face at each pixel, or -1


class EmbeddedSimulator(Simulator):
    """It draws with its own rasteriser, and gives habitat-sim's answers on navigation meshes."""

    def __init__(self) -> None:
        self._packed: PackedScene | None = None
        self._names: list[str] = []
        self._ground: PathFinder | FloorGrid | None = None
        # The one whose mesh `_ground` is.
        self._body: BodySize | None = None
        self._source: Scene = ()
        self._bounds: np.ndarray | None = None
        self._last_faces: _Rasterised | None = None

    def load(self, scene: Scene) -> None:
        self.close()
        surfaces = read_glb(scene) if isinstance(scene, Path) else scene
        self._packed, self._names = pack(surfaces), [surface.name for surface in surfaces]
        self._source = scene

    def navigation_bounds(self) -> np.ndarray:
        """Those of a file's own navigation mesh, or of a whole generated house."""
        if self._bounds is None:
            self._bounds = self._find_bounds()
        return self._bounds.copy()

    def render(self, camera: Camera, pose: Pose) -> Frame:
        depth_m, seen = self._shared_faces(camera, pose, for_labels=False)
        rgb = np.zeros((camera.height, camera.width, 3), np.uint8)
        color_pixels(self._scene, _view(pose), camera.focal_px, seen, rgb)
        measured_m = depth_m.astype(np.float32)
        measured_m[seen < 0] = 0
        return Frame(rgb, measured_m)

    def render_labels(self, camera: Camera, pose: Pose, labels: Mapping[str, int]) -> np.ndarray:
        if isinstance(self._source, Path):
            return super().render_labels(camera, pose, labels)
        _, seen = self._shared_faces(camera, pose, for_labels=True)
        by_surface = np.array([labels[name] for name in self._names], np.int32)
        return np.append(by_surface[self._scene.face_surface], np.int32(-1)).take(seen)

    def visible_pixels(self, camera: Camera, pose: Pose) -> dict[str, int]:
        """How many pixels each surface in view covers, by name."""
        _, seen = self._find_faces(camera, pose)
        counts = np.bincount(self._scene.face_surface[seen[seen >= 0]])
        pixels: dict[str, int] = {}
        for index in np.flatnonzero(counts):
            pixels[self._names[index]] = pixels.get(self._names[index], 0) + int(counts[index])
        return pixels

    def open_floor(self, start: np.ndarray, body: BodySize = DEFAULT_BODY) -> None:
        if not self._source:
            raise _no_scene()
        if body != self._body:
            self._ground = self._body = None
            navmesh = self._fitting(navmesh_for(self._source, body))
            self._ground = PathFinder(read_polygons(navmesh))
            self._body, self.navmesh = body, navmesh
        if self.snap(start) is None:
            raise no_floor_near(start, self._source)

    def open_grid(self, start: np.ndarray) -> None:
        # Late, so that an env that needs no grid loads no SciPy.
        from .floor_grid import FloorGrid
        from .floor_plan import draw_floor_plan

        self._ground = self._body = self.navmesh = None
        plan = draw_floor_plan(self._scene.vertices[self._scene.faces], start)
        self._ground = FloorGrid(plan, float(start[1]))

    def is_navigable(self, point: np.ndarray) -> bool:
        return self._floor.is_navigable(point)

    def snap(self, point: np.ndarray) -> np.ndarray | None:
        return self._floor.snap(point)

    def try_step(self, start: np.ndarray, end: np.ndarray, sliding: bool) -> np.ndarray:
        return self._floor.try_step(start, end, sliding)

    def shortest_path(self, start: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
        return self._floor.shortest_path(start, goal)

    def close(self) -> None:
        self._last_faces = None
        self._packed, self._names, self._ground = None, [], None
        self._source, self._body, self.navmesh, self._bounds = (), None, None, None

    @property
    def _floor(self) -> PathFinder | FloorGrid:
        if self._ground is None:
            raise AgentCanvasError("The simulator has no floor: call open_floor() first.")
        return self._ground

    @property
    def _scene(self) -> PackedScene:
        if self._packed is None:
            raise _no_scene()
        return self._packed

    def _scene_bounds(self) -> np.ndarray:
        centers, extents = self._scene.cluster_centers, self._scene.cluster_extents
        return np.array([(centers - extents).min(axis=0), (centers + extents).max(axis=0)])

    def _find_bounds(self) -> np.ndarray:
        if not isinstance(self._source, Path):
            return self._scene_bounds()
        navmesh = self._fitting(own_navmesh(self._source))
        self.navmesh = self.navmesh or navmesh
        return read_navmesh_bounds(navmesh)

    def _fitting(self, navmesh: Navmesh) -> Navmesh:
        """Return the mesh, unless it is a saved one that reaches far beyond the scene."""
        (low, high), bounds = self._scene_bounds(), read_navmesh_bounds(navmesh)
        overhang_m = np.maximum(low - bounds[0], bounds[1] - high)[[0, 2]].max()
        if navmesh.is_saved and overhang_m > _MAX_OVERHANG_M:
            raise InputError(
                f"Navigation mesh {navmesh.name} reaches {overhang_m:.1f} m beyond its scene. "
                "Check that the two belong together, and that the scene is in metres and Z-up."
            )
        return navmesh

    def _shared_faces(
        self, camera: Camera, pose: Pose, for_labels: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """A frame and its labels share one rasterisation, whichever is asked for first."""
        last = self._last_faces
        if last is None or (last.view, last.for_labels) != ((camera, pose), not for_labels):
            last = _Rasterised((camera, pose), for_labels, *self._find_faces(camera, pose))
            self._last_faces = last
        return last.depth_m, last.seen

    def _find_faces(self, camera: Camera, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        depth_m = np.full((camera.height, camera.width), FAR_M)
        seen = np.full(depth_m.shape, -1, np.int32)
        view = _view(pose)
        clusters, distances = clusters_in_view(self._scene, view, camera.focal_px, seen.shape)
        # Near clusters go first, so that those behind them are skipped whole.
        nearest_first = clusters[np.argsort(distances, kind="stable")]
        find_faces(self._scene, nearest_first, view, camera.focal_px, depth_m, seen)
        return depth_m, seen


def _no_scene() -> AgentCanvasError:
    return AgentCanvasError("The simulator has no scene: call load() first.")


def _view(pose: Pose) -> View:
    right, up, backward = pose.rotation().T
    rows = np.array([right, -up, -backward, pose.position], float).tolist()
    return tuple(rows[0]), tuple(rows[1]), tuple(rows[2]), tuple(rows[3])
