"""How an episode is seeded, whichever command plays it."""

from __future__ import annotations

import json
from typing import Any

from ..nodes.seeding import derive_seed, seed_everything


def seed_for_choosing(run_seed: int, selectors: dict[str, Any], index: int) -> None:
    """The episode's id, and so its seed, is not known yet, but a panel may draw numbers too."""
    seed_everything(derive_seed(run_seed, json.dumps([selectors, index])))


def episode_seed(run_seed: int, episode_id: str, index: int) -> int:
    """An episode without an id goes by its index."""
    return derive_seed(run_seed, episode_id or f"#{index}")
