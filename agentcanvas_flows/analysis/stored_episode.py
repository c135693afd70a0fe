"""What a run has kept of one episode, for scoring it again and for drawing it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, cast

from pydantic import JsonValue

from ..errors import InputError
from ..files import read_json
from ..graph.storage import read_graph
from ..llm.call_record import PICTURE
from ..nodes.verbs import is_step
from ..runs.archive import STEPS_FILE
from ..runs.calls import CALLS_FILE, CallIndex, ModelCall
from ..runs.executions import Execution, Picture
from ..runs.folder import CONTENT_FILE, RunFolder
from ..runs.log import NodeLogEntry, read_firings
from ..runs.results import EpisodeResult

if TYPE_CHECKING:
    from ..runs.steps import RecordedSteps

TRAJECTORY_FILE = "trajectory.json"
FIELDS = (
    *("content", "trajectory", "outputs", "metrics", "firings", "calls", "logged", "folder"),
    *("observations", "actions", "rewards", "terminated", "truncated"),
    *("episode_index", "episode_id", "scene_id", "instruction"),
)


class Trajectory(TypedDict, total=False):
    """What an env may write to TRAJECTORY_FILE. A place is [x, y, z] in the frame of a POSE."""

    steps: list[JsonValue]
    positions: list[list[float]]
    reference_path: list[list[float]]


class LoggedValue(NamedTuple):
    step: int
    node_id: str
    # For a picture, its PNG file as `StoredEpisode.picture` gives it.
    value: Any


class _ContentRecord(TypedDict, total=False):
    content: dict[str, JsonValue]
    log_bytes: int
    floor_plan: list[list[list[float]]]


class StoredEpisode:
    """What a scorer gets. Each of its parts is read only when it is used."""

    def __init__(
        self,
        run: RunFolder,
        result: EpisodeResult,
        listed_content: Callable[[EpisodeResult], dict[str, JsonValue]] | None = None,
    ) -> None:
        self._run, self._result, self._listed_content = run, result, listed_content
        self.folder = run.episode_dir(result.key)
        self.episode_index, self.episode_id = result.episode_index, result.episode_id
        self.scene_id, self.instruction = result.scene_id, result.instruction
        self.metrics = dict(result.metrics)

    def __getitem__(self, name: str) -> Any:
        if name not in FIELDS:
            raise KeyError(f"{name}; an episode has {', '.join(FIELDS)}")
        return getattr(self, name)

    @cached_property
    def content(self) -> dict[str, Any]:
        """All that defines the episode, as its env gave it."""
        if self._record:
            return self._record["content"]
        return self._listed_content(self._result) if self._listed_content else {}

    @cached_property
    def firings(self) -> list[NodeLogEntry]:
        if self._run.spec.request.log_level == "off" and not self._log.exists():
            raise InputError("it has no log. Evaluate with --log-level values or full.")
        lines = list(read_firings(self._log))
        firings, written = list(filter(None, lines)), self._record.get("log_bytes", 0)
        if not firings or len(firings) < len(lines) or self._log.stat().st_size < written:
            raise InputError(f"its log, {self._log}, is missing or damaged.")
        if not firings[0].has_values:
            raise InputError("its log has no values. Evaluate with --log-level values or full.")
        return firings

    @cached_property
    def calls(self) -> list[ModelCall]:
        """Its model calls, in the order in which they ended."""
        index = CallIndex(self.folder / CALLS_FILE).grown()
        logged = [item for firing in self.firings for item in firing.inner_log]
        usage = (item["value"] for item in logged if item["key"] == "usage" and "shown" not in item)
        # Only a call through a profile names its model there.
        made = sum(isinstance(each, dict) and "asked_for" in each for each in usage)
        if index.damaged or len(index.calls) < made:
            raise InputError(
                f"its {CALLS_FILE} is missing or damaged. Releases up to 0.2 kept no model calls."
            )
        return index.calls

    @cached_property
    def logged(self) -> dict[str, list[LoggedValue]]:
        """What was given to `ctx.log`, by name."""
        found: dict[str, list[LoggedValue]] = {}
        for firing in self.firings:
            for item in (item for item in firing.inner_log if "shown" in item):
                value = item["value"]
                if item["shown"] == PICTURE:
                    value = self.picture(value.get("path"))
                each = LoggedValue(firing.step, firing.node_id, value)
                found.setdefault(item["key"], []).append(each)
        return found

    def picture(self, path: str | None) -> Picture | None:
        """Return the file that the log or a model call names, or None if it was not kept."""
        return Execution(self.folder).asset(path or "")

    @cached_property
    def recording(self) -> RecordedSteps:
        """What `--record` kept. Row t of `observations` is what action t was chosen on."""
        from ..runs.steps import read_recording

        steps = read_recording(self.folder)
        if self._result.status == "completed" and not steps.is_whole:
            raise InputError(f"{self.folder / STEPS_FILE} is damaged: it has lost its end.")
        return steps

    @property
    def observations(self) -> dict[str, Any]:
        return self.recording.observations

    @property
    def actions(self) -> Any:
        return self.recording.actions

    @property
    def rewards(self) -> Any:
        return self.recording.rewards

    @property
    def terminated(self) -> Any:
        return self.recording.terminated

    @property
    def truncated(self) -> Any:
        return self.recording.truncated

    @property
    def floor_plan(self) -> list[list[list[float]]]:
        """The polygons that its env gave, if it did."""
        return self._record.get("floor_plan", [])

    @cached_property
    def trajectory(self) -> list[Any]:
        """The env's own record if it keeps one, else the inputs and outputs of each step."""
        if "steps" in (recorded := recorded_trajectory(self)):
            return list(recorded["steps"])
        prefix = f"{self._run.spec.env_nodeset}__"
        return [
            firing.inputs | firing.outputs
            for firing in self.firings
            if firing.node_type.startswith(prefix)
            and is_step(firing.node_type, firing.inputs, firing.outputs)
        ]

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """The graph's outputs. Long ones are not in the episode's record, but in its log."""
        nodes = read_graph(self._run.path / "graph.json").nodes
        names = {n.id: n.config.get("portName") for n in nodes if n.type == "graphOut"}
        absent = {node_id for node_id, name in names.items() if name not in self._result.outputs}
        fired = (firing for firing in self.firings if firing.node_id in absent) if absent else ()
        logged = {str(names[firing.node_id]): firing.inputs.get("value") for firing in fired}
        return logged | self._result.outputs

    @cached_property
    def _record(self) -> _ContentRecord:
        file = self.folder / CONTENT_FILE
        return read_json(file) if file.exists() else {}

    @property
    def _log(self) -> Path:
        return self.folder / "log.jsonl"


def recorded_trajectory(episode: StoredEpisode) -> Trajectory:
    file = episode.folder / TRAJECTORY_FILE
    recorded = read_json(file) if file.exists() else None
    return cast("Trajectory", recorded if isinstance(recorded, dict) else {})
