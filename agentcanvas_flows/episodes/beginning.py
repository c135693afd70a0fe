"""Beginning an episode. `run`, `eval`, live play and `check-env` all do it here."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from ..engine.toolbox import Toolbox
from ..errors import InputError
from ..graph.plan import Plan
from ..nodes.episode import episode_seed
from ..nodes.forks import ending_children
from ..nodes.logged import LoggedError, listening_to_logs
from ..nodes.seeding import derive_seed
from .envs import FoundEnv
from .selection import listed_id
from .sources import source_of


class EpisodeOrder(BaseModel):
    """Which episode to begin."""

    # The env's nodeset; None for a graph that has no env.
    env: str | None
    # The name of the episode's folder.
    key: str = ""
    selectors: dict[str, Any] = {}
    index: int = 0
    # The id under which the env lists it, if it does.
    listed_id: str = ""
    # What its seed derives from, where other episodes have its id.
    seed_name: str = ""
    run_seed: int = 0
    # Whether it belongs to a run that began under an earlier release's rules.
    earlier_rules: bool = False
    requested_budget: int | None = None
    # The budget in the env's metadata.
    env_budget: int | None = None
    rates: list[str] = []


class BegunEpisode(BaseModel):
    key: str
    episode_id: str = ""
    scene_id: str = ""
    instruction: str = ""
    content: dict[str, Any] = {}
    seed: int
    # Of a loop that has no budget of its own.
    default_budget: int
    # The user's, which wins over a loop's own.
    requested_budget: int | None = None
    # That of the root loop: the one in force.
    step_budget: int
    rates: list[str] = []
    # What was logged while the world was set up.
    errors: list[LoggedError] = []
    warnings: list[str] = []
    earlier_rules: bool = False


async def order_for(
    env: FoundEnv, selectors: dict[str, Any], index: int, run_seed: int = 0
) -> EpisodeOrder:
    """For one episode outside an evaluation, which has its selection to take the id from."""
    listing = await env.listing(selectors) or []
    return EpisodeOrder(
        env=env.entry.name,
        selectors=selectors,
        index=index,
        listed_id=listed_id(listing[index], index) if 0 <= index < len(listing) else "",
        seed_name=(await env.seed_names(selectors, listing or None)).get(index, ""),
        run_seed=run_seed,
        env_budget=env.step_budget,
        rates=env.rates,
    )


async def begin_episode(toolbox: Toolbox, order: EpisodeOrder, plan: Plan | None) -> BegunEpisode:
    """Clear what the last episode left, and have the env set its world up."""
    if order.env is not None:
        await toolbox.load(toolbox.catalog.nodesets[order.env])
    for nodeset in toolbox.nodesets.values():
        nodeset.announce_episode(order.key)
        nodeset.signal("episode_reset")
    if order.env is None:
        seed = derive_seed(order.run_seed, "")
        return BegunEpisode(key=order.key, seed=seed, **_budgets(order, None, plan))
    source = source_of(toolbox.nodesets[order.env], toolbox.nodesets.values())
    with listening_to_logs() as logged, ending_children():
        chosen = await source.begin(order.selectors, order.index, order.run_seed, order.seed_name)
    if order.listed_id and chosen.episode_id not in ("", order.listed_id):
        listed = f"lists episode {order.index} as '{order.listed_id}'"
        raise InputError(f"The env {listed}, but its panel chose '{chosen.episode_id}'.")
    episode_id = order.listed_id or chosen.episode_id
    said = f"The env '{order.env}' reported an error as the episode began"
    return BegunEpisode(
        key=order.key,
        episode_id=episode_id,
        scene_id=chosen.scene_id,
        instruction=chosen.instruction,
        content=chosen.content,
        seed=episode_seed(order.run_seed, order.seed_name or episode_id, order.index),
        rates=order.rates,
        earlier_rules=order.earlier_rules,
        errors=[error.after(said) for error in logged.errors],
        warnings=logged.warnings,
        **_budgets(order, chosen.step_budget, plan),
    )


def end_episode(toolbox: Toolbox, begun: BegunEpisode) -> None:
    for nodeset in toolbox.nodesets.values():
        nodeset.evict(begun.episode_id)


def _budgets(order: EpisodeOrder, of_episode: int | None, plan: Plan | None) -> dict[str, Any]:
    of_graph = plan.graph.budget if plan else 1
    default = order.requested_budget or of_episode or order.env_budget or of_graph
    own = plan.root.budget if plan and plan.root else None
    winning = None if order.earlier_rules else order.requested_budget
    return {
        "default_budget": default,
        "requested_budget": winning,
        "step_budget": winning or own or default,
    }
