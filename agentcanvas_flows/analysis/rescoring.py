"""Scoring a stored run with a further scorer, without playing it again."""

from __future__ import annotations

import asyncio
import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..agents.capture import name_of, source_of, split_agent_name
from ..agents.references import References, variables_of
from ..errors import InputError, suggest
from ..evaluation.job import listing_of
from ..evaluation.sealing import shareable_content
from ..keys import holds_key, masked
from ..llm.profiles import ProfileStore, use_profiles
from ..nodes.builtin.python_code import member_of
from ..nodes.episode import Episode, described
from ..nodes.scorer import Score, Scorer
from ..nodes.scoring import declared_metrics
from ..nodes.signatures import parameters_of
from ..runs.folder import DamagedRecordError, RunFolder, now, read_record, write_record
from ..runs.hashes import content_hash, sources
from ..runs.marks import MarkBook
from ..runs.rescores import FOLDER, EpisodeScore, RescoreFile
from ..runs.results import EpisodeResult, Rescored, Summary
from ..runs.summary import summarise
from .stored_episode import FIELDS, StoredEpisode

GivenScorer = str | Scorer | Callable[..., Any]
# At most one part in so many of the time goes to saving unfinished scores.
_SAVING_SHARE = 10


class _LoadedScorer:
    """A user's scorer, and its source. It takes the episode, or the parts that it names."""

    def __init__(
        self, given: GivenScorer, workspace: Path, rates: Sequence[str], workers: int | None
    ) -> None:
        private: set[str] = set()
        if isinstance(given, str):
            if not re.search(r"\.py:\w+$", given):
                raise InputError(f"--metric {given}: expected FILE.py:NAME, a function in a file.")
            file, self.name = split_agent_name(given, [workspace])
            scorer, self.label = _as_scorer(member_of(file, self.name)), f"{file.name}:{self.name}"
            texts = sources(file, [workspace]).items()
            self.sources = {path.name: text.decode(errors="replace") for path, text in texts}
            private = {p.name for p, _ in texts if shareable_content(p, [str(file.parent)]) is None}
        else:
            scorer = _as_scorer(given)
            self.label = self.name = scorer.name or name_of(scorer.function)
            used = dict.fromkeys(map(source_of, References(scorer.function).definitions))
            variables = variables_of(scorer.function, with_collections=False)
            self.sources = {f"{self.name}.py": "\n\n".join(used), "variables": "\n".join(variables)}
        self._function, self.rates = scorer.function, list(rates)
        self.scorer = replace(
            scorer,
            function=self._await if scorer.is_async else self._call,
            metrics=declared_metrics(scorer.metrics, rates),
            workers=scorer.workers if workers is None else workers,
            name=scorer.name or self.name,
        )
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

    def _call(self, make_episode: Callable[[], StoredEpisode]) -> Any:
        episode = make_episode()
        arguments = {name: episode[name] for name in self._named}
        return self._function(**arguments, **dict.fromkeys(self._episode_argument, episode))

    async def _await(self, make_episode: Callable[[], StoredEpisode]) -> Any:
        return await self._call(make_episode)


def _as_scorer(given: Scorer | Callable[..., Any]) -> Scorer:
    return given if isinstance(given, Scorer) else Scorer(given)


def rescore_runs(
    folders: Sequence[RunFolder],
    given: GivenScorer,
    workspace: Path,
    rates: Sequence[str] = (),
    workers: int | None = None,
) -> list[Summary]:
    """Add the scorer's metrics and labels to all of the runs or, if one is refused, to none."""
    use_profiles(ProfileStore.read([workspace]))
    loaded = _LoadedScorer(given, workspace, rates, workers)
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    with ExitStack() as held:
        for folder in folders:
            if folder.is_held() or folder.is_queued():
                raise InputError(f"Run {folder.run_id} has not ended. Rescore it when it has.")
            held.enter_context(folder.held())
        runs = [_Rescoring(folder, loaded) for folder in folders]
        try:
            records = [run.scored() for run in runs]
        except BaseException:
            for run in runs:
                run.set_aside()
            raise
        return [run.store(record) for run, record in zip(runs, records, strict=True)]


class _Rescoring:
    """One scorer's work on one run."""

    def __init__(self, folder: RunFolder, loaded: _LoadedScorer) -> None:
        self._folder, self._loaded = folder, loaded
        self._unfinished = folder.path / FOLDER / (re.sub(r"\W", "_", loaded.name) + ".unfinished")
        self._completed = [result for result in folder.results() if result.status == "completed"]
        if not self._completed:
            raise InputError(
                f"Run {folder.run_id} completed no episode, so there is none to score."
            )
        self._taken = {name: "its env or graph" for r in self._completed for name in r.metrics}
        judge = MarkBook(folder.path).current
        self._taken |= {
            m.name: "its judge" for m in (judge.metrics if judge else folder.spec.judged)
        }
        # The records of scorers with its name, which may be earlier versions of it.
        self._namesakes: dict[Path, RescoreFile] = {}
        for file in sorted(folder.path.glob(f"{FOLDER}/*.json")):
            with suppress(InputError):
                about = (record := read_record(file, RescoreFile)).about
                if about.function.rpartition(":")[2] == loaded.name:
                    self._namesakes[file] = record
                else:
                    self._taken |= dict.fromkeys(_names_in(about), about.function)
        # Before any model is paid.
        self._refuse_taken(metric.name for metric in loaded.scorer.metrics)
        self._kept = self._paid_for()
        self._made: dict[str, EpisodeScore] = {}
        self._next_saving = 0.0

    def scored(self) -> RescoreFile:
        while len(scores := self._scores()) < len(self._completed):
            self._score_the_rest()
        record = self._record({result.key: scores[result.key] for result in self._completed})
        loaded, about, first = self._loaded, record.about, self._completed[0]
        if about.unscored == len(scores):
            raise InputError(
                f"{loaded.label} failed from episode {first.episode_index} on in run "
                f"{self._folder.run_id}, so nothing was stored: "
                + masked(str(scores[first.key].error))
            )
        if not _names_in(about):
            raise InputError(f"{loaded.label} gave no metric. Return a number, or a dict of them.")
        for rate in (rate for rate in loaded.rates if rate not in about.metrics):
            hint = suggest(rate, about.metrics)
            raise InputError(f"--rate: the function gives no '{rate}'.{hint}")
        self._refuse_taken(_names_in(about))
        return record

    def _record(self, scores: dict[str, EpisodeScore]) -> RescoreFile:
        loaded = self._loaded
        # Marks of two models are no more comparable than those of two functions.
        models = {"models": sorted(_models(scores))} if _models(scores) else {}
        about = Rescored(
            function=loaded.label,
            metrics=list(dict.fromkeys(name for each in scores.values() for name in each.metrics)),
            labels=list(dict.fromkeys(name for each in scores.values() for name in each.labels)),
            rates=loaded.rates,
            declared=list(loaded.scorer.metrics),
            source_hash=content_hash({**loaded.sources, **models}),
            unscored=sum(score.error is not None for score in scores.values()),
            usage=dict(_usage(scores)),
        )
        return RescoreFile(about=about, created_at=now(), sources=loaded.sources, episodes=scores)

    def store(self, record: RescoreFile) -> Summary:
        """Write the record over its earlier versions: the namesakes that give any of its names."""
        names = _names_in(record.about)
        replaced = {
            file: _names_in(each.about)
            for file, each in self._namesakes.items()
            if set(_names_in(each.about)) & set(names)
        }
        file, *others = list(replaced) or [self._free_file()]
        _write(file, record)
        for other in (*others, self._unfinished):
            other.unlink(missing_ok=True)
        self._folder.write_summary(summary := summarise(self._folder))
        gone = ", ".join(name for old in replaced.values() for name in old if name not in names)
        if gone:
            summary.warnings.append(
                f"{self._loaded.label} no longer gives {gone}, so the run no longer has that."
            )
        return summary

    def set_aside(self) -> None:
        """Save the scores that took model calls for the next attempt. The run does not change."""
        if _models(self._made):
            _write(self._unfinished, self._record(self._scores()))

    def _paid_for(self) -> dict[str, EpisodeScore]:
        """Return the scores that took model calls, if the same code has left the run unfinished."""
        records, loaded = dict(self._namesakes), self._loaded
        with suppress(FileNotFoundError, DamagedRecordError):
            records = {self._unfinished: read_record(self._unfinished, RescoreFile)} | records
        for file, record in records.items():
            if record.sources != loaded.sources:
                continue
            found = {result.key: record.score_of(result) for result in self._completed}
            done = {key: score for key, score in found.items() if score and score.error is None}
            paid = [(key, score) for key, score in done.items() if score.models]
            is_whole = len(done) == len(found)
            if self._declares_alike(record) and (file == self._unfinished or not is_whole):
                # At least one is asked for again, to learn whether the same model answers.
                return dict(paid[1:] if is_whole else paid)
        return {}

    def _declares_alike(self, record: RescoreFile) -> bool:
        """Say whether the record's scores kept to the bounds that are declared now."""
        names = record.about.metrics
        before, since = record.about.declared, self._loaded.scorer.metrics
        return [m for m in before if m.name in names] == [m for m in since if m.name in names]

    def _scores(self) -> dict[str, EpisodeScore]:
        """Return the scores so far. Those kept from before are void once another model answers."""
        return self._made if _models(self._made) - _models(self._kept) else self._kept | self._made

    def _score_the_rest(self) -> None:
        scores, scorer = self._scores(), self._loaded.scorer
        results = [result for result in self._completed if result.key not in scores]
        # An episode is made when its turn comes, since it keeps all that it has read.
        makers = [partial(StoredEpisode, self._folder, r, self._listed_content) for r in results]
        used = _usage(self._made)
        tokens = int(used["prompt_tokens"] + used["completion_tokens"])
        within_caps = replace(
            scorer,
            max_cost=scorer.max_cost and max(0, scorer.max_cost - used["cost_usd"]),
            max_tokens=scorer.max_tokens and max(0, scorer.max_tokens - tokens),
        )

        def keep(place: int, score: Score) -> None:
            result = results[place]
            self._made[result.key] = EpisodeScore(**vars(score), elapsed_sec=result.elapsed_sec)
            # A kill leaves no time to save. The file is written whole, so large ones less often.
            if score.models and (began := time.monotonic()) >= self._next_saving:
                self.set_aside()
                self._next_saving = began + _SAVING_SHARE * (time.monotonic() - began)

        for place, score in enumerate(within_caps.score_all(makers, keep)):
            if results[place].key not in self._made:
                keep(place, score)

    @cached_property
    def _listing(self) -> Sequence[Episode]:
        # An async scorer asks from within an event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, listing_of(self._folder)).result()

    def _listed_content(self, result: EpisodeResult) -> dict[str, JsonValue]:
        """Return an episode's content in a run of release 0.1, which stored only its hash."""
        index = result.episode_index
        content = described(self._listing[index]) if index < len(self._listing) else {}
        if content_hash(content) != result.content_hash:
            raise InputError(
                "the run did not store its content, and the env's episodes have changed since. "
                "Run the evaluation again."
            )
        return content

    def _refuse_taken(self, names: Iterable[str]) -> None:
        for name in (name for name in names if name in self._taken):
            raise InputError(
                f"Run {self._folder.run_id} already has '{name}', from {self._taken[name]}, which "
                f"is kept. Give the new metric another name, such as '{name}_2'."
            )

    def _free_file(self) -> Path:
        """Return the first file of the scorer's name that is absent or damaged."""
        stem = self._unfinished.stem
        for number in itertools.count(1):
            file = self._folder.path / FOLDER / f"{stem}{f'_{number}' * (number > 1)}.json"
            try:
                read_record(file, RescoreFile)
            except (FileNotFoundError, DamagedRecordError):
                break
        return file


def _names_in(about: Rescored) -> list[str]:
    return [*about.metrics, *about.labels]


def _models(scores: Mapping[str, EpisodeScore]) -> set[str]:
    return {model for score in scores.values() for model in score.models}


def _usage(scores: Mapping[str, EpisodeScore]) -> Counter[str]:
    usage: Counter[str] = Counter()
    for score in scores.values():
        usage.update(score.usage)
    return usage


def _write(file: Path, record: RescoreFile) -> None:
    file.parent.mkdir(exist_ok=True)
    write_record(file, RescoreFile.model_validate_json(masked(record.model_dump_json())))
