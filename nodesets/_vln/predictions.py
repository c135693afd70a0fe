"""Reads files and folders of predictions: flat as leaderboards take them, or nested as in DUET."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from agentcanvas_flows.nodes import InputError

from . import files
from .episode import Episode
from .names import as_id, chosen_id
from .score_messages import naming

_ID_KEYS = ("instr_id", "inst_idx", "instruction_id", "episode_id")
PATH_KEYS = ("trajectory", "path")
OBJECT_KEYS = ("predObjId", "pred_objid")


@dataclass(frozen=True)
class Prediction:
    file: Path
    episode_id: str
    viewpoints: list[str]
    object_id: str | None
    has_object_field: bool
    # The values of its further id fields.
    other_ids: tuple[str, ...] = ()


class Gathered(NamedTuple):
    # Each record with its file, and its number there.
    records: list[tuple[Path, int, Any]]
    warnings: list[str]


def gather(sources: Sequence[Path], is_prediction: Callable[[dict[str, Any]], bool]) -> Gathered:
    """Return the records of these files, folders and patterns such as `shard_*.json`.

    A folder's files without any prediction are left out. One that cannot be read is refused,
    since it could be an episode's.
    """
    found: list[tuple[Path, int, Any]] = []
    strays = []
    for source in (match for each in sources for match in _matches(each)):
        is_folder, before = source.is_dir(), len(found)
        for path in files.json_files(source, depth=0) if is_folder else [source]:
            records = files.read_records(path)
            if is_folder and not any(isinstance(r, dict) and is_prediction(r) for r in records):
                strays.append(path.name)
            else:
                found += [(path, number, record) for number, record in enumerate(records, 1)]
        if not any(record for _, _, record in found[before:]):
            advice = " Name the folder that has the .json or .jsonl files directly in it."
            raise InputError(f"{source} holds no predictions.{advice * is_folder}")
    return Gathered(found, naming(("Files without predictions", strays, "They are left out.")))


def _matches(source: Path) -> list[Path]:
    matches = [] if source.exists() else sorted(glob.glob(str(source)))  # noqa: PTH207
    return [Path(match) for match in matches] or [source]


def is_prediction(record: dict[str, Any]) -> bool:
    """Say whether the record is meant as a prediction, even if it is a faulty one."""
    fields = by_plain_key(record)
    has_path = any(isinstance(fields.get(key), list) for key in PATH_KEYS)
    return has_path or not fields.keys().isdisjoint(_ID_KEYS)


def read_predictions(gathered: Gathered) -> list[Prediction]:
    predictions = []
    for path, position, record in gathered.records:
        place = f"{path}: prediction {position}"
        if not isinstance(record, dict):
            raise InputError(
                f"{place} is {record!r:.60}; use an object with instr_id and trajectory."
            )
        fields = by_plain_key(record)
        with files.fields_of(place):
            episode_id = as_id(first_field(fields, _ID_KEYS, place))
            others = tuple(
                as_id(fields[k]) for k in _ID_KEYS if isinstance(fields.get(k), (int, str))
            )
        with files.fields_of(f"{place} ({episode_id:.60})"):
            viewpoints = _flattened(first_field(fields, PATH_KEYS, place))
            objects = [fields[key.lower()] for key in OBJECT_KEYS if key.lower() in fields]
            chosen = next(filter(None, map(chosen_id, objects)), None)
        predictions.append(Prediction(path, episode_id, viewpoints, chosen, bool(objects), others))
    return predictions


def with_known_id(prediction: Prediction, dataset: str, known: Mapping[str, Episode]) -> Prediction:
    """Under the split's id for it, where a code base has written an id of its own."""
    stated = prediction.episode_id
    # NaviLLM writes r2r_<id> and cvdn_<row>_<inst_idx>; HAMT <path_id>_<instruction_id> for RxR.
    bare = re.sub(rf"^({dataset}|cvdn)_", "", stated, flags=re.IGNORECASE)
    first, _, last = bare.rpartition("_")
    has_row = dataset == "ndh" and bare != stated
    has_path = dataset == "rxr" and last in known and known[last].path_id == first
    guesses = (stated, *prediction.other_ids, bare, *([last] if has_row or has_path else []))
    return replace(prediction, episode_id=next((g for g in guesses if g in known), stated))


def by_plain_key(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items()}


def first_field(fields: dict[str, Any], keys: tuple[str, ...], place: str) -> Any:
    for key in keys:
        if key in fields:
            return fields[key]
    raise InputError(f"{place} has no {' or '.join(keys[:2])}. Add it.")


def _flattened(trajectory: Any) -> list[str]:
    if not isinstance(trajectory, list):
        raise ValueError("trajectory must be a list")
    viewpoints = []
    for step in trajectory:
        items = step if isinstance(step, list) else [step]
        if len(items) > 1 and all(_is_angle(item) for item in items[1:]):
            items = items[:1]
        if not all(isinstance(item, str) for item in items):
            raise ValueError(
                f"step {step!r:.80} is neither [viewpoint, heading, elevation] nor viewpoints"
            )
        viewpoints += [item.strip() for item in items]
    return viewpoints


def _is_angle(item: Any) -> bool:
    if not isinstance(item, str):
        return item is None or isinstance(item, (int, float))
    # Some writers quote numbers. A viewpoint's 32 hexadecimal digits can look like one too.
    try:
        float(item)
    except ValueError:
        return False
    return len(item) < 32
