"""Matching the episodes of two runs, and refusing runs that did not measure the same thing."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import InputError
from ..runs.results import Episode
from .stored import StoredRun


class Pair(NamedTuple):
    a: Episode
    b: Episode

    @property
    def known(self) -> Episode:
        """Without a listing from the env, an episode has an identity only once it was chosen."""
        return self.a if self.a.content_hash else self.b


def are_comparable(a: StoredRun, b: StoredRun) -> bool:
    return _why_incomparable(a, b, _pairs(a, b)) is None


def _pairs(a: StoredRun, b: StoredRun) -> list[Pair]:
    return [Pair(e, b.episodes[key]) for key, e in a.episodes.items() if key in b.episodes]


def pair_episodes(a: StoredRun, b: StoredRun) -> list[Pair]:
    pairs = _pairs(a, b)
    if reason := _why_incomparable(a, b, pairs):
        runs = f"{a.folder.run_id} and {b.folder.run_id}"
        raise InputError(
            f"Runs {runs} cannot be compared, because {reason}. "
            "Evaluate both on the same episodes, with the same env."
        )
    return pairs


def _why_incomparable(a: StoredRun, b: StoredRun, pairs: list[Pair]) -> str | None:
    if a.spec.split != b.spec.split:
        return f"their episodes differ: A played the split {a.spec.split}, and B {b.spec.split}"
    first, second = a.spec.conventions, b.spec.conventions
    if names := [n for n in first | second if first.get(n) != second.get(n)]:
        named = (f"{n} is {first.get(n)!r} in A and {second.get(n)!r} in B" for n in names)
        return f"their metric conventions differ: {'; '.join(named)}"
    if not pairs:
        return "they have no episode in common"
    unlike = [pair for pair in pairs if not _is_same(pair, a, b)]
    if not unlike:
        return None
    listed = ", ".join(str(pair.a.episode_index) for pair in unlike[:5])
    more = f" and {len(unlike) - 5:,} more" if len(unlike) > 5 else ""
    envs = (a.spec.env_nodeset, b.spec.env_nodeset)
    cause = _first_difference(*unlike[0]) + (
        " (the envs are {} and {})".format(*envs) if envs[0] != envs[1] else ""
    )
    return f"the content of episode {listed}{more} differs: {cause}"


def _is_same(pair: Pair, a: StoredRun, b: StoredRun) -> bool:
    first, second = pair
    hashed = first.content_hash and second.content_hash
    if hashed and (first.content_hash, first.episode_id) != (
        second.content_hash,
        second.episode_id,
    ):
        return False
    chosen_alike = first.selectors == second.selectors
    # An env that names no episode may give the same content for all of them.
    if not (hashed and first.episode_id):
        return chosen_alike and a.spec.env_nodeset == b.spec.env_nodeset
    # One that is given a task with each episode may name those of every task alike.
    return chosen_alike or not any(run.spec.request.episode_selectors for run in (a, b))


def _first_difference(a: Episode, b: Episode) -> str:
    for field in ("selectors", "episode_id", "scene_id", "instruction", "truth", "content_hash"):
        first, second = getattr(a, field), getattr(b, field)
        if first != second:
            return f"its {field} is {first!r:.120} in A and {second!r:.120} in B"
    return "the env does not identify it"
