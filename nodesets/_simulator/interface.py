"""What an env asks of a simulator."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence, Union

import numpy as np

from agentcanvas_flows.nodes import InputError, suggest

from .geometry import Camera, Pose


class Wrap(IntEnum):
    """What a texture shows beyond its edge."""

    REPEAT = 0
    CLAMP = 1
    MIRROR = 2


class Mipmaps(IntEnum):
    """How a texture is read from afar, where a pixel covers many texels."""

    # The one level that fits the pixel's area. It is sharp and quick, and generated houses use it.
    BY_AREA = 0
    # As in OpenGL: the two levels around the pixel's longer side, blended.
    BLENDED = 1
    NONE = 2


class Sampling(NamedTuple):
    across: Wrap = Wrap.REPEAT
    down: Wrap = Wrap.REPEAT
    # Seen from near, each texel is a sharp square.
    is_blocky: bool = False
    mipmaps: Mipmaps = Mipmaps.BY_AREA


@dataclass(frozen=True, eq=False)
class Surface:
    """Unlit triangles in Habitat's frame, seen only from the side where they wind anticlockwise."""

    name: str
    vertices: np.ndarray  # (V, 3) metres
    faces: np.ndarray  # (T, 3) indices
    colors: np.ndarray  # (V, 3) uint8, multiplied by the texture if there is one
    texture: np.ndarray | None = None  # (H, W, 3) uint8
    uv: np.ndarray | None = None  # (V, 2); (0, 0) is the texture's top left
    sampling: Sampling = field(default_factory=Sampling)


Scene = Union[Path, Sequence[Surface]]


class BodySize(NamedTuple):
    """The upright cylinder that must fit wherever an agent stands, and how its mesh is built."""

    radius_m: float
    height_m: float
    # The highest step that it takes.
    climb_m: float = 0.2
    # The mesh knows heights to this precision.
    cell_height_m: float = 0.2

    @classmethod
    def parse(cls, text: str) -> BodySize:
        """Return the body for a name, or for settings such as `radius=0.3,height=1.0`."""
        said = str(text).strip().lower()
        if said in BODIES:
            return BODIES[said]
        if "=" not in said:
            raise InputError(f"There is no body {text!r:.60}.{suggest(said, BODIES)} {_BODY_FORMS}")
        given: dict[str, float] = {}
        for part in filter(str.strip, said.split(",")):
            name, _, value = (word.strip() for word in part.partition("="))
            name = name.replace("-", "_")
            if name not in _BODY_LIMITS_M or name in given:
                fault = f"gives {name} twice" if name in given else f"has no setting {name!r:.30}"
                raise InputError(f"The body {text!r:.80} {fault}. {_BODY_FORMS}")
            least, most = _BODY_LIMITS_M[name]
            try:
                given[name] = float(value)
            except ValueError:
                given[name] = math.nan
            if not least <= given[name] <= most:
                raise InputError(
                    f"The body's {name} is {value!r:.30}. Give a number of metres from {least:g} "
                    f"to {most:g}."
                )
        return DEFAULT_BODY._replace(**{f"{name}_m": value for name, value in given.items()})

    @property
    def name(self) -> str:
        """The shortest text that `parse` reads as this body."""
        for name, body in BODIES.items():
            if self.is_like(body):
                return name
        shown = self if self._has_own_steps else self[:2]
        return ",".join(f"{name}={value:.7g}" for name, value in zip(_BODY_LIMITS_M, shown))

    def is_like(self, other: BodySize) -> bool:
        """Whether the two are equal as 32-bit floats, in which meshes are built and saved."""
        return np.array_equal(np.array(self, np.float32), np.array(other, np.float32))

    @property
    def _has_own_steps(self) -> bool:
        return not self.is_like(BodySize(self.radius_m, self.height_m))

    def __str__(self) -> str:
        size = f"{self.radius_m:.6g} m in radius and {self.height_m:.6g} m tall"
        if not self._has_own_steps:
            return size
        return f"{size}, climbing {self.climb_m:.6g} m in cells {self.cell_height_m:.6g} m high"


DEFAULT_BODY = BodySize(0.1, 1.5)
# The bodies of the ObjectNav challenges. RxR-CE's is that of 2022.
BODIES = {
    "default": DEFAULT_BODY,
    "objectnav2022": BodySize(0.18, 0.88),
    "objectnav2023": BodySize(0.17, 1.41, 0.1, 0.05),
}
_BODY_LIMITS_M = {"radius": (0, 5), "height": (0.05, 10), "climb": (0, 5), "cell_height": (0.01, 1)}
_BODY_FORMS = (
    f"Give {', '.join(BODIES)}, or metres as in radius=0.3,height=1.0, to which climb and "
    "cell_height may be added."
)


class Navmesh(NamedTuple):
    """The content of a `.navmesh` file, which need not be on a disk."""

    # What follows "Navigation mesh" in a message.
    name: str
    content: bytes
    is_saved: bool = False


class Frame(NamedTuple):
    """Row 0 is the top. Where nothing is hit, the colour is black and the depth 0."""

    rgb: np.ndarray  # (H, W, 3) uint8
    depth_m: np.ndarray  # (H, W) float32, along the view axis


class Simulator(ABC):
    """Holds one scene at a time, and no agent: a frame depends only on its arguments.

    Places to stand are (3,) arrays in Habitat's frame. `open_floor` comes before any question
    about them.
    """

    # The one that is walked on in the loaded scene or, before any walk, that gave its bounds.
    navmesh: Navmesh | None = None

    @abstractmethod
    def load(self, scene: Scene) -> None:
        """Replace the scene with a GLB file or with surfaces. A bad file raises InputError."""

    @abstractmethod
    def navigation_bounds(self) -> np.ndarray:
        """The lower and upper corner, (2, 3), of a box that holds every place to stand."""

    @abstractmethod
    def render(self, camera: Camera, pose: Pose) -> Frame:
        """What a camera at `pose` sees."""

    def render_labels(self, camera: Camera, pose: Pose, labels: Mapping[str, int]) -> np.ndarray:
        """Return (H, W) int32: the label of each pixel's surface, by name, and -1 for no surface.

        Raises InputError if the scene has no annotations.
        """
        raise InputError(
            "There is no semantic frame in this scene: only the generated houses have "
            "annotations. Play the 'generated' dataset, or recognise objects in the colour frame."
        )

    @abstractmethod
    def open_floor(self, start: np.ndarray, body: BodySize = DEFAULT_BODY) -> None:
        """Get ready for walks from `start`, on exactly this body's mesh, which may be built now.

        Raises InputError if that mesh cannot be had, or has no floor near `start`.
        """

    def open_grid(self, start: np.ndarray) -> None:
        """Get ready for walks on a 5 cm grid of the floor under `start`, for the default body.

        The generated VLN splits are defined on it. Its answers are not habitat-sim's.
        """
        raise InputError("Only the embedded simulator can walk on a grid.")

    @abstractmethod
    def is_navigable(self, point: np.ndarray) -> bool:
        """Whether an agent can stand there."""

    @abstractmethod
    def snap(self, point: np.ndarray) -> np.ndarray | None:
        """The nearest place to stand, or None if none is near."""

    @abstractmethod
    def try_step(self, start: np.ndarray, end: np.ndarray, sliding: bool) -> np.ndarray:
        """Where a short step ends: at `end`, else at the obstacle or, sliding, along it."""

    @abstractmethod
    def shortest_path(self, start: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
        """The (N, 3) corners of the shortest walk, or None.

        On a navigation mesh, an end that lies above or below the mesh keeps its own height.
        """

    def geodesic_distance(self, start: np.ndarray, goal: np.ndarray) -> float:
        """The length of the shortest walk in metres; infinite if there is none."""
        return path_length(self.shortest_path(start, goal))

    @abstractmethod
    def close(self) -> None:
        """Release the scene."""


def path_length(corners: np.ndarray | None) -> float:
    if corners is None:
        return math.inf
    return float(np.linalg.norm(np.diff(corners, axis=0), axis=1).sum())


def no_floor_near(start: np.ndarray, scene: Scene) -> InputError:
    name = f"Scene {scene}" if isinstance(scene, Path) else "The generated house"
    return InputError(
        f"{name} has no floor near {np.round(start, 2).tolist()}. Check that the scene and its "
        "navigation mesh are the episode's, and that the body fits there."
    )
