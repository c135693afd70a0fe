"""An episode's stored trajectory, and the leaderboards' files that are made from them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import InputError

from . import files
from .datasets import DATASETS, Dataset
from .episode import Episode
from .metrics import without_repeats
from .names import chosen_id
from .records import point

FORMAT = 1
TRAJECTORY_FILE = "trajectory.json"


def save_trajectory(
    folder: Path | None,
    dataset: Dataset | str,
    episode: Episode,
    steps: Sequence[Any],
    object_id: str | int | None = None,
    positions: Sequence[Sequence[float]] = (),
    reference_path: Sequence[Sequence[float]] = (),
    settings: Mapping[str, Any] | None = None,
) -> None:
    """`steps` are [viewpoint, heading, elevation] or {position, heading, stop}, from the start.

    `positions` and `reference_path`, in Habitat's frame, are for drawing it. `settings` are those
    that changed the dataset's task. Without a folder, nothing is kept.
    """
    if folder is None:
        return
    name = str(dataset)
    record = {
        "format": FORMAT,
        # Generated episodes belong to no dataset.
        "dataset": DATASETS[name].name if name in DATASETS else name,
        "episode_id": episode.episode_id,
        "instruction_id": episode.instruction_id or episode.episode_id,
        "object_id": chosen_id(object_id),
        "steps": [_step(step) for step in steps],
        "positions": [list(map(float, each)) for each in positions],
        "reference_path": [list(map(float, each)) for each in reference_path],
        **({"settings": dict(settings)} if settings else {}),
    }
    (Path(folder) / TRAJECTORY_FILE).write_text(json.dumps(record), encoding="utf-8")


def stored_dataset(folder: Path) -> str | None:
    path = folder / TRAJECTORY_FILE
    return str(_load(path)["dataset"]) if path.is_file() else None


def submission(dataset: Dataset, folders: Sequence[Path], as_lines: bool = False) -> str:
    """The text of the leaderboard's file."""
    entries: dict[str, Any] = {}
    for folder in folders:
        path = folder / TRAJECTORY_FILE
        record = _load(path)
        with files.fields_of(str(path)):
            if record["dataset"] != dataset.name:
                raise InputError(f"{path} is of {record['dataset']}; export one dataset a run.")
            if record["episode_id"] in entries:
                raise InputError(f"Episode {record['episode_id']} was played more than once.")
            entries[record["episode_id"]] = _entry(dataset, record, as_lines)
    if dataset.name == "rxr_ce" or (as_lines and not dataset.continuous):
        return "".join(json.dumps(entry) + "\n" for entry in entries.values())
    return json.dumps(entries if dataset.continuous else list(entries.values())) + "\n"


def _load(path: Path) -> dict[str, Any]:
    record: dict[str, Any] = files.read_values(path)[0]
    with files.fields_of(str(path)):
        if record["format"] > FORMAT:
            raise InputError(f"{path} has format {record['format']}; upgrade agentcanvas-flows.")
        if not (record["dataset"] and record["steps"]):
            raise ValueError("it holds no trajectory")
    return record


def _step(step: Any) -> Any:
    if isinstance(step, dict):
        position, heading = point(step["position"]), files.number(step["heading"])
        return {"position": position, "heading": heading, "stop": bool(step["stop"])}
    viewpoint, heading, elevation = step
    return [str(viewpoint), files.number(heading), files.number(elevation)]


def _entry(dataset: Dataset, record: dict[str, Any], as_lines: bool) -> Any:
    steps = [_step(step) for step in record["steps"]]
    # So that whoever scores the file learns that the task was not the dataset's.
    changed = {"settings": record["settings"]} if record.get("settings") else {}
    if dataset.name == "r2r_ce":
        return [*steps[:-1], {**steps[-1], **changed}]
    if dataset.name == "rxr_ce":
        path = without_repeats([step["position"] for step in steps])
        # The format takes every end for a STOP, which would raise the score of this walk.
        unstopped = {} if steps[-1]["stop"] else {"stop": False}
        name = _whole(record["instruction_id"])
        return {"instruction_id": name, "path": path, **unstopped, **changed}
    if dataset.name == "rxr" and as_lines:
        viewpoints = without_repeats([step[0] for step in steps])
        return {"instruction_id": _whole(record["instruction_id"]), "path": viewpoints}
    if dataset.name == "ndh":
        return {"inst_idx": _whole(record["episode_id"]), "trajectory": steps}
    entry = {"instr_id": record["episode_id"], "trajectory": steps}
    if dataset.name == "reverie":
        entry["predObjId"] = _whole(record["object_id"])
    return entry


def _whole(text: str | None) -> int | str | None:
    """The leaderboards compare these ids with whole numbers."""
    return int(text) if text and text.isdecimal() and str(int(text)) == text else text
