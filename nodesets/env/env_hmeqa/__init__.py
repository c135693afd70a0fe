"""Embodied question answering on HM-EQA (Ren et al. 2024) and on generated houses."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode, InputError

from ..._simulator import HABITAT, habitat_python, prepare_backend, uses_habitat
from .environment import DEFAULT_SPLIT, Environment
from .generated import GENERATED_SPLITS
from .nodes import Evaluate, ObserveEgocentric, Reset, StepPose


class HMEQANodeSet(Environment):
    name = "env_hmeqa"
    description = "Four-choice questions about a house."
    # A step of these graphs makes four calls to a vision model, perhaps on a busy CPU.
    default_per_step_budget_sec = 180.0

    @property
    def server_python(self) -> str | None:  # type: ignore[override]
        return habitat_python()

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        return prepare_backend()

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in (Reset, ObserveEgocentric, StepPose, Evaluate)]

    async def get_eval_metadata(self) -> dict[str, Any]:
        counts = {name: split.episode_count for name, split in GENERATED_SPLITS.items()}
        # Missing data must not stop the other splits; list_episodes gives the reason.
        with suppress(InputError):
            counts[DEFAULT_SPLIT] = len(self.questions(DEFAULT_SPLIT))
        return {
            **await super().get_eval_metadata(),
            "env_name": "hmeqa",
            "episode_counts": counts,
            "metrics": ["success", "num_steps", "steps_taken", "norm_step"],
            "conventions": {"simulator": HABITAT if uses_habitat() else "embedded"},
        }
