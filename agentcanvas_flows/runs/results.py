"""The records of an evaluation, as they are stored and returned."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

FORMAT = 1
RunStatus = Literal["queued", "running", "completed", "incomplete", "cancelled", "interrupted"]
ACTIVE = ("queued", "running")


class _Record(BaseModel):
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
    task_id: str | None = None
    truth: str | None = None
    chance: float | None = None


class EpisodeResult(Episode):
    format: int = FORMAT
    status: Literal["completed", "error"]
    step_count: int = 0
    metrics: dict[str, float] = {}
    error: str | None = None
    failed_nodes: list[str] = []
    outputs: dict[str, Any] = {}
    warnings: list[str] = []
    seed: int | None = None
    step_budget: int | None = None
    elapsed_sec: float = 0.0
    usage: dict[str, int | float] = {}
    served_models: list[str] = []
    worker_id: int = 0

    def compacted(self) -> EpisodeResult:
        """An equal record in half the memory, for a run that holds thousands."""
        # Parsing shares the keys between records.
        record = EpisodeResult.model_validate_json(self.model_dump_json())
        record.__pydantic_fields_set__ = _RESULT_FIELDS
        return record


_RESULT_FIELDS = set(EpisodeResult.model_fields)


class MetricSummary(_Record):
    """With failed or unplayed episodes, only a rate has a `mean`, and they count in it as 0."""

    mean: float | None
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


class RunSpec(_Record):
    """What was asked for, and all that the result depends on."""

    format: int = FORMAT
    run_id: str = ""
    created_at: str = ""
    graph_name: str
    graph_path: str | None
    description: str = ""
    request: dict[str, Any]
    env_nodeset: str
    split: str
    split_size: int | None
    rates: list[str]
    # How the env computes its metrics, where evaluators differ.
    conventions: dict[str, Any] = {}
    episodes: list[Episode]
    # Hashes by what they cover: the graph, each nodeset's sources, hooks and LLM profiles.
    fingerprints: dict[str, str]
    profiles: dict[str, Any] = {}
    notices: list[str] = []
    environment: dict[str, Any] = {}


class RunState(_Record):
    """What changes while a run goes on."""

    format: int = FORMAT
    status: RunStatus = "running"
    error: str | None = None
    finished_at: str | None = None
    # Wall time of every start of this run together.
    elapsed_sec: float = 0.0
    # Why it has not been admitted yet.
    waiting: str | None = None
    # The flow runs that were created for it ahead of a worker, oldest first.
    submissions: list[str] = []
    flow_run_id: str | None = None
    flow_run_url: str | None = None
    # What each nodeset's `prepare` returned: model ids and revisions.
    loaded: dict[str, Any] | None = None
    notices: list[str] = []


class Summary(_Record):
    """An evaluation's result. `total` = `completed` + `errors` + `pending`."""

    format: int = FORMAT
    run_id: str
    run_dir: str
    graph_name: str
    status: RunStatus
    error: str | None
    # Why a queued run waits.
    waiting: str | None = None
    split: str
    # What all its episodes were chosen by, beside the split. `split_size` counts what passes.
    selectors: dict[str, Any] = {}
    split_size: int | None
    total: int
    completed: int
    errors: int
    pending: int
    metrics: dict[str, MetricSummary]
    by_task: dict[str, TaskSummary]
    chance: float | None
    conventions: dict[str, Any]
    # Sums over every attempt, failed and interrupted ones too.
    usage: dict[str, int | float]
    episode_sec: float
    elapsed_sec: float
    created_at: str
    finished_at: str | None
    flow_run_id: str | None
    flow_run_url: str | None
    warnings: list[str]
    episodes: list[EpisodeResult]

    @property
    def coverage(self) -> str:
        """What the score is over, such as "50 of 2,349 episodes of val_unseen, 3 failed"."""
        whole = self.split_size is None or self.total == self.split_size
        count = f"{self.total:,}" if whole else f"{self.total:,} of {self.split_size:,}"
        filters = "".join(f" with {name} {value}" for name, value in self.selectors.items())
        return ", ".join(
            filter(None, (f"{count} episodes of {self.split}{filters}", self.shortfall))
        )

    @property
    def shortfall(self) -> str:
        """The words that stand beside every number of a run with episodes missing."""
        parts = ((self.errors, "failed"), (self.pending, "not run"))
        return ", ".join(f"{count:,} {noun}" for count, noun in parts if count)

    def failures(self) -> list[list[EpisodeResult]]:
        """The failed episodes, grouped by the nodes that failed, else by their error."""
        groups: dict[object, list[EpisodeResult]] = {}
        for episode in (e for e in self.episodes if e.status == "error"):
            groups.setdefault(tuple(episode.failed_nodes) or episode.error, []).append(episode)
        return list(groups.values())

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
