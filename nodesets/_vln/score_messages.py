"""What is said of a predictions file: the faults that stop its scoring, and the warnings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from agentcanvas_flows.nodes import InputError

MAX_NAMED = 20


def id_faults(
    predicted: Iterable[str], episodes: Collection[str], split: str, subset: bool
) -> list[str]:
    counts = Counter(predicted)
    return naming(
        ("Repeated ids", [name for name, n in counts.items() if n > 1], "Keep one of each."),
        (
            f"Unknown ids, not in {split}",
            [name for name in counts if name not in episodes],
            "Check the dataset and --split.",
        ),
        (
            "Missing ids",
            [] if subset else [name for name in episodes if name not in counts],
            "Add them, or score the rest with --subset.",
        ),
    )


def refuse_faults(file: Path, faults: list[str], illegal: list[str], any_scored: bool) -> None:
    faults = [*faults, *illegal[:MAX_NAMED]]
    if len(illegal) > MAX_NAMED:
        faults.append(f"{len(illegal) - MAX_NAMED:,} more trajectories are illegal.")
    if faults or not any_scored:
        listed = "".join(f"\n  - {fault}" for fault in faults or ["It has nothing to score."])
        raise InputError(f"{file} was not scored:{listed}")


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
