"""From the sensors to a map, and from the map to its frontiers."""

from __future__ import annotations

import math
from typing import Any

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

from .values import (
    BODY,
    CELL_M,
    CLOUD,
    FRONTIERS,
    IS_NEW_VIEW,
    MAP,
    PLACE,
    Cloud,
    Map,
    Place,
    in_cells,
    in_metres,
    no_places,
    position_of,
)

# Rays this far apart are one cell apart at a depth of 5 m.
_RAY_SPACING = 0.01
_MARGIN_M = 1.0
_MOST_SIDE_M = 200
_BUMP_AHEAD_M, _BUMP_RADIUS_M = 0.125, 0.075
# The map's edge beside an obstacle is mostly that obstacle's own shadow.
_FRONTIER_CLEARANCE_M = 0.15
_FRONTIER_TILE_M = 1.0


class Sense(NodeSettings, BaseCanvasNode):
    node_type = "frontier_agent__sense"
    display_name = "Read the sensors"
    description = "Turns GPS and compass into a place, and the depth frame into points."
    category = "perception"
    input_ports = [
        PortDef("depth", "DEPTH", "From 0 at the near end of its range to 1 at the far end"),
        PortDef("depth_range", "ANY", "[near, far] in metres"),
        PortDef("gps", "ANY", "[forward, right] in metres from the start"),
        PortDef("compass", "ANY", "Radians turned since the start, left"),
        PortDef("intrinsics", "ANY", "Of the colour camera: {fx, fy, cx, cy, width, height}"),
        PortDef("depth_intrinsics", "ANY", "Of the depth camera"),
        PortDef("camera_height", "ANY", "Metres above the feet"),
        PortDef("camera_tilt", "ANY", "Radians, up"),
    ]
    output_ports = [PLACE, CLOUD, IS_NEW_VIEW]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("new_view_m", "number", "A view is new this far away (m)", 1.0, 0, 10),
            ConfigField("new_view_deg", "number", "Or turned this far (degrees)", 40.0, 0, 180),
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        from .kernels import back_project

        forward, right = _numbers(inputs, "gps", 2)
        [heading], [tilt] = _numbers(inputs, "compass", 1), _numbers(inputs, "camera_tilt", 1)
        [height] = _numbers(inputs, "camera_height", 1)
        lens, colour = inputs["depth_intrinsics"], inputs["intrinsics"]
        stride = max(round(lens["fx"] * _RAY_SPACING), 1)
        size = colour["width"], colour["height"]
        points, is_far, pixels = back_project(
            _scaled_depth(inputs["depth"], lens),
            stride,
            tuple(float(lens[key]) for key in ("fx", "fy", "cx", "cy")),
            tuple(colour[key] / size[key[1] == "y"] for key in ("fx", "fy", "cx", "cy")),
            _numbers(inputs, "depth_range", 2),
            (forward, -right, height, heading, tilt),
        )
        spacing = stride / lens["fx"]
        place = Place(x=forward, y=-right, heading_rad=heading, tilt_rad=tilt)
        # A narrow camera must not leave gaps between its views.
        view_deg = math.degrees(2 * math.atan(colour["cx"] / colour["fx"]))
        turn_rad = math.radians(min(self.setting("new_view_deg"), view_deg / 2))
        views, apart_m = ctx.views or [], self.setting("new_view_m")
        is_new = not any(_are_alike(place, view, apart_m, turn_rad) for view in reversed(views))
        ctx.views = [*views, place] if is_new else views
        return {
            "place": place,
            "is_new_view": is_new,
            "cloud": Cloud(
                points=points, is_far=is_far, pixels=pixels, spacing=spacing, camera_height_m=height
            ),
        }


class BuildMap(NodeSettings, BaseCanvasNode):
    node_type = "frontier_agent__map"
    display_name = "Build the map"
    description = "Adds what was seen, and what was bumped into, to an occupancy map."
    category = "skill"
    input_ports = [PLACE, CLOUD, BODY]
    output_ports = [MAP]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("sight_m", "number", "Floor within this counts as seen (m)", 4.5, 1, 20),
            ConfigField("lowest_m", "number", "Lowest obstacle (m)", 0.15, 0.01, 1),
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        from .kernels import bounds, mark_obstacles, mark_seen

        place, cloud, body = inputs["place"], inputs["cloud"], inputs["body"]
        here, points = position_of(place), cloud["points"]
        x0, y0, x1, y1 = bounds(points)
        floor = ctx.map = _covering(ctx.map, np.minimum(here, (x0, y0)), np.maximum(here, (x1, y1)))
        cells, origin = floor["cells"], floor["origin"]

        heights_m = float(self.setting("lowest_m")), float(body["height_m"])
        reach = math.ceil(body["radius_m"] / CELL_M) + 3
        mark_obstacles(
            cells, floor["clearance_m"], origin, points, cloud["is_far"], heights_m, reach
        )
        x, y = in_cells(floor, here).tolist()
        eye = x, y, cloud["camera_height_m"], place["heading_rad"]
        mark_seen(cells, origin, points, eye, cloud["spacing"], self.setting("sight_m") / CELL_M)

        if ctx.before is not None:
            _note_move(floor, ctx.before, place, body)
        ctx.before = place
        return {"map": floor}


class FindFrontiers(NodeSettings, BaseCanvasNode):
    node_type = "frontier_agent__frontiers"
    display_name = "Find frontiers"
    description = "Finds where the seen floor ends in the unknown: about one place for each metre."
    category = "skill"
    input_ports = [MAP]
    output_ports = [FRONTIERS]
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("shortest_m", "number", "Shortest frontier (m)", 0.4, 0, 5)]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        from scipy import ndimage

        from .kernels import edge_of_the_seen

        floor = inputs["map"]
        edge = edge_of_the_seen(floor["cells"], floor["clearance_m"], _FRONTIER_CLEARANCE_M)
        if not len(edge):
            return {"frontiers": no_places()}
        # At half the resolution it is quicker, and a gap of one cell does not split a frontier.
        rows, columns = ((edge - edge.min(axis=0)) // 2).T
        mask = np.zeros((rows.max() + 1, columns.max() + 1), bool)
        mask[rows, columns] = True
        labels = ndimage.label(mask, np.ones((3, 3)))[0][rows, columns]
        is_long = np.bincount(labels)[labels] * CELL_M >= self.setting("shortest_m")
        places = in_metres(floor, edge[is_long] + 0.5)
        # The middle cell of each frontier in each tile.
        tiles = np.floor(places / _FRONTIER_TILE_M) @ (1e3, 1) + 1e6 * labels[is_long]
        order = np.argsort(tiles, kind="stable")
        _, first, count = np.unique(tiles[order], return_index=True, return_counts=True)
        return {"frontiers": places[order[first + count // 2]]}


def _are_alike(one: Place, other: Place, apart_m: float, turn_rad: float) -> bool:
    return (
        math.hypot(one["x"] - other["x"], one["y"] - other["y"]) < apart_m
        and abs(math.remainder(one["heading_rad"] - other["heading_rad"], math.tau)) < turn_rad
        and abs(one["tilt_rad"] - other["tilt_rad"]) < turn_rad
    )


def _covering(old: Map | None, low: np.ndarray, high: np.ndarray) -> Map:
    """Return the map, or a larger copy if the box from `low` to `high` comes near its edge."""
    if old is not None:
        end = in_metres(old, np.array(old["cells"].shape))
        if (low - old["origin"]).min() > _MARGIN_M / 2 and (end - high).min() > _MARGIN_M / 2:
            return old
    low, high = np.floor(low - _MARGIN_M), np.ceil(high + _MARGIN_M)
    if old is not None:
        low, high = np.minimum(low, old["origin"]), np.maximum(high, end)
    if (high - low).max() > _MOST_SIDE_M:
        raise InputError(
            f"the map would be {(high - low).max():.0f} m wide, and the most is {_MOST_SIDE_M}. "
            "Check that 'gps' and 'depth_range' are in metres."
        )
    shape = np.rint((high - low) / CELL_M).astype(int)
    new = Map(
        cells=np.zeros(shape, np.uint8),
        clearance_m=np.full(shape, np.inf, np.float32),
        bumps=np.zeros(shape, np.uint16),
        origin=low,
    )
    if old is not None:
        i, j = np.rint(in_cells(new, old["origin"])).astype(int)
        window = np.s_[i : i + old["cells"].shape[0], j : j + old["cells"].shape[1]]
        for layer in ("cells", "clearance_m", "bumps"):
            new[layer][window] = old[layer]
    return new


def _note_move(floor: Map, before: Place, now: Place, body: dict[str, float]) -> None:
    """Learn from the last action what depth cannot show: where the body fits, and where not."""
    if not _are_alike(before, now, math.inf, 1e-3):
        return
    start, here = position_of(before), position_of(now)
    rows, columns = in_cells(floor, np.linspace(start, here, 12)).astype(int).T
    clearance_m = floor["clearance_m"]
    clearance_m[rows, columns] = np.maximum(clearance_m[rows, columns], body["radius_m"] + CELL_M)
    # It did not turn, so it stepped. A short step met something too low or too near to be seen.
    ahead = np.array([math.cos(now["heading_rad"]), math.sin(now["heading_rad"])])
    if (here - start) @ ahead < 0.9 * body["step_m"]:
        x, y = in_cells(floor, here + _BUMP_AHEAD_M * ahead)
        rows, columns = np.mgrid[-2:3, -2:3] + np.array([x, y], int)[:, None, None]
        is_hit = np.hypot(rows + 0.5 - x, columns + 0.5 - y) * CELL_M <= _BUMP_RADIUS_M
        floor["bumps"][rows[is_hit], columns[is_hit]] += 1


def _numbers(inputs: dict[str, Any], port: str, count: int) -> tuple[float, ...]:
    try:
        numbers = tuple(np.asarray(inputs[port], float).ravel().tolist())
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"input '{port}' is {inputs[port]!r:.80}; wire the env's '{port}', which is "
            f"{'one finite number' if count == 1 else f'{count} finite numbers'}."
        )
    return numbers


def _scaled_depth(value: Any, lens: dict[str, float]) -> np.ndarray:
    size = lens["height"], lens["width"]
    if np.shape(value) not in (size, (*size, 1)):
        raise InputError(
            f"input 'depth' has the shape {np.shape(value)}, and 'depth_intrinsics' describe "
            f"{size}. Wire both from the env's observe node."
        )
    depth = np.ascontiguousarray(value, np.float32).reshape(np.shape(value)[:2])
    if depth.max() > 1:
        raise InputError(
            f"input 'depth' reaches {depth.max():.3g}. Wire depth as the benchmark gives it, from "
            "0 to 1 over 'depth_range', and not in metres."
        )
    return depth
