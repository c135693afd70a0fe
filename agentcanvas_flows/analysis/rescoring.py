"""Scoring a stored run with a further metric function, without playing it again."""

from __future__ import annotations

import asyncio
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from ..agents.capture import name_of, source_of
from ..agents.naming import split_agent_name
from ..agents.references import References
from ..agents.variables import variables_of
from ..errors import InputError, describe, suggest
from ..evaluation.job import listing_of
from ..evaluation.sealing import shareable_content
from ..keys import holds_key
from ..nodes.builtin.python_code import member_of
from ..nodes.episode import Episode, described
from ..nodes.importing import place_in_workspace
from ..nodes.signatures import parameters_of
from ..runs.folder import RunFolder, now
from ..runs.hashes import content_hash, sources
from ..runs.records import read_record, write_record
from ..runs.rescores import FOLDER, EpisodeScores, RescoreFile
from ..runs.results import EpisodeResult, Rescored, Summary
from ..runs.summary import summarise
from .stored_episode import FIELDS, StoredEpisode


class MetricFunction:
    """It takes the episode, or those of the episode's parts that its arguments name."""

    def __init__(self, given: str | Callable[..., Any], workspace: Path) -> None:
        private: set[str] = set()
        if isinstance(given, str):
            if not re.search(r"\.py:\w+$", given):
                raise InputError(f"--metric {given}: expected FILE.py:NAME, a function in a file.")
            file, self.name = split_agent_name(given, [workspace])
            self._function, self.label = member_of(file, self.name), f"{file.name}:{self.name}"
            texts = sources(file, [workspace]).items()
            self.sources = {path.name: text.decode(errors="replace") for path, text in texts}
            private = {p.name for p, _ in texts if shareable_content(p, [str(file.parent)]) is None}
        else:
            self._function, self.name = given, name_of(given)
            used = dict.fromkeys(map(source_of, References(given).definitions))
            self.label, self.sources = self.name, {f"{self.name}.py": "\n\n".join(used)}
            self.sources["variables"] = "\n".join(variables_of(given, with_collections=False))
        # They are stored with the run.
        self.sources = {
            name: f"# Left out, since it may hold a key. Hash: {content_hash(text)}"
            if name in private or holds_key(text.encode())
            else text
            for name, text in self.sources.items()
        }
        if not callable(self._function):
            raise InputError(f"{self.label} is not a function.")
        try:
            own = parameters_of(self._function)
        except ValueError:  # It is compiled code.
            own = []
        self._named = [p.name for p in own if p.name in FIELDS]
        others = [p.name for p in own if p.name not in FIELDS and p.default is p.empty]
        if len(others) > 1 or not (others or self._named):
            raise InputError(
                f"{self.label} must take the episode, or some of: {', '.join(FIELDS)}."
            )
        self._episode_argument = others

    def __call__(self, episode: StoredEpisode) -> dict[str, float]:
        arguments = {name: episode[name] for name in self._named}
        result = self._function(**arguments, **dict.fromkeys(self._episode_argument, episode))
        named = result if isinstance(result, Mapping) else {self.name: result}
        return {str(name): _number(name, value) for name, value in named.items()}


def _number(name: object, value: Any) -> float:
    if not hasattr(value, "__float__") or not math.isfinite(number := float(value)):
        raise InputError(f"it gave {value!r:.60} for '{name}'. Return finite numbers.")
    return number


class _Listing:
    """For runs of release 0.1, which stored only the hash of an episode's content."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    @cached_property
    def _listed(self) -> Sequence[Episode]:
        return asyncio.run(listing_of(self._folder))

    def __call__(self, result: EpisodeResult) -> dict[str, Any]:
        is_listed = result.episode_index < len(self._listed)
        if (
            not is_listed
            or content_hash(described(self._listed[result.episode_index])) != result.content_hash
        ):
            raise InputError(
                "the run did not store its content, and the env's episodes have changed since. "
                "Run the evaluation again."
            )
        return described(self._listed[result.episode_index])


def rescore_run(folder: RunFolder, function: MetricFunction, rates: Sequence[str] = ()) -> Summary:
    return rescore_runs([folder], function, rates)[0]


def rescore_runs(
    folders: Sequence[RunFolder], function: MetricFunction, rates: Sequence[str] = ()
) -> list[Summary]:
    """Add the function's metrics to all of the runs or, if one cannot be scored, to none."""
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    with ExitStack() as held:
        for folder in folders:
            if folder.is_held() or folder.is_queued():
                raise InputError(f"Run {folder.run_id} has not ended. Rescore it when it has.")
            held.enter_context(folder.held())
        records = [_scored(folder, function, rates) for folder in folders]
        return [_store(*each, function) for each in zip(folders, records, strict=True)]


def _scored(folder: RunFolder, function: MetricFunction, rates: Sequence[str]) -> RescoreFile:
    completed = [result for result in folder.results() if result.status == "completed"]
    if not completed:
        raise InputError(f"Run {folder.run_id} completed no episode, so there is none to score.")
    scores = _scores(folder, completed, function)
    names = list(dict.fromkeys(name for each in scores.values() for name in each.metrics))
    _check_names(folder, completed, function, names)
    _check_rates(rates, names, scores)
    about = Rescored(
        function=function.label,
        metrics=names,
        rates=list(rates),
        source_hash=content_hash(function.sources),
    )
    return RescoreFile(about=about, created_at=now(), sources=function.sources, episodes=scores)


def _store(folder: RunFolder, record: RescoreFile, function: MetricFunction) -> Summary:
    names = record.about.metrics
    replaced = _replaced_by(function, names, folder)
    (folder.path / FOLDER).mkdir(exist_ok=True)
    file, *others = list(replaced) or [_unused_file(folder, function.name)]
    write_record(file, record)
    for other in others:
        other.unlink()
    folder.write_summary(summary := summarise(folder))
    if gone := [name for each in replaced.values() for name in each.metrics if name not in names]:
        summary.warnings.append(
            f"{function.label} no longer gives {', '.join(gone)}, so the run no longer has that."
        )
    return summary


def _replaced_by(
    function: MetricFunction, names: list[str], folder: RunFolder
) -> dict[Path, Rescored]:
    """The records of earlier versions of it: those of its name that share a metric with it."""
    found = {}
    for file in sorted(folder.path.glob(f"{FOLDER}/*.json")):
        try:
            about = read_record(file, RescoreFile).about
        except InputError:
            if file == _file_of(folder, function.name):
                found[file] = Rescored(function="", metrics=[], rates=[], source_hash="")
            continue
        if about.function.rpartition(":")[2] == function.name and set(about.metrics) & set(names):
            found[file] = about
    return found


def _file_of(folder: RunFolder, name: str) -> Path:
    return folder.path / FOLDER / (re.sub(r"\W", "_", name) + ".json")


def _unused_file(folder: RunFolder, name: str) -> Path:
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(file for each in names if not (file := _file_of(folder, each)).exists())


def _scores(
    folder: RunFolder, completed: list[EpisodeResult], function: MetricFunction
) -> dict[str, EpisodeScores]:
    scores, listing = {}, _Listing(folder)
    for result in completed:
        try:
            metrics = function(StoredEpisode(folder, result, listing))
        except (Exception, SystemExit) as error:
            place = "" if isinstance(error, InputError) else place_in_workspace(error)
            raise InputError(
                f"{function.label} failed on episode {result.episode_index} of run "
                f"{folder.run_id}, so nothing was stored: {describe(error)}{place}"
            ) from error
        scores[result.key] = EpisodeScores(elapsed_sec=result.elapsed_sec, metrics=metrics)
    return scores


def _check_names(
    folder: RunFolder, completed: list[EpisodeResult], function: MetricFunction, names: list[str]
) -> None:
    if not names:
        raise InputError(f"{function.label} gave no metric. Return a number, or a dict of them.")
    taken = {name: "its env or graph" for result in completed for name in result.metrics}
    for other in summarise(folder).rescored:
        if other.function.rpartition(":")[2] != function.name:
            taken |= dict.fromkeys(other.metrics, other.function)
    for name in (name for name in names if name in taken):
        raise InputError(
            f"Run {folder.run_id} already has '{name}', from {taken[name]}, which is kept. "
            f"Give the new metric another name, such as '{name}_2'."
        )


def _check_rates(rates: Sequence[str], names: list[str], scores: dict[str, EpisodeScores]) -> None:
    for rate in rates:
        if rate not in names:
            raise InputError(f"--rate: the function gives no '{rate}'.{suggest(rate, names)}")
        if not all(0 <= each.metrics.get(rate, 0) <= 1 for each in scores.values()):
            raise InputError(f"--rate {rate}: a rate lies in 0..1, and this metric does not.")
