"""The nodes of a visit. Each env names its own subclasses."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import ConfigField, Context, InputError, NodeSettings, PortDef

from .._envs.node import EnvNode
from .environment import EGOCENTRIC_PORTS, VisitingEnv
from .visit import HEIGHT_PX, WIDTH_PX, Record, Visit

IMAGE_FIELDS = [
    ConfigField("img_width", "number", "Image width (px)", WIDTH_PX, min=16, max=4096),
    ConfigField("img_height", "number", "Image height (px)", HEIGHT_PX, min=16, max=4096),
]
VISIT_PORTS = [
    PortDef("num_step", "ANY", "The step budget"),
    PortDef("floor_height", "ANY", "Metres"),
    PortDef("tsdf_bnds", "ANY", "3x2 bounds of the volume to map, Z-up"),
]


class VisitReset(NodeSettings, EnvNode[VisitingEnv[Record]]):
    description = "Begin the chosen episode and give its question."

    def begin_again(self, tilted_mast: bool = False) -> Visit[Record]:
        """Begin the episode with this node's camera."""
        # A frame from before now was taken with the default camera, not with this node's.
        if self.environment.visit.was_observed and not self.environment.visit.was_reset:
            raise InputError("it fired after an observation. Wire it to the observer's trigger.")
        return self.environment.reset(
            self.setting("img_width"), self.setting("img_height"), tilted_mast
        )

    def visit_outputs(self) -> dict[str, Any]:
        """Return the values of VISIT_PORTS."""
        visit = self.environment.visit
        return {
            "num_step": visit.num_step,
            "floor_height": float(visit.position[2]),
            "tsdf_bnds": visit.tsdf_bounds.copy(),
        }


class VisitObserve(EnvNode[VisitingEnv[Any]]):
    description = "Render what the agent sees."
    output_ports = EGOCENTRIC_PORTS

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return self.environment.observe()


class VisitStep(EnvNode[VisitingEnv[Any]]):
    input_ports = [VisitingEnv.action_port]
    output_ports = [
        PortDef("reward", "ANY", "Always 0"),
        PortDef("terminated", "BOOL", "Always false: only the budget ends an episode"),
        PortDef("truncated", "BOOL", "The budget is used up"),
        PortDef("info", "ANY"),
        PortDef("step_index", "ANY", "Moves made so far"),
        PortDef("episode_id", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        reward, terminated, truncated, info = self.environment.step(inputs.get("action"))
        visit = self.environment.visit
        return {
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "info": info,
            "step_index": visit.steps_taken,
            "episode_id": visit.name,
        }
