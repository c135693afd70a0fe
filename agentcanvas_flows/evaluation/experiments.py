"""Planning an experiment: its variants and tasks, and a new or resumed run for each slot."""

from __future__ import annotations

import itertools
import json
import math
import os
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ..agents import is_agent_object
from ..errors import GraphError, InputError, suggest
from ..graph.model import Graph
from ..graph.storage import field_faults
from ..nodes.edits import NODE_TYPE, ids_matching, in_words
from ..runs.experiments import ExperimentFolder, ExperimentRecord, Slot, TaskSpec, VariantSpec
from ..runs.folder import RunFolder
from ..runs.options import CHANGEABLE, OF_EXPERIMENTS, OPTIONS
from ..runs.results import Request
from ..workspace import Source
from .driver import Evaluation
from .job import Job, plan_job
from .request import EvalRequest
from .resume import plan_resume

MAX_VARIANTS, MAX_RUNS = 64, 256
# The options by which a resume extends the runs.
SIZES = ("sample", "episode_count")
Spec = TypeVar("Spec", VariantSpec, TaskSpec)
# The graphs and functions that were given as objects, by the index of their variant.
Sources = Mapping[int, Source]


@dataclass
class PlannedExperiment:
    """The runs of a stored experiment that are to be played now, in their order."""

    folder: ExperimentFolder
    evaluations: list[Evaluation]
    # Whether its record was made for these runs, and goes with them if none can begin.
    is_new: bool = False

    @contextmanager
    def queued(self) -> Iterator[None]:
        """Queue the runs, and cancel those that have not been played when the block ends."""
        with ExitStack() as waiting:
            try:
                for evaluation in self.evaluations:
                    waiting.enter_context(evaluation.folder.in_sweep())
                    evaluation.folder.cancel_request.unlink(missing_ok=True)
                    # From here on the lock tells whether it still waits, and no flow run does.
                    evaluation.state.submissions = []
                    evaluation.queue("Waiting for its turn in an experiment.")
                yield
            except InputError:
                self.discard()
                raise
            finally:
                for folder in (evaluation.folder for evaluation in self.evaluations):
                    if not folder.is_held():
                        folder.cancel()

    def discard(self) -> None:
        """Delete a new experiment with its runs, unless one of them has begun."""
        if self.is_new and not any(evaluation.has_begun for evaluation in self.evaluations):
            for evaluation in self.evaluations:
                evaluation.discard()
            self.folder.discard()


def is_experiment(request: EvalRequest) -> bool:
    """Return whether the request makes or resumes an experiment, and not a single run."""
    if request.resume and ExperimentFolder.meant_by(Path(str(request.out)), request.resume):
        return True
    return any(getattr(request, name) for name in OF_EXPERIMENTS)


async def plan_experiment(
    request: EvalRequest, given: Sequence[Source | None] = (), skip: Collection[str] = ()
) -> PlannedExperiment:
    """Plan every run, so that a fault in the last is found before the first gets a folder.

    `given` has, for each of the request's `variants` or for its one graph, the object if it is one.
    A resume leaves out the runs whose ids are in `skip`.
    """
    if request.resume:
        return await _plan_rest(request, given, skip)
    record, sources = draft_experiment(request, given)
    jobs = await plan_runs(record, record.slots, sources)
    jobs = _with_tasks_found(record, jobs)
    label_all(record, jobs)
    planned = start_runs(ExperimentFolder.create(Path(str(request.out)), record), jobs)
    planned.is_new = True
    return planned


def draft_experiment(
    request: EvalRequest, given: Sequence[Source | None] = ()
) -> tuple[ExperimentRecord, Sources]:
    """Return the record that a request asks for, without runs, and its variants' objects."""
    variants, sources = variants_of(request, given)
    record = ExperimentRecord(
        name=request.name and request.name.strip(),
        request=Request.model_validate(dict(request)),
        cap_group=uuid.uuid4().hex,
        variants=variants,
        tasks=_specs(TaskSpec, request.tasks, "tasks"),
        seeds=request.seeds or [request.seed],
    )
    _check_size(record)
    return record, sources


def _check_size(record: ExperimentRecord) -> None:
    if (count := len(record.variants) * len(record.tasks) * len(record.seeds)) > MAX_RUNS:
        raise InputError(
            f"Variants times tasks times seeds make {count:,} runs, over the limit of {MAX_RUNS}."
        )


def variants_of(
    request: EvalRequest, given: Sequence[Source | None] = ()
) -> tuple[list[VariantSpec], Sources]:
    """Return each agent, as it is and with each node's edit, with each combination of settings."""
    agents = _specs(VariantSpec, request.variants, "variants", given)
    fixed = [request.overrides, *(agent.overrides for agent in agents)]
    for target in (t for t in request.sweep if any(t in each for each in fixed)):
        raise InputError(f"{target} is given to both --set and --sweep; leave one out.")
    edits: list[dict[str, Any]] = [{}, *({f"{node}.{NODE_TYPE}": None} for node in request.remove)]
    for text in request.replace:
        node, _, node_type = (part.strip() for part in text.partition("="))
        if not (node and node_type):
            raise InputError(f"--replace {text}: expected NODE=TYPE.")
        edits.append({f"{node}.{NODE_TYPE}": node_type})
    count = len(agents) * len(edits) * math.prod(map(len, request.sweep.values()))
    if count > MAX_VARIANTS:
        raise InputError(f"A sweep has 2 to {MAX_VARIANTS} variants, and this one {count:,}.")
    variants, sources = list[VariantSpec](), dict[int, Source]()
    for number, agent in enumerate(agents):
        source, own = _source(agent, given, number), list[str]()
        for edit, values in itertools.product(edits, itertools.product(*request.sweep.values())):
            swept = _sparing(dict(zip(request.sweep, values, strict=True)), edit)
            overrides = _sparing(agent.overrides, edit) | swept | edit
            # The settings of a node that is gone make no further variants.
            if _spelled(overrides) not in own:
                own.append(_spelled(overrides))
                sources |= {} if source is None else {len(variants): source}
                label = agent.label and _label([agent.label], swept | edit)
                variants.append(agent.model_copy(update={"overrides": overrides, "label": label}))
    return variants, sources


def _source(variant: VariantSpec, given: Sequence[Source | None], agent: int) -> Source | None:
    """Return the object that a variant plays, if it names no graph and one was given."""
    return given[agent % len(given)] if given and not variant.graph_name else None


def _sparing(overrides: Mapping[str, Any], edits: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings, less those of the nodes that the edits replace or remove."""
    gone = {t.removesuffix(f".{NODE_TYPE}") for t in edits if t.endswith(f".{NODE_TYPE}")}
    return {t: value for t, value in overrides.items() if t.rpartition(".")[0] not in gone}


def _specs(
    kind: type[Spec],
    stated: Sequence[Mapping[str, Any]],
    field: str,
    given: Sequence[Source | None] = (),
) -> list[Spec]:
    specs, seen = [], set()
    for number, each in enumerate(stated or [{}]):
        for key in each.keys() - kind.model_fields.keys():
            raise InputError(f"{field}: there is no key '{key}'.{suggest(key, kind.model_fields)}")
        try:
            specs.append(spec := kind.model_validate(each))
        except ValidationError as error:
            raise InputError(f"{field}: {' '.join(field_faults(error, each))}") from None
        source = given[number % len(given)] if given else None
        if (identity := (_spelled(spec.model_dump(exclude={"label"})), id(source))) in seen:
            raise InputError(f"Among the {field}, {_spelled(each)} is given twice.")
        seen.add(identity)
    return specs


def _spelled(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def request_of(record: ExperimentRecord, slot: Slot) -> EvalRequest:
    """Return the request of a slot's new run."""
    variant, task = record.variants[slot.variant], record.tasks[slot.task]
    base = EvalRequest.checked(dict(record.request.without(*OF_EXPERIMENTS)))
    own = task.model_dump(include={"env", "dataset", "split"}, exclude_none=True) | {
        "graph_name": variant.graph_name or base.graph_name,
        "overrides": _sparing(base.overrides, variant.overrides)
        | task.overrides
        | variant.overrides,
        "swaps": base.swaps | variant.swaps,
        "env_args": base.env_args | task.env_args,
        "seed": slot.seed,
        "name": record.name,
    }
    return base.model_copy(update=own)


async def plan_runs(
    record: ExperimentRecord,
    slots: Sequence[Slot],
    sources: Sources | None = None,
    existing: Mapping[Slot, RunFolder] | None = None,
    options: Mapping[str, Any] | None = None,
) -> dict[Slot, Job]:
    """Plan each slot's run, and write nothing. A slot that has an `existing` run resumes it.

    `options` are request fields for all of them, such as a larger `sample`.
    """
    jobs, options = {}, dict(options or {})
    for slot in slots:
        source = (sources or {}).get(slot.variant)
        if run := (existing or {}).get(slot):
            places = {"resume": str(run.path), "out": str(run.path.parents[1])}
            agent = source if is_agent_object(source) else None
            jobs[slot] = await plan_resume(EvalRequest.checked(options | places), agent)
            continue
        request = request_of(record, slot).model_copy(update=options)
        own = record.variants[slot.variant].overrides | record.tasks[slot.task].overrides
        try:
            jobs[slot] = job = await plan_job(request, source)
        except GraphError as error:
            # The graph itself may be sound.
            if own:
                error.args = (f"In the variant {_label([], own):.200}: {error}",)
            raise
        job.spec.cap_group = record.cap_group
        check_in_force(request.overrides, own, job.subject.opened.graph)
    return jobs


def start_runs(folder: ExperimentFolder, jobs: Mapping[Slot, Job]) -> PlannedExperiment:
    """Give each new run its folder and its place in the record."""
    evaluations = []
    for slot, job in jobs.items():
        evaluations.append(evaluation := Evaluation(job))
        if job.folder is None:
            with folder.changing() as record:
                record.put(slot, evaluation.folder.run_id)
    return PlannedExperiment(folder, evaluations)


def check_in_force(overrides: Mapping[str, Any], swept: Mapping[str, Any], graph: Graph) -> None:
    """Refuse a setting that a wildcard replaces, since its value would still label the run."""
    nodes = dict(graph.walk())
    for target, value in overrides.items():
        pattern, _, key = target.rpartition(".")
        if key == NODE_TYPE or (pattern not in nodes and target not in swept):
            continue  # A sweep may make an exception to a wildcard --set.
        configs = (nodes[name].config for name in ids_matching(pattern, nodes))
        # `in` also finds a NaN, which equals nothing.
        if not any(key in config and config[key] in (value,) for config in configs):
            flag = "--sweep" if target in swept else "--set"
            raise InputError(
                f"{flag} {target} would take no effect: another setting of '{key}' replaces it. "
                "Leave one out, or narrow the wildcard."
            )


def _with_tasks_found(record: ExperimentRecord, jobs: dict[Slot, Job]) -> dict[Slot, Job]:
    """Make tasks of the swept settings that change the episodes or their scoring."""
    sweep = record.request.sweep
    moved = [target for target in sweep if _changes_task(target, record, jobs)]
    if not moved or any(t not in each.overrides for t in moved for each in record.variants):
        return jobs
    variants, tasks, placed = dict[str, VariantSpec](), dict[str, TaskSpec](), {}
    for slot, job in jobs.items():
        variant, task = record.variants[slot.variant], record.tasks[slot.task]
        of_task = {target: variant.overrides[target] for target in moved}
        kept = {t: value for t, value in variant.overrides.items() if t not in moved}
        of_variant = _spelled([_agent_of(record, slot.variant), kept])
        label = variant.label.removesuffix(_label([""], variant.overrides)) if variant.label else ""
        rest = {"overrides": kept, "label": label and _label([label], kept)}
        variants.setdefault(of_variant, variant.model_copy(update=rest))
        label = task.label and _label([task.label], of_task)
        joined = {"overrides": task.overrides | of_task, "label": label}
        tasks.setdefault(key := _spelled([slot.task, of_task]), task.model_copy(update=joined))
        placed[Slot(list(variants).index(of_variant), list(tasks).index(key), slot.seed)] = job
    record.variants, record.tasks = list(variants.values()), list(tasks.values())
    return {slot: placed[slot] for slot in record.slots}


def _agent_of(record: ExperimentRecord, variant: int) -> int:
    """Return the index, in the request's `variants`, of the agent that a variant was made from."""
    return variant * max(1, len(record.request.variants)) // len(record.variants)


def _changes_task(target: str, record: ExperimentRecord, jobs: Mapping[Slot, Job]) -> bool:
    """Return whether two runs that differ only in this setting play different tasks."""
    tasks: dict[str, str] = {}
    for slot, job in jobs.items():
        others = {t: v for t, v in record.variants[slot.variant].overrides.items() if t != target}
        episodes = [(e.key, e.episode_id, e.content_hash) for e in job.spec.episodes]
        task = _spelled([job.spec.split, job.spec.conventions, episodes])
        rest = _spelled([_agent_of(record, slot.variant), others, slot.task, slot.seed])
        if tasks.setdefault(rest, task) != task:
            return True
    return False


def label_all(record: ExperimentRecord, jobs: Mapping[Slot, Job]) -> None:
    """Give each variant and task that has no label a distinct one, made of what sets it apart."""
    names = {slot.variant: job.spec.graph_name for slot, job in jobs.items()}
    several = len({(names.get(n), v.graph_name) for n, v in enumerate(record.variants)}) > 1
    for number, name in names.items():
        variant = record.variants[number]
        files = {record.variants[other].graph_name for other in names if names[other] == name}
        if len(files) > 1 and variant.graph_name:
            name = variant.graph_name.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109
        swaps = [f"{new} for {old}" for old, new in variant.swaps.items()]
        is_named = several or not (variant.overrides or swaps)
        variant.label = variant.label or _label([name] * is_named + swaps, variant.overrides)
    for task in record.tasks:
        parts = [task.env and task.env.removeprefix("gym:"), task.dataset, task.split]
        settings = task.env_args | task.overrides
        parts += [v if isinstance(v, str) else in_words(t, v) for t, v in settings.items()]
        task.label = task.label or " ".join(filter(None, parts))
    _number_repeats(record.variants)
    _number_repeats(record.tasks)


def _number_repeats(specs: Sequence[Spec]) -> None:
    labels = [spec.label for spec in specs]
    for number, spec in enumerate(specs, 1):
        if labels.count(spec.label) > 1:
            spec.label = f"{spec.label} #{number}".strip()


def _label(names: Sequence[str], settings: Mapping[str, Any]) -> str:
    return ", ".join([*names, *itertools.starmap(in_words, settings.items())])


async def _plan_rest(
    request: EvalRequest, given: Sequence[Source | None], skip: Collection[str]
) -> PlannedExperiment:
    """Plan the runs that are unfinished, absent, or smaller than the request asks."""
    folder = ExperimentFolder.meant_by(Path(str(request.out)), str(request.resume))
    if folder is None:
        raise InputError(
            "A single run cannot be resumed with seeds, variants or tasks. Leave them out, or "
            "give an experiment's id to --resume."
        )
    if folder.is_search:
        raise InputError(f"{folder.experiment_id} is a search. Go on with: {folder.resume_command}")
    if folder.is_held():
        raise folder.busy()
    record, existing = folder.record(), folder.run_folders()
    options = _resuming_options(request, record)
    _check_size(record)
    # An extension may have been killed half-way, or made for one of the runs alone.
    for name in SIZES:
        sizes = [getattr(each, name) for each in (record.request, *_requests(existing))]
        if name not in options and len(set(sizes)) > 1 and not options.keys() & set(SIZES):
            options[name] = max(sizes, key=lambda size: math.inf if size == -1 else size or 0)
    slots = [
        slot
        for slot in record.slots
        if slot not in existing
        or (existing[slot].run_id not in skip and not _is_done(existing[slot], options))
    ]
    sources = _sources_again(record, given)
    await _check_absent(record, slots, existing, sources, options)
    jobs = await plan_runs(record, slots, sources, existing, options | {"out": str(folder.out)})
    with folder.changing() as stored:
        stored.seeds, stored.name = record.seeds, record.name
        grown = {name: options[name] for name in (*SIZES, "judge") if name in options}
        stored.request = stored.request.model_copy(update=grown)
    return start_runs(folder, jobs)


def _requests(runs: Mapping[Slot, RunFolder]) -> list[Request]:
    return [run.spec.request for run in runs.values()]


def _resuming_options(request: EvalRequest, record: ExperimentRecord) -> dict[str, Any]:
    """Return what a resume changes in each run, and put further seeds and a name in the record."""
    given = request.model_dump(mode="json", exclude_unset=True, exclude={"resume", "out"})
    stored = record.request.model_dump(mode="json")
    seeds = given.pop("seeds", None) or record.seeds
    if not set(seeds) >= set(record.seeds):
        listed = ",".join(map(str, record.seeds))
        raise InputError(f"--seeds: a resume can only add seeds. Give {listed} and the new ones.")
    record.seeds = list(dict.fromkeys([*record.seeds, *seeds]))
    record.name = given.get("name", record.name or "").strip() or None
    free = {*CHANGEABLE, *SIZES}
    if fixed := sorted(name for name in given.keys() - free if given[name] != stored[name]):
        raise InputError(
            f"A resume cannot change the experiment's {', '.join(fixed)}. Leave that out, or "
            "start a new experiment."
        )
    return {name: value for name, value in given.items() if name in free & OPTIONS.keys()}


def _is_done(run: RunFolder, options: Mapping[str, Any]) -> bool:
    has_size = all(getattr(run.spec.request, n) == options[n] for n in SIZES if n in options)
    relabelled = "name" in options or "tags" in options
    is_asked_more = relabelled or options.get("judge")
    return has_size and not is_asked_more and run.state().status == "completed"


def _sources_again(record: ExperimentRecord, given: Sequence[Source | None]) -> Sources:
    """Return the objects that a resume was given again, by their variants."""
    if len(given) not in (1, len(record.request.variants) or 1):
        return {}
    found = {n: _source(v, given, _agent_of(record, n)) for n, v in enumerate(record.variants)}
    return {number: source for number, source in found.items() if source is not None}


async def _check_absent(
    record: ExperimentRecord,
    slots: Sequence[Slot],
    existing: Mapping[Slot, RunFolder],
    sources: Sources,
    options: Mapping[str, Any],
) -> None:
    """Refuse to give a variant a new run, if its code is gone or is not what its others played."""
    for variant in sorted({slot.variant for slot in slots if slot not in existing}):
        spec = record.variants[variant]
        if not (spec.graph_name or record.request.graph_name or variant in sources):
            raise InputError(
                f"The variant '{spec.label}' needs a new run, and was given as a Python object. "
                "Give it again, as in evaluate(agent, resume=...)."
            )
        others = [slot for slot in existing if slot.variant == variant]
        if others and not set(others) & set(slots):
            await plan_runs(record, others[:1], sources, existing, options)
