"""The nodes that begin an episode and score it."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from agentcanvas_flows.nodes import ConfigField, NodeSettings, NodeUIConfig, PortDef

from ..._envs.node import EnvNode
from ..._simulator import Camera
from ..._vln import SUCCESS_DISTANCE_M, Episode, save_trajectory, score_continuous
from .environment import Environment
from .episode import MAX_STEPS
from .walk import Walk, in_steps

logger = logging.getLogger(__name__)


class Reset(NodeSettings, EnvNode[Environment]):
    node_type = "env_habitat__reset"
    display_name = "Habitat: Reset"
    description = "Give the chosen episode's instruction, and rewind it if it is over."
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

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        walk = self.environment.reset()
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
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("assume_stop", "toggle", "Count the end as a STOP", False)]
    )
    output_ports = [
        PortDef("metrics", "METRICS"),
        PortDef("success", "TEXT"),
        PortDef("spl", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        walk = self.environment.walk
        episode, stopped = walk.episode, walk.stopped or self.setting("assume_stop")
        distances_m = [walk.simulator.geodesic_distance(p, episode.goal) for p in walk.positions]
        positions = [position.tolist() for position in walk.positions]
        metrics = score_continuous(positions, distances_m, _reference(walk), stopped)
        if metrics["unreachable_goal"]:
            logger.warning("No walk leads to the goal, so every rate is 0.")
        elif not (stopped or walk.truncated) and metrics["ne"] < SUCCESS_DISTANCE_M:
            logger.warning(
                "The agent is at the goal but sent no STOP, so it has not succeeded. If ending "
                "the loop is how it stops, set 'assume_stop' on env_habitat__evaluate."
            )
        steps = [
            {"position": position, "heading": walk.yaws_rad[index], "stop": False}
            for index, position in enumerate(positions)
        ]
        steps[-1]["stop"] = stopped
        record = Episode(
            episode.episode_id, episode.scene_id, "", instruction_id=episode.instruction_id
        )
        save_trajectory(ctx.episode_dir, self.environment.dataset, record, steps)
        metrics.update(
            steps_taken=walk.steps_taken, collisions=walk.collisions, stopped=float(walk.stopped)
        )
        return {"metrics": metrics, "success": str(metrics["sr"]), "spl": str(metrics["spl"])}


def _resized(camera: Camera, side: int | None) -> Camera:
    return camera if side is None else replace(camera, width=side, height=side)


def _reference(walk: Walk) -> list[list[float]]:
    """What nDTW compares with: the dataset's walk, or else the shortest one."""
    if walk.episode.reference is not None:
        return walk.episode.reference.tolist()
    corners = walk.simulator.shortest_path(walk.positions[0], walk.episode.goal)
    return [walk.episode.goal.tolist()] if corners is None else in_steps(corners).tolist()
