"""Reads a split's episodes from habitat-lab's files, in the order of those files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..._vln.files import fields_of, number, read_values
from ..._vln.names import as_id
from .datasets import OBJECTNAV, OVON, POINTNAV, Dataset
from .episode import Episode, Goal

MAX_COORDINATE_M = 1e5
_SCENES_PREFIX = "data/scene_datasets/"
_CATEGORY_IDS, _GOALS = "category_to_task_category_id", "goals_by_category"
_CHILDREN = "children_object_categories"
# The first folder of a scene's id, in the datasets that are known.
_SCENE_FOLDERS = ("hm3d", "hm3d_v0.2", "mp3d", "gibson")


def read_episodes(dataset: Dataset, files: Sequence[Path]) -> tuple[Episode, ...]:
    """`files` are the split's top file, and then those of its scenes."""
    top = _File(dataset, files[0], None)
    episodes = list(top.episodes())
    for path in files[1:]:
        episodes += _File(dataset, path, top).episodes()
    if not episodes:
        raise InputError(
            f"{files[0]} has no episodes, and neither has a folder 'content' beside it. Unpack "
            "the whole download."
        )
    return tuple(episodes)


class _File:
    """One file of a split. The tables of the top file hold for the others too."""

    def __init__(self, dataset: Dataset, path: Path, top: _File | None) -> None:
        self._dataset, self._path = dataset, path
        content, *more = read_values(path)
        with fields_of(str(path)):
            if more or not isinstance(content, dict) or not isinstance(content["episodes"], list):
                raise ValueError("expected one object with a list of 'episodes'")
            self._records: list[Any] = content["episodes"]
            # By scene and category.
            self._objects: dict[str, Any] = {
                **(top._objects if top else {}),
                **(content.get(_GOALS) or {}),
            }
            own_ids = dict(content.get(_CATEGORY_IDS) or {})
        self._category_ids: dict[str, Any] = own_ids or (top._category_ids if top else {})
        self._goals: dict[tuple[str, ...], Goal] = {}
        if dataset.task == OVON and own_ids:
            raise self._misplaced("it numbers its categories, as only ObjectNav does")

    def episodes(self) -> Iterator[Episode]:
        for index, record in enumerate(self._records):
            with fields_of(f"{self._path}: episode {index}"):
                yield self._episode(index, record)

    def _episode(self, index: int, record: dict[str, Any]) -> Episode:
        task, scene = self._dataset.task, self._scene(record["scene_id"])
        if task == OBJECTNAV and _CHILDREN in record:
            raise self._misplaced("it names child categories, as only OVON does")
        if task == POINTNAV and "object_category" in record:
            raise self._misplaced("its goals are objects")
        goal = _point_goal(record) if task == POINTNAV else self._object_goal(scene, record)
        if self._category_ids and goal.category not in self._category_ids:
            raise InputError(
                f"{self._path} does not number the category {goal.category!r:.60}. Add it to "
                f"'{_CATEGORY_IDS}'."
            )
        return Episode(
            # habitat-lab numbers ObjectNav's episodes anew, within each file.
            episode_id=str(index) if task == OBJECTNAV else as_id(record["episode_id"]),
            scene_id=scene,
            start=_points([record["start_position"]], "start_position")[0],
            yaw_rad=_yaw(record["start_rotation"]),
            goal=goal,
            category_id=int(self._category_ids[goal.category]) if self._category_ids else None,
        )

    def _scene(self, stated: Any) -> str:
        scene = _text(stated, "scene_id").replace("\\", "/")
        scene = scene[len(_SCENES_PREFIX) :] if scene.startswith(_SCENES_PREFIX) else scene
        folder = scene.partition("/")[0]
        if folder in _SCENE_FOLDERS and folder not in self._dataset.scene_folders:
            raise self._misplaced(f"its scenes are in {folder}/")
        return scene

    def _object_goal(self, scene: str, record: dict[str, Any]) -> Goal:
        category, prefix = _text(record["object_category"], "object_category"), _key_prefix(scene)
        children = record.get(_CHILDREN) or []
        if not isinstance(children, list):
            raise ValueError(f"{_CHILDREN} is not a list")
        keys = tuple(prefix + name for name in (category, *children))
        if keys[0] not in self._objects and record.get("goals"):
            self._objects[keys[0]] = record["goals"]
        if keys[0] not in self._objects:
            raise InputError(
                f"{self._path} has no goals for {keys[0]!r:.100}, in '{_GOALS}' or in the "
                "episode. Download the file again."
            )
        if keys not in self._goals:
            with fields_of(f"{self._path}: a goal of {keys[0]!r:.100}"):
                self._goals[keys] = self._goal_of(category, keys)
        return self._goals[keys]

    def _goal_of(self, category: str, keys: Sequence[str]) -> Goal:
        """The first key is the category's own. A child that the scene lacks is skipped."""
        objects = [each for key in keys for each in self._objects.get(key, ())]
        places = [view["agent_state"]["position"] for o in objects for view in o["view_points"]]
        positions = [each["position"] for each in self._objects[keys[0]]]
        return Goal(category, _points(places, "a view point"), _points(positions, "position"))

    def _misplaced(self, sign: str) -> InputError:
        dataset = self._dataset
        return InputError(
            f"{self._path} is not a file of {dataset.title}: {sign}. Choose its own env and "
            f"--dataset, or put the right files in {dataset.folder}/."
        )


def _key_prefix(scene: str) -> str:
    return f"{PurePosixPath(scene).name}_"


def _point_goal(record: dict[str, Any]) -> Goal:
    places = _points([goal["position"] for goal in record["goals"]], "a goal's position")
    if not len(places):
        raise ValueError("'goals' is empty")
    return Goal("", places, places)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{name} is {value!r:.60}, not a text")
    return value


def _points(values: list[Any], name: str) -> np.ndarray:
    points = np.array(values, float) if values else np.empty((0, 3))
    if points.shape != (len(values), 3) or not (np.abs(points) < MAX_COORDINATE_M).all():
        raise ValueError(f"{name} is not [x, y, z] in finite metres")
    points.flags.writeable = False
    return points


def _yaw(rotation: Any) -> float:
    """Return how far left of -Z an [x, y, z, w] rotation faces."""
    if not isinstance(rotation, list) or len(rotation) != 4:
        raise ValueError("start_rotation is not [x, y, z, w]")
    x, y, z, w = map(number, rotation)
    # A body stands upright, so a tilt means that the numbers are in another order.
    if not math.hypot(x, z) < 1e-3 * math.hypot(y, w):
        raise ValueError("start_rotation is not a turn about the upward axis, as [0, y, 0, w]")
    return math.remainder(2 * math.atan2(y, w), math.tau)
