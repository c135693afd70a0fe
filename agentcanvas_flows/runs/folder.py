"""The run folder, which is the record of an evaluation; everything else is a view of it."""

from __future__ import annotations

import itertools
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel

from ..errors import InputError, describe, suggest
from ..files import is_locked, locked, write_atomically, write_json
from ..paths import out_folder
from .earlier import upgrade_spec
from .log import read_usage
from .results import (
    ACTIVE,
    Episode,
    EpisodeResult,
    Labels,
    RunSpec,
    RunState,
    Summary,
    WholeSelection,
)

Record = TypeVar("Record", bound=BaseModel)
CONTENT_FILE = "content.json"
_RECORD_FILES = (
    "spec.json",
    "state.json",
    "graph.json",
    "summary.json",
    "labels.json",
    "shard.json",
    "inputs.jsonl",
)


class DamagedRecordError(InputError):
    """A stored file is not what was written."""


def write_record(path: Path, record: BaseModel) -> None:
    write_atomically(path, record.model_dump_json(indent=1).encode(), durable=True)


def read_record(path: Path | str, model: type[Record]) -> Record:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            data = orjson.loads(file.read())
        if not isinstance(data, dict) or "format" not in data:
            raise ValueError("it has no format version")
        if data["format"] > model.model_fields["format"].default:
            raise InputError(f"{path} has format {data['format']}; upgrade agentcanvas-flows.")
        return model.model_validate(data)
    except (ValueError, TypeError) as error:
        cause = describe(error).splitlines()[0]
        raise DamagedRecordError(f"{path} cannot be read: {cause}") from None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def make_dated_folder(parent: Path, prefix: str = "") -> Path:
    """Make a new folder named for this second, with a number added if that name is taken."""
    stamp = prefix + datetime.now().strftime("%Y%m%d_%H%M%S")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = parent / (stamp if number == 1 else f"{stamp}_{number}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        raise InputError(f"{parent} cannot be written: {error.strerror}. Use --out.") from None
    return folder


def newest_first(dated_folders: Iterable[Path], prefix: str = "") -> list[Path]:
    # Those of one second end in _2 ... _10.
    end = len(prefix) + 15
    return sorted(dated_folders, key=lambda f: (f.name[:end], len(f.name), f.name), reverse=True)


def out_option(out: Path) -> str:
    """Return what a command needs, after its arguments, to find this output folder from here."""
    is_usual = out == out_folder() == Path("outputs").resolve()
    return "" if is_usual else f" --out {shlex.quote(str(out))}"


class RunFolder:
    """Reads, writes and locks the files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run_id = path.name
        self._syncer: ThreadPoolExecutor | None = None
        self._syncing: Future[None] | None = None

    @classmethod
    def create(cls, out: Path, spec: RunSpec, graph: dict[str, Any]) -> RunFolder:
        folder = cls(make_dated_folder(out / "eval_runs"))
        spec.run_id, spec.created_at = folder.run_id, now()
        try:
            for name in ("episodes", "processes"):
                (folder.path / name).mkdir()
            write_json(folder.path / "graph.json", graph, durable=True)
            folder.write_spec(spec)
        except BaseException:
            shutil.rmtree(folder.path, ignore_errors=True)
            raise
        return folder

    @classmethod
    def all_in(cls, out: Path) -> list[RunFolder]:
        """Return the runs of an output folder, newest first."""
        specs = (out / "eval_runs").glob("*/spec.json")
        return [cls(path) for path in newest_first(spec.parent for spec in specs)]

    @classmethod
    def find(cls, out: Path, run_id: str) -> RunFolder:
        """Return the run of this id; never a folder outside `out`."""
        if Path(run_id).name == run_id and _is_run(out / "eval_runs" / run_id):
            return cls(out / "eval_runs" / run_id)
        hint = suggest(run_id, [folder.run_id for folder in cls.all_in(out)])
        shown = run_id[:60] + "..." * (len(run_id) > 60)
        raise InputError(f"There is no run '{shown}' in {out}.{hint}")

    @classmethod
    def locate(cls, out: Path, text: str) -> RunFolder:
        """Find a run by its folder, its id, or a name that no other run has."""
        first, *others = cls._meant_by(out, text, shards=False)
        if others:
            ids = ", ".join(folder.run_id for folder in (first, *others[:7]))
            raise InputError(f"{len(others) + 1} runs are named '{text}'. Give an id: {ids}")
        return first

    @classmethod
    def locate_all(
        cls, out: Path, texts: Sequence[str | Path], shards: bool = False
    ) -> list[RunFolder]:
        """Find the runs that texts list with commas. A name stands for all that have it."""
        parts = (
            part.strip()
            for text in map(str, texts)
            for part in ([text] if _is_run(Path(os.path.expanduser(text))) else text.split(","))  # noqa: PTH111
        )
        return [folder for part in parts for folder in cls._meant_by(out, part, shards)]

    @classmethod
    def _meant_by(cls, out: Path, text: str, shards: bool) -> list[RunFolder]:
        """Return the runs that a text means. `shards` chooses between a merged run and its own."""
        if text and _is_run(path := Path(os.path.expanduser(text))):  # noqa: PTH111
            return [cls(path.resolve())]
        try:
            return [cls.find(out, text)]
        except InputError:
            labelled = newest_first(file.parent for file in out.glob("eval_runs/*/labels.json"))
            named = [run for run in map(cls, reversed(labelled)) if run.labels().name == text]
            if not named:
                raise
        return [run for run in named if run.is_shard == shards] or named

    @cached_property
    def spec(self) -> RunSpec:
        spec = read_record(self.path / "spec.json", RunSpec)
        if spec.rules == 1:
            upgrade_spec(spec, self.path / "graph.json")
        return spec

    @property
    def resume_command(self) -> str:
        """The command that continues this run, from the current folder."""
        out = self.path.parents[1]
        if self.path.parent.name != "eval_runs":
            return f"agentcanvas eval --resume {shlex.quote(str(self.path))}"
        return f"agentcanvas eval --resume {self.run_id}{out_option(out)}"

    def write_spec(self, spec: RunSpec) -> None:
        write_record(self.path / "spec.json", spec)
        self.spec = spec

    def state(self) -> RunState:
        """Return the state. A run that says it is running, but is not held, was interrupted."""
        alive, path = self.is_held(), self.path / "state.json"
        try:
            state = read_record(path, RunState) if path.exists() else RunState()
        except DamagedRecordError:
            state = self._recovered_state()
        if state.status == "queued" and not state.submissions and not self.has_owner():
            state.status, state.error = "interrupted", "Its experiment ended before its turn came."
        if state.status == "running" and not alive and not self.is_held():
            state.status = "interrupted"
            state.error = state.error or "Its process ended without finishing the run."
        return state

    def has_owner(self) -> bool:
        """Say whether a process plays it, or has it waiting in an experiment."""
        return is_locked(self.path / "sweep-lock") or self.is_held()

    def _recovered_state(self) -> RunState:
        """Return the state that the other files tell, after a power cut emptied state.json."""
        state = RunState()
        with suppress(OSError, DamagedRecordError):
            last = read_record(self.path / "summary.json", Summary)
            state.elapsed_sec, state.finished_at = last.elapsed_sec, last.finished_at
            state.privileged = last.privileged
            # Which of them were the state's own is not known, and none may be lost.
            state.notices = list(last.warnings)
        statuses = [result.status for result in self.results()]
        if len(statuses) == len(self.spec.episodes):
            state.status = "incomplete" if "error" in statuses else "completed"
        state.notices.append(
            "Its state.json was damaged, so its status was recovered from the episode files. The "
            "record of its models is lost, and a resume cannot check that they are the same."
        )
        return state

    def write_state(self, state: RunState) -> None:
        if state.status in ACTIVE:
            (self.path / "_DONE").unlink(missing_ok=True)
        write_record(self.path / "state.json", state)

    def write_summary(self, summary: Summary) -> None:
        """Write summary.json. Only the process that holds the run may."""
        self._finish_syncing()
        if self._syncer is not None:
            self._syncer.shutdown()
            self._syncer = None
        write_atomically(self.path / "summary.json", summary.to_json())

    def mark_done(self) -> None:
        """Write the file that scripts wait for. It comes last, however the run has ended."""
        (self.path / "_DONE").touch()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the run for this process. The system frees the lock if the process dies."""
        # A reader takes the lock for an instant, so one refusal means nothing yet.
        with locked(self.path / "lock", wait_s=0.5) as file:
            if file is None:
                raise InputError(f"Run {self.run_id} is being run by another process.")
            with suppress(OSError):
                file.truncate(0)
                os.write(file.fileno(), str(os.getpid()).encode())
            yield

    def holder(self) -> int | None:
        """Return the id of the process that last held the run."""
        text = (self.path / "lock").read_text()
        return int(text) if text.isdigit() else None

    def is_held(self) -> bool:
        return is_locked(self.path / "lock")

    def is_queued(self) -> bool:
        with suppress(InputError):
            return self.state().status == "queued"
        return False

    def in_sweep(self) -> AbstractContextManager[object]:
        """Return a lock that says that this process will play the run when its turn comes."""
        return locked(self.path / "sweep-lock")

    def labels(self) -> Labels:
        with suppress(FileNotFoundError, DamagedRecordError):
            return read_record(self.path / "labels.json", Labels)
        return Labels()

    @property
    def has_damaged_labels(self) -> bool:
        try:
            read_record(self.path / "labels.json", Labels)
        except (FileNotFoundError, InputError) as error:
            return isinstance(error, InputError)
        return False

    def write_labels(self, labels: Labels) -> None:
        write_record(self.path / "labels.json", labels)

    @property
    def is_shard(self) -> bool:
        return (self.path / "shard.json").exists()

    def whole_selection(self) -> list[Episode] | None:
        """Return the episodes of all the shards, or None if the run is no shard."""
        if not self.spec.request.shard:
            return None
        return read_record(self.path / "shard.json", WholeSelection).episodes

    def write_whole_selection(self, episodes: list[Episode]) -> None:
        write_record(self.path / "shard.json", WholeSelection(episodes=episodes))

    @property
    def cancel_request(self) -> Path:
        """The process that holds the run stops when this file appears."""
        return self.path / "cancel"

    def cancel(self) -> str:
        """Ask the run to stop, and give its status: "cancelling" until it has."""
        state = self.state()
        if state.status not in ACTIVE:
            return state.status
        self.cancel_request.touch()
        if self.is_held():
            return "cancelling"
        state.status, state.error, state.finished_at = "cancelled", "It was cancelled.", now()
        self.write_state(state)
        self.mark_done()
        return state.status

    def export(self, to: Path | None, usual_name: str, content: bytes, flag: str = "--to") -> Path:
        """Write a view of the run where the user asks, else beside its record."""
        path = (to or self.path / usual_name).expanduser().absolute()
        is_record = path.name in _RECORD_FILES and (path.parent / "spec.json").is_file()
        if is_record or (
            path.name == "experiment.json" and path.parent.parent.name == "experiments"
        ):
            raise InputError(f"{path} is part of a run's record. Choose another name with {flag}.")
        try:
            write_atomically(path, content)
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}. Use {flag}.") from None
        return path

    def episode_dir(self, key: str) -> Path:
        return self.path / "episodes" / key

    def begin_attempt(self, key: str) -> Path:
        """Make an empty folder for the episode. An earlier attempt's moves to attempts/."""
        folder = self.episode_dir(key)
        if folder.exists():
            (self.path / "attempts").mkdir(exist_ok=True)
            names = (self.path / "attempts" / f"{key}-{n}" for n in itertools.count(1))
            folder.rename(next(name for name in names if not name.exists()))
        folder.mkdir()
        # Its time stamp is all that tells how long a killed attempt ran.
        (folder / "started").touch()
        return folder

    def write_result(self, result: EpisodeResult) -> None:
        """Store the result, and sync it to the disk while the next episode begins.

        A power cut in that moment costs this episode, as one a moment earlier would.
        """
        self._finish_syncing()
        path = self.episode_dir(result.key) / "episode.json"
        write_atomically(path, result.model_dump_json(indent=1).encode(), durable=path.exists())
        self._syncer = self._syncer or ThreadPoolExecutor(1, "sync")
        self._syncing = self._syncer.submit(_sync, os.open(path, os.O_WRONLY))

    def _finish_syncing(self) -> None:
        """Wait until the last result is on the disk. Raise OSError if that has failed."""
        syncing, self._syncing = self._syncing, None
        if syncing is not None:
            syncing.result()

    def result(self, key: str) -> EpisodeResult | None:
        return _read_result(self.episode_dir(key))

    def results(self) -> list[EpisodeResult]:
        """Return the results of the episodes that have one, by index."""
        # Text, since a Path costs more than reading the file does.
        folders = (f"{self.path}/episodes/{episode.key}" for episode in self.spec.episodes)
        found = filter(None, map(_read_result, folders))
        return sorted(found, key=lambda result: result.episode_index)

    def failed_before(self) -> set[str]:
        """Return the keys of the episodes that failed at an earlier attempt."""
        earlier = map(_read_result, self.path.glob("attempts/*"))
        return {result.key for result in earlier if result and result.status == "error"}

    def other_attempts(self, finished: set[str]) -> Iterator[tuple[dict[str, float], float]]:
        """Yield the usage and seconds of each attempt that is no `finished` episode's result."""
        begun = os.listdir(self.path / "episodes") if (self.path / "episodes").is_dir() else ()  # noqa: PTH208
        unfinished = (self.episode_dir(key) for key in begun if key not in finished)
        for folder in itertools.chain(self.path.glob("attempts/*"), unfinished):
            result = _read_result(folder)
            if result is not None:
                yield result.usage, result.elapsed_sec
            elif folder.is_dir():
                times = [path.stat().st_mtime for path in folder.glob("[!.]*")] or [0]
                yield read_usage(folder), max(times) - min(times)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _is_run(path: Path) -> bool:
    # Path.is_file raises for a name that is too long.
    return os.path.isfile(path / "spec.json")  # noqa: PTH113


def _read_result(folder: Path | str) -> EpisodeResult | None:
    try:
        return read_record(f"{folder}/episode.json", EpisodeResult)
    except (FileNotFoundError, NotADirectoryError, DamagedRecordError):
        # A power cut can leave the file empty. The episode then counts as not run.
        return None
