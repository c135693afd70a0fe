"""ExploreEQA's fusion, planner, renderer, model calls and start, each beside a plain baseline."""

from __future__ import annotations

import argparse
import asyncio
import copy
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from agentcanvas_flows.nodes.context import NodeContext, fresh_copy
from agentcanvas_flows.nodesets._simulator import (
    Camera,
    Pose,
    habitat_to_z_up,
    open_simulator,
    z_up_to_habitat,
)
from agentcanvas_flows.nodesets.env.env_hmeqa.environment import Environment
from agentcanvas_flows.nodesets.method.explore_eqa_tsdf import grid
from agentcanvas_flows.nodesets.method.explore_eqa_tsdf.planner import Planner

from .floors import ROOM_M, build_floor
from .measuring import best_times, verdict
from .plain import RayCaster, WholeVolume, score_plainly

CAMERA = Camera(640, 480, 120)
MARGINS = (0.6, 0.25)
SMALL, LARGE = (3, 2), (10, 6)  # rooms: 15 x 12 m and 50 x 36 m
START = np.array([2.5, 3.0, 0.0])
FRESH_PROCESS = """
import gc, json, time
from numba.core.dispatcher import Dispatcher
from agentcanvas_flows.nodesets.env.env_hmeqa.environment import Environment
from agentcanvas_flows.nodesets.method.explore_eqa_tsdf.planner import compile_kernels

env = Environment()
env._select({"split": "demo"}, 0)
visit = env.reset(64, 48, False)
began = time.process_time()
visit.observe()
compile_kernels()
seconds = time.process_time() - began
stats = [found.stats for found in gc.get_objects() if isinstance(found, Dispatcher)]
hits = sum(sum(s.cache_hits.values()) for s in stats)
print(json.dumps([seconds, hits, sum(sum(s.cache_misses.values()) for s in stats)]))
"""


class View(NamedTuple):
    position: np.ndarray
    yaw_rad: float
    depth: np.ndarray
    camera: grid.Camera


def eye_at(position: np.ndarray, yaw_rad: float) -> Pose:
    return Pose.from_angles(z_up_to_habitat([*position[:2], 1.5]), yaw_rad, math.radians(-30))


def new_planner(rooms: tuple[int, int]) -> Planner:
    width, depth = np.multiply(rooms, ROOM_M)
    return Planner(
        grid.Grid(np.array([[0, width], [0, depth], [-0.2, 3.5]]), 0.1), START, 0.5, 0, False
    )


def step(planner: Planner, view: View) -> tuple[np.ndarray, float]:
    planner.fuse(view.depth, view.camera, *MARGINS)
    planner.propose(view.position, view.camera, 3)
    for i, j in planner.points:
        planner.value.add((int(i), int(j)), 0.3)
    move = planner.next_move(view.position, view.yaw_rad, use_value=True)
    return np.append(planner.grid.position(move.cell), 0), move.yaw_rad


@cache
def explore(rooms: tuple[int, int]) -> list[View]:
    """The views of one episode, played to the paper's budget for that area."""
    simulator, planner = open_simulator(), new_planner(rooms)
    simulator.load([build_floor(*rooms, 2000 * math.prod(rooms))])
    lens = np.array([[CAMERA.focal_px, 0, 320], [0, CAMERA.focal_px, 240], [0, 0, 1]])
    views, position, yaw_rad = [], START, 0.0
    for _ in range(int(3 * math.sqrt(math.prod(rooms) * math.prod(ROOM_M)))):
        eye, pose = eye_at(position, yaw_rad), np.eye(4)
        right, up, backward = eye.rotation().T
        pose[:3] = habitat_to_z_up(np.array([right, -up, -backward, eye.position])).T
        depth = simulator.render(CAMERA, eye).depth_m
        views.append(View(position, yaw_rad, depth, grid.Camera(pose, lens, 640, 480)))
        position, yaw_rad = step(planner, views[-1])
    return views


def fuse_all(volume: Any, views: list[View]) -> None:
    for view in views:
        volume.fuse(view.depth, view.camera, *MARGINS)


def fusion() -> None:
    views, ours = explore(SMALL)[::2], new_planner(SMALL).volume
    plain = WholeVolume(ours.grid)
    work = {"ours": partial(fuse_all, ours, views), "plain": partial(fuse_all, plain, views)}
    ms = {name: 1e3 * seconds / len(views) for name, seconds in best_times(work, 9).items()}
    same = np.isclose(ours.tsdf.ravel(), plain.tsdf, atol=1e-5)
    same &= ours.explored.ravel() == plain.explored
    gain = ms["plain"] / ms["ours"]
    print(f"Fusion at 15 x 12 m: {ms['ours']:.2f} ms. Whole-volume NumPy: {ms['plain']:.1f} ms.")
    print(f"  {same.mean():.4%} of voxels agree; at least 99.99%: {verdict(same.mean() >= 0.9999)}")
    print(f"  {gain:.1f} times as fast; at least 25: {verdict(gain >= 25)}")


def planner() -> None:
    def replay(rooms: tuple[int, int]) -> None:
        fresh = new_planner(rooms)
        for view in explore(rooms):
            step(fresh, view)

    ours, plain = [], []
    for rooms in (SMALL, LARGE):
        views, volume = explore(rooms), WholeVolume(new_planner(rooms).grid)
        work = {"ours": partial(replay, rooms), "plain": partial(fuse_all, volume, views[:1])}
        seconds = best_times(work, 3)
        ours.append(1e3 * seconds["ours"] / len(views))
        plain.append(1e3 * seconds["plain"])
        print(
            f"A planner step on {math.prod(rooms) * math.prod(ROOM_M):.0f} m², mean of "
            f"{len(views)}: {ours[-1]:.2f} ms. Whole-volume fusion alone: {plain[-1]:.0f} ms."
        )
    growth = ours[1] / ours[0]
    print(f"  Whole-volume fusion costs {plain[1] / plain[0]:.1f} times as much.")
    print(f"  The step costs {growth:.2f} times as much; at most 3: {verdict(growth <= 3)}")


def rendering() -> None:
    # One room is the harder case: no wall hides any of its triangles.
    for place, rooms in (("six rooms", SMALL), ("one room", (1, 1))):
        for triangles in (400_000, 2_000_000):
            compare_renderers(place, rooms, triangles)


def compare_renderers(place: str, rooms: tuple[int, int], triangles: int) -> None:
    floor, simulator = build_floor(*rooms, triangles), open_simulator()
    simulator.load([floor])
    ours, plain = partial(simulator.render, CAMERA), RayCaster(floor, CAMERA).render
    eyes = [eye_at(START + 0.2 * turn, 0.3 + turn * math.pi / 2) for turn in range(4)]
    same = np.mean([np.abs(ours(eye).depth_m - plain(eye).depth_m) <= 0.001 for eye in eyes])
    work = {"ours": lambda: list(map(ours, eyes)), "plain": lambda: list(map(plain, eyes))}
    ms = {name: 1e3 * seconds / len(eyes) for name, seconds in best_times(work, 2).items()}
    gain = ms["plain"] / ms["ours"]
    print(
        f"640x480 of {len(floor.faces):,} triangles in {place}: {ms['ours']:.0f} ms. "
        f"embreex with numba texturing: {ms['plain']:.0f} ms."
    )
    print(f"  {same:.3%} of depths within 1 mm; at least 99.9%: {verdict(same >= 0.999)}")
    print(f"  {gain:.2f} times as fast; at least 2: {verdict(gain >= 2)}")


def calls_of_a_step() -> list[tuple[np.ndarray, str, str, list[str]]]:
    """Image, prompt, start of the reply and candidates: three on the frame, one on its marks."""
    env = Environment()
    env._select({"split": "demo"}, 0)
    visit = env.reset(640, 480, False)
    frame = visit.observe()["rgb"]
    marked = Image.fromarray(frame)
    for x, letter in zip((160, 320, 480), "ABC", strict=True):
        ImageDraw.Draw(marked).ellipse((x - 18, 282, x + 18, 318), "lightgray", "black")
        ImageDraw.Draw(marked).text((x, 300), letter, "black", anchor="mm", font_size=30)
    options = (f"{a}. {text}" for a, text in zip("ABCD", visit.episode.choices, strict=True))
    question, yes_no = "\n".join([visit.episode.question, *options]), " Answer with Yes or No."
    consider = f"Consider the question: '{visit.episode.question}'. "
    return [
        (frame, f"{question}\nAnswer with the option's letter.", " Answer:", list("ABCD")),
        (frame, f"{consider}Can you answer it from this view?{yes_no}", "", ["Yes", "No"]),
        (np.array(marked), f"{consider}Which letter would you go to?", " Answer:", list("ABC")),
        (frame, f"{consider}Is any direction worth exploring?{yes_no}", "", ["Yes", "No"]),
    ]


def model() -> None:
    from agentcanvas_flows.nodesets.model.vlm_hf._loading import load_model
    from agentcanvas_flows.nodesets.model.vlm_hf._node import ScoreTokensNode
    from agentcanvas_flows.nodesets.model.vlm_hf._scorer import Question, Scorer

    os.environ["AGENTCANVAS_MODEL_CACHE"] = "off"
    loaded: Any = load_model(ScoreTokensNode.model_spec({"device": "cpu"}).resolved())
    scorer, calls = Scorer(loaded), calls_of_a_step()
    tool = ScoreTokensNode(lambda _: scorer)
    found: dict[str, list[list[float]]] = {}

    async def fire(image: np.ndarray, prompt: str, reply: str, words: list[str]) -> list[float]:
        node = fresh_copy(tool, "score", {"device": "cpu", "reply_prefix": reply})
        inputs = {"image": image, "prompt": prompt, "tokens": words}
        return (await node.forward(inputs, NodeContext(None, {}, 0, None)))["probs"]

    def ours() -> None:
        # Or it would remember both frames from the round before.
        loaded._recent.clear()
        found["ours"] = [asyncio.run(fire(*call)) for call in calls]

    def plain() -> None:
        found["plain"] = [score_plainly(loaded.network, processor, *call) for call in calls]

    # The same settings, so no image splitting. A copy, since the scorer sets its image side.
    processor = copy.deepcopy(loaded.processor)
    scorer.score([Question(calls[0][0], "Warm?", ("Yes", "No"))], side_px=64)
    seconds = best_times({"ours": ours, "plain": plain}, 4, time.perf_counter)
    share = seconds["ours"] / seconds["plain"]
    gap = np.abs(np.concatenate(found["ours"]) - np.concatenate(found["plain"])).max()
    print(
        f"A step's four calls to {loaded.name}: {seconds['ours']:.1f} s. "
        f"Plain transformers: {seconds['plain']:.1f} s."
    )
    print(f"  Probabilities differ by {gap:.1e}; at most 1e-4: {verdict(gap <= 1e-4)}")
    print(f"  {share:.2f} of the time; at most 0.6: {verdict(share <= 0.6)}")


def start() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", FRESH_PROCESS]
        for name in ("First", "Second"):
            printed = subprocess.check_output(
                command, env={**os.environ, "NUMBA_CACHE_DIR": folder}
            )
            seconds, hits, misses = json.loads(printed)
            print(f"{name} start: {seconds:.2f} s; {misses} kernels compiled, {hits} loaded.")
    print(f"  The second compiles nothing: {verdict(hits > 0 and misses == 0)}")


def main() -> None:
    sections = {run.__name__: run for run in (fusion, planner, rendering, model, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    chosen = parser.parse_args().sections or list(sections)
    if unknown := sorted(set(chosen) - set(sections)):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(sections)}")
    for name in chosen:
        sections[name]()


if __name__ == "__main__":
    main()
