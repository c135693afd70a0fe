"""One LIBERO task in the simulator: setting an episode up, stepping it, and its cameras."""

from __future__ import annotations

import hashlib
import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import AgentCanvasError

from .benchmark import Protocol, Task
from .installation import gl_backend, import_libero

AGENTVIEW, WRIST = "agentview", "robot0_eye_in_hand"
_SETTLING_STEPS, _HOLD_STILL = 10, [0.0] * 6 + [-1.0]
_PLACEMENT_TRIES = 100
_GL_RENDERER = 0x1F01
# The arrays of MuJoCo's data from which it draws a scene.
_DRAWN = (
    *("geom_xpos", "geom_xmat", "site_xpos", "site_xmat"),
    *("cam_xpos", "cam_xmat", "light_xpos", "light_xdir"),
)


class World:
    """A task's simulator. An episode does not depend on those that were played in it before."""

    def __init__(self, task: Task) -> None:
        import_libero()
        from libero.libero.envs.env_wrapper import ControlEnv
        from robosuite.utils.observables import Observable, sensor

        self.task, self._states = task, task.initial_states()
        with _seeded(0):
            self._wrapper = ControlEnv(
                str(task.file), use_camera_obs=False, has_offscreen_renderer=False, ignore_done=True
            )
        self._env = self._wrapper.env
        self._joint_samplers = list(self._env.object_property_initializers)
        # Of the settled state, furniture included.
        self.start_hash = ""
        self._seen: dict[str, Any] = {}
        self._renderer: _Renderer | None = None
        self._pictures: dict[str, np.ndarray] = {}
        self._posed: list[np.ndarray] = []

        # robosuite takes its pictures a moment before a step ends. This notes the scene at that
        # moment, so that a picture made later has the same pixels.
        @sensor(modality="scene")
        def note_scene(_: object) -> np.ndarray:
            self._posed = [array.copy() for array in self._drawn_arrays()]
            return np.zeros(2)

        self._env.add_observable(
            Observable("scene", note_scene, sampling_rate=self._env.control_freq)
        )

    def begin(self, k: int, protocol: Protocol) -> None:
        """Set up initial state k, with the furniture that a run from episode 0 on has there."""
        self._close_renderer()
        self._image_size = protocol.image_size
        # Furniture is in no initial state. Each reset draws it from NumPy's global generator.
        with _seeded(protocol.seed + k * protocol.seeds_each_episode):
            # A full reset adds the samplers of drawers and knobs once more, and each one draws.
            samplers = self._env.object_property_initializers = self._joint_samplers * (k + 1)
            if not protocol.seeds_each_episode:
                samplers[:] = self._joint_samplers
                for _ in range(k):
                    self._reset(full=False)
            self._reset(full=True)
        self._seen = self._wrapper.set_init_state(self._states[k])
        for _ in range(_SETTLING_STEPS):
            self.step(np.array(_HOLD_STILL))
        self._env.robots[0].controller.use_delta = not protocol.absolute_actions
        model = self._env.sim.model
        settled = (self._wrapper.get_sim_state(), model.body_pos, model.body_quat)
        self.start_hash = hashlib.sha256(b"".join(a.tobytes() for a in settled)).hexdigest()[:16]

    def _reset(self, full: bool) -> None:
        """Reset once. One that is not full draws the same numbers, but builds no new model."""
        from robosuite.utils.errors import RandomizationError

        self._env.hard_reset = full
        for _ in range(_PLACEMENT_TRIES):
            if not full:
                self._env.object_property_initializers += self._joint_samplers
                self._unplace_furniture()
            try:
                # The wrapper's own reset would swallow every error, and try for ever.
                self._env.reset()
            except RandomizationError:
                continue
            return
        raise AgentCanvasError(f"LIBERO found no place for the objects of {self.task.name}.")

    def _unplace_furniture(self) -> None:
        """Put the furniture where a new model has it, since objects are placed relative to it."""
        model = self._env.sim.model
        for fixture in self._env.fixtures_dict.values():
            body, stated = model.body_name2id(fixture.root_body), fixture.get_obj()
            model.body_pos[body] = np.array(stated.get("pos", "0 0 0").split(), float)
            model.body_quat[body] = np.array(stated.get("quat", "1 0 0 0").split(), float)

    def step(self, action: np.ndarray) -> bool:
        """Act, and return whether the task is done."""
        self._pictures.clear()
        self._seen, _, done, _ = self._env.step(action)
        return bool(done)

    def robot(self, name: str) -> np.ndarray:
        """Return one of robosuite's observations of the arm, such as `eef_quat`."""
        return np.array(self._seen[f"robot0_{name}"])

    def joint_positions(self) -> np.ndarray:
        return np.array(self._env.robots[0]._joint_positions)

    def state(self) -> np.ndarray:
        """Return the hand's position, its rotation vector, and both fingers' positions."""
        quat = self.robot("eef_quat")
        # Policies were trained on the vector of a quaternion whose w may be negative.
        w = float(np.clip(quat[3], -1, 1))
        sine = math.sqrt(1 - w * w)
        rotation = quat[:3] * 2 * math.acos(w) / sine if sine else np.zeros(3)
        return np.concatenate([self.robot("eef_pos"), rotation, self.robot("gripper_qpos")])

    def controller_state(self) -> np.ndarray:
        """Return `state` for the controller's frame, with a rotation of at most half a turn."""
        from scipy.spatial.transform import Rotation

        controller = self._env.robots[0].controller
        rotation = Rotation.from_matrix(np.array(controller.ee_ori_mat)).as_rotvec()
        return np.concatenate([controller.ee_pos, rotation, self.robot("gripper_qpos")])

    def snapshot(self) -> dict[str, Any]:
        """Return the poses of the objects and the furniture, and the simulator's whole state."""
        data = self._env.sim.data

        def poses(names: dict[str, Any]) -> dict[str, dict[str, list[float]]]:
            bodies = {name: self._env.obj_body_id[name] for name in names}
            return {
                name: {
                    "position": data.body_xpos[body].tolist(),
                    "orientation": data.body_xquat[body][[1, 2, 3, 0]].tolist(),
                }
                for name, body in bodies.items()
            }

        return {
            "objects": poses(self._env.objects_dict),
            "fixtures": poses(self._env.fixtures_dict),
            "sim_state": self._wrapper.get_sim_state(),
        }

    def picture(self, camera: str) -> np.ndarray:
        """Return a camera's picture with both axes reversed, as every evaluator sends it."""
        if camera not in self._pictures:
            sim = self._env.sim
            self._renderer = self._renderer or _Renderer(sim.model._model, self._image_size)
            now = [array.copy() for array in self._drawn_arrays()]
            self._pose(self._posed)
            try:
                self._pictures[camera] = self._renderer.draw(sim.data._data, camera)
            finally:
                self._pose(now)
        return self._pictures[camera][::-1, ::-1].copy()

    @property
    def renderer_name(self) -> str:
        """OpenGL's name for what drew the episode's pictures. Empty before the first."""
        return self._renderer.name if self._renderer else ""

    def _drawn_arrays(self) -> list[np.ndarray]:
        sim = self._env.sim
        # A stove's flame is a site whose colour is switched.
        return [sim.model._model.site_rgba, *(getattr(sim.data._data, name) for name in _DRAWN)]

    def _pose(self, values: list[np.ndarray]) -> None:
        for array, value in zip(self._drawn_arrays(), values, strict=True):
            array[:] = value

    def _close_renderer(self) -> None:
        renderer, self._renderer = self._renderer, None
        if renderer is not None:
            renderer.close()

    def close(self) -> None:
        self._close_renderer()
        self._wrapper.close()


class _Renderer:
    """Draws as robosuite does. Making robosuite's own would advance the solver's warm start."""

    def __init__(self, model: Any, size: int) -> None:
        import mujoco

        self._model, self._size = model, size
        self._gl = importlib.import_module(f"mujoco.{gl_backend()}").GLContext(size, size)
        self._gl.make_current()
        self.name = importlib.import_module("OpenGL.GL").glGetString(_GL_RENDERER).decode()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene, self._options = mujoco.MjvScene(model, maxgeom=1000), mujoco.MjvOption()
        # Group 0 has the shapes that collide, and group 1 those that are seen.
        self._options.geomgroup[:2] = 0, 1

    def draw(self, data: Any, name: str) -> np.ndarray:
        import mujoco

        camera, size = mujoco.MjvCamera(), self._size
        camera.type, camera.fixedcamid = (
            mujoco.mjtCamera.mjCAMERA_FIXED,
            self._model.camera(name).id,
        )
        everything, viewport = mujoco.mjtCatBit.mjCAT_ALL, mujoco.MjrRect(0, 0, size, size)
        self._gl.make_current()
        mujoco.mjv_updateScene(
            self._model, data, self._options, None, camera, everything, self._scene
        )
        mujoco.mjr_render(viewport, self._scene, self._context)
        pixels = np.empty((size, size, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, viewport, self._context)
        return pixels

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator for the block. The agent's own draws go on afterwards."""
    before = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before)
