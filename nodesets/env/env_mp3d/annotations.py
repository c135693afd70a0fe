"""What is recorded about a scan's viewpoints: camera rotations, captions and objects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..._vln import files
from ..._vln.boxes import SOURCE, boxes_of_scans, missing_boxes, read_boxes
from ..._vln.graph import connectivity_file

SECTORS = 8
_NAVGPT = "the datasets of https://github.com/GengzeZhou/NavGPT"
# The folder and stem of NavGPT's files for a scan.
_CAPTIONS = ("observations_list_summarized", "{}")
_SUMMARIES = ("observations_summarized", "{}_summarized")
_OBJECTS = ("objects_list", "{}")


@dataclass(frozen=True)
class Texts:
    """Sector i is centred on the heading of 45i degrees."""

    summary: str
    captions: list[str]
    objects: list[list[dict[str, Any]]]


class Annotations:
    """Those of one scan. Each file is read when it is first needed."""

    def __init__(self, scan: str, data: Path | None) -> None:
        self.scan, self.data = scan, data
        self._listing: list[Path] | None = None
        self._contents: dict[object, Any] = {}

    def rotation(self, viewpoint: str) -> np.ndarray:
        """From the frame of the viewpoint's skybox to the world's."""
        if "poses" not in self._contents:
            records = files.read_records(connectivity_file(self.scan, self._files()))
            self._contents["poses"] = {record["image_id"]: record["pose"] for record in records}
        with files.fields_of(f"The pose of viewpoint {viewpoint} in scan {self.scan}"):
            return np.array(self._contents["poses"][viewpoint], float).reshape(4, 4)[:3, :3]

    def texts(self, viewpoint: str) -> Texts:
        summary, captions, objects = (
            self._entry(kind, viewpoint) for kind in (_SUMMARIES, _CAPTIONS, _OBJECTS)
        )
        with files.fields_of(f"The text of viewpoint {viewpoint} in scan {self.scan}"):
            if not len(captions) == len(objects) == SECTORS:
                raise ValueError(f"expected {SECTORS} captions and {SECTORS} lists of objects")
            sectors = [[_object(*item) for item in sector.items()] for sector in objects]
            return Texts(summary.strip(), [caption.strip() for caption in captions], sectors)

    def boxes(self, split: str, viewpoint: str) -> dict[str, dict[str, Any]]:
        """REVERIE's objects that can be seen from the viewpoint, by id."""
        if split not in self._contents:
            self._contents[split] = self._read_boxes(split)
        with files.fields_of(f"The BBox entry of viewpoint {viewpoint} in scan {self.scan}"):
            entry = self._contents[split].get(f"{self.scan}_{viewpoint}", {})
            return {
                object_id: {key: box[key] for key in ("name", "visible_pos", "bbox2d")}
                for object_id, box in entry.get(viewpoint, entry).items()
                if box["visible_pos"]
            }

    def _read_boxes(self, split: str) -> dict[str, Any]:
        files.refuse_missing(missing_boxes(split, self.data, self._files()))
        paths = boxes_of_scans(split, [self.scan], self._files())
        found = {key: entry for path in paths for key, entry in read_boxes(path).items()}
        own_boxes = {key: v for key, v in found.items() if key.startswith(f"{self.scan}_")}
        if not own_boxes:
            raise InputError(
                f"The BBox files have nothing on scan {self.scan}. Get them all from {SOURCE}."
            )
        return own_boxes

    def _entry(self, kind: tuple[str, str], viewpoint: str) -> Any:
        if kind not in self._contents:
            copies = _text_files(kind, self.scan, self._files())
            if not copies:
                files.refuse_missing(missing_texts([self.scan], self.data))
            self._contents[kind] = (copies[0], files.read_values(files.only(copies))[0])
        path, content = self._contents[kind]
        with files.fields_of(str(path)):
            return content[viewpoint]

    def _files(self) -> list[Path]:
        if self._listing is None:
            self._listing = files.json_files(self.data)
        return self._listing


def missing_texts(scans: Iterable[str], data: Path | None) -> list[str]:
    listing = files.json_files(data)
    return [
        files.missing(f"{folder}/{stem.format(scan)}.json", data, _NAVGPT)
        for scan in sorted(scans)
        for folder, stem in (_CAPTIONS, _SUMMARIES, _OBJECTS)
        if not _text_files((folder, stem), scan, listing)
    ]


def _text_files(kind: tuple[str, str], scan: str, listing: list[Path]) -> list[Path]:
    folder, stem = kind
    return [p for p in listing if p.parent.name == folder and files.stem(p) == stem.format(scan)]


def _object(name: str, place: dict[str, Any]) -> dict[str, Any]:
    # Several of a kind are told apart as "chair _1" and "chair _2".
    kind, mark, number = name.rpartition("_")
    return {
        "name": (kind if mark and number.isdecimal() else name).strip(),
        "heading_deg": files.number(place["heading"]),
        "distance_m": files.number(place["distance"]),
    }
