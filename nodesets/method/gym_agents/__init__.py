"""Agents for BabyAI and Meta-World, to play in env_gym."""

from __future__ import annotations

from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet

from .babyai import babyai_bot, babyai_text
from .sawyer import metaworld_expert


class GymAgents(BaseNodeSet):
    name = "gym_agents"
    description = "BabyAI's bot, its grid in words, and Meta-World's scripted experts."
    # The bot holds the env object, which cannot cross to a host.
    parallelism = "replicated"

    def get_tools(self) -> list[BaseCanvasNode]:
        return [babyai_bot, babyai_text, metaworld_expert]
