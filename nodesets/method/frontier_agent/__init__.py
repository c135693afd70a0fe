"""The parts of an ObjectNav agent that explores frontiers until it sees the object.

In each step: `mapping` turns the sensors into a map and its frontiers, one of the `recognisers`
finds the object's pixels, `locating` puts them on the map, and `planning` chooses the action.
"""

from __future__ import annotations

from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet

from .locating import Locate
from .mapping import BuildMap, FindFrontiers, Sense
from .picture import DrawMap
from .planning import Plan, Stop
from .recognisers import RecogniseBySemanticFrame, RecogniseByVlm


class FrontierAgent(BaseNodeSet):
    name = "frontier_agent"
    description = "A modular ObjectNav agent: map, frontiers, recognisers, planner and stop rule."
    parallelism = "replicated"

    def get_tools(self) -> list[BaseCanvasNode]:
        return [
            Sense(),
            BuildMap(),
            FindFrontiers(),
            RecogniseBySemanticFrame(),
            RecogniseByVlm(),
            Locate(),
            Plan(),
            Stop(),
            DrawMap(),
        ]
