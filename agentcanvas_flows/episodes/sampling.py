"""Ordering a split's episodes so that the first N of them are a fair sample, whatever N is.

The episodes are laid around a ring on which those of each scene and task are evenly spaced, and the
order begins at a random place on it. The spacing keeps every stretch in proportion. The random
start gives every episode the same chance of every place, so a sample's plain mean has no bias.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..nodes.episode import Episode, labels_of

_GOLDEN = (math.sqrt(5) - 1) / 2


class Kind(NamedTuple):
    """What a sample is spread over. An env may leave any of it empty."""

    scene: str = ""
    task: str = ""
    # Shared by episodes that are nearly the same, such as the instructions for one path.
    alike: str = ""

    @classmethod
    def of(cls, episode: Episode, alike_by: str = "") -> Kind:
        alike = episode.content.get(alike_by, "") if alike_by else ""
        return cls(str(episode.scene_id), labels_of(episode).task_id or "", str(alike))


def sample_order(kinds: Mapping[int, Kind], seed: int = 0) -> list[int]:
    """Return the episodes' indices in an order of which every prefix is a sample."""
    # Only `random()` is promised to give the same numbers in every version of Python.
    draw = random.Random(f"sample {seed}").random
    start, indices = draw(), sorted(kinds)
    scenes, tasks, alike = ({i: kinds[i][part] for i in indices} for part in range(3))
    # The first level is kept in the closest proportion, so it is the one with larger groups.
    levels = [*sorted((scenes, tasks), key=lambda names: len(set(names.values()))), alike]
    lots = [{name: draw() for name in dict.fromkeys(names.values())} for names in levels]

    def ring(members: list[int], level: int, turn: float) -> list[int]:
        if level == len(levels) or len(members) == 1:
            return sorted(members, key=lambda _: draw())
        groups: dict[str, list[int]] = defaultdict(list)
        for index in members:
            groups[levels[level][index]].append(index)
        places = []
        for rank, name in enumerate(sorted(groups, key=lots[level].__getitem__)):
            # Each task goes through the scenes from another one, so that tasks seldom meet in one.
            phase = (rank / len(groups) + turn) % 1
            own = ring(groups[name], level + 1, phase)
            places += [((place + phase) / len(own), index) for place, index in enumerate(own)]
        return [index for _, index in sorted(places)]

    order = ring(indices, 0, 0.0)
    first = int(start * len(order))
    return order[first:] + order[:first]


def unlisted_order(size: int, seed: int = 0) -> Iterator[int]:
    """Yield the numbers below `size` in such an order, for episodes of which nothing is known.

    Files tend to keep a scene's episodes together, so it strides evenly over the whole range.
    """
    start = int(random.Random(f"sample {seed}").random() * size)
    stride = next(n for n in range(round(size * _GOLDEN), size + 1) if math.gcd(n, size) == 1)
    return ((start + place * stride) % size for place in range(size))
