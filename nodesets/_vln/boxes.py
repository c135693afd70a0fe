"""REVERIE's object boxes, which tell from where each target can be seen."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import InputError

from . import files
from .datasets import DATASETS
from .episode import Episode
from .graph import viewpoints_of
from .layouts import box_files
from .names import as_id

SOURCE = DATASETS["reverie"].source


def missing_boxes(split: str, data: Path | None, listing: list[Path]) -> list[str]:
    return [] if box_files(split, listing) else [files.missing("The BBox folder", data, SOURCE)]


def boxes_of_scans(split: str, scans: Collection[str], listing: list[Path]) -> list[Path]:
    """The files to read for these scans, provided that `missing_boxes` names nothing."""
    paths = box_files(split, listing)
    if _is_merged(paths[0]):
        return [files.only(paths)]
    copies: dict[str, list[Path]] = {}
    for path in paths:
        if files.stem(path).rpartition("_")[0] in scans:
            copies.setdefault(files.stem(path), []).append(path)
    # The official folder has a file for each viewpoint, even for one that sees no object.
    # A stop at a viewpoint whose file was lost would never count as a success.
    names = (f"{scan}_{v}" for scan in sorted(scans) for v in viewpoints_of(scan, listing))
    absent = [name for name in names if name not in copies]
    if absent:
        raise InputError(
            f"{paths[0].parent} lacks the files of {len(absent):,} viewpoints, such as "
            f"{absent[0]}.json. Get them all from {SOURCE}. "
            "For a viewpoint that sees no object, the file may hold just {}."
        )
    return [files.only(same_name) for same_name in copies.values()]


def read_boxes(path: Path) -> dict[str, Any]:
    """The file's entries, by `<scan>_<viewpoint>`."""
    content = files.read_values(path)[0]
    return content if _is_merged(path) else {files.stem(path): content}


def with_visibility(episodes: list[Episode], paths: list[Path]) -> list[Episode]:
    seen_from: dict[tuple[str, str | None], set[str]] = {}
    for path in paths:
        with files.fields_of(f"{path}: an object"):
            for key, boxes in read_boxes(path).items():
                scan, _, viewpoint = key.rpartition("_")
                for object_id, box in boxes.get(viewpoint, boxes).items():
                    viewpoints = seen_from.setdefault((scan, as_id(object_id)), set())
                    if box["visible_pos"]:
                        viewpoints.add(viewpoint)
    # Without its boxes an episode would fail whatever the agent did.
    lost = [e for e in episodes if e.scorable and (e.scan, e.object_id) not in seen_from]
    if lost:
        raise InputError(
            f"The BBox files lack the targets of {len(lost):,} episodes, in scans "
            f"{', '.join(sorted({episode.scan for episode in lost}))}. "
            f"Get them all from {SOURCE}."
        )
    return [
        replace(e, visible_from=tuple(sorted(seen_from.get((e.scan, e.object_id), ()))))
        for e in episodes
    ]


def _is_merged(path: Path) -> bool:
    return files.stem(path).lower().startswith("bbox")
