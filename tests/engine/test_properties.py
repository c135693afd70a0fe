"""Seeded random graphs, and random damage to real ones."""

import asyncio
import copy
import json
import random

import pytest

from agentcanvas_flows import InputError
from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.graph.storage import parse_graph
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import const, graph, loop, out
from tests.harness import TESTS


def execute(workspace, data):
    plan = workspace.compile(workspace.open(parse_graph(data, "graph.json")))

    async def main():
        toolbox = Toolbox(workspace.catalog)
        await toolbox.prepare(plan)
        return await GraphExecutor(plan, toolbox, RunSettings(max_cycle_firings=200)).run()

    return asyncio.run(main())


class RandomGraph:
    """Arithmetic, branches and nested loops, noting which groups of nodes could be composites."""

    def __init__(self, rng):
        self.rng, self.nodes, self.wires, self.groups = rng, {}, [], []
        self.nodes["seed"] = const(rng.randrange(5))
        value = self.block(["seed.value"], depth=0)
        if rng.random() < 0.7:
            value = self.block([self.loop(value, depth=1)], depth=9)
        self.nodes["result"] = out("result")
        self.wires.append(f"{value} > result")

    def add(self, kind, **sources):
        name = f"n{len(self.nodes)}"
        self.nodes[name] = kind
        self.wires += [f"{source} > {name}.{port}" for port, source in sources.items()]
        return name

    def block(self, values, depth):
        first, rng = len(self.nodes), self.rng
        for _ in range(rng.randint(1, 4)):
            a, b, roll = values[-1], rng.choice(values), rng.random()
            if roll < 0.3:
                values.append(f"{self.add(('inc', {'by': rng.randrange(9)}), value=a)}.value")
            elif roll < 0.6:
                values.append(f"{self.add('add', a=a, b=b)}.value")
            elif roll < 0.8 or not 0 < depth < 3:
                route = self.add(("router", {"limit": rng.randrange(40)}), value=a)
                merge = self.add("inc", value=f"{route}.low")
                high = self.add(("inc", {"by": -7}), value=f"{route}.high")
                self.wires.append(f"{high} > {merge}")
                values.append(f"{merge}.value")
            else:
                values.append(self.loop(a, depth + 1))
        self.groups.append(list(self.nodes)[first:])
        return values[-1]

    def loop(self, seed, depth):
        first = len(self.nodes)
        name = f"l{first}"
        self.nodes |= loop(name, self.rng.randint(1, 3))
        head = self.add("typed", value=f"{name}_in.init_x")
        value = self.block([f"{head}.value"], depth)
        self.wires += [f"{seed} > {name}_in.init_x", f"{name}_in.iterout_x > {head}"]
        self.wires.append(f"{value} > {name}_out.x")
        self.groups.append(list(self.nodes)[first:])
        return f"{name}_out.final_x"


def wrap(data, members, name):
    """Move these nodes into a composite, with a port for each edge that crosses its border."""
    inner = {"nodes": [n for n in data["nodes"] if n["id"] in members], "edges": []}
    outer = []
    for edge in data["edges"]:
        leaves, enters, port = edge["source"] in members, edge["target"] in members, edge["id"]
        if leaves == enters:
            (inner["edges"] if leaves else outer).append(edge)
            continue
        kind, here, there = (
            ("graphOut", "target", "source") if leaves else ("graphIn", "source", "target")
        )
        inner["nodes"].append({"id": f"port{port}", "type": kind, "config": {"portName": port}})
        inner["edges"].append(edge | {here: f"port{port}", f"{here}Handle": "value"})
        outer.append(edge | {there: name, f"{there}Handle": port})
    data["nodes"] = [n for n in data["nodes"] if n["id"] not in members]
    data["nodes"].append({"id": name, "type": "compositeNode", "subgraph": inner})
    data["edges"] = outer


def test_a_random_graph_gives_the_same_result_flat_and_in_composites(bench):
    workspace = Workspace(bench.workspace)
    for seed in range(150):
        rng = random.Random(seed)
        made = RandomGraph(rng)
        flat = graph(made.nodes, ",".join(made.wires)).to_dict()
        wrapped, home = copy.deepcopy(flat), {}
        for number, group in enumerate(g for g in made.groups if rng.random() < 0.6):
            members = {home.get(node_id, node_id) for node_id in group}
            wrap(wrapped, members, f"c{number}")
            home |= dict.fromkeys(group, f"c{number}")

        plain, nested = execute(workspace, flat), execute(workspace, wrapped)

        assert plain.status == "done" and "result" in plain.outputs, seed
        assert (nested.errors, nested.outputs) == ([], plain.outputs), seed
        assert (nested.steps, nested.metrics) == (plain.steps, plain.metrics), seed
        assert {k.rpartition("__")[2]: v for k, v in nested.firings.items()} == plain.firings, seed


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD_VALUES = [None, True, 0, -1, 2.5, "", "x", "stop", "iterIn", "graphOut", [], [1], {}, {"a": 1}]


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_graph_is_refused_clearly_or_runs(bench, seed):
    workspace, rng, ends = Workspace(bench.workspace), random.Random(seed), set()
    files = sorted(TESTS.glob("conformance/*.json"))
    originals = [json.loads(file.read_text())["graph"] for file in files if "hook" not in file.name]
    for _ in range(500):
        data = copy.deepcopy(rng.choice(originals)) | {"step_budget": 4}
        for _ in range(rng.randint(1, 3)):
            spots = list(places(data))
            holder, key = rng.choice(spots)
            alike = [h[k] for h, k in spots if k == key and not isinstance(h[k], dict | list)]
            if rng.random() < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(rng.choice(rng.choice([ODD_VALUES, alike or [0]])))
        try:
            ends.add(execute(workspace, data).status)
        except InputError as refusal:
            assert len(str(refusal)) > 30
            ends.add("refused")
    assert ends == {"done", "error", "refused"}
