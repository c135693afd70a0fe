"""The nodes that VLN-CE has beyond those of every walking env."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import ConfigField, Context, NodeSettings, NodeUIConfig, PortDef

from ..._vln import Episode, save_trajectory
from ..._walking import EGOCENTRIC_PORTS, STOP, nodes
from ..._walking.inputs import read_leg, read_legs
from .environment import ORACLE_VERB, Environment


class ObserveEgocentric(nodes.ObserveEgocentric):
    output_ports = [
        *EGOCENTRIC_PORTS,
        PortDef("raw_obs", "ANY", "rgb, depth and instruction in one dict"),
        PortDef("instruction_text", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        seen, text = self.environment.observe(), self.environment.episode.instruction
        together = {"rgb": seen["rgb"], "depth": seen["depth"], "instruction": {"text": text}}
        return {**seen, "raw_obs": together, "instruction_text": text}


class _StepByLegs(NodeSettings, nodes.Step):
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("tryout", "toggle", "Sidestep obstacles where sliding is off", True)
        ]
    )
    conventions = ("tryout",)


class StepHighToLow(_StepByLegs):
    verb, label = "step_hightolow", "Turn and walk"
    description = "Turn, then walk straight in steps of 0.25 m."
    input_ports = [
        PortDef("angle", "TEXT", "Radians to the left, or STOP"),
        PortDef("distance", "TEXT", "Metres"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk, angle = self.environment.walk, inputs.get("angle")
        if str(angle).strip().upper() == "STOP":
            walk.act(STOP)
        else:
            walk.follow([read_leg(angle, inputs.get("distance"))], self.setting("tryout"))
        return self.outcome()


class StepPath(_StepByLegs):
    verb, label = "step_path", "Walk a path"
    description = "Turn and walk straight, once for each leg of a path."
    input_ports = [
        PortDef("path_angles", "TEXT", "JSON list: radians left of the leg before"),
        PortDef("path_distances", "TEXT", "JSON list: metres"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        legs = read_legs(inputs.get("path_angles"), inputs.get("path_distances"))
        self.environment.walk.follow(legs, self.setting("tryout"))
        return self.outcome()


class Evaluate(NodeSettings, nodes.WalkingNode[Environment]):
    verb, label = "evaluate", "Evaluate"
    description = "Score the walk so far, and save it for export."
    conventions = ("assume_stop",)
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("assume_stop", "toggle", "Count the end as a STOP", False)]
    )
    output_ports = [
        PortDef("metrics", "METRICS", ground_truth=True),
        PortDef("success", "TEXT", "Not sent on a test split", ground_truth=True),
        PortDef("spl", "TEXT", "Not sent on a test split", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk, listed = self.environment.walk, self.environment.episode
        episode, stopped = listed.record, walk.stopped or self.setting("assume_stop")
        metrics = self.environment.score(self.setting("assume_stop"))
        steps = [
            {"position": position.tolist(), "heading": walk.yaws_rad[index], "stop": False}
            for index, position in enumerate(walk.positions)
        ]
        steps[-1]["stop"] = stopped
        record = Episode(
            episode.episode_id, episode.scene_id, "", instruction_id=episode.instruction_id
        )
        positions = [each.tolist() for each in walk.positions]
        changed = self.environment.changed_settings()
        if stopped and walk.truncated:
            changed["assume_stop"] = True
        save_trajectory(
            ctx.episode_dir, listed.dataset, record, steps, positions=positions, settings=changed
        )
        ports = {"success": "sr", "spl": "spl"} if "sr" in metrics else {}
        return {"metrics": metrics, **{port: str(metrics[name]) for port, name in ports.items()}}


class ShortestPathAction(nodes.WalkingNode[Environment]):
    verb, label = ORACLE_VERB, "Shortest-path action"
    description = "The next action on the way to the goal. It reads the goal: an oracle."
    output_ports = [PortDef("action", "ACTION", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"action": self.environment.oracle.next_action()}
