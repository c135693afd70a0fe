"""Turns each dataset's records into episodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any, Dict

from .episode import Episode, Goal, Point
from .files import number
from .names import as_id

Record = Dict[str, Any]
_SCORED_R2R_INSTRUCTIONS = 3


def point(values: Any) -> Point:
    x, y, z = map(number, values)
    return (x, y, z)


def _texts(values: Any, field: str) -> tuple[str, ...]:
    if not (isinstance(values, list) and values and all(isinstance(v, str) for v in values)):
        raise ValueError(f"{field} must be a list of one or more texts")
    return tuple(values)


def _instructions(record: Record, prefix: str, limit: int | None, **more: Any) -> Iterator[Episode]:
    path = _texts(record["path"], "path")
    if "instr_id" in record and "instruction" in record:
        # NavGPT's files have a record for each instruction.
        texts, ids = _texts([record["instruction"]], "instruction"), [as_id(record["instr_id"])]
    else:
        texts = _texts(record["instructions"], "instructions")
        ids = [f"{prefix}_{position}" for position in range(len(texts))]
    kept = ids[:limit]
    for episode_id, text in zip(kept, texts):
        yield Episode(
            episode_id,
            as_id(record["scan"]),
            text,
            path,
            number(record["heading"]),
            path_id=as_id(record.get("path_id", prefix)),
            unscored_ids=tuple(ids[len(kept) :]),
            **more,
        )


def _r2r(record: Record, limit: int | None = _SCORED_R2R_INSTRUCTIONS) -> Iterator[Episode]:
    has_goal = len(record["path"]) > 1 or "distance" in record
    whole = "path_id" in record or "instr_id" not in record
    prefix = as_id(record["path_id"]) if whole else as_id(record["instr_id"]).rpartition("_")[0]
    return _instructions(record, prefix, limit, scorable=has_goal)


def _r4r(record: Record) -> Iterator[Episode]:
    return _r2r(record, limit=None)


def _reverie(record: Record) -> Iterator[Episode]:
    target = None if record.get("objId") is None else as_id(record["objId"])
    prefix = as_id(record["id"]) if "id" in record else f"{as_id(record['path_id'])}_{target}"
    return _instructions(record, prefix, None, object_id=target, scorable=target is not None)


def _rxr(record: Record) -> Iterator[Episode]:
    path, episode_id = _texts(record["path"], "path"), as_id(record["instruction_id"])
    yield Episode(
        episode_id,
        as_id(record["scan"]),
        record["instruction"].strip(),
        path,
        number(record["heading"]),
        scorable=len(path) > 1,
        path_id=as_id(record.get("path_id", episode_id)),
        language=record["language"].strip(),
        instruction_id=episode_id,
    )


def _ndh(record: Record) -> Iterator[Episode]:
    episode_id, has_goal = as_id(record["inst_idx"]), "planner_path" in record
    path: tuple[str, ...] = (as_id(record["start_pano"]["pano"]),)
    if has_goal:
        planner, player = (_texts(record[key], key) for key in ("planner_path", "player_path"))
        path = player if planner[-1] in player[1:] else planner
    dialog = tuple((str(turn["role"]), str(turn["message"])) for turn in record["dialog_history"])
    lines = [f"Find the room with: {record['target']}.", *(f"{r}: {text}" for r, text in dialog)]
    yield Episode(
        episode_id,
        as_id(record["scan"]),
        "\n".join(lines),
        path,
        number(record["start_pano"]["heading"]),
        scorable=has_goal,
        target=str(record["target"]),
        dialog=dialog,
        end_panos=_texts(record["end_panos"], "end_panos") if has_goal else (),
    )


def _continuous(record: Record) -> Iterator[Episode]:
    episode_id, instruction = as_id(record["episode_id"]), record["instruction"]
    x, y, z, w = map(number, record["start_rotation"])
    goals = tuple(
        Goal(point(goal["position"]), number(goal.get("radius") or 3))
        for goal in record.get("goals") or ()
    )
    yield Episode(
        episode_id,
        PurePosixPath(record["scene_id"]).stem,
        instruction["instruction_text"].strip(),
        scorable=bool(goals),
        path_id=str(record.get("trajectory_id") or ""),
        language=str(instruction.get("language") or ""),
        scene_id=record["scene_id"],
        instruction_id=as_id(instruction.get("instruction_id", episode_id)),
        start_position=point(record["start_position"]),
        start_rotation=(x, y, z, w),
        goals=goals,
        reference_path=tuple(map(point, record.get("reference_path") or ())),
    )


READERS: dict[str, Callable[[Record], Iterator[Episode]]] = {
    "r2r": _r2r,
    "r4r": _r4r,
    "rxr": _rxr,
    "reverie": _reverie,
    "ndh": _ndh,
    "r2r_ce": _continuous,
    "rxr_ce": _continuous,
}
