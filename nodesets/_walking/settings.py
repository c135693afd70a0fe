"""The settings of `reset`. Each that is set replaces a part of the dataset's rules."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Callable, Mapping

from agentcanvas_flows.nodes import ConfigField, InputError, NodeSettings, NodeUIConfig

from .._simulator import BodySize, Camera
from .body import MAX_STEPS, DepthRange, Rules

MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096
MAX_DEPTH_M = 1000
_USUAL = "the dataset's"
# Where the cameras of Habitat's named bodies are.
_EYE_HEIGHTS_M = {"default": 1.25, "objectnav2022": 0.88, "objectnav2023": 1.31}
_NUMBER = r"(\d+\.?\d*|\.\d+)"


def _number(name: str, label: str, least: float, most: float) -> ConfigField:
    return ConfigField(name, "number", label, min=least, max=most, placeholder=_USUAL)


def _text(name: str, label: str) -> ConfigField:
    return ConfigField(name, "text", label, placeholder=_USUAL)


def _switch(name: str, label: str) -> ConfigField:
    # A toggle could not show that it is left to the dataset.
    return ConfigField(name, "select", label, options=["true", "false"], unset_label=_USUAL)


class WalkSettings(NodeSettings):
    """`setting` gives each value in one spelling, so that runs of one task record the same."""

    ui_config = NodeUIConfig(
        config_fields=[
            _text("body", "Body"),
            _number("turn_angle", "Turn (degrees)", 1, 180),
            _switch("sliding", "Slide along walls"),
            _text("rgb_resolution", "Colour (px, or WxH)"),
            _text("depth_resolution", "Depth (px, or WxH)"),
            _number("hfov", "Horizontal view (degrees)", 1, 179),
            _number("camera_height", "Camera's height (m)", 0.01, 10),
            _text("depth_range", "Depth range (m, as 0.5-5)"),
            _switch("scale_depth", "Depth from 0 to 1"),
            _number("success_distance", "Success within (m)", 0.01, 100),
            ConfigField("max_episode_steps", "number", "Steps at most", MAX_STEPS, min=1),
        ]
    )
    # Scaled depth tells the agent no more and no less than metres do.
    conventions = tuple(f.name for f in ui_config.config_fields if f.name != "scale_depth")

    @classmethod
    def read_setting(cls, config: dict[str, Any], name: str) -> Any:
        if name not in _READERS:
            value = super().read_setting(config, name)
            return int(value) if isinstance(value, float) and value.is_integer() else value
        given = config.get(name)
        if given is None or not str(given).strip():
            return None
        try:
            return _READERS[name](str(given).strip().lower())
        except InputError as fault:
            raise InputError(f"config '{name}' is {given!r:.80}. {fault}") from None

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        faults = []
        for field in cls.ui_config.config_fields:
            try:
                cls.read_setting(config, field.name)
            except InputError as error:
                faults.append(str(error))
        return faults


def changed_rules(usual: Rules, config: Mapping[str, Any]) -> Rules:
    """Return a dataset's rules under a `reset` node's config."""
    names = (field.name for field in WalkSettings.ui_config.config_fields)
    read = ((name, WalkSettings.read_setting(dict(config), name)) for name in names)
    given = {name: value for name, value in read if value is not None}
    body = usual.body
    if body.depth is None and given.keys() & {"depth_resolution", "depth_range"}:
        # A dataset's agent may have no depth camera. Then these add one, like the colour camera.
        body = body._replace(depth=_camera(body.rgb, given.get("rgb_resolution"), None))
    if "body" in given and not (size := BodySize.parse(given["body"])).is_like(body.size):
        eye_m = _EYE_HEIGHTS_M.get(size.name, min(body.eye_height_m, size.height_m))
        body = body._replace(size=size, eye_height_m=eye_m)
    hfov_deg = given.get("hfov")
    body = body._replace(
        turn_deg=given.get("turn_angle", body.turn_deg),
        sliding=given.get("sliding", body.sliding),
        eye_height_m=given.get("camera_height", body.eye_height_m),
        rgb=_camera(body.rgb, given.get("rgb_resolution"), hfov_deg),
        depth=body.depth and _camera(body.depth, given.get("depth_resolution"), hfov_deg),
        depth_range=_range(given["depth_range"]) if "depth_range" in given else body.depth_range,
        scales_depth=given.get("scale_depth", body.scales_depth),
    )
    success_m = given.get("success_distance", usual.success_distance_m)
    is_limited = config.get("max_episode_steps") not in (None, "")
    return Rules(body, success_m, given["max_episode_steps"] if is_limited else usual.max_steps)


def changed_settings(usual: Rules, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the conventions in a config without which the rules would be others."""
    kept, rules = dict(config), changed_rules(usual, config)
    for name in WalkSettings.conventions:
        without = {key: value for key, value in kept.items() if key != name}
        if changed_rules(usual, without) == rules:
            kept = without
    names = (name for name in WalkSettings.conventions if name in kept)
    return {name: WalkSettings.read_setting(kept, name) for name in names}


def _camera(usual: Camera, size: int | str | None, hfov_deg: float | None) -> Camera:
    width, height = _sides(str(size)) if size else (usual.width, usual.height)
    return replace(usual, width=width, height=height, hfov_deg=hfov_deg or usual.hfov_deg)


def _sides(text: str) -> tuple[int, int]:
    if found := re.fullmatch(r"(\d{1,9})(?:\.0*)?(?:\s*[x\u00d7]\s*(\d{1,9}))?", text):
        width, height = int(found[1]), int(found[2] or found[1])
        if min(width, height) >= MIN_SIDE_PX and max(width, height) <= MAX_SIDE_PX:
            return width, height
    raise InputError(
        "Use the side of a square, as in 224, or width and height, as in 640x480, each from "
        f"{MIN_SIDE_PX} to {MAX_SIDE_PX} pixels."
    )


def resolution(width: int, height: int) -> int | str:
    """Return a frame's size in the one spelling that a run records."""
    return width if width == height else f"{width}x{height}"


def _range(text: str) -> DepthRange:
    found = re.fullmatch(rf"[\[(]?\s*{_NUMBER}\s*[-,\u2013]\s*{_NUMBER}\s*[\])]?", text[:100])
    if found and float(found[1]) + 0.01 <= float(found[2]) <= MAX_DEPTH_M:
        return DepthRange(round(float(found[1]), 3), round(float(found[2]), 3))
    raise InputError(f"Use the near and the far end in metres, as in 0.5-5, up to {MAX_DEPTH_M}.")


def _truth(text: str) -> bool:
    if text not in ("true", "1", "on", "false", "0", "off"):
        raise InputError("Use true or false.")
    return text in ("true", "1", "on")


_READERS: dict[str, Callable[[str], Any]] = {
    "body": lambda text: BodySize.parse(text).name,
    "sliding": _truth,
    "rgb_resolution": lambda text: resolution(*_sides(text)),
    "depth_resolution": lambda text: resolution(*_sides(text)),
    "depth_range": lambda text: str(_range(text)),
    "scale_depth": _truth,
}
