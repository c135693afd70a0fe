"""Viewers of paths and point clouds."""

from __future__ import annotations

from typing import Any

from ...graph.display import to_plain
from ..context import Context
from ..declarations import ConfigField, NodeUIConfig, PortDef
from ..settings import NodeSettings
from .viewers import Viewer

_PLANES = {"XZ": [0, 2], "XY": [0, 1], "YZ": [1, 2]}


def _position(pose: Any) -> list[float]:
    """The position of a POSE, a 4 x 4 matrix or a bare vector."""
    given = pose["position"] if isinstance(pose, dict) else pose
    # The usual case skips NumPy, since this runs at every firing, watched or not.
    if type(given) is list and len(given) == 3 and type(given[0]) is float:
        return list(map(float, given))
    import numpy as np

    array = np.asarray(given, dtype=float)
    x, y, z = (array[:3, 3] if array.ndim == 2 else array[:3]).tolist()
    return [x, y, z]


def _read_points(source: Any, max_points: int) -> Any:
    """N x 3 or N x 6 rows, from an array or an .npz file, thinned evenly."""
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
    """`path` moved, turned and scaled to fit `truth` best, since odometry has its own frame."""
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

    def keep(self, received: dict[str, Any], ctx: Context) -> dict[str, Any]:
        tracks = ctx.tracks = ctx.tracks or {"pose": [], "gt_pose": []}
        for port in tracks.keys() & received.keys():
            tracks[port].append(_position(received[port]))
        so_far = [(track, len(track)) for track in tracks.values()]
        return {"tracks": so_far, "map_handle": received.get("map_handle")}

    def fields(self, kept: dict[str, Any]) -> dict[str, Any]:
        import numpy as np

        path, truth = (np.array(track[:length]).reshape(-1, 3) for track, length in kept["tracks"])
        if str(self.setting("align")).lower() in ("on", "true") and len(path) == len(truth) > 2:
            path = _aligned(path, truth)
        axes = self.setting("axes")
        if axes == "auto":
            # Y comes first, so that a tie, as on a straight path, gives the floor.
            flattest = np.argmin(path.std(axis=0)[[1, 2, 0]]) if len(path) else 0
            axes = ("XZ", "XY", "YZ")[flattest]
        layers = {"path": path, "gt_path": truth, "map": kept["map_handle"] or path[:0]}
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

    def fields(self, kept: dict[str, Any]) -> dict[str, Any]:
        fields = to_plain({k: v for k, v in kept.items() if k != "cloud"})
        if "cloud" in kept:
            cloud = _read_points(kept["cloud"], self.setting("max_points"))
            fields["cloud"] = cloud.round(3).tolist()
        return {**fields, "point_size": self.setting("point_size")}
