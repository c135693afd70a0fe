"""The nodes that begin an episode and score it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agentcanvas_flows.nodes import ConfigField, Context, NodeSettings, NodeUIConfig, PortDef

from ..._envs.node import EnvNode
from ..._simulator import Camera
from ..._vln import Episode, save_trajectory
from .environment import Environment
from .episode import MAX_STEPS


class Reset(NodeSettings, EnvNode[Environment]):
    node_type = "env_habitat__reset"
    display_name = "Habitat: Reset"
    description = "Give the chosen episode's instruction, and rewind it if it is over."
    conventions = ("rgb_resolution", "depth_resolution", "max_episode_steps")
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField(
                "rgb_resolution", "number", "Colour side (px)", None, min=16, max=4096, step=1
            ),
            ConfigField(
                "depth_resolution", "number", "Depth side (px)", None, min=16, max=4096, step=1
            ),
            ConfigField("max_episode_steps", "number", "Steps at most", MAX_STEPS, min=1),
        ]
    )
    output_ports = [
        PortDef("instruction", "TEXT"),
        PortDef("episode_id", "TEXT"),
        PortDef("scene_id", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        # An episode that is under way goes on.
        if self.environment.walk.is_over:
            self.environment.restart()
        walk = self.environment.walk
        episode = walk.episode
        walk.rgb_camera = _resized(episode.body.rgb, self.setting("rgb_resolution"))
        walk.depth_camera = _resized(episode.body.depth, self.setting("depth_resolution"))
        walk.max_steps = self.setting("max_episode_steps")
        return {
            "instruction": episode.instruction,
            "episode_id": episode.episode_id,
            "scene_id": episode.scene_id,
        }


class Evaluate(NodeSettings, EnvNode[Environment]):
    node_type = "env_habitat__evaluate"
    display_name = "Habitat: Evaluate"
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
        walk = self.environment.walk
        episode, stopped = walk.episode, walk.stopped or self.setting("assume_stop")
        metrics = self.environment.score(self.setting("assume_stop"))
        steps = [
            {"position": position.tolist(), "heading": walk.yaws_rad[index], "stop": False}
            for index, position in enumerate(walk.positions)
        ]
        steps[-1]["stop"] = stopped
        record = Episode(
            episode.episode_id, episode.scene_id, "", instruction_id=episode.instruction_id
        )
        dataset, positions = self.environment.dataset, [each.tolist() for each in walk.positions]
        save_trajectory(ctx.episode_dir, dataset, record, steps, positions=positions)
        ports = {"success": "sr", "spl": "spl"} if "sr" in metrics else {}
        return {"metrics": metrics, **{port: str(metrics[name]) for port, name in ports.items()}}


def _resized(camera: Camera, side: int | None) -> Camera:
    return camera if side is None else replace(camera, width=side, height=side)
