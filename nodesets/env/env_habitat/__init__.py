"""Vision-and-language navigation in continuous space: R2R-CE, RxR-CE and generated houses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode, Benchmark

from ..._simulator import HABITAT, habitat_python, prepare_backend, uses_habitat
from ..._vln import CONTINUOUS_CONVENTION
from .baselines import RandomAction, ShortestPathAction
from .environment import Environment
from .ground import ON_GRID
from .lifecycle import Evaluate, Reset
from .observations import ObserveCameraPose, ObserveEgocentric, ObservePanorama
from .scoring import CONTINUOUS_BENCHMARKS
from .steps import StepDiscrete, StepHighToLow, StepPath, StepPose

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


class HabitatNodeSet(Environment):
    name = "env_habitat"
    description = "Follow an instruction through a house, with VLN-CE's actions and metrics."

    @property
    def server_python(self) -> str | None:  # type: ignore[override]
        return habitat_python()

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        return prepare_backend()

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in _NODES]

    def get_benchmarks(self) -> Sequence[Benchmark]:
        return CONTINUOUS_BENCHMARKS

    def get_conventions(self) -> dict[str, str]:
        simulator = HABITAT if uses_habitat() else ON_GRID
        return {"metrics": CONTINUOUS_CONVENTION, "simulator": simulator}
