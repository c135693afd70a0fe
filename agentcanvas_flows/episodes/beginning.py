"""Beginning an episode. `run`, `eval`, live play and `check-env` all do it here."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, Field, InstanceOf, JsonValue

from ..engine.toolbox import Toolbox
from ..errors import InputError
from ..graph.plan import Plan
from ..nodes.declarations import ActionSpec
from ..nodes.episode import episode_seed
from ..nodes.forks import ending_children
from ..nodes.logged import LoggedError, listening_to_logs
from ..nodes.seeding import derive_seed
from ..runs.results import Episode
from .envs import FoundEnv, source_of


class EpisodeOrder(BaseModel):
    """Which episode to begin, and under which settings of its run."""

    # The env's nodeset; None for a graph that has no env.
    env: str | None
    episode: Episode = Episode(key="", episode_index=0)
    run_seed: int = 0
    # Whether its run's spec has `rules` below RULES.
    earlier_rules: bool = False
    # The env's `rules_revision`, if the run began with an earlier one than the latest.
    env_revision: int | None = None
    # The user's, which wins over a loop's own.
    requested_budget: int | None = None
    # The budget in the env's metadata.
    env_budget: int | None = None
    rates: list[str] = []


class BegunEpisode(EpisodeOrder):
    """An order that the env has carried out. Its `episode` has what only beginning could tell."""

    content: dict[str, Any] = {}
    action_names: list[str] | None = None
    # Only the lane needs it, to store it with the content.
    floor_plan: list[list[list[float]]] = Field([], exclude=True)
    actions_per_query: int | None = None
    continuous_actions: InstanceOf[ActionSpec] | None = Field(None, exclude=True)
    seed: int
    # Of a loop that has no budget of its own.
    default_budget: int
    # That of the root loop: the one in force.
    step_budget: int
    # What was logged while the world was set up.
    errors: list[LoggedError] = []
    warnings: list[str] = []


async def order_for(
    env: FoundEnv, selectors: dict[str, JsonValue], index: int, run_seed: int = 0
) -> EpisodeOrder:
    """Return the order for one episode outside an evaluation, with the id that its env lists."""
    listing = await env.listing(selectors) or []
    episode = Episode(
        key="",
        episode_index=index,
        selectors=selectors,
        episode_id=str(listing[index].episode_id) if 0 <= index < len(listing) else "",
        seed_name=(await env.seed_names(selectors, listing or None)).get(index, ""),
    )
    return EpisodeOrder(
        env=env.entry.name,
        episode=episode,
        run_seed=run_seed,
        env_budget=env.declared.step_budget,
        rates=env.rates,
    )


async def begin_episode(toolbox: Toolbox, order: EpisodeOrder, plan: Plan | None) -> BegunEpisode:
    """Clear what the last episode left, and have the env set its world up."""
    episode = order.episode.model_copy()
    index, listed, seed_name = episode.episode_index, episode.episode_id, episode.seed_name
    if order.env is not None:
        await toolbox.load(toolbox.catalog.nodesets[order.env])
    for nodeset in toolbox.nodesets.values():
        nodeset.announce_episode(episode.key)
        nodeset.signal("episode_reset")
    if order.env is None:
        return _begun(order, derive_seed(order.run_seed, ""), None, plan)
    source = source_of(toolbox.nodesets[order.env], toolbox.nodesets.values(), order.env_revision)
    with listening_to_logs() as logged, ending_children():
        chosen = await source.begin(episode.selectors, index, order.run_seed, seed_name)
    if listed and chosen.episode_id not in ("", listed):
        listing = f"lists episode {index} as '{listed}'"
        raise InputError(f"The env {listing}, but its panel chose '{chosen.episode_id}'.")
    episode_id = listed or chosen.episode_id
    # Gymnasium tells a mission only once the env is made.
    episode.instruction = episode.instruction or chosen.instruction
    # An episode that its env does not list is known only now.
    if not episode.content_hash:
        episode.episode_id, episode.scene_id = episode_id, chosen.scene_id
    said = f"The env '{order.env}' reported an error as the episode began"
    seed = episode_seed(order.run_seed, seed_name or episode_id, index)
    begun = _begun(order, seed, chosen.step_budget, plan)
    begun.episode, begun.content, begun.warnings = episode, chosen.content, logged.warnings
    begun.action_names, begun.floor_plan = chosen.action_names, chosen.floor_plan
    begun.actions_per_query = chosen.actions_per_query
    begun.continuous_actions = chosen.continuous_actions
    begun.errors = [error.after(said) for error in logged.errors]
    return begun


def end_episode(toolbox: Toolbox, begun: BegunEpisode) -> None:
    for nodeset in toolbox.nodesets.values():
        nodeset.evict(begun.episode.episode_id)


def _begun(
    order: EpisodeOrder, seed: int, of_episode: int | None, plan: Plan | None
) -> BegunEpisode:
    """Return the order with its seed, and with the budgets that follow from the episode's own."""
    of_graph = plan.graph.budget if plan else 1
    default = order.requested_budget or of_episode or order.env_budget or of_graph
    own = plan.root.budget if plan and plan.root else None
    winning = None if order.earlier_rules else order.requested_budget
    begun = BegunEpisode(
        **dict(order), seed=seed, default_budget=default, step_budget=winning or own or default
    )
    begun.requested_budget = winning
    return begun
