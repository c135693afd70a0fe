"""What following a run costs it, and how soon a frame appears: `python -m benchmarks.live`."""

from __future__ import annotations

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from agentcanvas_flows import Graph
from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.graph.plan import Plan
from agentcanvas_flows.runs.live import read_live
from agentcanvas_flows.runs.log import LogLevel
from agentcanvas_flows.runs.recording import recording
from agentcanvas_flows.workspace import Workspace

from .measuring import best_times, example_workspace, verdict

# By log level: the default, and the fastest loop that there can be.
STEPS = {"full": 150, "off": 2000}
# The log saves a repeated frame only once, but a real camera never repeats itself.
CHANGING_FRAMES = """
_observe = Observe.forward

async def _stamped(self, inputs, ctx):
    seen = await _observe(self, inputs, ctx)
    seen["rgb"][0, 0], seen["depth"][0, 0] = ctx.step % 256, ctx.step
    return seen

Observe.forward = _stamped
"""
# The engine lets no step reach an env that has said that its episode is over.
NO_END = """
_step = Step.forward

async def _endless(self, inputs, ctx):
    return await _step(self, inputs, ctx) | {"terminated": False}

Step.forward = _endless
"""
# A viewer is another process, as the dashboard is. Its argument is the pause between two looks.
VIEWER = """
import sys, time
from agentcanvas_flows.runs.live import read_live
print(flush=True)
while True:
    read_live(sys.argv[1])
    time.sleep(float(sys.argv[2]))
"""


def wandering(workspace: Workspace, delay_s: float = 0.0) -> Plan:
    """The grid world at 640 x 480 with three viewers, in a loop that only its budget ends."""
    data = json.loads(workspace.find_named_graph("my_env_graph").read_text())
    data["edges"] = [edge for edge in data["edges"] if edge.get("targetHandle") != "stop"]
    configs = {"observe": {"width": 640, "height": 480}, "policy": {"delay_s": delay_s}}
    for node in data["nodes"]:
        node["config"] = node.get("config", {}) | configs.get(node["id"], {})
    graph = Graph.model_validate(data).use_workspace(workspace.roots[0])
    graph.add("camera", "imageViewer", ports=[{"name": "rgb"}])
    graph.add("trail", "trajectoryViewer")
    graph.add("actions", "actionLog")
    graph.connect("observe.rgb", "camera.rgb")
    graph.connect("observe.pose", "trail.pose")
    graph.connect("policy.action", "actions.action")
    return workspace.compile(workspace.open(graph))


async def play(
    workspace: Workspace, plan: Plan, folder: Path, steps: int, live: bool, level: LogLevel = "off"
) -> None:
    toolbox = Toolbox(workspace.catalog)
    await toolbox.prepare(plan)
    with recording(folder, "bench", "eval", level) as record:
        observers = [o for o in record.observers if live or o is not record.live]
        outcome = await GraphExecutor(
            plan, toolbox, RunSettings(step_budget=steps), observers
        ).run()
    if (outcome.status, outcome.steps) != ("done", steps):
        raise SystemExit(f"The run ended at step {outcome.steps}: {outcome.errors}")


def slowdowns(workspace: Workspace, root: Path, level: LogLevel) -> None:
    plan, steps, root = wandering(workspace), STEPS[level], Path(tempfile.mkdtemp(dir=root))

    def run(name: str) -> None:
        asyncio.run(play(workspace, plan, root / name, steps, name != "baseline", level))

    pauses = {"slow viewer": 2.0, "eager viewer": 0.25}
    names, viewers = ["baseline", "absent viewer", *pauses], []
    for name in names:
        (root / name).mkdir()
    # The first run may have a tenth of the page faults of later ones, so it does not count.
    run("baseline")
    try:
        for name, pause_s in pauses.items():
            command = [sys.executable, "-c", VIEWER, str(root / name), str(pause_s)]
            viewers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
            viewers[-1].stdout.readline()  # type: ignore[union-attr]
        times = best_times({name: partial(run, name) for name in names}, 4, time.perf_counter)
    finally:
        for viewer in viewers:
            viewer.kill()
            viewer.communicate()
    print(f"Log {level}, with no live observer: {times['baseline'] / steps * 1e3:.2f} ms a step")
    extra = {name: times[name] / times["baseline"] - 1 for name in names[1:]}
    for name, share in extra.items():
        print(f"{name}: {share:+.1%} (under 5%: {verdict(share < 0.05)})")


def latency(workspace: Workspace, root: Path) -> None:
    """From the first look, made while a slow node is firing, to the first picture."""
    plan, waits = wandering(workspace, delay_s=2.0), []
    for joins_after_s in (0.3, 0.45, 0.55):
        folder = Path(tempfile.mkdtemp(dir=root))
        with ThreadPoolExecutor() as pool:
            run = pool.submit(asyncio.run, play(workspace, plan, folder, 1, live=True))
            time.sleep(joins_after_s)
            began = time.perf_counter()
            while "rgb_base64" not in (read_live(folder) or {}).get("nav_step", {}):
                if run.done():
                    run.result()
                time.sleep(0.01)
            waits.append(time.perf_counter() - began)
    print(f"first frame: {max(waits):.2f} s at worst (under 1 s: {verdict(max(waits) < 1)})")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        root = example_workspace(Path(name) / "workspace")
        with (root / "nodesets/env/my_env.py").open("a") as env:
            env.write(CHANGING_FRAMES + NO_END)
        workspace = Workspace(root)
        for level in ("full", "off"):
            slowdowns(workspace, Path(name), level)
        latency(workspace, Path(name))


if __name__ == "__main__":
    main()
