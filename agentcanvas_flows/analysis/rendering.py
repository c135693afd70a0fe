"""A video of a stored episode, or a figure of its path."""

from __future__ import annotations

import io
import json
import math
import tempfile
import textwrap
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, repeat
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from pydantic import BaseModel

from ..errors import InputError, describe, suggest
from ..llm.call_record import PICTURE
from ..runs.executions import Execution, Picture
from ..runs.folder import RunFolder
from ..runs.log import read_firings
from ..runs.results import EpisodeResult
from ..runs.statistics import headline_of
from .stored_episode import StoredEpisode, recorded_trajectory

FORMATS = (".pdf", ".svg", ".png")
_WALKED, _REFERENCE, _FLOOR = "#0072b2", "#e69f00", "#d9dce1"
# A floor that is further above or below every point of the paths is another storey.
_STOREY_M = 1.6
_AROUND_M = 4.0
Item = TypeVar("Item")
# A longer episode shows every n-th frame. A GIF is made in memory.
MAX_FRAMES = {".mp4": 10_000, ".gif": 500}
_MAX_PATH_FRAMES = 300
_LEAST_SIDE, _MOST_SIDE = 320, 1920
_MOST_MAPS, _MOST_NOTES, _LINE_HEIGHT = 4, 8, 20
_LOGGED = "what was given to ctx.log"


@dataclass
class Shot:
    """One frame of a video: a port's pictures, and the latest of `ctx.log` by name."""

    step: int
    pictures: list[Picture]
    maps: dict[str, Picture] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)


@dataclass
class Paths:
    """Rows of x and y in metres, as seen from above. Either may be empty."""

    walked: np.ndarray
    reference: np.ndarray
    title: str
    # Polygons of such rows.
    floor: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, episode: StoredEpisode, env_nodeset: str, outcome: str) -> Paths:
        recorded = recorded_trajectory(episode)
        walked = recorded.get("positions") or _logged_positions(episode, env_nodeset)
        reference = recorded.get("reference_path") or episode.content.get("reference_path")
        instruction = textwrap.shorten(episode.instruction, 150, placeholder="...")
        title = f"Episode {episode.episode_index}: {outcome}\n{textwrap.fill(instruction, 60)}"
        floor = _floor_under([walked, reference], episode.floor_plan)
        return cls(_from_above(walked), _from_above(reference), title.strip(), floor)


def _floor_under(paths: list[Any], polygons: list[Any]) -> list[np.ndarray]:
    """Return the polygons, from above, without those of storeys that no path visits."""
    heights = [point[1] for path in paths if len(_from_above(path)) for point in path]
    low, high = min(heights, default=0) - _STOREY_M, max(heights, default=0) + _STOREY_M
    near = (each for each in polygons if any(low <= point[1] <= high for point in each))
    return [corners for corners in map(_from_above, near) if len(corners)]


def _logged_poses(episode: StoredEpisode, env_nodeset: str) -> list[tuple[int, Any]]:
    """Return the positions that the env gave, with their steps. Another node's may be estimates."""
    poses: list[tuple[int, Any]] = []
    with suppress(InputError):
        for firing in (f for f in episode.firings if f.node_type.startswith(f"{env_nodeset}__")):
            ports = (port for port, kind in firing.port_wire_types.items() if kind == "POSE")
            poses += [(firing.step, firing.outputs[p]) for p in ports if p in firing.outputs][:1]
    return [(step, pose.get("position")) for step, pose in poses if isinstance(pose, dict)]


def _logged_positions(episode: StoredEpisode, env_nodeset: str) -> list[Any]:
    return [place for place, _ in groupby(p for _, p in _logged_poses(episode, env_nodeset))]


def _from_above(positions: Any) -> np.ndarray:
    """Return rows of x and -z. In a POSE's frame y is up, and forward is -z."""
    with suppress(TypeError, ValueError):
        points = np.array(positions, dtype=float)
        if points.ndim == 2 and points.shape[1] == 3 and np.isfinite(points).all():
            return points[:, [0, 2]] * [1, -1]
    return np.empty((0, 2))


def _draw(paths: Paths) -> tuple[Any, Any, Any]:
    """Return the figure, and its artists for the walk and for its end."""
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.8, 4.8), layout="constrained")
    axes = figure.subplots()
    # Without edges, a seam would show between polygons. One of two corners is only a line.
    widths = [0.4 if len(corners) > 2 else 1.5 for corners in paths.floor]
    floor = PolyCollection(paths.floor, color=_FLOOR, linewidths=widths, zorder=0)
    # The view is that of the paths, which would be specks in a large building.
    axes.add_collection(floor, autolim=False)
    if len(paths.reference):
        axes.plot(*paths.reference.T, "--", color=_REFERENCE, linewidth=3, label="Reference")
        axes.plot(*paths.reference[-1], "*", color=_REFERENCE, markersize=16, label="Goal")
    (line,) = axes.plot(*paths.walked.T, color=_WALKED, linewidth=1.5, label="Agent")
    axes.plot(*paths.walked[0], "o", color=_WALKED, markerfacecolor="white", label="Start")
    (end,) = axes.plot(*paths.walked[-1], "s", color=_WALKED, label="End")
    axes.set(xlabel="x (m)", ylabel="-z (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.1)
    if paths.floor:
        points, corners = np.vstack([paths.walked, paths.reference]), np.vstack(paths.floor)
        around = np.array([points.min(axis=0) - _AROUND_M, points.max(axis=0) + _AROUND_M])
        axes.update_datalim(around.clip(corners.min(axis=0), corners.max(axis=0)))
        axes.margins(0.03)
    else:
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
    """Yield the figure with only the first so many positions of the walk."""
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


class Rendered(BaseModel):
    file: str
    # In words.
    shows: str
    warnings: list[str] = []


def render_episode(
    run: RunFolder, index: int, to: Path | None, port: str | None = None, fps: float = 4.0
) -> Rendered:
    """Make what the ending of `to` asks for. A video shows the frames of `port`, a NODE.PORT."""
    suffix = to.suffix.lower() if to else ".mp4"
    if suffix not in (*MAX_FRAMES, *FORMATS):
        raise InputError(
            f"--to {to}: end it in .mp4 or .gif for a video, or in .pdf, .svg or .png."
        )
    if not 0.1 <= fps <= 50:
        raise InputError(f"--fps {fps:g}: expected 0.1 to 50.")
    result = _result_of(run, index)
    warnings = [f"The episode failed: {result.error}"] if result.status == "error" else []
    execution = Execution(run.episode_dir(result.key))
    pictures, logged = ({}, []) if suffix in FORMATS else _logged_pictures(execution)
    if port is not None and port not in pictures:
        raise InputError(f"--port {port}: the log has no frames of it.{suggest(port, pictures)}")
    cameras = [name for name in pictures if not logged or name not in logged[-1].maps]
    if port or cameras:
        # The first of those that have the most frames: in a usual graph, what the agent saw.
        main = port or max(cameras, key=lambda name: len(pictures[name]))
        shots, shows = (
            _thinned(pictures[main], MAX_FRAMES[suffix], warnings),
            f"the frames of {main}",
        )
        if logged and not port:
            shots, shows = _beside(shots, logged), f"{shows}, and {_LOGGED}"
        content = _video(_frames(shots, (_tiled(shot.pictures) for shot in shots)), suffix, fps)
    elif logged:
        poses = _logged_poses(StoredEpisode(run, result), run.spec.env_nodeset)
        has_path = len(_from_above([position for _, position in poses])) > 0
        shots = _thinned(logged, _MAX_PATH_FRAMES if has_path else MAX_FRAMES[suffix], warnings)
        walk = _path_at(shots, _paths(run, result, True), poses) if has_path else repeat(None)
        shows = "its path from above, and " * has_path + _LOGGED
        content = _video(_frames(shots, walk), suffix, fps)
    else:
        paths = _paths(run, result, wants_video=suffix not in FORMATS)
        has_reference = len(paths.reference) > 0
        shows = "its path from above" + ", beside the reference path" * has_reference
        warnings += [] if has_reference else ["The env recorded no reference path."]
        if suffix in FORMATS:
            content = path_figure(paths, suffix)
        else:
            counts = _thinned(list(range(1, len(paths.walked) + 1)), _MAX_PATH_FRAMES, warnings)
            content = _video(path_frames(paths, counts), suffix, fps)
    file = run.export(to, f"{result.key}{suffix}", content)
    return Rendered(file=str(file), shows=shows, warnings=warnings)


def _result_of(run: RunFolder, index: int) -> EpisodeResult:
    keys = [episode.key for episode in run.spec.episodes if episode.episode_index == index]
    if not keys or (result := run.result(keys[0])) is None:
        raise InputError(f"Run {run.run_id} has not played an episode {index}.")
    return result


def _paths(run: RunFolder, result: EpisodeResult, wants_video: bool) -> Paths:
    name = headline_of(result.metrics) if result.status == "completed" else None
    outcome = f"{name} {result.metrics[name]:.3g}" if name else "unscored"
    outcome = outcome if result.status == "completed" else "failed"
    paths = Paths.of(StoredEpisode(run, result), run.spec.env_nodeset, outcome)
    if not len(paths.walked):
        frames = (
            "no frames and " * wants_video,
            " Frames are saved at --log-level full, from IMAGE ports. For a function agent, put "
            '@acf.observes("rgb") above it.' * wants_video,
        )
        raise InputError(
            f"Episode {result.episode_index} has {frames[0]}no path to draw.{frames[1]} A path "
            "needs an env with a POSE output, at --log-level values or full."
        )
    return paths


def _logged_pictures(execution: Execution) -> tuple[dict[str, list[Shot]], list[Shot]]:
    """Return each firing's pictures by NODE.PORT, and what `ctx.log` showed after each step."""
    found, steps, latest = defaultdict(list), {}, Shot(0, [])
    for firing in filter(None, read_firings(execution.log)):
        for item in (item for item in firing.inner_log if "shown" in item):
            name, value = f"{firing.node_id}.{item['key']}", item["value"]
            latest = steps[firing.step] = Shot(firing.step, [], {**latest.maps}, {**latest.notes})
            if item["shown"] != PICTURE:
                latest.notes[name] = value if isinstance(value, str) else json.dumps(value)
            elif file := execution.asset(value.get("path", "")):
                latest.maps[name] = file
                found[name].append(Shot(firing.step, [file]))
        for port, value in firing.outputs.items():
            items = value.get("items", [value]) if _is(value, "image_list") else [value]
            files = [execution.asset(item["path"]) for item in items if _is(item, "asset")]
            if any(files):
                found[f"{firing.node_id}.{port}"].append(
                    Shot(firing.step, list(filter(None, files)))
                )
    # Colour before depth.
    ports = sorted(found.items(), key=lambda entry: entry[1][0].pictures[0].suffix != ".jpg")
    return dict(ports), [shot for shot in steps.values() if shot.maps or shot.notes]


def _beside(shots: list[Shot], logged: list[Shot]) -> list[Shot]:
    """Return the shots, each with what had been logged by the end of its step."""
    steps, states = [shot.step for shot in logged], [Shot(0, []), *logged]
    return [
        replace(states[bisect_right(steps, shot.step)], step=shot.step, pictures=shot.pictures)
        for shot in shots
    ]


def _path_at(
    shots: list[Shot], paths: Paths, poses: list[tuple[int, Any]]
) -> Iterator[Image.Image]:
    """Yield the path as far as the first pose of each shot's step."""
    steps, positions = zip(*poses, strict=True)
    counts = [min(bisect_left(steps, shot.step) + 1, len(steps)) for shot in shots]
    return map(Image.fromarray, path_frames(replace(paths, walked=_from_above(positions)), counts))


def _is(value: Any, kind: str) -> bool:
    return isinstance(value, dict) and value.get("__type") == kind


def _thinned(frames: list[Item], most: int, warnings: list[str]) -> list[Item]:
    if (stride := math.ceil(len(frames) / most)) > 1:
        warnings.append(f"It has {len(frames):,} frames, so the video shows one in {stride}.")
    return frames[::-stride][::-1]


def _frames(shots: list[Shot], mains: Iterable[Image.Image | None]) -> Iterator[np.ndarray]:
    size = None
    # Each name keeps its place, though it may be logged only from some step on.
    maps = list(dict.fromkeys(name for shot in shots for name in shot.maps))[:_MOST_MAPS]
    notes = list(dict.fromkeys(name for shot in shots for name in shot.notes))[:_MOST_NOTES]
    for shot, main in zip(shots, mains, strict=False):
        picture = _annotated(main, shot, maps, notes) if maps or notes or not main else main
        if size is None:
            longest = max(picture.size)
            scale = min(math.ceil(_LEAST_SIDE / longest), _MOST_SIDE / longest)
            # H.264 needs even sides.
            width, height = (2 * math.ceil(side * scale / 2) for side in picture.size)
            size = width, height
        yield np.asarray(ImageOps.pad(picture, size))


def _annotated(
    main: Image.Image | None, shot: Shot, maps: list[str], notes: list[str]
) -> Image.Image:
    """Return the main picture with the shot's maps on its right, and its notes below."""
    panels = [main] if main else []
    side = max([_LEAST_SIDE, *(panel.height for panel in panels)]) if panels or maps else 0
    panels = [panel.resize((panel.width * side // panel.height, side)) for panel in panels]
    for name in maps:
        panel = _tiled([shot.maps[name]]) if name in shot.maps else Image.new("RGB", (1, 1))
        method = Image.Resampling.NEAREST if max(panel.size) < side else Image.Resampling.LANCZOS
        panels.append(ImageOps.pad(panel, (side, side), method))
    width = max(sum(panel.width for panel in panels), 2 * _LEAST_SIDE)
    sheet, left = Image.new("RGB", (width, side + _LINE_HEIGHT * (len(notes) + 2))), 0
    pen = ImageDraw.Draw(sheet)
    for panel, title in zip(panels, [""] * bool(main) + maps, strict=True):
        sheet.paste(panel, (left, 0))
        pen.text((left + 4, side + 2), title, font_size=14)
        left += panel.width
    lines = [f"step {shot.step}", *(f"{name}: {shot.notes.get(name, '')}" for name in notes)]
    for row, line in enumerate(lines, 1):
        pen.text((4, side + row * _LINE_HEIGHT), " ".join(line[:400].split()), font_size=14)
    return sheet


def _tiled(paths: list[Picture]) -> Image.Image:
    pictures = [Image.open(io.BytesIO(path.read_bytes())).convert("RGB") for path in paths]
    (width, height), columns = pictures[0].size, math.ceil(math.sqrt(len(pictures)))
    sheet = Image.new("RGB", (width * columns, height * math.ceil(len(pictures) / columns)))
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % columns * width, number // columns * height))
    return sheet


def _video(frames: Iterator[np.ndarray], suffix: str, fps: float) -> bytes:
    first = next(frames)
    if suffix == ".gif":
        file, others = io.BytesIO(), [Image.fromarray(frame) for frame in frames]
        options = {"save_all": True, "append_images": others, "duration": 1000 / fps, "loop": 0}
        Image.fromarray(first).save(file, "GIF", **options)
        return file.getvalue()
    import imageio_ffmpeg

    with tempfile.TemporaryDirectory() as folder:
        path, size = Path(folder) / "video.mp4", first.shape[1::-1]
        try:
            writing = imageio_ffmpeg.write_frames(
                path, size, fps=fps, quality=8, macro_block_size=2
            )
            with closing(writing):
                writing.send(None)
                writing.send(np.ascontiguousarray(first))
                for frame in frames:
                    writing.send(np.ascontiguousarray(frame))
        except RuntimeError as error:
            raise InputError(f"ffmpeg cannot be run ({describe(error)}). Use a .gif.") from None
        return path.read_bytes()
