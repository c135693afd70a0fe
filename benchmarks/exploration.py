"""How far ExploreEQA gets in the demo's houses under each pair of margins, with no model."""

from __future__ import annotations

import argparse
import asyncio
import tempfile
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import Firing, Observer, RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.episodes.beginning import EpisodeOrder, begin_episode
from agentcanvas_flows.nodesets._simulator import Pose, z_up_to_habitat
from agentcanvas_flows.nodesets._visiting.visit import EYE_HEIGHT_M, TILT_RAD
from agentcanvas_flows.nodesets.env.env_hmeqa.environment import Environment
from agentcanvas_flows.nodesets.env.env_hmeqa.generated import GENERATED_SPLITS
from agentcanvas_flows.runs.results import Episode
from agentcanvas_flows.workspace import Workspace

SPLIT = "demo"
WIDTH_PX, HEIGHT_PX = 160, 120
# Top and side: the demo's, then the paper's.
MARGINS = ((0.4, 0.1), (0.6, 0.25))
SEEN_SHARE = 0.003
INDIFFERENT_MODEL = """
from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

class Score(BaseCanvasNode):
    node_type = "indifferent__score_tokens"
    input_ports = [PortDef("image", "IMAGE"), PortDef("prompt", "TEXT"), PortDef("tokens", "ANY")]
    output_ports = [PortDef("probs", "ANY")]

    async def forward(self, inputs, ctx):
        return {"probs": [1 / len(inputs["tokens"]) for _ in inputs["tokens"]]}

class Indifferent(BaseNodeSet):
    name = "indifferent"

    def get_tools(self):
        return [Score()]
"""


class Trail(Observer):
    """Where each scored frame was taken. No frame is scored after the last move."""

    def __init__(self) -> None:
        self.places: list[tuple[float, float, float]] = []

    def node_finish(self, firing: Firing) -> None:
        if firing.node.id == "next_pose":
            x, y, _ = firing.inputs["pose_normal"]
            self.places.append((x, y, firing.inputs["angle"]))


class Reach(NamedTuple):
    rooms: int
    # The share of each frame that the piece asked about fills; none if the house lacks it.
    shares: list[float]


def survey(index: int, trail: Trail) -> Reach:
    env = Environment()
    env._select({"split": SPLIT}, index)
    visit = env.reset(WIDTH_PX, HEIGHT_PX, False)
    house, subject = visit.episode.house, visit.episode.subject
    if house is None or len(trail.places) != visit.num_step:
        raise SystemExit(f"Episode {index} gave {len(trail.places)} of {visit.num_step} poses.")
    rooms = sum(
        any(room.floor.distance_m(x, y) == 0 for x, y, _ in trail.places) for room in house.rooms
    )
    shares = []
    for x, y, yaw_rad in trail.places if house.find(subject) else ():
        eye = Pose.from_angles(z_up_to_habitat([x, y, EYE_HEIGHT_M]), yaw_rad, TILT_RAD)
        pixels = visit.simulator.visible_pixels(visit.camera, eye)
        shares.append(pixels.get(subject, 0) / (WIDTH_PX * HEIGHT_PX))
    return Reach(rooms, shares)


async def explore(workspace: Workspace, top: float, side: float, episodes: int) -> list[Reach]:
    """The demo's graph, with the seeds that `eval` gives its episodes."""
    overrides = {
        "reset.img_width": WIDTH_PX,
        "reset.img_height": HEIGHT_PX,
        "fuse.margin_h_ratio": top,
        "fuse.margin_w_ratio": side,
    }
    opened = workspace.open("explore_eqa_demo", overrides, {"vlm_hf": "indifferent"})
    plan, toolbox = workspace.compile(opened), Toolbox(opened.catalog)
    await toolbox.prepare(plan)
    reaches = []
    for index in range(episodes):
        episode = Episode(key="", episode_index=index, selectors={"split": SPLIT})
        order = EpisodeOrder(env="env_hmeqa", episode=episode)
        begun, trail = await begin_episode(toolbox, order, plan), Trail()
        with tempfile.TemporaryDirectory() as folder:
            settings = RunSettings(begun.step_budget, 0, begun.seed, episode_dir=Path(folder))
            outcome = await GraphExecutor(plan, toolbox, settings, [trail]).run()
        if outcome.status != "done":
            raise SystemExit(f"Episode {index} failed: {outcome.errors}")
        reaches.append(survey(index, trail))
    await toolbox.close()
    return reaches


def portion(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / max(len(flags), 1):.0%})"


def main() -> None:
    size = GENERATED_SPLITS[SPLIT].episode_count
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=size)
    episodes = parser.parse_args().episodes
    if not 1 <= episodes <= size:
        parser.error(f"--episodes must be 1 to {size}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nodesets").mkdir()
        Path(folder, "nodesets/indifferent.py").write_text(INDIFFERENT_MODEL)
        workspace = Workspace(Path(folder))
        for top, side in MARGINS:
            reaches = asyncio.run(explore(workspace, top, side, episodes))
            left = portion([r.rooms > 1 for r in reaches])
            saw = portion([max(r.shares) >= SEEN_SHARE for r in reaches if r.shares])
            print(f"Margins {top}, {side}: {mean(r.rooms for r in reaches):.1f} rooms entered")
            print(f"  Left the first room: {left}")
            print(f"  Saw the object ({SEEN_SHARE:.1%} of a frame), in houses that have it: {saw}")
    print(f"The object is in the first frame: {portion([any(r.shares[:1]) for r in reaches])}")


if __name__ == "__main__":
    main()
