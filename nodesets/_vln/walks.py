"""Reads a predictions file of R2R-CE or RxR-CE, in the form that either leaderboard takes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agentcanvas_flows.nodes import InputError

from . import files
from .episode import Point
from .names import as_id
from .predictions import PATH_KEYS, Gathered, by_plain_key, first_field, is_prediction
from .records import point

MAX_POSITIONS = 20_000
_ID_KEYS = ("instruction_id", "episode_id")


class PredictedWalk(NamedTuple):
    file: Path
    # As the file has it: an episode's id, or else an instruction's.
    stated_id: str
    is_instruction_id: bool
    positions: list[Point]
    # None where the file does not say.
    stopped: bool | None
    # Those by which the run changed the task, as `export` wrote them, each as name=value.
    settings: tuple[str, ...] = ()


def read_walks(gathered: Gathered) -> list[PredictedWalk]:
    return [walk for each in gathered.records for walk in _walks(*each)]


def has_walks(record: dict[str, Any]) -> bool:
    """Say whether the record is meant as a walk, or as an object of walks by episode."""
    steps = (value[0] for value in record.values() if isinstance(value, list) and value)
    return is_prediction(record) or any(
        isinstance(step, list) or (isinstance(step, dict) and "position" in by_plain_key(step))
        for step in steps
    )


def _walks(path: Path, number: int, record: Any) -> Iterator[PredictedWalk]:
    """One record with an id and a path, or an object from episode ids to their steps."""
    place = f"{path}: prediction {number}"
    if not isinstance(record, dict):
        raise InputError(f"{place} is {record!r:.60}; use an object with instruction_id and path.")
    fields = by_plain_key(record)
    if fields.keys().isdisjoint((*_ID_KEYS, *PATH_KEYS)):
        for episode_id, steps in record.items():
            with files.fields_of(f"{path}: episode {episode_id:.60}"):
                walked = _read_steps(steps, None)
                yield PredictedWalk(path, as_id(episode_id), False, *walked, _settings(steps[-1]))
        return
    with files.fields_of(place):
        stated_id = as_id(first_field(fields, _ID_KEYS, place))
    with files.fields_of(f"{place} ({stated_id:.60})"):
        walked = _read_steps(first_field(fields, PATH_KEYS, place), fields.get("stop"))
    yield PredictedWalk(path, stated_id, "instruction_id" in fields, *walked, _settings(record))


def _settings(holder: Any) -> tuple[str, ...]:
    given = holder.get("settings") if isinstance(holder, dict) else None
    pairs = list(given.items())[:20] if isinstance(given, dict) else []
    return tuple(f"{name:.30}={value!s:.80}" for name, value in pairs)


def _read_steps(steps: Any, stopped: Any) -> tuple[list[Point], bool | None]:
    if not (isinstance(steps, list) and 0 < len(steps) <= MAX_POSITIONS):
        raise ValueError(f"a walk is a list of 1 to {MAX_POSITIONS:,} steps")
    fields = [by_plain_key(s) if isinstance(s, dict) else {"position": s} for s in steps]
    if not all(isinstance(step["position"], list) for step in fields):
        raise ValueError("a position is a list of x, y and z")
    positions = [point(step["position"]) for step in fields]
    stops = [_flag(step.get("stop")) for step in fields]
    if True in stops and len(set(positions[stops.index(True) :])) > 1:
        raise ValueError(f"the agent moves on after its STOP at step {stops.index(True) + 1}")
    said = [flag for flag in (*stops, _flag(stopped)) if flag is not None]
    return positions, any(said) if said else None


def _flag(value: Any) -> bool | None:
    text = str(value).strip().lower()
    if value is not None and text not in ("true", "false", "1", "0", "1.0", "0.0"):
        raise ValueError(f"stop is {value!r:.60}, not true or false")
    return None if value is None else text in ("true", "1", "1.0")
