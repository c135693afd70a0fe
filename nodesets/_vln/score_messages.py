"""What is said of a predictions file: the faults that stop its scoring, and the warnings."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from agentcanvas_flows.nodes import InputError

MAX_NAMED = 20


def id_faults(
    predicted: Iterable[tuple[str, Path]], episodes: Collection[str], split: str, subset: bool
) -> list[str]:
    """Return a sentence for each kind of faulty id. Each id comes with the file that has it."""
    places: dict[str, list[Path]] = {}
    for name, file in predicted:
        places.setdefault(name, []).append(file)
    has_several = len({file for files in places.values() for file in files}) > 1

    def where(names: list[str]) -> str:
        if not (names and has_several):
            return ""
        return f" {names[0][:60]} is in {_listed(list(dict.fromkeys(places[names[0]])))}."

    repeated = [name for name, files in places.items() if len(files) > 1]
    unknown = [name for name in places if name not in episodes]
    return naming(
        ("Repeated ids", repeated, f"Keep one of each.{where(repeated)}"),
        (
            f"Unknown ids, not in {split}",
            unknown,
            f"Check the dataset and --split.{where(unknown)}",
        ),
        (
            "Missing ids",
            [] if subset else [name for name in episodes if name not in places],
            "Add them, or score the rest with --subset.",
        ),
    )


def _listed(paths: Sequence[Path]) -> str:
    if len(paths) > 3:
        return f"{paths[0]} and {len(paths) - 1:,} more"
    return " and ".join(map(str, paths))


def refuse_faults(
    sources: Sequence[Path], faults: list[str], illegal: list[str], any_scored: bool
) -> None:
    faults = [*faults, *illegal[:MAX_NAMED]]
    if len(illegal) > MAX_NAMED:
        faults.append(f"{len(illegal) - MAX_NAMED:,} more trajectories are illegal.")
    if faults or not any_scored:
        listed = "".join(f"\n  - {fault}" for fault in faults or ["It has nothing to score."])
        verb = "was" if len(sources) == 1 else "were"
        raise InputError(f"{_listed(sources)} {verb} not scored:{listed}")


def goal_warnings(scores: Mapping[str, Mapping[str, float]]) -> list[str]:
    def flagged(flag: str) -> list[str]:
        return [name for name, metrics in scores.items() if metrics[flag]]

    return naming(
        (
            "Episodes whose goal cannot be reached",
            flagged("unreachable_goal"),
            "They count as 0 in every rate, and are left out of distances to the goal.",
        ),
        (
            "Episodes that start at their goal",
            flagged("start_at_goal"),
            "They count in every mean.",
        ),
    )


def naming(*groups: tuple[str, list[str], str]) -> list[str]:
    """A sentence for each group that has ids."""
    sentences = []
    for label, ids, advice in groups:
        if ids:
            named = ", ".join(name[:60] for name in ids[:MAX_NAMED])
            rest = f" and {len(ids) - MAX_NAMED:,} more" if len(ids) > MAX_NAMED else ""
            sentences.append(f"{label} ({len(ids):,}): {named}{rest}. {advice}")
    return sentences
