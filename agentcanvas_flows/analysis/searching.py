"""Carrying a stored search on: which run plays next, and what follows from its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import InputError, suggest
from ..evaluation.driver import Evaluation
from ..evaluation.experiments import PlannedExperiment
from ..evaluation.job import Job, plan_job
from ..evaluation.projects import Move
from ..evaluation.request import EvalRequest
from ..evaluation.resume import plan_resume
from ..llm.chat import DENIED
from ..runs.experiments import ExperimentFolder, Slot
from ..runs.index import stored_summary
from ..runs.inputs import read_inputs
from ..runs.options import CHANGEABLE
from ..runs.results import Episode, SearchRole
from ..runs.searches import Look, SearchRecord, StoredRound
from ..runs.statistics import headline_of
from . import search_rule as rule
from .search_result import StoredSearch
from .stored import StoredRun, metric_of, metrics_of_other_code, pair_episodes, value_of

PRIVILEGED = "it reads ground truth."
UNLOADED = "it could not be loaded."
# A resume finds its folders by itself unless they are given, and the labels are the run's own.
_NOT_PASSED_ON = {"resume", "name", "tags", "out", "workspace", "active_workspace_dir", "data"}


class _Stopped(Exception):
    """The search cannot go on in this start."""


class _Once(Evaluation):
    """A run that plays no episode twice, or a variant that crashes would get a further try."""

    def todo(self) -> list[Episode]:
        if self.is_finished:
            return super().todo()
        played = {key for key, result in self.results.items() if DENIED not in result.usage}
        return [episode for episode in super().todo() if episode.key not in played]


def create_run(job: Job) -> str:
    """Give a new run its folder, which copies its code, and return its id."""
    evaluation = Evaluation(job)
    evaluation.queue("Waiting for its turn in a search.")
    return evaluation.folder.run_id


class Searcher(StoredSearch):
    """A search that this process holds. `request` is that of this start."""

    def __init__(
        self,
        folder: ExperimentFolder,
        request: EvalRequest,
        record: SearchRecord | None = None,
    ) -> None:
        super().__init__(folder, record)
        self.experiment, self._request = folder.record(), request
        # The runs that `next_runs` last returned. The list stays the same, so it can be watched.
        self.playing: list[Evaluation] = []

    @property
    def is_settled(self) -> bool:
        """Whether no round and no look is under way."""
        last = self.record.rounds[-1].variants
        runs = [self.record.variants[number].held_out_run for number in (0, *last)]
        return not last or (self.record.has_looked and all(map(self._is_played, runs)))

    async def is_as_stored(self, number: int) -> bool:
        """Return whether a variant's files are still those that it was added with."""
        if (run_id := self.record.variants[number].run) is None:
            return True
        try:
            await self._resumed(run_id, force=False)
        except InputError:
            return False
        return True

    async def rivals(self, everyone: bool) -> list[int]:
        """Return the variants that new ones must beat: those that are still in, or everyone."""
        variants, last = self.record.variants, self.record.rounds[-1].variants
        baseline = variants[0]
        if not self._is_played(baseline.held_out_run):
            await self._resumed(str(baseline.run))
        rivals = []
        for number in range(len(variants)) if everyone or not last else last:
            own = variants[number]
            if not own.barred:
                own.frozen = not await self.is_as_stored(number)
                # Without a held-out run it could win, and never be scored.
                rivals += [number] * (not own.frozen or self._is_played(own.held_out_run))
        baseline.frozen = not await self.is_as_stored(0)
        return rivals

    def least_budget(self, rivals: Sequence[int], newcomers: int) -> int:
        """Return the budget that lets these variants and so many new ones compete at all."""
        available = self._available(rivals)
        played = [self._size(self.record.variants[n].run) for n in rivals] + [0] * newcomers
        selecting = rule.halving_cost(min(rule.LEAST_EPISODES, available), played, available)
        return self._spent() + selecting + self._reserve()

    def begin_stage(self, variants: list[int]) -> None:
        """Store the first round among these variants."""
        played = [self._size(self.record.variants[number].run) for number in variants]
        size = rule.round_size(played, self._available(variants), self._left())
        self._decide(StoredRound(variants=variants, size=max(1, size)))

    def common_merits(self) -> dict[int, list[float]]:
        """Return each variant's merit in the episodes that all of them have played."""
        variants = self.record.variants
        numbers = [n for n, v in enumerate(variants) if not v.barred and self._is_played(v.run)]
        if not (numbers and self.record.knows_metric):
            return {}
        runs = {number: StoredRun(self.run(str(variants[number].run))) for number in numbers}
        return rule.merits_of(self._values(runs)[0], self.metric(list(runs.values())))

    async def next_runs(self) -> PlannedExperiment | None:
        """Return the runs that are to play now, or None if this start of the search is over."""
        try:
            self._check_played()
            jobs = await self._next_jobs()
            if jobs and self.folder.cancel_request.exists():
                raise _Stopped("It was cancelled.")
            self.playing[:] = map(_Once, jobs)
        except _Stopped as cause:
            self.stop(str(cause))
            return None
        except InputError as refusal:
            self.stop(str(refusal))
            raise
        return PlannedExperiment(self.folder, list(self.playing)) if self.playing else None

    def stop(self, cause: str) -> None:
        """Record why this start ends early."""
        again = self.folder.resume_command
        self.record.error = cause if again in cause else f"{cause} To go on: {again}"
        self.save()

    async def _next_jobs(self) -> list[Job]:
        while variants := self.record.rounds[-1].variants:
            if len(variants) > 1:
                if jobs := await self._round(variants):
                    return jobs
                self._conclude_round()
            elif (jobs := await self._look(variants[0])) or self._winner_stands():
                return jobs
        raise _Stopped("No variant that may win is left. Add one, or give a larger --budget.")

    def _check_played(self) -> None:
        """Raise if one of the last runs ended early. A variant that never loaded is left out."""
        for evaluation in self.playing:
            run = evaluation.folder
            own = next((v for v in self.record.variants[1:] if v.run == run.run_id), None)
            if own and evaluation.refusal and not evaluation.results:
                own.barred = f"{UNLOADED} {evaluation.refusal}"
                self.save()
            elif evaluation.refusal:
                raise evaluation.refusal
            elif self._lacks(run.run_id, len(evaluation.job.spec.episodes)):
                cause = stored_summary(run).error or f"Run {run.run_id} did not finish."
                raise _Stopped(cause.replace(run.resume_command, self.folder.resume_command))

    async def _round(self, numbers: Sequence[int]) -> list[Job]:
        """Return the jobs that the present round lacks."""
        size, variants = self.record.rounds[-1].size, self.record.variants
        runs = [str(variants[number].run) for number in numbers if not variants[number].barred]
        lacking = [run_id for run_id in runs if self._lacks(run_id, size)]
        if not self.record.knows_metric:
            # One run at a time, so that a metric which cannot be used wastes little.
            played = (StoredRun(self.run(run_id)) for run_id in runs if run_id not in lacking)
            lacking = lacking if any(map(self._settle_metric, played)) else lacking[:1]
        return [await self._grown(run_id, size) for run_id in lacking]

    def _conclude_round(self) -> None:
        runs, variants = {}, self.record.variants
        for number in (n for n in self.record.rounds[-1].variants if not variants[n].barred):
            run = StoredRun(self.run(str(variants[number].run)))
            if not self._bar_if_privileged(number, run):
                runs[number] = run
        if len(runs) < 2:
            self._decide(StoredRound(variants=list(runs), size=self.record.rounds[-1].size))
            return
        if not any(run.summary.completed for run in runs.values()):
            first = next(iter(runs.values())).folder.run_id
            self._decide(StoredRound(variants=[], size=0))
            raise _Stopped(f"No variant completed an episode. See: agentcanvas show {first}.")
        if self.record.metric in metrics_of_other_code(list(runs.values())):
            named = " ".join(run.folder.run_id for run in runs.values())
            raise _Stopped(f"These runs had different judges. Rescore them with one: {named}.")
        values, scenes = self._values(runs)
        played = {number: len(run.episodes) for number, run in runs.items()}
        metric = self.metric(list(runs.values()))
        available, left = self._available(list(runs)), self._left()
        following = rule.next_round(values, scenes, metric, played, available, left)
        self._decide(StoredRound(**following._asdict()))

    def _values(self, runs: dict[int, StoredRun]) -> tuple[rule.Values, list[str]]:
        """Return the values and scenes of the largest sample that all these runs have played."""
        smallest = min(runs.values(), key=lambda run: len(run.episodes))
        name, keys = str(self.record.metric), list(smallest.episodes)
        for run in runs.values():
            # A larger sample may bring further conventions, as a scene's own navmesh does.
            if len(run.episodes) == len(keys):
                pair_episodes(smallest, run)
        values = {n: [value_of(run.episodes[key], name) for key in keys] for n, run in runs.items()}
        return values, [max(run.episodes[key].scene_id for run in runs.values()) for key in keys]

    async def _look(self, winner: int) -> list[Job]:
        """Return the jobs that the winner and the baseline lack on the held-out episodes."""
        record = self.record
        sides = [record.variants[number] for number in dict.fromkeys((winner, 0))]
        if not record.has_looked:
            sizes = [self._size(side.held_out_run) for side in sides]
            frozen = [size for size, side in zip(sizes, sides, strict=True) if side.frozen]
            available = min([len(record.held_out.indices), *frozen])
            size = rule.affordable_size(sizes, available, record.budget - self._spent())
            if size < rule.LEAST_EPISODES:
                raise _Stopped("Too few episodes are left to score the winner.")
            if record.looks[-1:] != [look := Look(winner=winner, size=size)]:
                record.looks.append(look)
            record.has_looked = True
            self.save()
        size, number = record.looks[-1].size, len(record.looks)
        role = SearchRole(experiment_id=self.folder.experiment_id, look=number)
        for side in sides:
            if side.held_out_run is None:
                job = await self._held_out_job(str(side.run), size)
                job.spec.search = role
                side.held_out_run = create_run(job)
                self.save()
        with self.folder.changing() as experiment:
            experiment.variants, experiment.runs = [side.spec for side in sides[::-1]], []
            for place, side in enumerate(sides[::-1]):
                experiment.put(Slot(place, 0, experiment.request.seed), str(side.held_out_run))
        runs = [str(side.held_out_run) for side in sides]
        jobs = [await self._grown(run_id, size) for run_id in runs if self._lacks(run_id, size)]
        for job in jobs:
            job.spec.search = role
        return jobs

    def _winner_stands(self) -> bool:
        """Return False, and choose again, if the winner read ground truth when it was scored."""
        winner, variants = self.record.looks[-1].winner, self.record.variants
        run = StoredRun(self.run(str(variants[winner].held_out_run)))
        if not self.record.knows_metric:
            self._settle_metric(run)
        if not self._bar_if_privileged(winner, run):
            return True
        with self.folder.changing() as experiment:
            experiment.variants, experiment.runs = experiment.variants[:1], []
        others = [n for n, each in enumerate(variants) if not (each.barred or each.frozen)]
        self.begin_stage(others if self.least_budget(others, 0) <= self.record.budget else [])
        return False

    def _bar_if_privileged(self, number: int, run: StoredRun) -> bool:
        if run.summary.privileged:
            self.record.variants[number].barred = f"{PRIVILEGED} {run.summary.privileged[0]}"
        return bool(run.summary.privileged)

    def _decide(self, following: StoredRound) -> None:
        self.record.rounds.append(following)
        self.record.has_looked = False
        self.save()

    def _settle_metric(self, run: StoredRun) -> bool:
        """Take the metric and its direction from a run, if it has a score. Never guess them."""
        record, names = self.record, list(run.summary.metrics)
        if not run.summary.completed:
            return False
        directed = [name for name in names if metric_of(name, [run]).better] or names
        name = record.metric or headline_of(directed)
        again = self.folder.resume_command
        if name is None or name not in names:
            raise InputError(
                f"Run {run.folder.run_id} has no metric '{name or ''}'.{suggest(name or '', names)}"
                f" It has: {', '.join(names) or 'none'}. Go on with: {again} --metric NAME"
            )
        known = metric_of(name, [run]).better
        if len({known, record.better} - {None}) != 1:
            fault = f"says that {known}" if known else "does not say whether higher or lower"
            raise InputError(
                f"The env {fault} is better in '{name}'. Go on with: {again} --metric {name} "
                f"--better {known or 'higher|lower'}"
            )
        record.metric, record.better, record.knows_metric = name, known or record.better, True
        self.save()
        return True

    async def _grown(self, run_id: str, size: int) -> Job:
        return await self._resumed(run_id, sample=max(size, self._size(run_id)))

    async def _resumed(self, run_id: str, **own: Any) -> Job:
        options = self.experiment.request.model_dump(include=CHANGEABLE - _NOT_PASSED_ON)
        if self._request.resume:
            options |= self._request.model_dump(
                include={"workspace", "data", "judge"}, exclude_none=True
            )
        folder = self.run(run_id)
        places = {"resume": str(folder.path), "out": str(self.folder.out)}
        return await plan_resume(EvalRequest.checked(options | places | own))

    async def _held_out_job(self, run_id: str, size: int) -> Job:
        """Plan a held-out run of just the code, files and settings that a selection run played."""
        resumed, folder, part = await self._resumed(run_id), self.run(run_id), self.record.held_out
        own = {"split": part.split, "episode_indices": part.indices, "sample": size}
        request, inputs = resumed.request.without("resume"), read_inputs(folder.path)
        graph = None if request.graph_name else resumed.subject.opened.graph
        with Move.of(folder, inputs, request).project(inputs).entered():
            job = await plan_job(request.model_copy(update=own), graph)
        job.spec.cap_group = self.experiment.cap_group
        if graph is not None:
            # The stored graph has the settings in it, and the record must still name them.
            job.spec.request = folder.spec.request.model_copy(update=own)
        return job

    def _size(self, run_id: str | None) -> int:
        return len(self.run(run_id).spec.episodes) if run_id else 0

    def _is_played(self, run_id: str | None) -> bool:
        if run_id is None:
            return False
        run = self.run(run_id)
        return sum(DENIED not in each.usage for each in run.results()) == len(run.spec.episodes)

    def _lacks(self, run_id: str, size: int) -> bool:
        if self._size(run_id) < size or not self._is_played(run_id):
            return True
        # A judge's failure must not count against a variant.
        return stored_summary(self.run(run_id)).unjudged > 0

    def _available(self, numbers: Sequence[int]) -> int:
        """Return the largest sample that all these variants can play."""
        variants = (self.record.variants[number] for number in numbers)
        frozen = (self._size(own.run) for own in variants if own.frozen)
        return min([len(self.record.selection.indices), *frozen])

    def _spent(self) -> int:
        """Return the episodes that the runs have played, or are bound to."""
        return sum(self._size(v.run) + self._size(v.held_out_run) for v in self.record.variants)

    def _reserve(self) -> int:
        """Return the episodes that the next look needs."""
        record = self.record
        size = rule.reserved_size(record.budget, len(record.held_out.indices))
        size = record.looks[-1].size if record.looks else size
        return rule.cost(size, [0, self._size(record.variants[0].held_out_run)])

    def _left(self) -> int:
        return self.record.budget - self._spent() - self._reserve()
