"""The record of an experiment: its variants, tasks and seeds, and the run of each combination.

It holds no score. Those are always computed from the runs, which are ordinary ones.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from ..errors import InputError, suggest
from ..files import is_locked, locked
from .folder import (
    RunFolder,
    make_dated_folder,
    newest_first,
    now,
    out_option,
    read_record,
    write_record,
)
from .results import Request, StoredRequest

FORMAT = 1
# It keeps an experiment's id apart from that of a run which was made in the same second.
PREFIX = "exp_"
_RECORD = "experiment.json"


class _Part(BaseModel):
    """What is stored. Keys that a later release added are kept."""

    model_config = ConfigDict(extra="allow")


class VariantSpec(_Part):
    """An agent: what it changes in the experiment's request."""

    label: str = ""
    # Empty if it is the request's, or was given as an object. Its runs then hold the only copy.
    graph_name: str = ""
    overrides: dict[str, Any] = {}
    swaps: dict[str, str] = {}


class TaskSpec(_Part):
    """What the variants are scored on: what it changes in the experiment's request."""

    label: str = ""
    env: str | None = None
    env_args: dict[str, Any] = {}
    dataset: str | None = None
    split: str | None = None
    # The settings that change the task, such as a level's name.
    overrides: dict[str, Any] = {}


class Slot(NamedTuple):
    """The place of one run: a variant and a task by their indices, and a seed."""

    variant: int
    task: int
    seed: int


class RunEntry(_Part):
    variant: int
    task: int
    seed: int
    run_id: str

    @property
    def slot(self) -> Slot:
        return Slot(self.variant, self.task, self.seed)


class ExperimentRecord(_Part):
    """The content of experiment.json."""

    format: int = FORMAT
    experiment_id: str = ""
    created_at: str = ""
    name: str | None = None
    # What was asked for. Each run's request is this one, as its variant and its task change it.
    request: StoredRequest = Request()
    # Its runs have it too, and so share their spending caps.
    cap_group: str | None = None
    variants: list[VariantSpec]
    tasks: list[TaskSpec] = [TaskSpec()]
    seeds: list[int] = [0]
    runs: list[RunEntry] = []
    merged_from: list[str] = []

    @property
    def slots(self) -> list[Slot]:
        """Every combination, in an order that leaves whole comparisons if play ends early."""
        places = product(self.seeds, range(len(self.tasks)), range(len(self.variants)))
        return [Slot(variant, task, seed) for seed, task, variant in places]

    def put(self, slot: Slot, run_id: str) -> None:
        """Make this the slot's run."""
        others = [entry for entry in self.runs if entry.slot != slot]
        self.runs = [*others, RunEntry(**slot._asdict(), run_id=run_id)]


class ExperimentFolder:
    """Reads, changes and locks the record of one experiment."""

    def __init__(self, path: Path) -> None:
        self.path, self.experiment_id, self.out = path, path.name, path.parents[1]

    @classmethod
    def create(cls, out: Path, record: ExperimentRecord) -> ExperimentFolder:
        folder = cls(make_dated_folder(out / "experiments", PREFIX))
        record.experiment_id, record.created_at = folder.experiment_id, now()
        write_record(folder.path / _RECORD, record)
        return folder

    @classmethod
    def all_in(cls, out: Path) -> list[ExperimentFolder]:
        """Return the experiments of an output folder, newest first."""
        found = (file.parent for file in out.glob(f"experiments/*/{_RECORD}"))
        return [cls(path) for path in newest_first(found, PREFIX)]

    @classmethod
    def find(cls, out: Path, experiment_id: str) -> ExperimentFolder:
        """Return the experiment of this id; never a folder outside `out`."""
        path = out / "experiments" / experiment_id
        if Path(experiment_id).name == experiment_id and _is_experiment(path):
            return cls(path)
        raise _absent(out, experiment_id)

    @classmethod
    def locate(cls, out: Path, text: str) -> ExperimentFolder:
        """Find an experiment by its folder, its id, or a name that no other has."""
        if found := cls.meant_by(out, text):
            return found
        raise _absent(out, text)

    @classmethod
    def meant_by(cls, out: Path, text: str) -> ExperimentFolder | None:
        """Return the experiment that a text means, or None if it means none, as a run's id does."""
        found = cls.all_meant_by(out, text)
        if len(found) > 1:
            ids = ", ".join(folder.experiment_id for folder in found[:8])
            raise InputError(f"{len(found)} experiments are named '{text}'. Give an id: {ids}")
        return found[0] if found else None

    @classmethod
    def all_meant_by(cls, out: Path, text: str, shards: bool = False) -> list[ExperimentFolder]:
        """Return all that a text means. `shards` chooses between a merged one and its parts."""
        if text and _is_experiment(path := Path(os.path.expanduser(text))):  # noqa: PTH111
            return [cls(path.resolve())]
        if Path(text).name != text or os.path.isdir(out / "eval_runs" / text):  # noqa: PTH112
            return []
        if _is_experiment(path := out / "experiments" / text):
            return [cls(path)]
        named = []
        for folder in reversed(cls.all_in(out)):
            with suppress(InputError):  # One damaged record must not hide the others.
                if (record := folder.record()).name == text:
                    named.append((folder, bool(record.request.shard)))
        return [f for f, is_shard in named if is_shard == shards] or [f for f, _ in named]

    @property
    def search_file(self) -> Path:
        return self.path / "search.json"

    @property
    def is_search(self) -> bool:
        """Whether it is a search, of which the record lists only the held-out runs."""
        return self.search_file.is_file()

    def record(self) -> ExperimentRecord:
        return read_record(self.path / _RECORD, ExperimentRecord)

    @contextmanager
    def changing(self) -> Iterator[ExperimentRecord]:
        """Yield the record, and store it if the block ends well. Other writers wait meanwhile."""
        with locked(self.path / "record-lock"):
            yield (record := self.record())
            write_record(self.path / _RECORD, record)

    def run_folders(self) -> dict[Slot, RunFolder]:
        """Return the runs that it lists, less those that have been deleted."""
        runs = self.out / "eval_runs"
        paths = {entry.slot: runs / Path(entry.run_id).name for entry in self.record().runs}
        return {slot: RunFolder(p) for slot, p in paths.items() if (p / "spec.json").is_file()}

    def whole_runs(self, slots: Sequence[Slot]) -> list[RunFolder]:
        """Return the runs of these slots, by variant, task and seed. Refuse if one is absent."""
        runs, wanted = self.run_folders(), sorted(slots)
        if absent := sum(slot not in runs for slot in wanted):
            raise InputError(
                f"Experiment {self.experiment_id} lacks {absent:,} of its runs, and leaving them "
                f"out could raise a score. Play them with: {self.resume_command}"
            )
        return [runs[slot] for slot in wanted]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the experiment for this process. The system frees the lock if the process dies."""
        with locked(self.path / "lock", wait_s=0.5) as file:
            if file is None:
                raise self.busy()
            yield

    def is_held(self) -> bool:
        return is_locked(self.path / "lock")

    def busy(self) -> InputError:
        return InputError(f"Experiment {self.experiment_id} is being run by another process.")

    @property
    def cancel_request(self) -> Path:
        """A search begins no further round once this file appears."""
        return self.path / "cancel"

    def cancel(self) -> str:
        """Ask its runs to stop, and return its status: "cancelling" until they have."""
        runs = list(self.run_folders().values())
        if is_searching := self.is_search and self.is_held():
            self.cancel_request.touch()
        # A search's record does not list the runs by which it chooses.
        for run in RunFolder.all_in(self.out) if is_searching else ():
            role = run.spec.search if run.has_owner() else None
            runs += [run] if role and role.experiment_id == self.experiment_id else []
        statuses = {run.cancel() for run in runs} | ({"cancelling"} if is_searching else set())
        known = (each for each in ("cancelling", "cancelled") if each in statuses)
        return next(known, "completed" if statuses == {"completed"} else "incomplete")

    def discard(self) -> None:
        """Delete the record. Its runs stay."""
        shutil.rmtree(self.path, ignore_errors=True)

    @property
    def resume_command(self) -> str:
        """The command that finishes it, from the current folder."""
        command = "agentcanvas search" if self.is_search else "agentcanvas eval"
        return f"{command} --resume {shlex.quote(self.experiment_id)}{out_option(self.out)}"


class Choice(NamedTuple):
    """An experiment, or one of its variants."""

    folder: ExperimentFolder
    record: ExperimentRecord
    variants: Sequence[int]

    @classmethod
    def of(cls, out: Path, text: str) -> Choice | None:
        """Return what EXPERIMENT or EXPERIMENT/VARIANT means, or None if the text means runs.

        A variant is given by its label, or by its number from 1.
        """
        cuts = [len(text), *(place for place, letter in enumerate(text) if letter == "/" and place)]
        for cut in cuts:
            found = ExperimentFolder.all_meant_by(out, text[:cut])
            if len(found) != 1:
                continue
            record, variant = found[0].record(), text[cut + 1 :]
            if variant:
                return cls(found[0], record, [_variant_named(record, variant)])
            whole = cls(found[0], record, range(len(record.variants)))
            return None if text == record.name and whole._shares_its_name(out) else whole
        return None

    def _shares_its_name(self, out: Path) -> bool:
        with suppress(InputError):
            named = {run.run_id for run in RunFolder.locate_all(out, [str(self.record.name)])}
            return bool(named - {entry.run_id for entry in self.record.runs})
        return False

    @property
    def is_suite(self) -> bool:
        return len(self.record.tasks) > 1

    @property
    def has_own_labels(self) -> bool:
        """Whether the user labelled its variants."""
        return any(variant.get("label") for variant in self.record.request.variants)

    def runs(self, task: int | None = None) -> list[RunFolder]:
        """Return its runs, or those of one task. Refuse if one is absent."""
        slots = (slot for slot in self.record.slots if slot.variant in self.variants)
        return self.folder.whole_runs([slot for slot in slots if task in (None, slot.task)])

    def present_runs(self) -> list[RunFolder]:
        runs = sorted(self.folder.run_folders().items())
        return [run for slot, run in runs if slot.variant in self.variants]


def _variant_named(record: ExperimentRecord, text: str) -> int:
    labels = [variant.label for variant in record.variants]
    for names in (labels, [str(number + 1) for number in range(len(labels))]):
        if text in names:
            return names.index(text)
    raise InputError(
        f"Experiment {record.experiment_id} has no variant '{text[:60]}'. Give its label, or a "
        f"number from 1 to {len(labels)}.{suggest(text, labels)}"
    )


def locate_runs(out: Path, texts: Sequence[str], whole: bool = True) -> list[RunFolder]:
    """Find the runs that the texts mean: by id, name or folder, or as those of an experiment.

    With `whole`, an experiment that lacks one of its runs is refused.
    """
    runs = []
    for text in texts:
        if choice := Choice.of(out, text):
            runs += choice.runs() if whole else choice.present_runs()
        else:
            runs += RunFolder.locate_all(out, [text])
    return runs


def runs_by_task(out: Path, texts: Sequence[str]) -> dict[str, list[RunFolder]]:
    """Return a suite's runs by the labels of its tasks, and any other runs under no label."""
    if len(texts) == 1 and (choice := Choice.of(out, texts[0])) and choice.is_suite:
        return {task.label: choice.runs(n) for n, task in enumerate(choice.record.tasks)}
    return {"": locate_runs(out, texts)}


def _is_experiment(path: Path) -> bool:
    # Path.is_file raises for a name that is too long.
    return os.path.isfile(path / _RECORD)  # noqa: PTH113


def _absent(out: Path, text: str) -> InputError:
    hint = suggest(text, [folder.experiment_id for folder in ExperimentFolder.all_in(out)])
    return InputError(f"There is no experiment '{text[:60]}' in {out}.{hint}")
