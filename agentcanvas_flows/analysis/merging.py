"""Making one ordinary run, or one experiment, of several that each played a part of it."""

from __future__ import annotations

import os
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..errors import InputError
from ..evaluation.judging import settled_summary
from ..evaluation.sealing import copy_record
from ..evaluation.spending_limits import join_cap_group
from ..files import read_json
from ..runs import inputs
from ..runs.experiments import ExperimentFolder, ExperimentRecord
from ..runs.folder import RunFolder, now
from ..runs.index import record_run
from ..runs.marks import JUDGE, MarkBook
from ..runs.numerals import counted
from ..runs.results import Episode, Labels, RunSpec, RunState, Summary
from .changes import differences
from .stored import REJECTED_ADVICE, StoredRun


def merge_runs(folders: Sequence[RunFolder], out: Path, name: str | None = None) -> Summary:
    """Make a new run of these, which are left as they are."""
    if not folders:
        raise InputError("Name the runs to merge.")
    for path, count in Counter(folder.path.resolve() for folder in folders).most_common(1):
        if count > 1:
            raise InputError(f"Run {path.name} is named twice, so its episodes would overlap.")
    with ExitStack() as holding:
        for folder in folders:
            if folder.is_held() or folder.is_queued():
                raise InputError(f"Run {folder.run_id} has not ended. Merge when it has.")
            if os.access(folder.path, os.W_OK):
                holding.enter_context(folder.held())
        parts = [StoredRun(folder) for folder in folders]
        _check_same_experiment(parts)
        _check_no_overlap(parts)
        spec, labels = _spec_of(parts), _shared_labels(parts).changed(name, ())
        merged = RunFolder.create(out, spec, read_json(folders[0].path / "graph.json"))
        try:
            return _fill(merged, parts, labels)
        except BaseException:
            shutil.rmtree(merged.path, ignore_errors=True)
            raise


def merge_experiments(
    parts: Sequence[ExperimentFolder], out: Path, name: str | None = None
) -> ExperimentFolder:
    """Make a new experiment of these shards, with a merged run in each slot."""
    records = [part.record() for part in parts]
    for record in records:
        if not record.request.shard:
            raise InputError(f"Experiment {record.experiment_id} is no shard. Leave it out.")
        if unlike := [k for k, v in _layout(record).items() if v != _layout(records[0])[k]]:
            raise InputError(
                f"Experiments {records[0].experiment_id} and {record.experiment_id} cannot be "
                f"merged, because they differ in their {' and '.join(unlike)}."
            )
    names = {record.name for record in records}
    labels = Labels(name=names.pop() if len(names) == 1 else None).changed(name, ())
    merged = records[0].model_copy()
    merged.name, merged.runs, merged.cap_group = labels.name, [], uuid.uuid4().hex
    merged.request = merged.request.without("shard")
    merged.merged_from = [record.experiment_id for record in records]
    runs, made = [part.run_folders() for part in parts], []
    try:
        for slot in merged.slots:
            if shards := [each[slot] for each in runs if slot in each]:
                summary = merge_runs(shards, out, labels.name or "")
                made.append(run := RunFolder(Path(summary.run_dir)))
                join_cap_group(run, str(merged.cap_group), summary.usage)
                merged.put(slot, run.run_id)
        return ExperimentFolder.create(out, merged)
    except BaseException:
        for run in made:
            shutil.rmtree(run.path, ignore_errors=True)
        raise


def _layout(record: ExperimentRecord) -> dict[str, object]:
    """Return what the shards of an experiment share. Their runs show whether their code does."""
    return {
        "variants": [(each.overrides, each.swaps) for each in record.variants],
        "tasks": record.tasks,
        "seeds": sorted(record.seeds),
    }


def _check_same_experiment(parts: list[StoredRun]) -> None:
    # One that never loaded its models has none to compare the others' with.
    first = next((part for part in parts if part.state.loaded is not None), parts[0])
    for number, part in enumerate(parts):
        found = [(first, differences(first, part))]
        # Two parts may have read a file that the first did not.
        before = inputs.joined(each for other in parts[:number] for each in other.inputs)
        if not found[0][1] and inputs.differences(before, part.inputs):
            found = [(other, differences(other, part)) for other in parts[:number]]
        for other, names in (each for each in found if each[1]):
            raise InputError(
                f"Runs {other.folder.run_id} and {part.folder.run_id} cannot be merged, because "
                f"they differ in: {'; '.join(names)}. Play one of them again like the other."
            )


def _check_no_overlap(parts: list[StoredRun]) -> None:
    owners: dict[str, StoredRun] = {}
    for part in parts:
        for episode in part.spec.episodes:
            if (owner := owners.setdefault(episode.key, part)) is not part:
                raise InputError(
                    f"Runs {owner.folder.run_id} and {part.folder.run_id} overlap: both have "
                    f"episode {episode.episode_index}. Leave one of them out."
                )


def _selection_of(parts: list[StoredRun]) -> tuple[list[Episode], dict[str, object]]:
    """Return all the episodes, and the request fields that select them again on a resume."""
    wholes = [part.folder.whole_selection() for part in parts]
    if not any(wholes):
        own = (episode for part in parts for episode in part.spec.episodes)
        episodes = sorted(own, key=lambda episode: episode.episode_index)
        indices = [episode.episode_index for episode in episodes]
        return episodes, {
            "episode_indices": indices,
            "episode_count": None,
            "start_episode_index": 0,
            "sample": None,
            "sample_seed": 0,
        }
    for part, whole in zip(parts, wholes, strict=True):
        if whole != wholes[0]:
            raise InputError(
                f"Runs {parts[0].folder.run_id} and {part.folder.run_id} are not shards of the "
                "same episodes. Give every shard the same data, split, and --episodes or --sample."
            )
    return wholes[0] or [], {}


def _spec_of(parts: list[StoredRun]) -> RunSpec:
    episodes, selecting = _selection_of(parts)
    first = parts[0].spec
    if any(part.spec.split_size != first.split_size for part in parts):
        raise InputError(f"These runs had different data: their {first.split} differs in size.")
    notices = [text for part in parts for text in part.spec.notices]
    fields = {
        "request": first.request.model_copy(update=selecting | {"shard": None}),
        "episodes": episodes,
        "notices": list(dict.fromkeys([*notices, *_other_machines(parts)])),
        "judged": next((part.spec.judged for part in parts if part.spec.judged), []),
        "audited": all(part.spec.audited for part in parts),
        "merged_from": [part.folder.run_id for part in parts],
    }
    return first.model_copy(update=fields)


def _other_machines(parts: list[StoredRun]) -> Iterator[str]:
    """Yield a notice of the differences that a resume would also go on with."""
    machines = [part.spec.environment for part in parts]
    versions = [{"Python": each.python, **each.packages} for each in machines]
    if names := {name for each in versions for name, _ in each.items() ^ versions[0].items()}:
        yield f"Its parts were played with different versions of {', '.join(sorted(names))}."


def _shared_labels(parts: list[StoredRun]) -> Labels:
    names = {part.summary.name for part in parts}
    tags = set.intersection(*(set(part.summary.tags) for part in parts))
    return Labels(name=names.pop() if len(names) == 1 else None, tags=sorted(tags))


def _fill(merged: RunFolder, parts: list[StoredRun], labels: Labels) -> Summary:
    with merged.held():
        for part in parts:
            copy_record(part.folder.path, merged.path)
            MarkBook(merged.path).take_over(MarkBook(part.folder.path))
            for name in ("episodes", "attempts"):
                if (source := part.folder.path / name).is_dir():
                    shutil.copytree(
                        source, merged.path / name, copy_function=_link, dirs_exist_ok=True
                    )
        if labels:
            merged.write_labels(labels)
        merged.write_state(_state_of(merged, parts))
        summary = settled_summary(merged)
        summary.warnings += filter(None, [record_run(merged.path.parents[1], summary)])
    return summary


def _link(source: str, target: str) -> None:
    """Link a file if possible, to save space. A finished episode's files never change."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _state_of(merged: RunFolder, parts: list[StoredRun]) -> RunState:
    states, total = [part.state for part in parts], len(merged.spec.episodes)
    state = RunState(
        status="completed",
        finished_at=now(),
        elapsed_sec=round(sum(each.elapsed_sec for each in states), 2),
        loaded=next((each.loaded for each in states if each.loaded is not None), None),
        fingerprints={name: value for each in states for name, value in each.fingerprints.items()},
        written_files=sorted({name for each in states for name in each.written_files}),
        privileged=[way for part in parts for way in part.summary.privileged],
        notices=list(dict.fromkeys(text for each in states for text in each.notices)),
    )
    if any(each.function != JUDGE for part in parts for each in part.summary.rescored):
        state.notices.append("The metrics that `rescore` added to its parts were not merged.")
    if sum(part.summary.completed for part in parts) < total:
        absent = total - sum(part.summary.total for part in parts)
        missing = f"No part holds {counted(absent, 'episode')}{_absent_shards(parts)}. "
        final = sum(part.summary.completed + part.summary.rejected for part in parts)
        resume = f"To play the rest: {merged.resume_command}" if final < total else REJECTED_ADVICE
        state.status, state.error = "incomplete", missing * bool(absent) + resume
    return state


def _absent_shards(parts: list[StoredRun]) -> str:
    given = {str(part.summary.shard) for part in parts}
    counts = {shard.partition("/")[2] for shard in given}
    if len(counts) > 1 or not (count := counts.pop()):
        return ""
    absent = [shard for n in range(int(count)) if (shard := f"{n}/{count}") not in given]
    return f", of shard {', '.join(absent[:10])}{' and more' * (len(absent) > 10)}"
