"""`<scene>.stage_config.json`, in which a scene says which way is up."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

MAX_FILE_BYTES = 2**20
Y_UP_EXAMPLE = '"up": [0, 1, 0], "front": [0, 0, -1]'
# Habitat takes a GLB for Z-up, against the glTF standard.
_DIRECTIONS = {"up": (0, 0, 1), "front": (0, 1, 0)}
# Fields that could change the picture, with the values that do not.
_NEUTRAL = {"origin": [0, 0, 0], "scale": [1, 1, 1], "units_to_meters": 1, "shader_type": "flat"}


class StageConfig(NamedTuple):
    path: Path  # where it is, or would be
    to_habitat: np.ndarray  # (3, 3): the rotation from the file's frame
    states_up: bool
    # Those that the embedded simulator does not apply.
    other_fields: list[str]


def read_stage_config(scene: Path) -> StageConfig:
    path = scene.with_suffix(".stage_config.json")
    beside = sorted(scene.parent.glob("*"))
    path = next((each for each in beside if each.name.lower() == path.name.lower()), path)
    try:
        fields = _read_fields(path) if path.exists() else {}
        up, front = (_direction(name, fields.get(name, d)) for name, d in _DIRECTIONS.items())
        if abs(up @ front) > 1e-3:
            raise ValueError("up and front are not at right angles")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"Stage configuration {path} cannot be read ({error}). For a Y-up scene, it holds "
            f"{{{Y_UP_EXAMPLE}}}."
        ) from error
    others = [name for name, neutral in _NEUTRAL.items() if fields.get(name, neutral) != neutral]
    if Path(str(fields.get("render_asset", scene.name))).name != scene.name:
        others.append("render_asset")
    return StageConfig(path, np.array([np.cross(front, up), up, -front]), "up" in fields, others)


def _read_fields(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
    fields = json.loads(path.read_bytes())
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    # habitat-sim would pass over such a key, and the two backends would draw different scenes.
    for key in fields:
        if key not in _DIRECTIONS and key.strip().lower() in _DIRECTIONS:
            raise ValueError(f"the key {key!r} must be spelt {key.strip().lower()!r}")
    return fields


def _direction(name: str, value: Any) -> np.ndarray:
    is_vector = isinstance(value, (list, tuple)) and len(value) == 3
    if not (is_vector and all(type(n) in (int, float) and abs(n) < 1e9 for n in value)):
        raise ValueError(f"{name} is {value!r:.60}, not three numbers")
    if np.linalg.norm(value) == 0:
        raise ValueError(f"{name} has no length")
    return np.array(value) / np.linalg.norm(value)
