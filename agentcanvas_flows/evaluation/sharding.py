"""Dealing a selection out to shards. Each job works its own part out, and all agree."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict

from ..errors import InputError
from ..runs.results import Episode

# A scene is split only if it holds more than this many shards' fair shares.
_MOST_SHARES = 1.5


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(
            f"--shard {text:.40}: expected I/N, where I counts from 0. Three shards are 0/3, 1/3 "
            "and 2/3."
        )
    return int(found[1]), int(found[2])


def shard_of(episodes: list[Episode], shard: str) -> list[Episode]:
    """Whole scenes where that can be, since loading one is costly; the largest are dealt first."""
    number, count = parse_shard(shard)
    if count > len(episodes):
        raise InputError(f"--shard {shard}: only {len(episodes):,} episodes are selected.")
    scenes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, episode in enumerate(episodes):
        scenes[episode.scene_id, "" if episode.scene_id else episode.key].append(place)
    parts = [(-len(places), places) for places in scenes.values()]
    heapq.heapify(parts)
    while len(parts) < count or -parts[0][0] > _MOST_SHARES * len(episodes) / count:
        _, places = heapq.heappop(parts)
        for half in (places[: len(places) // 2], places[len(places) // 2 :]):
            heapq.heappush(parts, (-len(half), half))
    loads, own = [(0, each) for each in range(count)], []
    for _, places in sorted(parts):
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + len(places), lightest))
        own += places if lightest == number else []
    return [episodes[place] for place in sorted(own)]
