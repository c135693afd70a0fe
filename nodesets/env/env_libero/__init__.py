"""The LIBERO benchmark. A split is a suite, and episode 50 t + k is task t's initial state k."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode, InputError

from . import installation
from .benchmark import Protocol
from .environment import Environment
from .nodes import NODES, Reset

# The type and config of each of the graph's nodes that are this env's.
Nodes = list[tuple[str, dict[str, Any]]]


class LiberoNodeSet(Environment):
    name = "env_libero"
    description = "LIBERO's manipulation tasks. Episode 50 t + k is task t's initial state k."

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in NODES]

    def set_up(self, assets: Path | None) -> None:
        installation.set_up(assets)

    def check_set_up(self) -> str:
        return installation.describe()

    async def prepare(self, nodes: Nodes) -> dict[str, Any]:
        protocol, any_mujoco = _settings(nodes)
        self.follow(protocol)
        found = installation.check(any_mujoco)
        installation.import_libero()
        return found

    async def check_episodes(
        self, split: str, indices: list[int], nodes: Nodes | None = None
    ) -> dict[str, Any]:
        protocol, any_mujoco = _settings(nodes or [])
        return {
            "protocol": protocol.name,
            "furniture_seed": protocol.seed,
            "image_size": protocol.image_size,
            "max_steps": protocol.step_limit(split),
            "actions_per_query": protocol.actions_per_query or "all",
            "actions": "absolute" if protocol.absolute_actions else "relative",
            **installation.check(any_mujoco),
        }


def _settings(nodes: Nodes) -> tuple[Protocol, bool]:
    """Return the graph's protocol, and whether it allows any version of MuJoCo."""
    configs = [config for node_type, config in nodes if node_type == Reset.node_type] or [{}]
    found = {(Reset.protocol_of(c), Reset.read_setting(c, "any_mujoco")) for c in configs}
    if len(found) > 1:
        raise InputError("The graph's env_libero__reset nodes differ. Give them the same settings.")
    return found.pop()
