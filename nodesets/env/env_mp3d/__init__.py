"""Navigation between the viewpoints of Matterport3D: R2R, R4R, RxR, REVERIE and NDH."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from agentcanvas_flows.nodes import BaseCanvasNode, Benchmark, InputError

from ..._vln import DEFAULT_CONVENTION, DISCRETE_BENCHMARKS
from .actions import Evaluate, NameObject, Oracle, Reset, StepWaypoint
from .environment import DEFAULT_DATASET, Environment, episodes
from .observations import ObserveNavigable, ObserveObjects, ObservePanorama, ObserveText
from .requirements import check_files

_NODES = (
    Reset,
    ObserveNavigable,
    ObservePanorama,
    ObserveText,
    ObserveObjects,
    StepWaypoint,
    NameObject,
    Oracle,
    Evaluate,
)


class MP3DNodeSet(Environment):
    name = "env_mp3d"
    description = "Follow an instruction from viewpoint to viewpoint in Matterport3D."
    # A step usually holds a model call, perhaps on a busy CPU or with retries.
    default_per_step_budget_sec = 120.0

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in _NODES]

    def get_benchmarks(self) -> Sequence[Benchmark]:
        return DISCRETE_BENCHMARKS

    def get_conventions(self) -> dict[str, str]:
        return {"navigation metrics": DEFAULT_CONVENTION}

    async def check_episodes(
        self,
        split: str,
        indices: list[int],
        dataset: str = DEFAULT_DATASET,
        node_types: Collection[str] = (),
    ) -> None:
        listed = episodes(dataset, split)
        chosen = [listed[index] for index in indices]
        if Oracle.node_type in node_types and not all(episode.scorable for episode in chosen):
            raise InputError(f"Split {split} withholds its goals, so no oracle can play it.")
        check_files(dataset, split, {episode.scan for episode in chosen}, node_types)
