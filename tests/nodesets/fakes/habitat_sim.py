"""A strict stand-in for habitat-sim 0.3, on NumPy alone. Every mesh is taken as its bounding box.

It has only what the library documents, with its defaults, its kinds of argument and its traps:
vectors that are no arrays, reused frame buffers, and one renderer on one thread at a time.
"""

import enum
import itertools
import json
import math
import os
import runpy
import struct
import sys
import threading
from pathlib import Path

import numpy as np

__version__ = "0.3.fake"
_LIFT_M = 0.1  # A real navigation mesh floats above the floor.
# A saved mesh is a valid file of one square, and then this stand-in's own rectangles.
_FILES = runpy.run_path(str(Path(__file__).parents[1] / "navmesh_files.py"))
_OWN_PART = b"rectangles:"


class SensorType(enum.Enum):
    COLOR = 1
    DEPTH = 2


def _need(holds, what):
    if not holds:
        raise TypeError(f"incompatible arguments: {what}")


def _numbers(count, kind):
    def fits(value):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return isinstance(items, list) and [type(item) for item in items] == [kind] * count

    return fits


def _is(kind):
    return lambda value: type(value) is kind


def _point(value):
    _need(isinstance(value, np.ndarray) and value.dtype == np.float32, repr(value))
    _need(value.shape == (3,), repr(value))
    return value.astype(float)


class _Vector3:
    def __init__(self, values):
        self._values = np.array(values, np.float32).tolist()

    def __getitem__(self, axis):
        return self._values[axis]


class _Struct:
    _fields = {}

    def __init__(self):
        vars(self).update({name: default for name, (default, _) in self._fields.items()})

    def __setattr__(self, name, value):
        if name not in self._fields:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        _need(self._fields[name][1](value), f"{name} = {value!r}")
        vars(self)[name] = value


class SimulatorConfiguration(_Struct):
    _fields = {
        "scene_id": ("NONE", _is(str)),
        "enable_physics": (False, _is(bool)),
        "gpu_device_id": (0, _is(int)),
    }


class CameraSensorSpec(_Struct):
    _fields = {
        "uuid": ("rgba_camera", _is(str)),
        "sensor_type": (SensorType.COLOR, _is(SensorType)),
        "resolution": ([128, 128], _numbers(2, int)),
        "hfov": (90.0, _is(float)),
        "position": ([0.0, 1.5, 0.0], _numbers(3, float)),
    }


class AgentState(_Struct):
    _fields = {
        "position": (np.zeros(3), _numbers(3, float)),
        "rotation": ([0.0, 0.0, 0.0, 1.0], _numbers(4, float)),
    }


class ShortestPath(_Struct):
    _fields = dict.fromkeys(("requested_start", "requested_end"), (None, _numbers(3, float)))
    points = ()


class NavMeshSettings(_Struct):
    _fields = dict.fromkeys(
        ("agent_radius", "agent_height", "agent_max_climb", "cell_height"), (0.0, _is(float))
    )

    def set_defaults(self):
        self.agent_radius, self.agent_height = 0.1, 1.5
        self.agent_max_climb = self.cell_height = 0.2


class AgentConfiguration:
    __slots__ = ("sensor_specifications",)

    def __init__(self, *, sensor_specifications):
        _need(all(map(_is(CameraSensorSpec), sensor_specifications)), "sensor_specifications")
        self.sensor_specifications = sensor_specifications


class Configuration:
    __slots__ = ("agents", "sim_cfg")

    def __init__(self, sim_cfg, agents):
        _need(type(sim_cfg) is SimulatorConfiguration, "sim_cfg")
        _need(agents and all(map(_is(AgentConfiguration), agents)), "agents")
        self.sim_cfg, self.agents = sim_cfg, agents


def _crossing(low, high, origin, direction):
    """Where rays enter and leave a box."""
    safe = np.where(direction == 0, 1e-12, direction)
    a, b = (low - origin) / safe, (high - origin) / safe
    return np.minimum(a, b).max(axis=-1), np.maximum(a, b).min(axis=-1)


class PathFinder:
    """Floors and walls are rectangles of (x, z), already moved by the agent's radius."""

    __slots__ = ("_mesh",)

    def __init__(self):
        self._mesh = None

    @property
    def is_loaded(self):
        return self._mesh is not None

    def load_nav_mesh(self, path):
        _need(type(path) is str, "path")
        try:
            text = Path(path).read_bytes().partition(_OWN_PART)[2]
            self._mesh = {k: np.array(v) for k, v in json.loads(text).items()}
        except (OSError, ValueError):
            return False
        return True

    def save_nav_mesh(self, path):
        _need(type(path) is str, "path")
        square = _FILES["navmesh_of"](_FILES["cells"]("."), body=self._mesh["body"])
        text = json.dumps({k: v.tolist() for k, v in self._mesh.items()})
        Path(path).write_bytes(square + _OWN_PART + text.encode())

    def get_bounds(self):
        return tuple(map(_Vector3, self._mesh["bounds"]))

    def is_navigable(self, pt, max_y_delta=0.5):
        point = _point(pt)
        return abs(point[1] - _LIFT_M) <= max_y_delta and self._floor(point[::2]) is not None

    def snap_point(self, point):
        spot = self._snap(_point(point))
        return _Vector3([math.nan] * 3) if spot is None else self._lifted(spot)

    def try_step_no_sliding(self, start, end):
        return self._lifted(self._walk(_point(start)[::2], _point(end)[::2]))

    def try_step(self, start, end):
        spot, (x, z) = self._walk(_point(start)[::2], _point(end)[::2]), _point(end)[::2]
        spot = self._walk(spot, np.array([x, spot[1]]))
        return self._lifted(self._walk(spot, np.array([spot[0], z])))

    def find_path(self, path):
        _need(type(path) is ShortestPath, "path")
        a, b = (self._snap(_point(p)) for p in (path.requested_start, path.requested_end))
        if a is None or b is None or self._floor(a) != self._floor(b):
            return False
        if self._is_clear(a, b):
            vars(path)["points"] = [self._lifted(a), self._lifted(b)]
            return True
        grown = (wall + np.array([[-0.01], [0.01]]) for wall in self._mesh["walls"])
        corners = [np.array(c) for wall in grown for c in itertools.product(*wall.T)]
        corners = [corner for corner in corners if self._floor(corner) == self._floor(a)]
        ways = ([a, *via, b] for n in (1, 2) for via in itertools.permutations(corners, n))
        clear = [way for way in ways if all(map(self._is_clear, way, way[1:]))]
        best = min(clear, key=lambda way: sum(map(math.dist, way, way[1:])))
        vars(path)["points"] = [self._lifted(spot) for spot in best]
        return True

    def _lifted(self, spot):
        return _Vector3([spot[0], _LIFT_M, spot[1]])

    def _floor(self, spot):
        if any(np.all((low < spot) & (spot < high)) for low, high in self._mesh["walls"]):
            return None
        inside = [np.all((a - 1e-4 <= spot) & (spot <= b + 1e-4)) for a, b in self._mesh["floors"]]
        return inside.index(True) if any(inside) else None

    def _snap(self, point):
        spots = [np.clip(point[::2], a + 1e-3, b - 1e-3) for a, b in self._mesh["floors"]]
        spot = min(spots, key=lambda each: math.dist(each, point[::2]))
        return spot if math.dist(spot, point[::2]) <= 2 and abs(point[1]) <= 4 else None

    def _is_clear(self, a, b):
        spans = (_crossing(low, high, a, b - a) for low, high in self._mesh["walls"])
        return not any(max(near, 0) < min(far, 1) for near, far in spans)

    def _walk(self, a, b):
        free = itertools.takewhile(lambda s: self._floor(s) is not None, np.linspace(a, b, 26))
        return [a, *free][-1]


class _Agent:
    def __init__(self, configuration):
        self._sensors, self._state = configuration.sensor_specifications, AgentState()

    def set_state(self, state):
        _need(type(state) is AgentState, "state")
        _need(abs(np.linalg.norm(state.rotation) - 1) < 1e-5, "the rotation is not normalised")
        self._state = state


class Simulator:
    __slots__ = ("_agents", "_boxes", "_buffers", "_thread", "pathfinder")
    _open = []

    def __init__(self, config):
        _need(type(config) is Configuration, "config")
        device = config.sim_cfg.gpu_device_id
        if device >= int(os.environ.get("FAKE_GPUS", "1")):
            print(f"unable to find CUDA device {device}", file=sys.stderr, flush=True)
            os._exit(1)
        if {os.environ.get(name) for name in ("MAGNUM_LOG", "HABITAT_SIM_LOG")} != {"quiet"}:
            print("Renderer: a stand-in")
        if self._open:
            raise RuntimeError("another Simulator holds the GL context")
        names = [sensor.uuid for agent in config.agents for sensor in agent.sensor_specifications]
        _need(len(set(names)) == len(names), "sensors share a uuid")
        data = Path(config.sim_cfg.scene_id).read_bytes()
        gltf = json.loads(data[20 : 20 + struct.unpack("<I", data[12:16])[0]])
        self._boxes = []
        for primitive in (each for mesh in gltf["meshes"] for each in mesh["primitives"]):
            limits = gltf["accessors"][primitive["attributes"]["POSITION"]]
            turned = np.array([[x, z, -y] for x, y, z in (limits["min"], limits["max"])])
            material = gltf["materials"][primitive["material"]]["pbrMetallicRoughness"]
            self._boxes.append((np.sort(turned, axis=0), material["baseColorFactor"]))
        self._agents, self._buffers = [_Agent(agent) for agent in config.agents], {}
        self.pathfinder, self._thread = PathFinder(), threading.get_ident()
        self._open.append(self)

    def close(self):
        self._open.remove(self)

    def get_agent(self, agent_id):
        _need(type(agent_id) is int, "agent_id")
        return self._agents[agent_id]

    def recompute_navmesh(self, pathfinder, navmesh_settings):
        _need(type(pathfinder) is PathFinder and type(navmesh_settings) is NavMeshSettings, "order")
        boxes = np.array([box for box, _ in self._boxes])
        margin, is_wall = (
            np.array([[-1], [1]]) * navmesh_settings.agent_radius,
            boxes[:, 1, 1] > 0.2,
        )
        pathfinder._mesh = {
            "body": np.array([getattr(navmesh_settings, name) for name in NavMeshSettings._fields]),
            "floors": boxes[~is_wall][..., ::2] - margin,
            "walls": boxes[is_wall][..., ::2] + margin,
            "bounds": np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)]),
        }
        return not is_wall.all()

    def get_sensor_observations(self, agent_ids=0):
        if self not in self._open or threading.get_ident() != self._thread:
            raise RuntimeError("no GL context on this thread")
        agent, seen = self.get_agent(agent_ids), {}
        for sensor in agent._sensors:
            picture = self._draw(sensor, agent._state)
            seen[sensor.uuid] = self._buffers.setdefault(sensor.uuid, picture)
            seen[sensor.uuid][:] = picture
        return seen

    def _draw(self, sensor, state):
        def rotated(v):
            axis, w = np.array(state.rotation[:3]), state.rotation[3]
            return v + 2 * np.cross(axis, np.cross(axis, v) + w * v)

        height, width = sensor.resolution
        row, column = np.indices((height, width)) + 0.5
        focal = width / 2 / math.tan(math.radians(sensor.hfov) / 2)
        rays = np.dstack([column - width / 2, height / 2 - row, np.full(row.shape, -focal)]) / focal
        rays, eye = rotated(rays), state.position + rotated(np.array(sensor.position))
        depth, rgba = np.full(row.shape, np.inf), np.zeros((height, width, 4), np.uint8)
        rgba[..., 3] = 255
        for (low, high), color in self._boxes:
            near, far = _crossing(low, high, eye, rays)
            hit = (near > 0) & (near <= far) & (near < depth)
            depth[hit], rgba[hit] = near[hit], np.array(color) * 255
        is_depth = sensor.sensor_type is SensorType.DEPTH
        return np.where(np.isinf(depth), 0, depth).astype(np.float32) if is_depth else rgba
