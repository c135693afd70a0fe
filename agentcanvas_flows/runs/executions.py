"""Finding the folder of one execution, a single run or an episode, by its id."""

from __future__ import annotations

import heapq
import os
import re
from dataclasses import dataclass
from pathlib import Path

from .archive import FRAMES_FILE, Archive, ArchivedFile
from .folder import newest_first

_EPISODE_ID = re.compile(r"(.+)_(ep\d+(?:_\d+)?)")
MEDIA_TYPES = {".jpg": "image/jpeg", ".png": "image/png", ".gif": "image/gif"}
# Releases up to 0.2 kept each picture in a file of its own.
Picture = ArchivedFile | Path


@dataclass(frozen=True)
class Execution:
    folder: Path

    @property
    def source(self) -> str:
        return "eval" if self.folder.parent.name == "episodes" else "canvas"

    @property
    def id(self) -> str:
        name = self.folder.name
        return f"{self.folder.parents[1].name}_{name}" if self.source == "eval" else name

    @property
    def log(self) -> Path:
        return self.folder / "log.jsonl"

    @property
    def graph(self) -> Path:
        return (self.folder.parents[1] if self.source == "eval" else self.folder) / "graph.json"

    @property
    def frames(self) -> Archive:
        return Archive.of(self.folder / FRAMES_FILE)

    def asset(self, relative: str) -> Picture | None:
        """Return a picture that the log names, if this folder has it."""
        if not relative.endswith(tuple(MEDIA_TYPES)):
            return None
        if relative in (frames := self.frames).places:
            return ArchivedFile(frames, relative)
        path = (self.folder / relative.replace("\0", "")).resolve()
        inside = path.is_relative_to(self.folder.resolve())
        return path if inside and path.suffix in MEDIA_TYPES and os.path.isfile(path) else None  # noqa: PTH113


def find_execution(out: Path, execution_id: str) -> Execution | None:
    if not re.fullmatch(r"\w[\w.-]{0,200}", execution_id):
        return None
    places = [out / "runs" / execution_id]
    if episode := _EPISODE_ID.fullmatch(execution_id):
        places.append(out / "eval_runs" / episode[1] / "episodes" / episode[2])
    return next((Execution(place) for place in places if place.is_dir()), None)


def recent_executions(out: Path, count: int) -> list[Execution]:
    """Return the executions that have a log, newest first."""
    logs = list(out.glob("runs/*/log.jsonl"))
    singles = len(logs)
    for run in newest_first(out.glob("eval_runs/*")):
        if len(logs) - singles < count:
            logs += run.glob("episodes/*/log.jsonl")
    newest = heapq.nlargest(count, logs, key=lambda log: log.stat().st_mtime)
    return [Execution(log.parent) for log in newest]
