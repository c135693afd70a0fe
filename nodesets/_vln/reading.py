"""Reads a split, with the ground truth that its metrics need."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from agentcanvas_flows.nodes import InputError, suggest

from . import files
from .boxes import boxes_of_scans, missing_boxes, with_visibility
from .datasets import Dataset, as_dataset
from .episode import Episode
from .graph import missing_graphs
from .layouts import distant_truth_files, split_files, subset_files, truth_files
from .records import READERS, point

_SAME_START_M = 0.5
# VLN-CE's recorded walks end within 0.5 m of their goals.
_SAME_GOAL_M = 1.0
_LANGUAGES = ("en", "hi", "te")
_LANGUAGE_SPLIT = re.compile(r"(.+?)_(en|en[-_]us|en[-_]in|hi|hi[-_]in|te|te[-_]in)")


class Split(NamedTuple):
    episodes: list[Episode]
    # What a user must know of its ground truth: that it has none, or has another folder's.
    note: str = ""


_loaded: dict[tuple[str, str, Path | None], tuple[dict[Path, Any], Split]] = {}


def available_splits(dataset: Dataset | str, data: Path | None) -> list[str]:
    dataset = as_dataset(dataset)
    splits = list(split_files(dataset, files.json_files(data)))
    if dataset.multilingual:
        whole = [split for split in splits if not _LANGUAGE_SPLIT.fullmatch(split)]
        splits += [f"{split}_{language}" for split in whole for language in _LANGUAGES]
    return sorted(set(splits))


def read_episodes(dataset: Dataset | str, split: str, data: Path | None) -> list[Episode]:
    """Return the split's episodes, in file order."""
    return list(read_split(dataset, split, data).episodes)


def read_split(dataset: Dataset | str, split: str, data: Path | None) -> Split:
    """Return the split's episodes, with any note on their ground truth."""
    dataset = as_dataset(dataset)
    key = (dataset.name, split, None if data is None else Path(data).absolute())
    if key in _loaded and files.stamps(_loaded[key][0]) == _loaded[key][0]:
        return _loaded[key][1]
    listing = files.json_files(data)
    path, name, language = _locate(dataset, split, listing)
    if path is None or _missing_annotations(dataset, split, data, listing):
        raise files.missing_error(missing_files(dataset, split, data))
    episodes, truth = _in_split(dataset, path, name, language), []
    if any(episode.scorable for episode in episodes):
        if dataset.continuous:
            if not (beside := truth_files(path, listing)):
                # Not kept, so that a ground truth which is added later is found.
                return _with_distant_truth(dataset, episodes, path, listing)
            truth = [files.only(beside)]
            episodes = _with_locations(episodes, truth[0], path)
        elif dataset.name == "reverie":
            truth = boxes_of_scans(name, {episode.scan for episode in episodes}, listing)
            episodes = with_visibility(episodes, truth)
    # A cache hit checks each stamp, and a box folder has a thousand files.
    _loaded[key] = (files.stamps([path, *truth[:1]]), Split(episodes))
    return _loaded[key][1]


def missing_files(
    dataset: Dataset | str, split: str, data: Path | None, scans: Iterable[str] | None = None
) -> list[str]:
    """A sentence for each absent file: the split's, and the graphs of `scans` (default: its own).

    Scene meshes are not looked for.
    """
    dataset, listing = as_dataset(dataset), files.json_files(data)
    lines = _missing_annotations(dataset, split, data, listing)
    if dataset.continuous:
        return lines
    path, name, language = _locate(dataset, split, listing)
    if scans is None and path:
        scans = {episode.scan for episode in _in_split(dataset, path, name, language)}
    if not path and not scans and not any("_connectivity" in p.name.lower() for p in listing):
        scans = ["<scan>"]
    return lines + missing_graphs(scans or (), data, listing)


def is_one_language(dataset: Dataset, split: str) -> bool:
    return dataset.multilingual and bool(_LANGUAGE_SPLIT.fullmatch(split.strip().lower()))


def _locate(dataset: Dataset, split: str, listing: list[Path]) -> tuple[Path | None, str, str]:
    """The split's file, that file's split, and the language to keep from it."""
    found, name, language = split_files(dataset, listing), split.strip().lower(), ""
    match = _LANGUAGE_SPLIT.fullmatch(name)
    if dataset.multilingual and match and name not in found:
        name, language = match[1], match[2].replace("_", "-")
    # RxR's files say "public" where its papers do not.
    copies = found.get(name) or found.get(f"{name}_public")
    copies = copies or subset_files(dataset, listing).get(name)
    return (files.only(copies) if copies else None), name, language


def _missing_annotations(
    dataset: Dataset, split: str, data: Path | None, listing: list[Path]
) -> list[str]:
    path, name, language = _locate(dataset, split, listing)
    file, lines = dataset.file.format(split=name), []
    episodes = _in_split(dataset, path, name, language) if path else []
    if not path:
        folder = f"{dataset.name}/" if dataset.file.startswith("{") else ""
        hint = suggest(name, split_files(dataset, listing))
        absent = files.missing(folder + file, data, dataset.source)
        lines.append((files.misplaced(folder + file, data) or absent) + hint)
    if name.startswith("test") or (path and not any(episode.scorable for episode in episodes)):
        return lines
    if dataset.name == "reverie":
        lines += missing_boxes(name, data, listing)
    return lines


def _in_split(dataset: Dataset, path: Path, name: str, language: str) -> list[Episode]:
    every = _parse(dataset, path, files.stamps([path])[path])
    episodes = [episode for episode in every if episode.language.lower().startswith(language)]
    if not episodes:
        raise InputError(f"{path} has no episodes{language and f' in language {language!r}'}.")
    if name.startswith("test"):
        return [replace(episode, scorable=False) for episode in episodes]
    return episodes


@lru_cache(maxsize=8)
def _parse(dataset: Dataset, path: Path, stamp: object) -> list[Episode]:
    records = files.read_records(path)
    if dataset.continuous:
        with files.fields_of(str(path)):
            records = list(records[0]["episodes"])
    episodes: list[Episode] = []
    for position, record in enumerate(records, 1):
        with files.fields_of(f"{path}: {dataset.title} record {position}"):
            episodes += READERS[dataset.name](record)
    for episode_id, count in Counter(episode.episode_id for episode in episodes).items():
        if count > 1:
            raise InputError(f"{path} has episode {episode_id} {count} times. Keep one.")
    return episodes


def _with_distant_truth(
    dataset: Dataset, episodes: list[Episode], source: Path, listing: list[Path]
) -> Split:
    """Return the episodes with the ground truth in another folder that fits them, if any does."""
    fitting, misfits = {}, []
    for path in distant_truth_files(dataset, source, listing):
        try:
            _check_same_episodes(dataset, episodes, path, listing)
            fitting[path] = _with_locations(episodes, path, source)
        except InputError as error:
            misfits.append(f" A file of such a name was not used: {error}")
    own = f"{files.stem(source)}_gt.json.gz"
    if not fitting:
        return Split(
            episodes,
            f"There is no ndtw or sdtw: they need the _gt file of {source}. Get it from "
            f"{dataset.source}, and put it in that folder as {own}.{''.join(misfits)}",
        )
    first, *others = fitting
    for other in others:
        if fitting[other] != fitting[first]:
            raise InputError(
                f"{first} and {other} differ, and either could be the ground truth of {source}. "
                f"Copy or link the right one into its folder, as {own}."
            )
    note = f"{source.name} has no _gt file in its folder, so ndtw and sdtw use {first}."
    return Split(fitting[first], note)


def _check_same_episodes(
    dataset: Dataset, episodes: list[Episode], truth: Path, listing: list[Path]
) -> None:
    """Refuse a ground truth whose own episode file has other episodes under these ids.

    VLN-CE's releases share their ids, starts and goals, but not their headings and walks.
    """
    name = files.stem(truth).lower()[: -len("_gt")]
    for path in (p for p in listing if p.parent == truth.parent and files.stem(p).lower() == name):
        theirs = {e.episode_id: e for e in _parse(dataset, path, files.stamps([path])[path])}
        for episode in episodes:
            other = theirs.get(episode.episode_id, episode)
            if other.scan != episode.scan or not _faces_alike(other, episode):
                raise InputError(
                    f"{truth} is for {path.name} beside it, whose episode {episode.episode_id} "
                    "has another scene or start_rotation."
                )


def _faces_alike(one: Episode, other: Episode) -> bool:
    a, b = one.start_rotation, other.start_rotation
    # A quaternion and its negative are one rotation.
    return min(math.dist(a, b), math.dist(a, [-value for value in b])) < 0.01


def _with_locations(episodes: list[Episode], path: Path, source: Path) -> list[Episode]:
    truth, completed = files.read_values(path)[0], []
    own = f"{files.stem(source)}_gt"
    is_borrowed = (path.parent, files.stem(path).lower()) != (source.parent, own.lower())
    for episode in episodes:
        with files.fields_of(f"{path}: the ground truth of episode {episode.episode_id}"):
            walked = truth[episode.episode_id]["locations"] if episode.scorable else ()
            if episode.scorable and not walked:
                raise ValueError("locations is empty")
            completed.append(replace(episode, gt_locations=tuple(map(point, walked))))
        # A subset whose episodes were numbered anew would be scored against other paths.
        end = _end_that_differs(completed[-1]) if walked else None
        if end == "start" or (end and is_borrowed):
            raise InputError(
                f"Episode {episode.episode_id} of {source} does not {end} where its ground "
                f"truth in {path} does. Give it its own {own}.json."
            )
    return completed


def _end_that_differs(episode: Episode) -> str | None:
    if math.dist(episode.gt_locations[0], episode.start_position) > _SAME_START_M:
        return "start"
    if math.dist(episode.gt_locations[-1], episode.goals[0].position) > _SAME_GOAL_M:
        return "end"
    return None
