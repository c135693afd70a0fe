"""The simulator on habitat-sim 0.3, for a GLB scene."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import AgentCanvasError, InputError

from .geometry import Camera, Pose
from .glb import OpenScene, open_scene, read_shapes
from .habitat_choice import VARIABLE, habitat_device
from .interface import DEFAULT_BODY, BodySize, Frame, Scene, Simulator, no_floor_near
from .navmesh import find_navmesh, find_saved_navmesh, read_navmesh
from .navmesh_polygons import check_navmesh


def import_habitat() -> Any:
    # It logs hundreds of lines for each scene. Errors still show.
    for variable in ("MAGNUM_LOG", "HABITAT_SIM_LOG"):
        os.environ.setdefault(variable, "quiet")
    try:
        import habitat_sim
    except ImportError as error:
        raise InputError(
            f"{VARIABLE} names {sys.executable}, which cannot import habitat_sim ({error}). "
            "Install habitat-sim 0.3 there, or unset the variable to use the embedded simulator."
        ) from error
    return habitat_sim


def check_stage(scene: Path) -> OpenScene:
    """habitat-sim ends the process on a bad file, so look first. This reads no vertex."""
    opened = open_scene(scene)
    if any("sparse" in accessor for accessor in opened.glb.description["accessors"]):
        raise InputError(
            f"Scene {scene} has a sparse accessor, with which habitat-sim draws nothing. Export "
            "it again without, or use the embedded simulator."
        )
    if own := find_navmesh(scene):
        check_navmesh(own)
    return opened


def write_navmesh(scene: Path, body: BodySize = DEFAULT_BODY, to: Path | None = None) -> None:
    """Build a navigation mesh for a body. By default it is saved as the scene's own."""
    settings = import_habitat().NavMeshSettings()
    settings.set_defaults()
    settings.agent_radius, settings.agent_height = body.radius_m, body.height_m
    settings.agent_max_climb, settings.cell_height = body.climb_m, body.cell_height_m
    renderer = open_renderer(scene, [Camera(16, 16, 90)])
    try:
        if not renderer.recompute_navmesh(renderer.pathfinder, settings):
            raise InputError(f"habitat-sim finds no floor in {scene}. Check that it is Z-up.")
        renderer.pathfinder.save_nav_mesh(str(to or scene.with_suffix(".navmesh")))
    finally:
        renderer.close()


class HabitatSimulator(Simulator):
    """It walks on the scene's navigation mesh, stairs included."""

    def __init__(self) -> None:
        self._habitat = import_habitat()
        self._loaded: Path | None = None
        self._finder: Any = None
        # The one that `open_floor` was last given in this scene.
        self._body: BodySize | None = None
        self._renderer: Any = None
        # Kept from scene to scene, since a new camera means loading the scene again.
        self._cameras: list[Camera] = []

    def load(self, scene: Scene) -> None:
        self.close()
        if not isinstance(scene, Path):
            raise InputError(f"habitat-sim loads only files. Unset {VARIABLE} for this scene.")
        read_shapes(check_stage(scene))
        self._loaded = scene
        if own := find_navmesh(scene):
            self._open_navmesh(own)

    def navigation_bounds(self) -> np.ndarray:
        return np.array([_array(corner) for corner in self._pathfinder.get_bounds()])

    def render(self, camera: Camera, pose: Pose) -> Frame:
        if camera not in self._cameras:
            self._close_renderer()
            self._cameras.append(camera)
        if self._renderer is None:
            self._renderer = open_renderer(self._scene, self._cameras)
        agent, state = self._cameras.index(camera), self._habitat.AgentState()
        state.position, state.rotation = _vector(pose.position), list(pose.orientation)
        self._renderer.get_agent(agent).set_state(state)
        seen = self._renderer.get_sensor_observations(agent)
        # Copies, since the next frame is drawn into the same buffers.
        rgb, depth_m = seen[f"rgb{agent}"][..., :3], seen[f"depth{agent}"]
        return Frame(np.array(rgb, np.uint8), np.array(depth_m, np.float32))

    def open_floor(self, start: np.ndarray, body: BodySize = DEFAULT_BODY) -> None:
        scene = self._scene
        if body != self._body:
            self._open_body(body)
        if self.snap(start) is None:
            raise no_floor_near(start, scene)

    def is_navigable(self, point: np.ndarray) -> bool:
        return bool(self._pathfinder.is_navigable(_vector(point)))

    def snap(self, point: np.ndarray) -> np.ndarray | None:
        snapped = _array(self._pathfinder.snap_point(_vector(point)))
        return snapped if np.isfinite(snapped).all() else None

    def try_step(self, start: np.ndarray, end: np.ndarray, sliding: bool) -> np.ndarray:
        step = self._pathfinder.try_step if sliding else self._pathfinder.try_step_no_sliding
        return _array(step(_vector(start), _vector(end)))

    def shortest_path(self, start: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
        path = self._habitat.ShortestPath()
        path.requested_start, path.requested_end = _vector(start), _vector(goal)
        if not self._pathfinder.find_path(path):
            return None
        return np.array([_array(point) for point in path.points])

    def close(self) -> None:
        self._close_renderer()
        self._loaded = self._finder = self._body = self.navmesh = None

    @property
    def _scene(self) -> Path:
        if self._loaded is None:
            raise AgentCanvasError("The simulator has no scene: call load() first.")
        return self._loaded

    @property
    def _pathfinder(self) -> Any:
        if self._finder is None:
            self._open_body(DEFAULT_BODY)
        return self._finder

    def _open_body(self, body: BodySize) -> None:
        self._finder = self._body = None
        if saved := find_saved_navmesh(self._scene, body):
            self._open_navmesh(saved)
        else:
            # Habitat's own agents get a new mesh too. A process can hold only one renderer.
            self._close_renderer()
            with tempfile.TemporaryDirectory() as folder:
                write_navmesh(self._scene, body, Path(folder, "body.navmesh"))
                self._open_navmesh(Path(folder, "body.navmesh"))
        self._body = body

    def _open_navmesh(self, path: Path) -> None:
        navmesh = read_navmesh(path)
        check_navmesh(navmesh)
        finder = self._habitat.PathFinder()
        finder.load_nav_mesh(str(path))
        if not finder.is_loaded:
            raise InputError(f"habitat-sim cannot read {path}. Download it again.")
        self._finder, self.navmesh = finder, navmesh

    def _close_renderer(self) -> None:
        renderer, self._renderer = self._renderer, None
        if renderer is not None:
            renderer.close()


def open_renderer(scene: Path, cameras: list[Camera]) -> Any:
    """Each camera is an agent of its own, since an agent draws all its sensors at once."""
    habitat_sim = import_habitat()
    settings, agents = habitat_sim.SimulatorConfiguration(), []
    settings.scene_id, settings.enable_physics = str(scene), False
    settings.gpu_device_id = habitat_device()
    kinds = {"rgb": habitat_sim.SensorType.COLOR, "depth": habitat_sim.SensorType.DEPTH}
    for index, camera in enumerate(cameras):
        sensors = []
        for name, kind in kinds.items():
            sensor = habitat_sim.CameraSensorSpec()
            sensor.uuid, sensor.sensor_type = f"{name}{index}", kind
            sensor.resolution, sensor.hfov = [camera.height, camera.width], float(camera.hfov_deg)
            sensor.position = [0.0, 0.0, 0.0]
            sensors.append(sensor)
        agents.append(habitat_sim.AgentConfiguration(sensor_specifications=sensors))
    return habitat_sim.Simulator(habitat_sim.Configuration(settings, agents))


def _vector(point: Any) -> np.ndarray:
    return np.array(point, np.float32)


def _array(vector: Any) -> np.ndarray:
    """By element: some releases give arrays, and others Magnum's vectors."""
    return np.array([vector[axis] for axis in range(3)], float)
