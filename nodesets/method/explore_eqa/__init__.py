"""ExploreEQA's prompts, scores and votes (Ren et al. 2024, arXiv:2403.15941)."""

from __future__ import annotations

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    BaseNodeSet,
    ContainerDef,
    StateDef,
    StoppingRule,
)

from .animation import ComposeView, SaveAnimation
from .answering import AskAnswer, BuildQuestion, RecordScores, Vote
from .confidence import StopWhenConfident
from .exchange import CONTAINER
from .free_text import AskFromViews, AskRelevance, KeepView, MoveUnlessSure
from .replay import ConformalStopping
from .steering import AskDirection, ScorePoints


class ExploreEqaNodeSet(BaseNodeSet):
    name = "explore_eqa"
    description = "ExploreEQA's reasoning: prompts, marks, semantic values, votes and animation."
    parallelism = "replicated"

    def get_stopping_rule(self) -> StoppingRule:
        return ConformalStopping()

    def get_tools(self) -> list[BaseCanvasNode]:
        return [
            BuildQuestion(),
            AskAnswer(),
            RecordScores(),
            AskDirection(),
            ScorePoints(),
            StopWhenConfident(),
            Vote(),
            ComposeView(),
            SaveAnimation(),
            AskRelevance(),
            KeepView(),
            MoveUnlessSure(),
            AskFromViews(),
        ]

    def get_containers(self) -> list[ContainerDef]:
        states = {
            "asked": StateDef(lifetime="run"),
            "prediction_set": StateDef(lifetime="run"),
            "views": StateDef(lifetime="run"),
            "frames": StateDef("accumulator", lifetime="run"),
        }
        return [ContainerDef(CONTAINER, "Requests and frames", states=states)]
