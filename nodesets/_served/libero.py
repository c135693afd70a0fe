"""LIBERO's observations as each server's own evaluator sends them, and what it may declare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..env.env_libero.nodes import Reset

# An env that has all of these is taken for LIBERO.
KEYS = ("instruction", "agentview_image", "wrist_image", "state", "eef_quat", "controller_state")
OPENPI_PICTURE_SIZE = 224
_ACTION = {
    "position": (3, "delta_xyz"),
    "rotation": (3, "axis_angle"),
    "gripper": (1, "binary_close_positive"),
}
_PICTURE, _STATE = "rgb_hwc_uint8", "eef_pos3_axisangle3_gripper2"
# X-VLA declares the state that it builds by itself, from `controller_states`.
_OWN_STATE = "rot6d_interleaved_proprio_20d"
# vla-eval's parameters that only choose what is sent.
SENDING = ("send_wrist_image", "send_state", "quat_no_antipodal")
# Those that choose the scenes. The run records its own seed, and its score is right for that one.
SEEDS = ("seed", "env_seed")

Spec = Mapping[str, Mapping[str, Any]]


def for_openpi(obs: Mapping[str, Any]) -> dict[str, Any]:
    # Late, since it loads numba.
    from .resizing import resized

    return {
        "observation/image": resized(obs["agentview_image"], OPENPI_PICTURE_SIZE),
        "observation/wrist_image": resized(obs["wrist_image"], OPENPI_PICTURE_SIZE),
        "observation/state": np.asarray(obs["state"]),
        "prompt": obs["instruction"],
    }


def for_vla_eval(obs: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    # Servers take the pictures in this order, whatever their names.
    images = {"agentview": obs["agentview_image"]}
    if params.get("send_wrist_image"):
        images["wrist"] = obs["wrist_image"]
    request = {"images": images, "task_description": obs["instruction"]}
    if params.get("send_state"):
        state = np.array(obs["state"], float)
        if not params.get("quat_no_antipodal"):
            state[3:6] = _shortest_rotation(obs["eef_quat"])
        request |= {"states": state, "controller_states": _shortest(obs["controller_state"])}
    return request


def _shortest_rotation(quaternion: Any) -> np.ndarray:
    """Return the rotation vector of x, y, z, w once w is made positive, which is vla-eval's."""
    *axis, w = np.asarray(quaternion, float) * (-1 if quaternion[3] < 0 else 1)
    sine = np.sqrt(1 - min(w, 1) ** 2)
    vector = np.zeros(3) if sine < 1e-8 else np.array(axis) / sine * 2 * np.arccos(w)
    return vector.astype(np.float32)


def _shortest(state: Any) -> np.ndarray:
    """Return a state whose rotation is at most half a turn."""
    state = np.array(state, np.float32)
    if (angle := np.linalg.norm(state[3:6])) > np.pi + 1e-6:
        state[3:6] *= 1 - 2 * np.pi / angle
    return state


def task_of(obs: Mapping[str, Any]) -> dict[str, Any]:
    names = {"suite": "suite", "task_id": "task_index", "episode_idx": "initial_state"}
    return {theirs: obs[ours] for theirs, ours in names.items() if ours in obs}


def implied_params(observations: Spec) -> dict[str, bool]:
    """Return the parameters for what a server declares, which it would take for zeros if unsent."""
    pictures = [name for name, part in observations.items() if part.get("format") == _PICTURE]
    has_wrist = len(pictures) > 1 or any("wrist" in name for name in pictures)
    return {"send_wrist_image": has_wrist, "send_state": "state" in observations}


def unmet_seed(params: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """Return the seed that a server asks for, or None if it asks for none or for the env's."""
    seed = params.get("seed") if params.get("env_seed") is None else params["env_seed"]
    return None if seed == Reset.protocol_of(dict(settings)).seed else seed


def takes_poses(settings: Mapping[str, Any]) -> bool:
    return Reset.protocol_of(dict(settings)).absolute_actions


def mismatches(actions: Spec, observations: Spec, is_absolute: bool) -> Iterator[tuple[str, str]]:
    """Yield the name of each declared part that does not fit LIBERO, and why."""
    for name, part in actions.items():
        dims, form = part.get("dims", 0), part.get("format")
        wanted_dims, wanted = _ACTION.get(name, (7, "raw"))
        # X-VLA declares moves, and asks for poses by a parameter.
        poses = ["absolute_xyz"] if is_absolute and name == "position" else []
        if form not in ("raw", wanted, *poses) or dims not in (0, wanted_dims):
            takes = f"{wanted} ({wanted_dims})" if name in _ACTION else "no such part"
            yield name, f"its action's {name} is {form} ({dims}), and LIBERO takes {takes}"
    pictures = 0
    for name, part in observations.items():
        forms = part.get("accepts") or [part.get("format")]
        pictures += _PICTURE in forms
        if _PICTURE in forms and pictures > 2:
            yield name, f"it expects the picture {name}, and LIBERO has two cameras"
        elif not {"raw", "language", _PICTURE, _STATE, _OWN_STATE}.intersection(forms):
            yield name, f"it expects {name} as {' or '.join(map(str, forms))}, which LIBERO lacks"
