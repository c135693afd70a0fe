"""Any Gymnasium env. Episode i is the env's seed i, or a benchmark's goal i."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode, Episode, InputError, Metric

from .environment import Environment
from .making import NO_ENV_NAMED, import_gymnasium
from .nodes import Render, Reset, Simulator, Step, StepControl
from .task import Task

# The type and config of each of the graph's nodes that are this env's.
Nodes = list[tuple[str, dict[str, Any]]]


class GymNodeSet(Environment):
    name = "env_gym"
    description = "Any Gymnasium env, named on the reset node. Episode i is its seed i."

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in (Reset, Step, StepControl, Render, Simulator)]

    async def prepare(self, nodes: Nodes) -> dict[str, Any]:
        cameras = [config for node_type, config in nodes if node_type == Render.node_type]
        if not cameras or not all(config.get("when_read") for config in cameras):
            return self.open(_task(nodes), renders=bool(cameras))
        # The agent may never look, so an env that cannot render must still play.
        warnings.filterwarnings("ignore", ".*render_mode='rgb_array' that is not in the possible")
        with suppress(Exception):
            return self.open(_task(nodes), renders=True, tries_frame=False)
        return self.open(_task(nodes), renders=False)

    def get_env_description(self, nodes: Nodes | None = None, revision: int | None = None) -> Any:
        described = super().get_env_description()
        if nodes is not None:
            task = _task(nodes).as_of(revision)
            if task.benchmark_seed is not None:
                described.default_episode_count = None
            # PushT's reward is a share of the coverage that counts as success.
            is_share = task.family is not None and task.family.package == "gym_pusht"
            bounds = (0, 1) if is_share else (None, None)
            # Tables lead with a declared metric, so `return` is declared too.
            described.metrics += [
                Metric("return", better="higher", display_name="Return"),
                Metric("max_reward", bounds, "higher", display_name="Max reward"),
            ]
            if task.rule is None:
                described.metrics += map(Metric.rate, ("success_any", "success_last"))
        return described

    async def list_episodes(
        self, split: str, dataset: str = "", nodes: Nodes | None = None, revision: int | None = None
    ) -> Sequence[Episode]:
        listed = await super().list_episodes(split, dataset)
        return listed if nodes is None else _task(nodes).as_of(revision).episodes()

    async def check_episodes(
        self,
        split: str,
        indices: list[int],
        nodes: Nodes | None = None,
        revision: int | None = None,
    ) -> dict[str, Any] | None:
        """Runs on different envs have the same episode ids, so the conventions tell them apart."""
        import_gymnasium()
        return None if nodes is None else _task(nodes).as_of(revision).conventions()


def _task(nodes: Nodes) -> Task:
    tasks = [Reset.task_of(config) for node_type, config in nodes if node_type == Reset.node_type]
    if not tasks:
        raise InputError(NO_ENV_NAMED)
    if any(task != tasks[0] for task in tasks):
        raise InputError(
            "The graph's env_gym__reset nodes name different envs, or differ in their settings. "
            "Make them the same."
        )
    return tasks[0]
