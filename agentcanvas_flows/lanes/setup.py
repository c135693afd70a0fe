"""What a pool of lanes needs to know of the run that it plays."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..episodes.beginning import EpisodeOrder
from ..hosting.host import Address
from ..nodes.catalog import Catalog, NodesetEntry
from ..runs.results import Episode
from .messages import LaneSetup
from .watch import Expected


@dataclass(frozen=True)
class PoolSetup:
    lane: LaneSetup
    catalog: Catalog
    # The nodesets of which several lanes share one host.
    shareable: list[NodesetEntry]
    # Gives the hosts that are up already, and that the run attaches to.
    attached: Callable[[], Awaitable[dict[str, Address]]]
    order: Callable[[Episode], EpisodeOrder]
    expected: Expected
    # Raises InputError if the bundled nodesets are no longer those that the run recorded.
    check_unchanged: Callable[[], None]
    startup_timeout_s: float
    step_time_s: float
