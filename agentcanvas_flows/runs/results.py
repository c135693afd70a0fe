"""The records of an evaluation, as they are stored and returned."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from copy import copy
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
)

from ..errors import InputError
from ..graph.report import Privilege
from ..nodes.scoring import Metric
from .numerals import without_numbers
from .options import DEFAULTS, AllOptions

FORMAT = 1
# Raised whenever a release changes how an episode is played or judged.
RULES = 2
RunStatus = Literal["queued", "running", "completed", "incomplete", "cancelled", "interrupted"]
ACTIVE = ("queued", "running")
MAX_LENGTH, MAX_TAGS = 100, 50


class Result(BaseModel):
    """What a command returns, and prints with --json."""

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class _Record(BaseModel):
    """What is stored. Keys that a later release added are kept."""

    model_config = ConfigDict(extra="allow")


class Episode(_Record):
    """One selected episode. Without a listing from the env, its identity is known once played."""

    # The name of its folder; unique in the run.
    key: str
    episode_index: int
    selectors: dict[str, Any] = {}
    episode_id: str = ""
    scene_id: str = ""
    instruction: str = ""
    content_hash: str = ""
    # What its seed derives from, where other episodes of its split have its id.
    seed_name: str = ""
    task_id: str | None = None
    truth: str | None = None
    chance: float | None = None
    # Further ways to group results, beside its task.
    groups: dict[str, str] = {}


class Findings(BaseModel):
    """What any execution of a graph gives, in an evaluation or alone."""

    metrics: dict[str, float] = {}
    # The ids of the nodes that gave the metrics.
    scored_by: list[str] = []
    outputs: dict[str, Any] = {}
    # The open answer that the env kept for its judge.
    answer: str | None = None
    warnings: list[str] = []
    # Errors that a node or a nodeset reported, and went on from. They are among the warnings too.
    node_errors: list[str] = []
    # In an evaluation, those that only playing showed. Its spec has those of the graph's wiring.
    privileged: list[Privilege] = []
    # The entries of `obs` that a function agent read.
    obs_read: list[str] = []
    # The limit on a Chunk or, without one, the longest. None if the agent gave none.
    actions_per_query: int | None = None
    usage: dict[str, int | float] = {}


class EpisodeOutcome(Findings, _Record):
    """What playing an episode gave."""

    status: Literal["completed", "error"]
    step_count: int = 0
    error: str | None = None
    failed_nodes: list[str] = []
    # It failed because the env rejected the agent's action or answer.
    rejected: bool = False
    # The node types that fire lists fired.
    fired_types: list[str] = []
    served_models: list[str] = []
    # For each model that was asked for, the names that its server gave.
    answered_by: dict[str, list[str]] = {}

    @property
    def is_final(self) -> bool:
        """Whether it is the agent's result, which no retry or resume may replace."""
        return self.status == "completed" or self.rejected


class EpisodeResult(EpisodeOutcome, Episode):
    format: int = FORMAT
    seed: int | None = None
    # The one that was in force.
    step_budget: int | None = None
    elapsed_sec: float = 0.0
    worker_id: int = 0
    # What `rescore` added besides metrics: texts by name, and each scorer's explanation.
    labels: dict[str, str] = {}
    explanations: dict[str, str] = {}

    @classmethod
    def of(
        cls, episode: Episode, outcome: EpisodeOutcome, worker_id: int, elapsed_s: float
    ) -> EpisodeResult:
        elapsed_sec = round(elapsed_s, 4)
        return cls(**dict(episode), **dict(outcome), worker_id=worker_id, elapsed_sec=elapsed_sec)

    @property
    def cause(self) -> tuple[tuple[str, ...], str]:
        """What failures of one kind share. Later lines hold effects, or a process's output."""
        return tuple(self.failed_nodes[:1]), without_numbers((self.error or "").partition("\n")[0])

    def compacted(self) -> EpisodeResult:
        """Return an equal record in half the memory, for a run that holds thousands."""
        # Parsing shares the keys between records.
        record = EpisodeResult.model_validate_json(self.model_dump_json())
        record.__pydantic_fields_set__ = _RESULT_FIELDS
        return record


_RESULT_FIELDS = set(EpisodeResult.model_fields)


class MetricSummary(_Record):
    """A metric over a run. Failed and unplayed episodes count as its value on failure.

    If it has no such value, they leave it without a `mean`.
    """

    mean: float | None
    # It allows for episodes that share a scene, wherever there are enough scenes.
    ci95: tuple[float, float] | None
    n: int
    mean_completed: float | None = None
    bounds: tuple[float, float] | None = None

    @model_serializer(mode="wrap")
    def _without_what_does_not_apply(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        optional = ("mean_completed", "bounds")
        return {k: v for k, v in dump(self).items() if v is not None or k not in optional}


class TaskSummary(_Record):
    total: int
    errors: int
    chance: float | None
    metrics: dict[str, MetricSummary]


class Rescored(_Record):
    """A scorer by which `rescore` added metrics and labels."""

    function: str
    metrics: list[str]
    rates: list[str]
    source_hash: str
    labels: list[str] = []
    declared: list[Metric] = []
    # The completed episodes on which it failed. While there are any, its metrics have no mean.
    unscored: int = 0
    usage: dict[str, float] = {}


class JudgeRecord(_Record):
    """A model that marks open answers, under one protocol."""

    # A hash of its conventions.
    judge_id: str
    profile: str
    # Its model, its settings, its protocol and the hash of its prompts.
    conventions: dict[str, Any]
    metrics: list[Metric]


class Agreement(_Record):
    """Two judges on the answers that both marked."""

    n: int
    # How many got the same mark.
    same: int
    # The mean size of the difference between the two marks.
    mean_gap: float


class JudgeSummary(JudgeRecord):
    """What one judge made of a run, or of a results file."""

    # Whether the metrics are this judge's.
    is_current: bool
    # Of its first metric. None while it has left an answer unscored.
    mean: float | None
    unscored: int
    answered_by: list[str]
    usage: dict[str, float]
    # With the current judge.
    agreement: Agreement | None = None


class LabelGroup(_Record):
    """The episodes to which a scorer gave one text under one label."""

    count: int
    # The indices of the first few.
    examples: list[int]


class WholeSelection(_Record):
    """A shard's record of the episodes of all the shards."""

    format: int = FORMAT
    episodes: list[Episode]


class SearchRole(_Record):
    """What a run is to the search that made it."""

    experiment_id: str
    # Which look at the held-out episodes it is, from 1. It is 0 if variants were chosen by it.
    look: int = 0

    def __str__(self) -> str:
        if not self.look:
            return "used for choosing, so no result"
        return "held out" + f", at look {self.look}" * (self.look > 1)


class RunOrigin(_Record):
    """What is known of a run from its start. Its spec stores it, and its Summary shows it."""

    format: int = FORMAT
    run_id: str = ""
    created_at: str = ""
    graph_name: str
    split: str
    # How many episodes of the split pass the selectors.
    split_size: int | None
    # How the env computes its metrics, where evaluators differ.
    conventions: dict[str, Any] = {}
    # False for a run of release 0.1, which hashed only Python and had no audit.
    audited: bool = False
    # Each way by which ground truth reaches an action or an answer.
    privileged: list[Privilege] = []
    merged_from: list[str] = []
    # The run whose stored files it plays.
    rerun_of: str | None = None
    search: SearchRole | None = None


class RunProgress(_Record):
    """How far a run has come. Its state stores it, and its Summary shows it."""

    format: int = FORMAT
    status: RunStatus = "running"
    error: str | None = None
    finished_at: str | None = None
    # Wall time of every start of this run together.
    elapsed_sec: float = 0.0
    # Why it has not been admitted yet.
    waiting: str | None = None
    flow_run_id: str | None = None
    flow_run_url: str | None = None


class Request(_Record, AllOptions):
    """What a run was asked to do. An option that came after its release has its default."""

    def without(self, *names: str) -> Self:
        """Return a copy in which these options have their defaults."""
        return self.model_copy(update={name: copy(DEFAULTS[name]) for name in names})


def _as_stored(given: Any, validate: ValidatorFunctionWrapHandler) -> Request:
    """Read a request even if it has a value that only another release allows."""
    try:
        return validate(given)
    except ValidationError:
        if not isinstance(given, dict):
            raise
        return Request.model_construct(**given)


StoredRequest = Annotated[Request, WrapValidator(_as_stored)]


class Machine(_Record):
    """The software that a run began with, and the state of its workspace's repository."""

    python: str | None = None
    platform: str | None = None
    packages: dict[str, str] = {}
    git_commit: str | None = None
    git_dirty: bool | None = None


class RunSpec(RunOrigin):
    """What was asked for, and all that the result depends on."""

    graph_path: str | None
    description: str = ""
    request: StoredRequest
    env_nodeset: str
    # What the env declared. Releases up to 0.3 wrote only `rates`.
    rates: list[str]
    metrics: list[Metric] = []
    # The metrics that a judge must give before the run is complete.
    judged: list[Metric] = []
    # Those that a judge inside the graph gives. An episode that lacks one is unscored.
    judged_in_graph: list[str] = []
    episodes: list[Episode]
    # The hashes of the graph and of each bundled nodeset. Unless the run was `observed`, they also
    # cover the workspace's code and files, the hooks and the profiles.
    fingerprints: dict[str, str]
    # Whether inputs.jsonl records what it read. Releases 0.1 and 0.2 did not write that.
    observed: bool = False
    # The env's outputs that reach an action or an answer, as {"<node type>.<port>": wire type}.
    env_outputs: dict[str, str] = {}
    # Those of them that do so only if a function agent reads them, with their keys in `obs`.
    obs_keys: dict[str, list[str]] = {}
    # A run is resumed under the rules that it began with.
    rules: int = 1
    env_revision: int = 1
    # Under rules 1, the root iterIn's own budget, which won over the request's.
    loop_budget: int | None = None
    # That of the env's metadata.
    env_budget: int | None = None
    profiles: dict[str, Any] = {}
    notices: list[str] = []
    environment: Machine = Machine()
    # The runs of one sweep or group of seeds have the same one, and share their spending caps.
    cap_group: str | None = None

    @property
    def step_budget(self) -> int | None:
        """The budget in force, if the request asked for one."""
        return self.request.step_budget and (self.loop_budget or self.request.step_budget)

    @property
    def release(self) -> str | None:
        """The release of agentcanvas-flows that began the run."""
        return self.environment.packages.get("agentcanvas-flows")


class RunState(RunProgress):
    """What changes while a run goes on."""

    # The flow runs that were created for it ahead of a worker, oldest first.
    submissions: list[str] = []
    # What each nodeset's `prepare` returned: models, with their revisions, devices and precisions.
    loaded: dict[str, Any] | None = None
    # Only in a run that was not `observed`: the hashes of the files behind fire lists' nodes, and
    # the names of those fingerprints whose files the nodes wrote.
    fingerprints: dict[str, str] = {}
    written_files: list[str] = []
    # What a resume found in the graph, beyond the spec's.
    privileged: list[Privilege] = []
    notices: list[str] = []


class Sample(_Record):
    """How a run's episodes were drawn."""

    # That of all the shards together.
    size: int
    seed: int = 0
    # How many episodes it was drawn from, if those were chosen and not the whole split.
    among: int | None = None

    @classmethod
    def of(cls, request: Request) -> Sample | None:
        if request.sample is None:
            return None
        among = len(set(request.episode_indices or ())) or None
        return cls(size=request.sample, seed=request.sample_seed, among=among)

    def __str__(self) -> str:
        among = f" from {self.among:,} chosen" if self.among else ""
        return f"a sample{among}" + f" by seed {self.seed}" * bool(self.seed)


class RunHeader(RunProgress, RunOrigin, Result):
    """A run's result, without its episodes. `total` = `completed` + `errors` + `pending`."""

    run_dir: str
    name: str | None = None
    tags: list[str] = []
    seed: int = 0
    # As "I/N".
    shard: str | None = None
    sample: Sample | None = None
    # What all its episodes were chosen by, beside the split.
    selectors: dict[str, Any] = {}
    total: int
    completed: int
    errors: int
    pending: int
    # Whether its scores leave out the episodes that are still to be played, as it has not ended.
    so_far: bool = False
    # The completed episodes in which a node or a nodeset reported an error, and went on.
    with_node_errors: int = 0
    # The completed episodes that had failed at an earlier attempt.
    repeated: int = 0
    # The failed episodes whose action or answer the env rejected. They are not played again.
    rejected: int = 0
    # The completed episodes on which a scorer failed.
    unscored: int = 0
    # Those of them that lack their judge's mark. While there are any, the run is incomplete.
    unjudged: int = 0
    metrics: dict[str, MetricSummary]
    # The ids of the nodes that gave the metrics.
    scored_by: list[str] = []
    rescored: list[Rescored] = []
    # The one whose marks are in `metrics` comes first.
    judges: list[JudgeSummary] = []
    # What its env and its scorers declared. Well-known names have their defaults besides.
    declared: list[Metric] = []
    # How many scenes its episodes name.
    scenes: int = 0
    # The entries of `obs` that a function agent read in any episode.
    obs_read: list[str] = []
    # The greatest of its episodes'.
    actions_per_query: int | None = None
    by_task: dict[str, TaskSummary]
    # By the name of each further way to group its episodes, such as "source", and then by group.
    by_group: dict[str, dict[str, TaskSummary]] = {}
    # By a label's name, and then by its text. The commonest comes first.
    by_label: dict[str, dict[str, LabelGroup]] = {}
    chance: float | None
    # Sums over every attempt, failed and interrupted ones too.
    usage: dict[str, int | float]
    episode_sec: float
    warnings: list[str]

    @property
    def coverage(self) -> str:
        """What the score is over, such as "50 of 2,349 episodes of val_unseen, 3 failed"."""
        return ", ".join(filter(None, (self.selection, self.caveats)))

    @property
    def selection(self) -> str:
        whole = self.split_size is None or self.total == self.split_size
        count = f"{self.total:,}" if whole else f"{self.total:,} of {self.split_size:,}"
        filters = "".join(f" with {name} {value}" for name, value in self.selectors.items())
        noun = "episode" if count == "1" else "episodes"
        parts = (self.sampling, self.shard and f"shard {self.shard}")
        return ", ".join(filter(None, (f"{count} {noun} of {self.split}{filters}", *parts)))

    @property
    def sampling(self) -> str:
        """The words that say that its episodes are a sample; empty if they are not, or are all."""
        return str(self.sample) if self.sample and self.sample.size != self.split_size else ""

    @property
    def caveats(self) -> str:
        """The words that stand beside every number of the run."""
        counts = (
            (self.with_node_errors, "with node errors"),
            (self.repeated, "repeated after failing"),
            (self.unscored, "unscored"),
        )
        doubtful = ", ".join(f"{count:,} {words}" for count, words in counts if count)
        privileged = "privileged" if self.privileged else ""
        role = str(self.search or "")
        return ", ".join(filter(None, (self.shortfall, doubtful, privileged, role)))

    @property
    def shortfall(self) -> str:
        """The episodes that are missing, in words; empty if there are none."""
        parts = ((self.errors, "failed"), (self.pending, "to play" if self.so_far else "not run"))
        missing = ", ".join(f"{count:,} {noun}" for count, noun in parts if count)
        return f"score so far, {missing}" if self.so_far else missing


class Summary(RunHeader):
    """An evaluation's result: its header, and the episodes that were played."""

    episodes: list[EpisodeResult]

    def failures(self) -> list[list[EpisodeResult]]:
        """Return the failed episodes, grouped by cause. Each kind comes before any repeats."""
        groups: dict[object, list[EpisodeResult]] = {}
        for episode in (e for e in self.episodes if e.status == "error"):
            groups.setdefault(episode.cause, []).append(episode)
        # A hundred KeyErrors, each for another key, must not bury one out-of-memory error.
        seen: Counter[object] = Counter()

        def repeats(group: list[EpisodeResult]) -> int:
            nodes, text = group[0].cause
            seen[kind := (nodes, re.sub(r"'[^']*'", "", text))] += 1
            return seen[kind]

        return sorted(groups.values(), key=repeats)

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


class Labels(BaseModel):
    """The name and the tags that a user gives a run. No result depends on them."""

    format: int = FORMAT
    # Several runs may share one, as the seeds or the shards of an experiment do.
    name: str | None = None
    tags: list[str] = []

    def changed(self, name: str | None, add: Iterable[str], remove: Iterable[str] = ()) -> Labels:
        """Return new labels. A `name` of None keeps the old one, and an empty one drops it."""
        tags = sorted({*self.tags, *map(checked_label, add)} - set(remove))
        if len(tags) > MAX_TAGS:
            raise InputError(f"A run has at most {MAX_TAGS} tags.")
        return Labels(name=self.name if name is None else name and checked_label(name), tags=tags)

    def model_post_init(self, _: object) -> None:
        self.name = self.name or None

    def __bool__(self) -> bool:
        return bool(self.name or self.tags)


def checked_label(text: str) -> str:
    """Return a valid name or tag. A comma would separate runs, and a slash read as a folder."""
    if not 0 < len(text.strip()) <= MAX_LENGTH or not text.isprintable() or {*text} & {*",/"}:
        raise InputError(
            f"{text[:MAX_LENGTH]!r} cannot be a run's name or tag. Use 1 to {MAX_LENGTH} "
            "characters, with no comma or slash."
        )
    return text.strip()
