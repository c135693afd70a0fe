"""Which of an env's episodes a request means, and how they are dealt out to shards."""

from __future__ import annotations

import heapq
import json
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from pydantic import JsonValue

from ..errors import InputError
from ..nodes.episode import TASK, described, groups_of, labels_of
from ..nodes.episode import Episode as ListedEpisode
from ..runs.hashes import content_hash
from ..runs.results import Episode, Request
from ..workspace import OpenGraph
from .envs import FoundEnv, choose_split
from .sampling import Kind, sample_order, unlisted_order

# A run's record names each of its episodes, which takes time and memory before the first is played.
MAX_EPISODES = 100_000
# A scene is split only if it holds more than this many shards' fair shares.
_MOST_SHARES = 1.5
# Checks selectors against the env, which needs the simulator, and counts their episodes.
Survey = Callable[[dict[str, JsonValue]], Awaitable[int | None]]


@dataclass
class Selection:
    split: str
    split_size: int | None
    episodes: list[Episode]
    # The env's own listing of the split, where it has one that applies.
    listing: Sequence[ListedEpisode] | None


def selectors_of(
    request: Request, opened: OpenGraph, env: FoundEnv
) -> tuple[str, dict[str, JsonValue]]:
    """Return the split, and what the env's panel is told, in order: a dataset before its split."""
    extra = ({"dataset": request.dataset} if request.dataset else {}) | request.selectors
    per_episode = request.episode_selectors
    if any("episode_index" in selectors for selectors in (extra, *(per_episode or ()))):
        raise InputError("Selectors cannot name episode_index; choose episodes with --indices.")
    # Selectors may change which splits and episodes there are, and only the panel knows how.
    filtered = bool(extra.keys() - {"split"} or per_episode)
    split = choose_split(extra.get("split") or request.split, opened, env, check=not filtered)
    return split, {k: v for k, v in extra.items() if k == "dataset"} | {"split": split} | extra


async def select(request: Request, opened: OpenGraph, env: FoundEnv, survey: Survey) -> Selection:
    split, selectors = selectors_of(request, opened, env)
    per_episode = request.episode_selectors
    filtered = bool(selectors.keys() - {"split"} or per_episode)
    listing = None if per_episode else await env.listing(selectors)
    size = None if filtered else env.declared.episode_counts.get(split)
    size = len(listing) if listing is not None else size
    if not per_episode and listing is None and not size:
        size = await survey(selectors)
    if request.sample is None:
        indices = _indices(request, size, selectors, env.declared.default_episode_count)
    else:
        indices = await _sample(request, request.sample, size, selectors, env, listing)
    if per_episode is not None and len(per_episode) != len(indices):
        counted = f"{len(per_episode)} entries for {len(indices)} episodes"
        raise InputError(f"episode_selectors has {counted}; give one for each.")

    episodes, sizes = [], {json.dumps(selectors): size} if not per_episode else {}
    uses: Counter[int] = Counter()
    seed_names: dict[str, dict[int, str]] = {}
    for position, index in enumerate(indices):
        own = selectors | (per_episode[position] if per_episode else {})
        if json.dumps(own) not in sizes:
            sizes[json.dumps(own)] = await survey(own)
        _check_range(index, sizes[json.dumps(own)], own)
        uses[index] += 1
        key = f"ep{index:04d}" + (f"_{uses[index]}" if uses[index] > 1 else "")
        episodes.append(_episode(key, index, own, listing[index] if listing else None))
        choice = json.dumps([own["split"], own.get("dataset")], default=str)
        if choice not in seed_names:
            seed_names[choice] = await env.seed_names(own, listing)
        episodes[-1].seed_name = seed_names[choice].get(index, "")
    choices = ((e.episode_index, json.dumps(e.selectors, sort_keys=True)) for e in episodes)
    repeated = Counter(choices).most_common(1)
    if repeated[0][1] > 1:
        raise InputError(f"Episode {repeated[0][0][0]} is selected twice, and would count twice.")
    played = sorted({str(episode.selectors["split"]) for episode in episodes})
    # A split without a last episode has no size that the selection could be a part of.
    whole = None if env.declared.default_episode_count else size
    return Selection(" and ".join(played), whole, episodes, listing)


def _filter_text(selectors: dict[str, JsonValue]) -> str:
    return ", ".join(f"{name} '{value}'" for name, value in selectors.items())


def _indices(
    request: Request, size: int | None, selectors: dict[str, JsonValue], usual: int | None
) -> list[int]:
    count = None if request.episode_count == -1 else request.episode_count
    start = request.start_episode_index
    if size == 0:
        raise InputError(f"There are no episodes for {_filter_text(selectors)}.")
    if request.episode_indices == [] or (count == 0 and request.episode_indices is None):
        raise InputError("The selection is empty: --episodes or --indices must give an episode.")
    if request.episode_indices is not None:
        _check_new_run(request, len(request.episode_indices))
        return request.episode_indices
    if count is None and request.episode_selectors:
        count = len(request.episode_selectors)
    count = count or usual
    if count is None:
        if size is None:
            raise InputError("The env does not say how many episodes it has; give --episodes.")
        _check_range(start, size, selectors)
        count = size - start
    if size is not None and start + count > size:
        asked = f"--episodes {count}" + (f" from {start}" if start else "")
        raise InputError(
            f"{asked} is out of range: {_filter_text(selectors)} has {size:,} episodes."
        )
    _check_new_run(request, count)
    return list(range(start, start + count))


def _check_new_run(request: Request, count: int) -> None:
    # A merge or an earlier release may have made a larger run, which must still resume.
    if not request.resume:
        check_limit(count)


def check_limit(count: int) -> None:
    if count > MAX_EPISODES:
        raise InputError(
            f"{count:,} episodes are over the limit of {MAX_EPISODES:,} for one run. Take a "
            "--sample, or make several runs with --start and --episodes."
        )


async def _sample(
    request: Request,
    count: int,
    size: int | None,
    selectors: dict[str, JsonValue],
    env: FoundEnv,
    listing: Sequence[ListedEpisode] | None,
) -> list[int]:
    """Return the indices of a sample of the split, or of the request's indices, in rising order."""
    check_limit(count)
    among: Sequence[int]
    if request.episode_indices is not None:
        among = sorted(set(request.episode_indices))
        for index in (*among[:1], *among[-1:]):
            _check_range(index, size, selectors)
    elif env.declared.default_episode_count:
        # They are made on demand and have no mean of their own, so the first are as fair as any.
        if request.sample_seed:
            raise InputError(
                f"The episodes of '{env.entry.name}' have no end, so a sample is the first of "
                "them. Leave --sample-seed out; --seed gives other worlds."
            )
        among = range(count if size is None else min(count, size))
    elif size is None:
        raise InputError(
            "The env does not say how many episodes it has, so no sample can be drawn. Give "
            "--episodes, or --indices to draw from."
        )
    else:
        among = range(size)
    if count > len(among):
        source = _filter_text(selectors) if request.episode_indices is None else "--indices"
        raise InputError(f"--sample {count} is out of range: {source} has {len(among):,} episodes.")
    # To an Env, a task only groups the results.
    if listing is None and env.entry.is_native_env:
        listing = await env.listing({k: v for k, v in selectors.items() if k != TASK})
    if listing is None:
        places = unlisted_order(len(among), request.sample_seed)
        return sorted(among[place] for place in islice(places, count))
    kinds = {index: Kind.of(listing[index], env.declared.alike_by) for index in among}
    return sorted(sample_order(kinds, request.sample_seed)[:count])


def _check_range(index: int, size: int | None, selectors: dict[str, JsonValue]) -> None:
    if index < 0 or (size is not None and index >= size):
        has = f"has {size:,} episodes, numbered" if size is not None else "numbers its episodes"
        raise InputError(
            f"Episode {index} is out of range: {_filter_text(selectors)} {has} from 0."
        )


def _episode(
    key: str, index: int, selectors: dict[str, JsonValue], listed: ListedEpisode | None
) -> Episode:
    task = selectors.get(TASK)
    episode = Episode(key=key, episode_index=index, selectors=selectors)
    episode.task_id = task if isinstance(task, str) else None
    if listed is not None:
        episode.episode_id, episode.scene_id = str(listed.episode_id), str(listed.scene_id)
        episode.instruction = str(listed.instruction)
        episode.content_hash = content_hash(described(listed))
        episode.task_id, episode.truth, episode.chance = labels_of(listed)
        episode.groups = groups_of(listed)
    return episode


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(
            f"--shard {text:.40}: expected I/N, where I counts from 0. Three shards are 0/3, 1/3 "
            "and 2/3."
        )
    return int(found[1]), int(found[2])


def shard_of(episodes: list[Episode], shard: str) -> list[Episode]:
    """Return one shard's episodes. Each job works its own part out, and all agree.

    Scenes stay whole where they can, since loading one is costly. The largest are dealt first.
    """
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
