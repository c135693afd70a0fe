"""Beginning a search, and giving a stored one more variants or more budget."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..evaluation.experiments import check_in_force, request_of, variants_of
from ..evaluation.job import Job, plan_job
from ..evaluation.request import EvalRequest
from ..lanes.main import LaneWorker
from ..nodes.edits import in_words
from ..paths import using_data
from ..runs.experiments import ExperimentFolder, ExperimentRecord, Slot, VariantSpec
from ..runs.hashes import content_hash, source_hash
from ..runs.options import CHANGEABLE, OF_EXPERIMENTS
from ..runs.results import Request, SearchRole
from ..runs.searches import Candidate, Part, SearchRecord, Space, Task
from ..runs.statistics import mean
from ..workspace import Source
from . import search_rule
from .proposals import Proposal, draws, parse_range
from .searching import PRIVILEGED, UNLOADED, Searcher, create_run

MAX_VARIANTS = 256
# The options that choose the episodes which a search may use.
_CHOOSING = ("episode_count", "start_episode_index", "episode_indices", "sample")
_EDITS = ("overrides", "swaps")
_SELECTION_NOTICE = (
    "A search chose among its variants by this run, so its score may be too good. Report the "
    "held-out score of search {}."
)


@dataclass
class SearchOptions:
    """What `search` takes beside the options of `eval`."""

    budget: int | None = None
    ranges: Mapping[str, str | Sequence[Any]] = field(default_factory=dict)
    trials: int | None = None
    metric: str | None = None
    better: str | None = None
    holdout: str | None = None

    def __post_init__(self) -> None:
        for flag, count in (("--budget", self.budget), ("--trials", self.trials)):
            if count is not None and (type(count) is not int or count < 1):
                raise InputError(f"{flag} {count}: expected a whole number above 0.")
        if self.better not in (None, "higher", "lower"):
            raise InputError(f"--better {self.better}: expected higher or lower.")


@dataclass
class _Offer:
    """A variant that has been planned, and has no run yet."""

    spec: VariantSpec
    source: Source | None
    drawn: bool = False


async def plan_search(
    request: EvalRequest, given: Sequence[Source | None], options: SearchOptions, held: ExitStack
) -> Searcher:
    """Check a new search or an addition to a stored one, and store it. `held` keeps its lock."""
    for name in ("seeds", "tasks", "shard", "episode_selectors"):
        if getattr(request, name):
            raise InputError(f"A search has one task and one seed, and no {name}. Leave that out.")
    if request.resume:
        return await _go_on(request, given, options, held)
    if options.budget is None:
        raise InputError("Give --budget: the most episodes that all the variants together play.")
    experiment = ExperimentRecord(
        name=request.name and request.name.strip(),
        request=Request.model_validate(dict(request.without(*OF_EXPERIMENTS))),
        cap_group=uuid.uuid4().hex,
        variants=[],
        seeds=[request.seed],
    )
    space, sources = _space(request, given, options, Space())
    if space.ranges or options.trials:
        first = Proposal(0, {target: values[0] for target, values in space.values.items()})
        drawn = draws(space, _trials(options, 0), request.seed, [(first, None)])
        offers = _offers(space, sources, [first], drawn=False) + _offers(space, sources, drawn)
    else:
        offers = _grid(request, given)
    selection, held_out, episodes_hash = await _divide(experiment, offers[0], options.holdout)
    jobs = [await _plan(experiment, offer, selection) for offer in offers]
    record = SearchRecord(
        budget=options.budget,
        metric=options.metric,
        better=options.better,  # type: ignore[arg-type]
        space=space,
        task=_task(jobs[0], episodes_hash),
        selection=selection,
        held_out=held_out,
    )
    new = _distinct(record, offers, jobs, set())
    if len(new) < 2:
        raise InputError("A search needs two different variants. Give agents, --sweep or --range.")
    contenders = [job for _, job in new if not job.spec.privileged]
    if not contenders:
        raise InputError(f"Every variant reads ground truth: {jobs[0].spec.privileged[0]}")
    size = min(search_rule.LEAST_EPISODES, len(selection.indices))
    needed = search_rule.halving_cost(size, [0] * len(contenders), len(selection.indices))
    # A barred baseline and a lone contender each have a run of one episode.
    needed += 2 * (len(contenders) < len(new))
    _check_budget(record.budget, _least_budget(needed, len(held_out.indices)), len(new))
    record.repeated_draws = (options.trials or 0) - sum(offer.drawn for offer, _ in new)
    experiment.variants = [new[0][0].spec]
    folder = ExperimentFolder.create(Path(str(request.out)), experiment)
    held.enter_context(folder.held())
    searcher = Searcher(folder, request, record)
    searcher.save()
    searcher.begin_stage(_store(searcher, new))
    return searcher


async def _go_on(
    request: EvalRequest, given: Sequence[Source | None], options: SearchOptions, held: ExitStack
) -> Searcher:
    folder = ExperimentFolder.locate(Path(str(request.out)), str(request.resume))
    held.enter_context(folder.held())
    searcher = Searcher(folder, request)
    folder.cancel_request.unlink(missing_ok=True)
    record, experiment = searcher.record, searcher.experiment
    if not record.rounds:
        folder.discard()
        raise InputError(f"Search {folder.experiment_id} was killed as it began. Start it anew.")
    has_grown = _change(searcher, request, options)
    is_named = bool(request.graph_name or request.variants or any(given))
    # On a resume, a --set or a --swap that the search does not have makes a variant.
    edits = {
        name: {k: v for k, v in getattr(request, name).items() if (k, v) not in stored.items()}
        for name in _EDITS
        for stored in [getattr(experiment.request, name)]
    }
    agents = [each.model_dump(exclude_defaults=True) for each in record.space.agents]
    agents = (request.variants or [{}]) if is_named else agents
    agents = [each | {n: each.get(n, {}) | edits[n] for n in edits if edits[n]} for each in agents]
    request = request.model_copy(update={"variants": agents})
    space, sources = _space(request, given, options, record.space)
    count = 0
    if options.trials or options.ranges:
        count = _trials(options, sum(v.drawn for v in record.variants) + record.repeated_draws)
        seed = experiment.request.seed + len(record.variants)
        offers = _offers(space, sources, draws(space, count, seed, _known(searcher, space)))
    elif is_named or any((request.sweep, request.remove, request.replace, *edits.values())):
        offers = _grid(request, given)
    else:
        offers = []
    jobs = [await _plan(experiment, offer, record.selection) for offer in offers]
    hashes = set(map(_hash, jobs))
    # One that could not be loaded may be given again.
    loaded = (n for n, v in enumerate(record.variants) if not str(v.barred).startswith(UNLOADED))
    twins = [number for number in loaded if record.variants[number].hash in hashes]
    known = {record.variants[n].hash for n in twins if await searcher.is_as_stored(n)}
    new = _distinct(record, offers, jobs, known)
    record.repeated_draws += count - sum(offer.drawn for offer, _ in new)
    if new and (await _divide(experiment, new[0][0], _other_split(record)))[2] != (
        record.task.episodes_hash
    ):
        raise InputError("The env's episodes have changed since the search began. Start a new one.")
    if new or (has_grown and searcher.is_settled):
        earlier = await searcher.rivals(everyone=not new)
        newcomers = sum(not job.spec.privileged for _, job in new)
        least = searcher.least_budget(earlier, newcomers)
        _check_budget(record.budget, least, len(earlier) + newcomers)
        record.space = space if new and not any(edits.values()) else record.space
        searcher.begin_stage(earlier + _store(searcher, new))
    record.error = None
    searcher.save()
    with folder.changing() as stored:
        stored.request, stored.name = experiment.request, experiment.name
    return searcher


def _change(searcher: Searcher, request: EvalRequest, options: SearchOptions) -> bool:
    """Apply what a resume may change, and refuse the rest. Return whether the budget has grown."""
    record, experiment = searcher.record, searcher.experiment
    given = request.model_dump(mode="json", exclude_unset=True, exclude={"resume", "graph_name"})
    given = {name: value for name, value in given.items() if name not in (*OF_EXPERIMENTS, *_EDITS)}
    stored = experiment.request.model_dump(mode="json")
    fixed = [name for name in given.keys() - CHANGEABLE if given[name] != stored[name]]
    fixed += ["holdout"] * (options.holdout not in (None, _other_split(record)))
    for name in ("metric", "better"):
        if (value := getattr(options, name)) not in (None, getattr(record, name)):
            setattr(record, name, value)
            fixed += [name] * record.knows_metric
    if fixed:
        raise InputError(
            f"A resume cannot change the search's {', '.join(sorted(fixed))}. Leave that out, or "
            "start a new search."
        )
    kept = experiment.request.without("force", "attach")
    experiment.request = kept.model_copy(update={n: given[n] for n in given.keys() & CHANGEABLE})
    experiment.name = (request.name or experiment.name or "").strip() or None
    before, record.budget = record.budget, options.budget or record.budget
    if record.budget < before:
        raise InputError(
            f"--budget {record.budget:,}: it counts all the episodes since the search began, so "
            f"give at least {before:,}."
        )
    return record.budget > before


def _other_split(record: SearchRecord) -> str | None:
    return None if record.held_out.split == record.selection.split else record.held_out.split


def _least_budget(selecting: int, held_out: int) -> int:
    budget = selecting
    while budget < (needed := selecting + 2 * search_rule.reserved_size(budget, held_out)):
        budget = needed
    return budget


def _check_budget(budget: int, least: int, count: int) -> None:
    if budget < least:
        raise InputError(
            f"A budget of {budget:,} episodes is too small to choose among {count} variants and "
            f"to score the winner. Give --budget {least:,} at the very least."
        )


def _space(
    request: EvalRequest, given: Sequence[Source | None], options: SearchOptions, earlier: Space
) -> tuple[Space, Mapping[int, Source]]:
    """Return what the request draws from. What it leaves out is as before."""
    ranges = {target: parse_range(target, each) for target, each in options.ranges.items()}
    for target in ranges.keys() & {*request.sweep, *(() if request.resume else request.overrides)}:
        raise InputError(f"{target} has a --range, and a --set or a --sweep too. Leave one out.")
    agents, sources = variants_of(request.without("sweep"), given)
    for agent in agents:
        agent.graph_name = agent.graph_name or request.graph_name
    if not (ranges or request.sweep):
        return earlier.model_copy(update={"agents": agents}), sources
    return Space(agents=agents, values=request.sweep, ranges=ranges), sources


def _trials(options: SearchOptions, drawn: int) -> int:
    if options.trials is None:
        raise InputError("--range needs --trials: how many variants to draw.")
    if options.trials >= MAX_VARIANTS:
        raise InputError(f"--trials {options.trials:,}: a search has at most {MAX_VARIANTS - 1}.")
    if options.trials < drawn:
        raise InputError(
            f"--trials {options.trials}: it counts all the draws since the search began, so give "
            f"more than {drawn}."
        )
    return options.trials - drawn


def _grid(request: EvalRequest, given: Sequence[Source | None]) -> list[_Offer]:
    specs, sources = variants_of(request, given)
    for spec in specs:
        spec.graph_name = spec.graph_name or request.graph_name
    return [_Offer(spec, sources.get(number)) for number, spec in enumerate(specs)]


def _offers(
    space: Space, sources: Mapping[int, Source], proposals: Sequence[Proposal], drawn: bool = True
) -> list[_Offer]:
    offers = []
    for agent, settings in proposals:
        own = {"overrides": space.agents[agent].overrides | settings, "label": ""}
        offers.append(_Offer(space.agents[agent].model_copy(update=own), sources.get(agent), drawn))
    return offers


def _known(searcher: Searcher, space: Space) -> list[tuple[Proposal, float | None]]:
    """Return the variants as proposals, with their merit on the episodes that all have played."""
    merits = searcher.common_merits()
    return [
        (
            Proposal(place, {t: v for t, v in own.spec.overrides.items() if t in drawn}),
            mean(merits[number]) if number in merits else None,
        )
        for drawn in [{*space.values, *space.ranges}]
        for number, own in enumerate(searcher.record.variants)
        for place, agent in enumerate(space.agents)
        if (agent.graph_name, agent.swaps) == (own.spec.graph_name, own.spec.swaps)
        and agent.overrides.keys() - drawn == own.spec.overrides.keys() - drawn
    ]


def _request(experiment: ExperimentRecord, offer: _Offer) -> EvalRequest:
    if not (offer.spec.graph_name or offer.source):
        raise InputError(
            "Name the agents to search among, or a search to --resume. To vary an agent that was "
            "given as a Python object, give it again."
        )
    alone = experiment.model_copy(update={"variants": [offer.spec]})
    request = request_of(alone, Slot(0, 0, experiment.request.seed))
    # The name is the search's. A run that had it too would be taken for the result.
    return request.model_copy(update={"name": None, "graph_name": offer.spec.graph_name})


async def _plan(experiment: ExperimentRecord, offer: _Offer, selection: Part) -> Job:
    """Plan a variant's run with one episode. Its first round extends it."""
    own = {"split": selection.split, "episode_indices": selection.indices, "sample": 1}
    request = _request(experiment, offer).without(*_CHOOSING).model_copy(update=own)
    job = await plan_job(request, offer.source)
    job.spec.cap_group = experiment.cap_group
    check_in_force(request.overrides, offer.spec.overrides, job.subject.opened.graph)
    return job


async def _divide(
    experiment: ExperimentRecord, offer: _Offer, other_split: str | None
) -> tuple[Part, Part, str]:
    """Return the episodes to choose by, those that are set aside, and a hash of them all."""
    request = _request(experiment, offer)
    spec = (job := await plan_job(request, offer.source)).spec
    if other_split is not None:
        if other_split == spec.split or "split" in request.selectors:
            raise InputError(f"--holdout {other_split}: choose by another split, with --split.")
        own = request.without(*_CHOOSING).model_copy(update={"split": other_split})
        episodes, held = spec.episodes, (await plan_job(own, offer.source)).spec.episodes
        if shared := ({e.content_hash for e in episodes} & {e.content_hash for e in held}) - {""}:
            raise InputError(
                f"--holdout {other_split}: {len(shared):,} of its episodes are in {spec.split} "
                "too, so they are not held out. Leave --holdout out, to set scenes aside."
            )
    else:
        if not all(episode.content_hash for episode in spec.episodes):
            await _name_scenes(job)
        places = search_rule.set_aside([e.scene_id for e in spec.episodes], request.sample_seed)
        held = [episode for place, episode in enumerate(spec.episodes) if place in places]
        episodes = [episode for place, episode in enumerate(spec.episodes) if place not in places]
    if min(len(episodes), len(held)) < search_rule.LEAST_EPISODES:
        raise InputError(
            f"There would be {len(episodes)} episodes to choose by, and {len(held)} to score the "
            "winner on. That is too few: select more, or name a split with --holdout."
        )
    parts = [
        Part(
            split=split,
            indices=sorted(episode.episode_index for episode in own),
            scenes=sorted({episode.scene_id for episode in own} - {""}),
        )
        for split, own in ((spec.split, episodes), (other_split or spec.split, held))
    ]
    identities = [(e.episode_index, e.scene_id, e.content_hash) for e in (*episodes, *held)]
    return parts[0], parts[1], content_hash(identities)


async def _name_scenes(job: Job) -> None:
    """Learn the scenes from an env that has no listing, and names one only when it is chosen."""
    with using_data(job.request.data):
        async with job.subject.query_lane() as lane:
            for episode in job.spec.episodes:
                begun = await lane.ask(LaneWorker.begin, job.subject.order(episode))
                episode.scene_id = begun.episode.scene_id
                if not job.spec.episodes[0].scene_id:
                    return


def _task(job: Job, episodes_hash: str) -> Task:
    env_hash = source_hash(job.subject.env.entry.file, [])
    return Task(env_hash=env_hash, episodes_hash=episodes_hash, conventions=job.spec.conventions)


def _hash(job: Job) -> str:
    files = job.planned.files.values() if job.planned else ()
    return content_hash([job.spec.fingerprints["graph"], sorted(file.hash for file in files)])


def _distinct(
    record: SearchRecord, offers: Sequence[_Offer], jobs: Sequence[Job], known: set[str]
) -> list[tuple[_Offer, Job]]:
    """Return the variants that are new, labelled. Refuse one whose task is another."""
    new: dict[str, tuple[_Offer, Job]] = {}
    for offer, job in zip(offers, jobs, strict=True):
        words = [f"{new} for {old}" for old, new in offer.spec.swaps.items()]
        words += [in_words(target, value) for target, value in offer.spec.overrides.items()]
        offer.spec.label = offer.spec.label or ", ".join([job.spec.graph_name, *words])
        own, first = _task(job, record.task.episodes_hash), record.task.conventions
        names = [n for n in first | own.conventions if first.get(n) != own.conventions.get(n)]
        if own != record.task:
            cause = f"its conventions differ ({', '.join(names)})" if names else "its env differs"
            raise InputError(
                f"The variant '{offer.spec.label}' does not play the baseline's task, because "
                f"{cause}. A search varies the agent only."
            )
        if _hash(job) not in known:
            new.setdefault(_hash(job), (offer, job))
    if (count := len(record.variants) + len(new)) > MAX_VARIANTS:
        raise InputError(f"That makes {count:,} variants, and a search has at most {MAX_VARIANTS}.")
    return list(new.values())


def _store(searcher: Searcher, new: Sequence[tuple[_Offer, Job]]) -> list[int]:
    """Give each variant a run, which copies its code. Return the numbers of those that may win."""
    variants, search_id = searcher.record.variants, searcher.folder.experiment_id
    first = len(variants)
    for offer, job in new:
        own = Candidate(spec=offer.spec, agent=job.spec.graph_name, hash=_hash(job))
        own.drawn = offer.drawn
        if job.spec.privileged:
            own.barred = f"{PRIVILEGED} {job.spec.privileged[0]}"
        # The baseline's held-out run is planned from this one.
        if not (own.barred and variants):
            job.spec.search = SearchRole(experiment_id=search_id)
            job.spec.notices.append(_SELECTION_NOTICE.format(search_id))
            own.run = create_run(job)
        variants.append(own)
    return [number for number in range(first, len(variants)) if not variants[number].barred]
