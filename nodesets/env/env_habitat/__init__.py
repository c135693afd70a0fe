"""Vision-and-language navigation in continuous space: R2R-CE, RxR-CE and generated houses."""

from __future__ import annotations

from collections.abc import Sequence

from agentcanvas_flows.nodes import Benchmark

from ..._simulator import HABITAT, uses_habitat
from ..._vln import CONTINUOUS_CONVENTION
from ..._walking import nodes as walking
from . import nodes
from .environment import Environment
from .ground import ON_GRID
from .scoring import CONTINUOUS_BENCHMARKS


class HabitatNodeSet(Environment):
    name = "env_habitat"
    title = "Habitat"
    description = "Follow an instruction through a house, with VLN-CE's actions and metrics."
    node_classes = (
        walking.Reset,
        walking.StepDiscrete,
        walking.StepPose,
        nodes.StepHighToLow,
        nodes.StepPath,
        nodes.ObserveEgocentric,
        walking.ObserveCameraPose,
        walking.ObservePanorama,
        nodes.Evaluate,
        nodes.ShortestPathAction,
        walking.RandomAction,
    )

    def get_benchmarks(self) -> Sequence[Benchmark]:
        return CONTINUOUS_BENCHMARKS

    def get_conventions(self) -> dict[str, str]:
        simulator = HABITAT if uses_habitat() else ON_GRID
        return {"metrics": CONTINUOUS_CONVENTION, "simulator": simulator}
