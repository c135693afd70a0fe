"""Carrying out a Job: handing episodes to lanes as they come free, and keeping the record."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from ..errors import AgentCanvasError, InputError, describe
from ..keys import masked
from ..lanes.main import Loaded
from ..lanes.pool import AnyLanePool, LanePool
from ..lanes.warm import WarmLanes
from ..lanes.watch import Heard
from ..llm.spending import Caps
from ..nodes.base import BaseNodeSet
from ..nodes.catalog import NodesetEntry
from ..nodes.snapshots import has_own
from ..runs.folder import RunFolder, now
from ..runs.index import record_run
from ..runs.inputs import some
from ..runs.marks import MarkBook
from ..runs.results import Episode, EpisodeResult, RunSpec, Summary
from ..runs.summary import summarise
from .job import Job
from .model_changes import ServedModels, model_changes
from .provenance import pickled_sources
from .sealing import Seal, store_copy
from .spending_limits import SpendingLimits

# Wraps the playing of one episode, as the flow does with a task.
AsTask = Callable[[Episode, Callable[[], Awaitable[EpisodeResult]]], Awaitable[object]]
# Returns the context that a run is played in, such as a progress display.
Watch = Callable[["Evaluation"], contextlib.AbstractContextManager[object]]
_HEARTBEAT_S = 2.0
_BYSTANDER_REPLAYS = 10
_MAX_INCIDENTS = 5
_RESERVE_BYTES = 2**18
_PRESUMED = (
    "Files that a native library or another process wrote during the episode that first read them "
    "count as the run's own, and are not checked:"
)


class Backlog:
    """Episodes to play, by scene, since loading one is costly."""

    def __init__(self, episodes: list[Episode]) -> None:
        self._by_scene: dict[str, deque[Episode]] = {}
        for episode in episodes:
            self._by_scene.setdefault(episode.scene_id, deque()).append(episode)
        self._untouched = deque(self._by_scene)

    def take(self, loaded_scene: str | None) -> Episode | None:
        """Return an episode of the loaded scene, else of one that no lane has begun, else any."""
        scene = loaded_scene
        while scene not in self._by_scene:
            if not self._by_scene:
                return None
            scene = self._untouched.popleft() if self._untouched else next(iter(self._by_scene))
        episode = self._by_scene[scene].popleft()
        if not self._by_scene[scene]:
            del self._by_scene[scene]
        return episode


class Evaluation:
    """One start of a run: its first, or a resume."""

    _spending_limits: SpendingLimits
    _served: ServedModels

    def __init__(self, job: Job) -> None:
        self.job = job
        out, graph = Path(str(job.request.out)), job.subject.opened.graph
        self.folder = job.folder or RunFolder.create(out, job.spec, graph.to_dict())
        self._seal = Seal(self.folder.path, job.subject.expected.places)
        # Once an input has changed, no lane's result may be kept.
        self._change: InputError | None = None
        if job.planned is not None:
            self._seal.record(job.planned)
            for name, text in pickled_sources(job.subject.plan).items():
                store_copy(self.folder.path, Path(name), text)
        if job.whole_selection is not None:
            self.folder.write_whole_selection(job.whole_selection)
        if job.request.name is not None or job.request.tags:
            labels = self.folder.labels().changed(job.request.name, job.request.tags)
            self.folder.write_labels(labels)
        self._out = self.folder.path.parents[1]
        self.state = self.folder.state()
        self.results: dict[str, EpisodeResult] = {}
        self.pool: AnyLanePool | None = None
        self._local_pool: LanePool | None = None
        # In an experiment: what the run before it left loaded, and where it leaves its own.
        self.warm: WarmLanes | None = None
        # For each GPU that admission gave it, the variables that show a process that GPU.
        self.gpu_variables: list[dict[str, str]] = []
        # Whether its flow has begun, and whether its record has been closed.
        self.has_begun = self.is_finished = False
        # Hears the result as soon as it is known, which is before Prefect has been told of it.
        self.on_finish: Callable[[Summary], None] = lambda _: None
        # Only for people: what a progress display says while no episode is being played.
        self.phase = "starting"
        # Whether any lane has loaded its nodesets.
        self.has_loaded = False
        # Set when the first lane could not load, so that nothing was played.
        self.refusal: InputError | None = None
        # The spec that the run had before this start extended it.
        self._unextended: RunSpec | None = None
        self._clock_zero = time.monotonic()
        # Given up when the disk is full, to make room for the last results and the cause.
        self._reserve = self.folder.path / "processes" / "reserve"
        # A file in each attempt under way. Its time stamp tells how long a killed one ran.
        self._pulses: set[Path] = set()

    def queue(self, reason: str) -> None:
        """Record that the run waits, before anyone holds it."""
        self.state.status, self.state.error, self.state.waiting = "queued", None, reason
        self.folder.write_state(self.state)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Own the run. However the block ends, the lanes are ended and the record is closed."""
        with self.folder.held():
            self._check_not_extended()
            self.state = self.folder.state()
            self.state.status, self.state.error, self.state.finished_at = "running", None, None
            self.state.waiting = None
            self._clock_zero = time.monotonic() - self.state.elapsed_sec
            self.results = {result.key: result for result in self.folder.results()}
            self.notice(*self.job.notices)
            self.state.privileged += [
                w for w in self.job.privileged if w not in self.state.privileged
            ]
            try:
                self._reserve.parent.mkdir(exist_ok=True)
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))
                self.save_state()
                (self.folder.path / "summary.json").unlink(missing_ok=True)
                # Only now, so that a kill never leaves a larger run that says it has completed.
                if len(self.job.spec.episodes) > len(self.folder.spec.episodes):
                    self._unextended = self.folder.spec
                    self.folder.write_spec(self.job.spec)
                self.notice(record_run(self._out, self.summary()))
                yield
            except BaseException as error:
                self.note_end(error)
                raise
            finally:
                self._close_record()

    def _check_not_extended(self) -> None:
        """Raise InputError if another process has extended the run since this start was planned."""
        if self.job.folder is None and self.state.status != "queued":
            return
        if len(RunFolder(self.folder.path).spec.episodes) != len(self.folder.spec.episodes):
            raise InputError(
                f"Another process has extended run {self.folder.run_id} meanwhile. Go on with: "
                f"{self.folder.resume_command}"
            )

    def finish(self) -> Summary:
        """Close the record now, since nothing more will be played."""
        self._close_record()
        summary = self.summary()
        if self.refusal is None:
            self.on_finish(summary)
        return summary

    def discard(self) -> None:
        """Delete the folder of a new run that no flow ever took up."""
        if self.job.folder is None and not self.has_begun:
            shutil.rmtree(self.folder.path, ignore_errors=True)

    def spawn_lanes(self) -> None:
        """Have the lanes' processes start while Prefect does."""
        if not self.job.request.ray_address:
            self._pool_here().spawn()

    def _pool_here(self) -> LanePool:
        if self._local_pool is None:
            setup, size = self.job.subject.pool_setup(), self.lane_count()
            setup.lane.spending_file = str(self._spending_file)
            folder = self.folder.path / "processes"
            self._local_pool = LanePool(
                setup, folder, size, self.accept_models, self.accept_inputs, self.warm
            )
        return self._local_pool

    def lane_count(self) -> int:
        return min(self.job.request.worker_count, len(self.todo()))

    def workers_taken(self) -> int:
        """Return how many of its experiment's workers it takes, before it is held."""
        request, subject = self.job.request, self.job.subject
        # Each run would load its own copy of a shared model, and shared caps hold only in turn.
        shared = (entry for entry in subject.shareable if entry.name not in request.attach)
        plays_alone = request.ray_address or request.exclusive_gpu or request.caps != Caps()
        if request.worker_count == 1 or plays_alone or any(map(_loads_something, shared)):
            return request.worker_count
        done = sum(result.is_final for result in self.folder.results())
        return max(1, min(request.worker_count, len(self.job.spec.episodes) - done))

    @property
    def _spending_file(self) -> Path:
        return self.folder.path / "processes" / "spending.jsonl"

    def note_end(self, error: BaseException) -> None:
        """Record why the run ends early. The first cause stands."""
        if self.state.status != "running":
            return
        if not isinstance(error, Exception):
            self.state.status, self.state.error = "cancelled", "It was cancelled."
        elif isinstance(error, OSError):
            fix = f"Make room or mend the cause, then: {self.folder.resume_command}"
            self.state.status = "incomplete"
            self.state.error = f"Writing to {self.folder.path} failed: {error.strerror}. {fix}"
        else:
            self.state.status, self.state.error = "incomplete", masked(describe(error))

    def save_state(self) -> None:
        self.state.elapsed_sec = round(time.monotonic() - self._clock_zero, 2)
        self.folder.write_state(self.state)

    def summary(self) -> Summary:
        results = sorted(self.results.values(), key=lambda r: (r.episode_index, r.key))
        return summarise(self.folder, self.state, results)

    def todo(self) -> list[Episode]:
        done = {key for key, result in self.results.items() if result.is_final}
        return [episode for episode in self.job.spec.episodes if episode.key not in done]

    async def appoint_judge(self) -> None:
        """Load the judge's model, or raise InputError, before any episode is played for it."""
        if self.job.judge is not None:
            self.phase = "loading the judge"
            MarkBook(self.folder.path).enrol(await self.job.judge.load(), as_current=True)

    async def judge_all(self) -> None:
        """Have the judge mark the answers that it has not marked yet."""
        if self.job.judge is not None:
            self.phase = "judging"
            try:
                await self.job.judge.mark_run(self.folder, list(self.results.values()))
            except OSError as error:
                self.note_end(error)

    async def play_all(self, as_task: AsTask, pool: AnyLanePool | None = None) -> None:
        """Play what is missing or failed. A cause that ends the run early goes into its state."""
        backlog, size = Backlog(self.todo()), self.lane_count()
        self._served = ServedModels(self.results.values())
        self._spending_limits = SpendingLimits(
            self.job.request, self.folder, self.summary(), self._spending_file
        )
        if pool is None:
            pool = self._pool_here()
            pool.place(self.gpu_variables)
        self.pool = pool
        self.phase = "loading nodesets"
        heartbeat = asyncio.create_task(self._beat(pool))
        try:
            if isinstance(pool, LanePool) and not self._spending_limits.why_ended():
                await pool.take_over()
            async with asyncio.TaskGroup() as group:
                for number in range(size):
                    group.create_task(self._work(pool, number, backlog, as_task))
            self._notice_incidents(pool)
            if self.todo() and (cause := self._spending_limits.why_ended()):
                self.note_end(AgentCanvasError(cause))
            if self.has_loaded:
                await pool.rest()
            pool.close()
        except* (AgentCanvasError, OSError) as errors:
            self.note_end(errors.exceptions[0])
        finally:
            heartbeat.cancel()
            pool.kill()

    async def _work(
        self, pool: AnyLanePool, number: int, backlog: Backlog, as_task: AsTask
    ) -> None:
        scene = None
        # Once a sweep has reached its cap, its other runs need load nothing.
        if self._spending_limits.why_ended():
            return
        await self._ready(pool, number)
        while not self._spending_limits.why_ended() and (episode := backlog.take(scene)):
            scene = episode.scene_id
            fatal: list[Exception] = []

            async def play(episode: Episode = episode) -> EpisodeResult:
                try:
                    return await self._play(pool, number, episode)
                except Exception as error:
                    # A task keeps its exception to itself.
                    fatal.append(error)  # noqa: B023
                    raise

            await as_task(episode, play)
            if fatal:
                raise fatal[0]
        self.notice(*await pool.dismiss(number))

    async def _ready(self, pool: AnyLanePool, number: int) -> None:
        try:
            await pool.ready(number)
        except InputError as error:
            self.refusal = None if self.has_loaded else error
            raise
        self.has_loaded, self.phase = True, "playing"

    def accept_inputs(self, heard: Heard) -> None:
        """Record what the lanes have read. Raise InputError if the run has read something else."""
        if self._change is None and (changed := self._seal.changes(heard.inputs)):
            change = f"This changed during the run: {some(changed)}."
            if self.job.request.force:
                # The first version stays the run's own.
                inputs, heard.inputs.loaded = heard.inputs, False
                inputs.files = {
                    p: file for p, file in inputs.files.items() if inputs.name_of(p) not in changed
                }
                told = " ".join(self.job.notices)
                self.notice(None if some(changed) in told else f"Its results are mixed. {change}")
            else:
                self._change = InputError(
                    f"{change} No result that may depend on the change was kept. If the run "
                    "writes there itself, put an empty file CACHEDIR.TAG in that folder. "
                    f"Otherwise undo the change, and go on with: {self.folder.resume_command}"
                )
        if self._change is not None:
            raise self._change
        self._seal.record(heard.inputs)
        if heard.presumed_written and not any(_PRESUMED in text for text in self.state.notices):
            self.notice(f"{_PRESUMED} {some(heard.presumed_written)}.")

    def accept_models(self, loaded: Loaded) -> None:
        earlier = self.state.loaded
        if earlier is not None:
            self._refuse_other_models(
                model_changes(earlier, loaded.models, self._seal.is_same_path)
            )
        # Its paths belong to the first start, as do those that a later one is compared with.
        if earlier is None or self.job.request.force:
            self.state.loaded = loaded.models
        self.notice(*loaded.warnings)

    def _refuse_other_models(self, changes: list[str]) -> None:
        if changes:
            change = f"The models changed during this run: {'; '.join(changes)}."
            if not self.job.request.force:
                raise InputError(f"{change} Add --force to mix their results.")
            self.notice(change)

    def notice(self, *texts: str | None) -> None:
        """Add warnings to the run, each once."""
        self.state.notices = list(dict.fromkeys([*self.state.notices, *filter(None, texts)]))

    async def _play(self, pool: AnyLanePool, number: int, episode: Episode) -> EpisodeResult:
        retries, replays = self.job.request.retries, _BYSTANDER_REPLAYS
        while True:
            await self._ready(pool, number)
            self.results.pop(episode.key, None)
            folder = self.folder.begin_attempt(episode.key)
            execution_id = f"{self.folder.run_id}_{episode.key}"
            self._pulses.add(pulse := folder / "running")
            result, was_bystander = await pool.play(number, episode, folder, execution_id)
            # Another lane may have been the one to hear of it.
            if self._change is not None:
                raise self._change
            self._spending_limits.hear(result)
            if not self._spending_limits.interrupted(result):
                self._refuse_other_models(self._served.add([result]))
                self._keep(result)
            self._pulses.discard(pulse)
            pulse.unlink(missing_ok=True)
            if result.is_final or self._spending_limits.why_ended():
                return result
            if was_bystander and replays:
                replays -= 1
            elif retries:
                retries -= 1
            else:
                return result

    def _keep(self, result: EpisodeResult) -> None:
        """Store a finished episode, even if it is the last that the disk has room for."""
        try:
            self.folder.write_result(result)
        except OSError:
            self._reserve.unlink(missing_ok=True)
            self.folder.write_result(result)
            self.results[result.key] = result
            raise
        self.results[result.key] = result.compacted()

    def _touch_pulses(self) -> None:
        for pulse in self._pulses:
            with contextlib.suppress(OSError):
                pulse.touch()

    async def _beat(self, pool: AnyLanePool) -> None:
        """Keep the elapsed time on disk, in case this process is killed."""
        while True:
            await asyncio.sleep(_HEARTBEAT_S)
            self._notice_incidents(pool)
            self._touch_pulses()
            with contextlib.suppress(OSError, InputError):
                self.save_state()
                self._spending_limits.exchange()

    def _notice_incidents(self, pool: AnyLanePool) -> None:
        after = "Episodes that only waited for it were played again."
        self.notice(*(f"{cause} {after}" for cause in pool.incidents()[:_MAX_INCIDENTS]))

    def _undo_refused_extension(self) -> None:
        """Give the run its former size if nothing could be played, so that it keeps its score."""
        if self.refusal is None or self._unextended is None:
            return
        size = len(self.job.spec.episodes)
        with contextlib.suppress(OSError):
            self.folder.write_spec(self._unextended)
            self.job.spec = self._unextended
            self.notice(f"It was not extended to {size:,} episodes: {self.refusal}")

    def _close_record(self) -> None:
        if self.is_finished:
            return
        self.is_finished = True
        for pool in filter(None, (self.pool, self._local_pool)):
            pool.kill()
        self._undo_refused_extension()
        is_judged = self.job.judge or self.job.spec.judged
        if not self.todo() and not (is_judged and self.summary().unjudged):
            failed = any(result.rejected for result in self.results.values())
            self.state.status, self.state.error = "incomplete" if failed else "completed", None
        elif self.state.status == "running":
            self.state.status = "incomplete"
        self.state.finished_at = now()
        self.folder.cancel_request.unlink(missing_ok=True)
        self._touch_pulses()
        try:
            self._reserve.unlink(missing_ok=True)
            self.save_state()
            summary = self.summary()
            self.folder.write_summary(summary)
            self.notice(record_run(self._out, summary))
            self.folder.mark_done()
        except OSError as error:
            # Both are views of the episode files; without them the run shows as interrupted.
            self.state.notices.append(f"The summary was not saved: {error.strerror}.")


def _loads_something(entry: NodesetEntry) -> bool:
    nodeset = entry.instance
    has_hook = any(has_own(nodeset, name, BaseNodeSet) for name in ("initialize", "prepare"))
    return has_hook or bool(nodeset.expected_ram_mb or nodeset.expected_vram_mb)
