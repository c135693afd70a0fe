"""Vision-and-language navigation in continuous space: R2R-CE, RxR-CE and generated houses."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet

from ..._simulator import HABITAT, habitat_python, prepare_backend, uses_habitat
from ..._vln import CONTINUOUS_BENCHMARKS, CONTINUOUS_CONVENTION
from .baselines import RandomAction, ShortestPathAction
from .environment import DATASETS, DEFAULT_SPLIT, GENERATED, Environment, dataset_named
from .episode import MAX_STEPS
from .generated import GENERATED_SPLITS
from .lifecycle import Evaluate, Reset
from .observations import ObserveCameraPose, ObserveEgocentric, ObservePanorama
from .panel import HabitatPanel
from .playable import leaves_level
from .steps import StepDiscrete, StepHighToLow, StepPath, StepPose

_EMBEDDED = "embedded: distances on a 5 cm grid of one floor, not habitat-sim's"
_NODES = (
    Reset,
    StepDiscrete,
    StepPose,
    StepHighToLow,
    StepPath,
    ObserveEgocentric,
    ObserveCameraPose,
    ObservePanorama,
    Evaluate,
    ShortestPathAction,
    RandomAction,
)


class HabitatNodeSet(BaseNodeSet):
    name = "env_habitat"
    description = "Follow an instruction through a house, with VLN-CE's actions and metrics."
    env_panel = HabitatPanel
    parallelism = "replicated"
    benchmarks = CONTINUOUS_BENCHMARKS

    def __init__(self) -> None:
        self.environment = Environment()

    @property
    def server_python(self) -> str | None:  # type: ignore[override]
        return habitat_python()

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        return prepare_backend()

    def get_tools(self) -> list[BaseCanvasNode]:
        return [node(self.environment) for node in _NODES]

    async def shutdown(self) -> None:
        self.environment.close()

    async def get_eval_metadata(self) -> dict[str, Any]:
        return {
            "env_name": "habitat",
            "datasets": list(DATASETS),
            "splits": list(GENERATED_SPLITS),
            "default_split": DEFAULT_SPLIT,
            "episode_counts": dict(GENERATED_SPLITS),
            "step_budget": MAX_STEPS,
            "metrics": [
                "sr",
                "spl",
                "osr",
                "ndtw",
                "sdtw",
                "ne",
                "tl",
                "steps_taken",
                "collisions",
            ],
            "rates": ["sr", "spl", "osr", "ndtw", "sdtw"],
            "conventions": {
                "metrics": CONTINUOUS_CONVENTION,
                "simulator": HABITAT if uses_habitat() else _EMBEDDED,
            },
        }

    async def list_episodes(self, split: str, dataset: str = GENERATED) -> list[dict[str, Any]]:
        episodes = self.environment.episodes(dataset_named(dataset), split)
        return [{**e.describe(), "one_floor": not leaves_level(e)} for e in episodes]

    async def check_episodes(
        self, split: str, indices: list[int], dataset: str = GENERATED
    ) -> None:
        self.environment.check(dataset_named(dataset), split, indices)
