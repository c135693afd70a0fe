"""RGB-D simulation in Habitat's conventions. Importing it loads NumPy alone."""

from pathlib import Path

from .geometry import Camera, Pose, habitat_to_z_up, z_up_to_habitat
from .glb import check_glb
from .habitat import HabitatSimulator, check_stage, import_habitat
from .habitat_choice import HABITAT, check_generated_houses, habitat_python, uses_habitat
from .habitat_device import check_device
from .interface import BODIES, DEFAULT_BODY, BodySize, Frame, Scene, Simulator, Surface
from .navmesh import find_saved_navmesh
from .navmesh_polygons import check_navmesh, read_polygons
from .navmesh_supply import navmesh_for


def open_simulator() -> Simulator:
    """The chosen backend, with no scene loaded. This imports habitat-sim or numba."""
    if uses_habitat():
        return HabitatSimulator()
    from .embedded import EmbeddedSimulator

    return EmbeddedSimulator()


def check_scene(path: Path) -> None:
    """Raises InputError for all that shows before the chosen backend loads the scene."""
    if uses_habitat():
        check_stage(path)
    else:
        check_glb(path)


def check_floor(path: Path, body: BodySize) -> None:
    """As `check_scene`, and refuse a scene for which the body's mesh cannot be had.

    The embedded simulator's mesh is built and cached now, so that no lane has to build it.
    """
    check_scene(path)
    if not uses_habitat():
        read_polygons(navmesh_for(path, body))
    elif saved := find_saved_navmesh(path, body):
        check_navmesh(saved)


def prepare_backend() -> "dict[str, str]":
    """What a run records of the backend. Raises InputError if it cannot be imported or draw."""
    if not uses_habitat():
        return {}
    version = str(import_habitat().__version__)
    check_device()
    return {HABITAT: version}


__all__ = [
    "BODIES",
    "DEFAULT_BODY",
    "HABITAT",
    "BodySize",
    "Camera",
    "Frame",
    "Pose",
    "Scene",
    "Simulator",
    "Surface",
    "check_floor",
    "check_generated_houses",
    "check_glb",
    "check_scene",
    "habitat_python",
    "habitat_to_z_up",
    "open_simulator",
    "prepare_backend",
    "uses_habitat",
    "z_up_to_habitat",
]
