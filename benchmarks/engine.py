"""The cost of a firing, beside LangGraph's `invoke` on an equal loop.

Graph files given as arguments are measured in place of the generated ones.
"""

from __future__ import annotations

import asyncio
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict

from agentcanvas_flows import Graph, load_graph
from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.graph.plan import Plan
from agentcanvas_flows.graph.storage import parse_graph
from agentcanvas_flows.runs.recording import recording
from agentcanvas_flows.workspace import OpenGraph, Workspace

from .measuring import best_times, example_workspace, verdict

LANGGRAPH_NODES, LANGGRAPH_ROUNDS = 10, 200


def assemble(nodes: dict[str, Any], wires: list[tuple[str, str]], **top: Any) -> Graph:
    keys = ("source", "sourceHandle", "target", "targetHandle")
    data = {
        "nodes": [{"id": i, "type": t, "config": config} for i, (t, config) in nodes.items()],
        "edges": [
            {"id": f"e{n}", **dict(zip(keys, f"{a}.{b}".split("."), strict=True))}
            for n, (a, b) in enumerate(wires)
        ],
    }
    return parse_graph(data | top, "benchmark")


def loop_graph(size: int, iterations: int) -> Graph:
    body = [f"n{i}" for i in range(size - 2)]
    nodes = {
        "seed": ("probe__const", {"value": 0}),
        "in": ("iterIn", {"pairedWith": "out"}),
        "out": ("iterOut", {"pairedWith": "in", "ports": [{"name": "x"}]}),
        "result": ("graphOut", {"portName": "result"}),
    } | {name: ("probe__inc", {}) for name in body}
    wires = [("seed.value", "in.iterout_x"), ("in.iterout_x", "n0.value")]
    wires += [(f"{a}.value", f"{b}.value") for a, b in pairwise(body)]
    wires += [(f"{body[-1]}.value", "out.x"), ("out.final_x", "result.value")]
    return assemble(nodes, wires, step_budget=iterations)


def layered_graph(size: int) -> Graph:
    """Ten nodes wide; every tenth node joins two of the layer before."""
    nodes: dict[str, Any] = {f"n{i}": ("probe__const", {"value": 1}) for i in range(10)}
    wires = [(f"n{size - 1}.value", "result.value")]
    for i in range(10, size):
        nodes[f"n{i}"] = ("probe__inc" if i % 10 else "probe__add", {})
        feeds = {"value": i - 10} if i % 10 else {"a": i - 10, "b": i - 9}
        wires += [(f"n{source}.value", f"n{i}.{port}") for port, source in feeds.items()]
    return assemble(nodes | {"result": ("graphOut", {"portName": "result"})}, wires)


def langgraph_loop() -> Callable[[], object]:
    os.environ["LANGSMITH_TRACING"] = "false"
    from langgraph.graph import END, StateGraph

    class State(TypedDict):
        x: int

    builder, names = StateGraph(State), [f"n{i}" for i in range(LANGGRAPH_NODES)]
    for name in names:
        builder.add_node(name, lambda state: {"x": state["x"] + 1})
    builder.set_entry_point(names[0])
    for a, b in pairwise(names):
        builder.add_edge(a, b)
    firings = LANGGRAPH_NODES * LANGGRAPH_ROUNDS
    builder.add_conditional_edges(names[-1], lambda s: END if s["x"] >= firings else names[0])
    return partial(builder.compile().invoke, {"x": 0}, {"recursion_limit": firings + 1})


async def execute(workspace: Workspace, plan: Plan, folder: Path, level: Any) -> int:
    """As `agentcanvas run` does it. Gives the number of firings."""
    toolbox = Toolbox(workspace.catalog)
    await toolbox.prepare(plan)
    with recording(Path(tempfile.mkdtemp(dir=folder)), "bench", "canvas", level) as record:
        outcome = await GraphExecutor(plan, toolbox, observers=record.observers).run()
    if outcome.status != "done":
        raise SystemExit(outcome.errors)
    return sum(outcome.firings.values())


def main(folder: Path) -> None:
    graphs = {Path(file).stem: load_graph(file) for file in sys.argv[1:]} or {
        "loop_10x2000": loop_graph(10, 2000),
        "loop_100x200": loop_graph(100, 200),
        "dag_1000": layered_graph(1000),
        "dag_10000": layered_graph(10000),
    }
    workspace, run = Workspace(example_workspace(folder / "workspace")), asyncio.Runner().run
    contenders, firings = {"LangGraph": langgraph_loop()}, {}
    for name, graph in graphs.items():
        build = partial(workspace.compile, OpenGraph(name, graph, workspace.catalog))
        plan = build()
        firings[name] = run(execute(workspace, plan, folder, "off"))
        contenders[f"{name} compile"] = build
        for level in ("off", "full"):
            work = partial(execute, workspace, plan, folder, level)
            contenders[f"{name} {level}"] = lambda work=work: run(work())
    seconds = best_times(contenders, rounds=9)

    peer = seconds["LangGraph"] / (LANGGRAPH_NODES * LANGGRAPH_ROUNDS)
    print(f"LangGraph invoke: {peer * 1e6:.0f} us of CPU a firing")
    for name, count in firings.items():
        compiling = seconds[f"{name} compile"] / count
        for level, target in (("off", 40), ("full", 15)):
            cost = seconds[f"{name} {level}"] / count
            print(
                f"{name}, log {level}: {cost * 1e6:.1f} us, 1/{peer / cost:.0f} of LangGraph "
                f"(target 1/{target}: {verdict(peer / cost >= target)}); "
                f"1/{peer / (cost + compiling):.0f} with validating and compiling"
            )
    if {"dag_1000", "dag_10000"} <= firings.keys():
        small, large = (
            seconds[f"{n} compile"] + seconds[f"{n} off"] for n in ("dag_1000", "dag_10000")
        )
        growth = large / small
        print(
            f"Ten times the nodes: {growth:.1f} times the time (target 12: {verdict(growth <= 12)})"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
