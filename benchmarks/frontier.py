"""The frontier agent's mapping and planning, beside rendering the frames that it looks at."""

from __future__ import annotations

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import agentcanvas_flows as acf
from agentcanvas_flows.nodesets._simulator.embedded import EmbeddedSimulator
from agentcanvas_flows.nodesets.method.frontier_agent import FrontierAgent

from .measuring import verdict

EPISODES = range(0, 24, 2)
PARTS = ("sense", "map", "frontiers", "locate", "plan", "stop")


def timing(spent: Counter[str], calls: Counter[str]) -> ExitStack:
    """Count the CPU seconds and the calls of the renderer, and of each of the agent's nodes."""

    def timed_node(name: str, forward):
        async def timed(*arguments):
            began = time.process_time()
            result = await forward(*arguments)
            spent[name] += time.process_time() - began
            calls[name] += 1
            return result

        return timed

    def timed_render(*arguments, render=EmbeddedSimulator.render):
        began = time.process_time()
        frame = render(*arguments)
        spent["render"] += time.process_time() - began
        calls["render"] += 1
        return frame

    stack = ExitStack()
    stack.enter_context(mock.patch.object(EmbeddedSimulator, "render", timed_render))
    for node in map(type, FrontierAgent().get_tools()):
        timed = timed_node(node.node_type.partition("__")[2], node.forward)
        stack.enter_context(mock.patch.object(node, "forward", timed))
    return stack


def main() -> None:
    spent: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as out:
        options = {"split": "train", "log_level": "off", "out": out}
        # The first episode loads the compiled code.
        acf.run("objnav_frontier", episode_index=0, **options)
        with timing(spent, calls):
            for index in EPISODES:
                acf.run("objnav_frontier", episode_index=index, **options)
    ms = {name: 1e3 * spent[name] / calls[name] for name in (*PARTS, "draw", "render")}
    agent_ms = sum(ms[name] for name in PARTS)
    print(", ".join(f"{name} {each:.2f}" for name, each in ms.items()), "(CPU ms a step)")
    print(
        f"Over {calls['plan']} steps, mapping and planning take {agent_ms:.1f} ms a step, "
        f"{agent_ms / ms['render']:.2f} of rendering one frame (target: under 1): "
        f"{verdict(agent_ms < ms['render'])}"
    )


if __name__ == "__main__":
    main()
