"""Nodes that show what they receive. They encode nothing unless somebody is watching."""

from __future__ import annotations

import json
import logging
from functools import partial
from typing import Any

from pydantic import JsonValue

from ...errors import describe
from ...graph.display import serialize_for_display, to_plain
from ..base import BaseCanvasNode
from ..context import Context
from ..declarations import ConfigField, DisplayField, NodeUIConfig, PortDef, configured_ports
from ..settings import NodeSettings

logger = logging.getLogger(__name__)
_PLANES = {"XZ": [0, 2], "XY": [0, 1], "YZ": [1, 2]}


class Viewer(BaseCanvasNode):
    category = "viewer"

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if ctx._executor.watched:
            received = {port: value for port, value in inputs.items() if value is not None}
            if received:
                try:
                    render = partial(self._render, self.keep(received, ctx))
                except Exception as error:  # noqa: BLE001 - a run ends the same way, watched or not
                    render = partial(self._fault, describe(error))
                ctx._executor.publish_view(self.node_id, render)
        return {}

    def _render(self, kept: Any) -> dict[str, JsonValue]:
        try:
            return self.fields(kept)
        except Exception as error:  # noqa: BLE001 - as above
            return self._fault(describe(error))

    def _fault(self, cause: str) -> dict[str, JsonValue]:
        logger.warning("Viewer '%s' cannot show its input: %s", self.node_id, cause)
        return {"error": cause}

    def keep(self, received: dict[str, Any], ctx: Context) -> object:
        """Return what `fields` needs. This runs at every firing, so it must be cheap."""
        return received

    def fields(self, kept: Any) -> dict[str, JsonValue]:
        """Return the `fields` of a viewer_data event. This may run later, on another thread."""
        return to_plain(kept)


class _ScrollingViewer(Viewer):
    def keep(self, received: dict[str, Any], ctx: Context) -> object:
        # A history only grows, so its length stands for a copy of it.
        shown = ctx.shown = ctx.shown or []
        shown.extend(map(to_plain, received.values()))
        return shown, len(shown)

    def fields(self, kept: Any) -> dict[str, JsonValue]:
        shown, length = kept
        return {self.input_ports[0].name: shown[:length]}


def _displays(port: str, display_type: str, accumulate: bool = False) -> NodeUIConfig:
    shown = DisplayField(port, display_type, data_key=port, accumulate=accumulate)
    return NodeUIConfig(layout="viewer", display_fields=[shown])


class TextViewer(Viewer):
    node_type = "textViewer"
    description = "Shows the latest text."
    input_ports = [PortDef("text", "TEXT", optional=True)]
    ui_config = _displays("text", "text_viewer")


class TextScroll(_ScrollingViewer):
    node_type = "textScroll"
    description = "Shows all texts so far."
    input_ports = [PortDef("text", "TEXT", optional=True)]
    ui_config = _displays("text", "log_list", accumulate=True)


class ActionLog(_ScrollingViewer):
    node_type = "actionLog"
    description = "Shows all actions so far."
    input_ports = [PortDef("action", "ANY", optional=True)]
    ui_config = _displays("action", "log_list", accumulate=True)


class MetricsViewer(Viewer):
    node_type = "metrics"
    description = "Shows a dict of numbers. It has no part in scoring."
    input_ports = [PortDef("metrics", "ANY", optional=True)]
    ui_config = _displays("metrics", "metric_table")

    def fields(self, kept: Any) -> dict[str, JsonValue]:
        try:
            return to_plain({"metrics": json.loads(kept["metrics"])})
        except (KeyError, TypeError, ValueError):
            return to_plain(kept)


class ImageViewer(Viewer):
    node_type = "imageViewer"
    description = "Shows images and depth in a grid."
    ui_config = NodeUIConfig(
        layout="imageGrid",
        config_fields=[
            ConfigField("rows", "number", "Rows", 1, min=1),
            ConfigField("cols", "number", "Columns", 1, min=1),
            ConfigField("ports", "port_list", "Inputs"),
        ],
    )

    @classmethod
    def _resolve_ports(cls, config: dict[str, Any]) -> tuple[list[PortDef], list[PortDef]]:
        return configured_ports(config, "IMAGE"), []

    def fields(self, kept: Any) -> dict[str, JsonValue]:
        types = {port.name: port.wire_type for port in self._resolve_ports(self.config)[0]}
        return {
            port: serialize_for_display(types.get(port, "IMAGE"), value, "JPEG")
            for port, value in kept.items()
        }


def _position(pose: Any) -> list[float]:
    """Return the position of a POSE, a 4 x 4 matrix or a bare vector."""
    given = pose["position"] if isinstance(pose, dict) else pose
    # The usual case skips NumPy, since this runs at every firing, watched or not.
    if type(given) is list and len(given) == 3 and type(given[0]) is float:
        return list(map(float, given))
    import numpy as np

    array = np.asarray(given, dtype=float)
    x, y, z = (array[:3, 3] if array.ndim == 2 else array[:3]).tolist()
    return [x, y, z]


def _read_points(source: Any, max_points: int) -> Any:
    """Return N x 3 or N x 6 rows, from an array or an .npz file, thinned evenly."""
    import numpy as np

    if isinstance(source, str):
        with np.load(source, allow_pickle=False) as archive:
            name = next((n for n in ("points", "xyz") if n in archive), archive.files[0])
            columns = [archive[name], *(archive[n] for n in ("colors", "rgb") if n in archive)]
            source = np.hstack(columns[:2])
    points = np.atleast_2d(np.asarray(source, dtype=float))
    points = points[np.isfinite(points).all(axis=1)] if points.size else np.empty((0, 3))
    return points[:: max(1, -(-len(points) // max_points))]


def _aligned(path: Any, truth: Any) -> Any:
    """Return `path` moved, turned and scaled to fit `truth`: odometry has its own frame."""
    import numpy as np

    centred, target = path - path.mean(axis=0), truth - truth.mean(axis=0)
    left, spread, right = np.linalg.svd(centred.T @ target)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    scale = (spread * signs).sum() / ((centred**2).sum() or 1)
    return scale * centred @ (left * signs) @ right + truth.mean(axis=0)


class TrajectoryViewer(NodeSettings, Viewer):
    node_type = "trajectoryViewer"
    description = "Shows the path so far from above, beside the true one."
    input_ports = [
        PortDef("pose", "POSE", optional=True),
        PortDef("gt_pose", "ANY", optional=True),
        PortDef("map_handle", "TEXT", optional=True),
    ]
    ui_config = NodeUIConfig(
        layout="viewer",
        config_fields=[
            ConfigField("axes", "select", "Plane", "XZ", options=[*_PLANES, "auto"]),
            ConfigField("align", "text", "Fit to the true path (on or off)", "on"),
            ConfigField("max_points", "number", "Most points", 5000, min=1),
        ],
    )

    def keep(self, received: dict[str, Any], ctx: Context) -> object:
        tracks = ctx.tracks = ctx.tracks or {"pose": [], "gt_pose": []}
        for port in tracks.keys() & received.keys():
            tracks[port].append(_position(received[port]))
        return [(track, len(track)) for track in tracks.values()], received.get("map_handle")

    def fields(self, kept: Any) -> dict[str, JsonValue]:
        import numpy as np

        tracks, map_handle = kept
        path, truth = (np.array(track[:length]).reshape(-1, 3) for track, length in tracks)
        if str(self.setting("align")).lower() in ("on", "true") and len(path) == len(truth) > 2:
            path = _aligned(path, truth)
        axes = self.setting("axes")
        if axes == "auto":
            # Y comes first, so that a tie, as on a straight path, gives the floor.
            flattest = np.argmin(path.std(axis=0)[[1, 2, 0]]) if len(path) else 0
            axes = ("XZ", "XY", "YZ")[flattest]
        layers = {"path": path, "gt_path": truth, "map": map_handle or path[:0]}
        limit = self.setting("max_points")
        return {"axes": axes} | {
            name: _read_points(points, limit)[:, _PLANES[axes]].round(3).tolist()
            for name, points in layers.items()
        }


class PointCloudViewer(NodeSettings, Viewer):
    node_type = "pointCloudViewer"
    description = "Shows a point cloud and the cameras that saw it."
    input_ports = [
        PortDef("cloud", "ANY", optional=True),
        PortDef("camera_poses", "ANY", optional=True),
    ]
    ui_config = NodeUIConfig(
        layout="viewer",
        config_fields=[
            ConfigField("max_points", "number", "Most points", 30000, min=1),
            ConfigField("point_size", "number", "Point size", min=0),
        ],
    )

    def fields(self, kept: Any) -> dict[str, JsonValue]:
        fields = to_plain({k: v for k, v in kept.items() if k != "cloud"})
        if "cloud" in kept:
            cloud = _read_points(kept["cloud"], self.setting("max_points"))
            fields["cloud"] = cloud.round(3).tolist()
        return {**fields, "point_size": self.setting("point_size")}
