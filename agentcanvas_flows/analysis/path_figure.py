"""An episode's path from above, beside its reference path."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from .stored_episode import StoredEpisode, recorded_trajectory

FORMATS = (".pdf", ".svg", ".png")
_WALKED, _REFERENCE = "#0072b2", "#e69f00"


@dataclass
class Paths:
    """Rows of x and y in metres, as seen from above. Either may be empty."""

    walked: np.ndarray
    reference: np.ndarray
    title: str

    @classmethod
    def of(cls, episode: StoredEpisode, env_nodeset: str, outcome: str) -> Paths:
        recorded = recorded_trajectory(episode)
        walked = recorded.get("positions") or _logged_positions(episode, env_nodeset)
        reference = recorded.get("reference_path") or episode.content.get("reference_path")
        instruction = textwrap.shorten(episode.instruction, 150, placeholder="...")
        title = f"Episode {episode.episode_index}: {outcome}\n{textwrap.fill(instruction, 60)}"
        return cls(_from_above(walked), _from_above(reference), title.strip())


def _logged_positions(episode: StoredEpisode, env_nodeset: str) -> list[Any]:
    """Only the env's poses are where the agent was. Another node's may be an estimate."""
    poses: list[Any] = []
    with suppress(InputError):
        for firing in (f for f in episode.firings if f.node_type.startswith(f"{env_nodeset}__")):
            ports = (port for port, kind in firing.port_wire_types.items() if kind == "POSE")
            poses += [firing.outputs[port] for port in ports if port in firing.outputs][:1]
    positions = [pose.get("position") for pose in poses if isinstance(pose, dict)]
    return [
        now for now, before in zip(positions, [None, *positions], strict=False) if now != before
    ]


def _from_above(positions: Any) -> np.ndarray:
    """In a POSE's frame y is up, and forward is -z."""
    with suppress(TypeError, ValueError):
        points = np.array(positions, dtype=float)
        if points.ndim == 2 and points.shape[1] == 3 and np.isfinite(points).all():
            return points[:, [0, 2]] * [1, -1]
    return np.empty((0, 2))


def _draw(paths: Paths) -> tuple[Any, Any, Any]:
    """The figure, and its artists for the walk and for its end."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.8, 4.8), layout="constrained")
    axes = figure.subplots()
    if len(paths.reference):
        axes.plot(*paths.reference.T, "--", color=_REFERENCE, linewidth=3, label="Reference")
        axes.plot(*paths.reference[-1], "*", color=_REFERENCE, markersize=16, label="Goal")
    (line,) = axes.plot(*paths.walked.T, color=_WALKED, linewidth=1.5, label="Agent")
    axes.plot(*paths.walked[0], "o", color=_WALKED, markerfacecolor="white", label="Start")
    (end,) = axes.plot(*paths.walked[-1], "s", color=_WALKED, label="End")
    axes.set(xlabel="x (m)", ylabel="-z (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.1)
    axes.grid(alpha=0.3)
    axes.set_title(paths.title, fontsize=9, parse_math=False)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=8, columnspacing=1)
    return figure, line, end


def path_figure(paths: Paths, suffix: str) -> bytes:
    import matplotlib

    file = io.BytesIO()
    # Conferences refuse the Type 3 fonts that are the default.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        _draw(paths)[0].savefig(file, format=suffix[1:], dpi=200)
    return file.getvalue()


def path_frames(paths: Paths, counts: list[int]) -> Iterator[np.ndarray]:
    """The figure with only the first so many positions of the walk."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure, line, end = _draw(paths)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine("none")
    for count in counts:
        line.set_data(*paths.walked[:count].T)
        end.set_data(*paths.walked[count - 1 : count].T)
        canvas.draw()
        yield np.array(canvas.buffer_rgba())[..., :3]
