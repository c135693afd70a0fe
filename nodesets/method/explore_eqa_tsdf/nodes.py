"""The four planner nodes. A token passed through `order` makes them fire in turn."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._eqa import BLACK_PIXEL_RATIO, LETTERS, ORIGINAL_BEHAVIOR, POINT_COUNT, as_frame, is_black
from .grid import Camera, Grid

if TYPE_CHECKING:
    from .planner import Planner

CONTAINER = "explore_eqa_tsdf_map"

_ORDER = PortDef("order", "ANY", "Any value, passed on to sequence the planner's nodes")
_POSITION = PortDef("pose_normal", "ANY", "The agent's position in the z-up world frame")
_CAMERA_POSE = PortDef("cam_pose", "ANY", "Camera-to-world, 4 x 4")
_INTRINSICS = PortDef("cam_intr", "ANY", "Camera intrinsics, 3 x 3")
_CELLS = PortDef("candidates", "ANY", "The prompt points' cells (i, j)")


class Integrate(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa_tsdf__integrate"
    display_name = "Fuse depth"
    description = "Fuses a depth frame into the episode's map, which its first firing creates."
    category = "skill"
    input_ports = [
        PortDef("rgb", "IMAGE", "Read only to tell a black frame"),
        PortDef("depth", "DEPTH", "Metres along the optical axis; 0 where nothing was hit"),
        _CAMERA_POSE,
        _INTRINSICS,
        _POSITION,
        PortDef("tsdf_bnds", "ANY", "The volume's bounds, 3 x 2, from 0.2 m under the floor"),
        _ORDER,
    ]
    output_ports = [_ORDER, PortDef("ok", "BOOL", "False for a black frame, which is not fused")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("voxel_size", "number", "Voxel size (m)", 0.1, 0.02, 0.2),
            ConfigField("init_clearance", "number", "Half the free start radius (m)", 0.5, 0, 5),
            ConfigField("margin_h_ratio", "number", "Top share left unexplored", 0.6, 0, 1),
            ConfigField("margin_w_ratio", "number", "Side share left unexplored", 0.25, 0, 0.5),
            BLACK_PIXEL_RATIO,
            ORIGINAL_BEHAVIOR,
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        frame = as_frame(inputs["rgb"])
        planner = ctx.containers[CONTAINER].read("planner") or self._new_planner(inputs, ctx)
        planner.frame_size_px = (frame.shape[1], frame.shape[0])
        black = is_black(frame, self.setting("black_pixel_ratio"))
        if not black:
            depth = np.asarray(inputs["depth"])
            if depth.ndim != 2 or depth.dtype.kind != "f" or not depth.size:
                raise InputError(
                    f"input 'depth' has shape {depth.shape} and type {depth.dtype}; "
                    "wire an H x W float array in metres."
                )
            camera = _camera(inputs, depth.shape[1], depth.shape[0], "the depth frame")
            margins = self.setting("margin_h_ratio"), self.setting("margin_w_ratio")
            planner.fuse(depth, camera, *margins)
        return {"order": inputs["order"], "ok": not black}

    def _new_planner(self, inputs: dict[str, Any], ctx: Context) -> Planner:
        from .planner import Planner

        planner = Planner(
            Grid(_numbers(inputs, "tsdf_bnds", (3, 2)), self.setting("voxel_size")),
            _numbers(inputs, "pose_normal", (3,)),
            self.setting("init_clearance"),
            ctx.episode_seed,
            self.setting("original_behavior"),
        )
        ctx.containers[CONTAINER].write("planner", planner)
        return planner


class FindPromptPoints(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa_tsdf__find_frontiers"
    display_name = "Find prompt points"
    description = "Picks visible free places, far apart, for the model to choose between."
    category = "skill"
    input_ports = [_POSITION, _INTRINSICS, _CAMERA_POSE, _ORDER]
    output_ports = [
        PortDef("candidates_pix", "ANY", "The prompt points' pixels (u, v)"),
        _CELLS,
        POINT_COUNT,
        _ORDER,
    ]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("num_prompt_points", "number", "Prompt points", 3, 1, len(LETTERS)),
            ConfigField("img_width", "number", "Image width (px)", None, 1, step=1),
            ConfigField("img_height", "number", "Image height (px)", None, 1, step=1),
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        planner = _planner(ctx)
        width_px = self.setting("img_width") or planner.frame_size_px[0]
        height_px = self.setting("img_height") or planner.frame_size_px[1]
        camera = _camera(inputs, width_px, height_px, "config 'img_width' and 'img_height'")
        position = _numbers(inputs, "pose_normal", (3,))
        pixels = planner.propose(position, camera, self.setting("num_prompt_points"))
        return {
            "candidates_pix": pixels.tolist(),
            "candidates": planner.points.tolist(),
            "num_candidates": len(pixels),
            "order": inputs["order"],
        }


class IntegrateValue(BaseCanvasNode):
    node_type = "explore_eqa_tsdf__integrate_sem"
    display_name = "Update the value map"
    description = "Averages each prompt point's score into the floor within 1 m of it."
    category = "skill"
    input_ports = [
        PortDef("sem_pix", "ANY", "A score for each prompt point"),
        _CELLS,
        POINT_COUNT,
        PortDef("skip", "BOOL", "True when the points were not scored"),
        _ORDER,
    ]
    output_ports = [PortDef("ok", "BOOL", "Whether the value map changed"), _ORDER]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        planner = _planner(ctx)
        count = 0 if inputs["skip"] else int(inputs["num_candidates"])
        if count:
            scores = _numbers(inputs, "sem_pix", (count,))
            cells = _numbers(inputs, "candidates", (count, 2))
            if (scores < 0).any() or (cells < 0).any() or (cells >= planner.grid.shape[:2]).any():
                raise InputError(
                    f"got scores {scores.tolist()} for cells {cells.tolist()}; scores cannot be "
                    f"negative, and cells lie on the {planner.grid.shape[:2]} grid."
                )
            for (i, j), score in zip(cells, scores, strict=True):
                planner.value.add((int(i), int(j)), score)
        return {"ok": count > 0, "order": inputs["order"]}


class NextPose(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa_tsdf__next_pose"
    display_name = "Choose the next pose"
    description = "Draws a frontier by weight, and moves up to 3 m towards a view of it."
    category = "skill"
    input_ports = [
        _POSITION,
        PortDef("angle", "ANY", "The agent's yaw in radians"),
        PortDef("step_index", "ANY", "Only awaited: the step number is the loop's own"),
        _ORDER,
    ]
    output_ports = [
        PortDef("action", "TEXT", 'JSON: {"position_normal": [x, y], "angle": yaw}'),
        PortDef("next_pose_normal", "ANY", "The next position, at the present height"),
        PortDef("next_angle", "ANY", "The next yaw in radians"),
        PortDef("map_image", "IMAGE", "The top-down map; sent only when 'draw_map' is on"),
    ]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("min_random_init_steps", "number", "First steps that ignore value", 2, 0),
            ConfigField("draw_map", "toggle", "Draw the top-down map", False),
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        planner = _planner(ctx)
        position = _numbers(inputs, "pose_normal", (3,))
        yaw_rad = float(_numbers(inputs, "angle", ()))
        use_value = ctx.step >= self.setting("min_random_init_steps")
        move = planner.next_move(position, yaw_rad, use_value)
        x, y = planner.grid.position(move.cell).tolist()
        outputs: dict[str, Any] = {
            "action": json.dumps({"position_normal": [x, y], "angle": move.yaw_rad}),
            "next_pose_normal": [x, y, float(position[2])],
            "next_angle": move.yaw_rad,
        }
        if self.setting("draw_map"):
            from .map_image import draw_map

            outputs["map_image"] = draw_map(planner, position, yaw_rad)
        return outputs


def _planner(ctx: Context) -> Planner:
    planner = ctx.containers[CONTAINER].read("planner")
    if planner is None:
        raise InputError(
            f"there is no map yet: wire this node's 'order' downstream of {Integrate.node_type}."
        )
    return planner


def _numbers(inputs: dict[str, Any], port: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.array(inputs[port], np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != shape or not np.isfinite(array).all():
        wanted = f"{' x '.join(map(str, shape))} finite numbers" if shape else "a finite number"
        raise InputError(f"input '{port}' is {inputs[port]!r:.120}; wire {wanted}.")
    return array


def _camera(inputs: dict[str, Any], width_px: int, height_px: int, size_from: str) -> Camera:
    pose, intrinsics = _numbers(inputs, "cam_pose", (4, 4)), _numbers(inputs, "cam_intr", (3, 3))
    camera = Camera(pose, intrinsics, width_px, height_px)
    fx, fy, cx, cy = camera.lens
    if min(fx, fy) <= 0 or abs(cx / width_px - 0.5) > 0.1 or abs(cy / height_px - 0.5) > 0.1:
        raise InputError(
            f"input 'cam_intr' (focal length {fx:g}, centre {cx:g}, {cy:g}) does not fit the "
            f"{width_px} x {height_px} pixels of {size_from}; give both for the same image."
        )
    if abs(abs(np.linalg.det(pose)) - 1) > 0.01:
        raise InputError("input 'cam_pose' is not a rigid transform; wire camera-to-world.")
    return camera
