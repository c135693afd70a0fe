"""Firing one built-in node through the engine, and a provider that records its requests."""

import asyncio
from dataclasses import dataclass, field

import pytest

from agentcanvas_flows import Graph
from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import Observer, RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.llm import profiles
from agentcanvas_flows.llm.calls import ChatReply
from agentcanvas_flows.llm.providers import PROVIDERS
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import container

KEY = "sk-not-a-real-key-123"
FEED = """
    from agentcanvas_flows.nodes import BaseCanvasNode, PortDef

    class Feed(BaseCanvasNode):
        node_type = "feed"
        input_ports = [PortDef("trigger", "ANY")]

        @classmethod
        def _resolve_ports(cls, config):
            names = {name for row in config["rows"] for name in row}
            return cls.input_ports, [PortDef(name, "ANY") for name in ("tick", *names)]

        async def forward(self, inputs, ctx):
            return {"tick": 0, **self.config["rows"][ctx.step]}
"""


class Heard(Observer):
    """What the node called `it` did."""

    def __init__(self):
        self.firings, self.outcome, self.state = [], None, None

    def node_finish(self, firing):
        if firing.node.id == "it":
            self.firings.append(firing)

    node_error = node_finish

    @property
    def outputs(self):
        assert self.outcome.status == "done", self.outcome.errors
        return [firing.outputs for firing in self.firings]

    @property
    def error(self):
        assert (self.outcome.status, self.outcome.failed) == ("error", ["it"])
        return self.outcome.failures[0].error

    def logged(self, key):
        return [e["value"] for f in self.firings for e in f.inner_log if e["key"] == key]


class Watcher(Heard):
    def __init__(self):
        super().__init__()
        self.events = []

    def view(self, node_id, step, render):
        self.events.append({"node_id": node_id, "step": step, "fields": render()})


def fire(bench, node_type, *rows, states=None, scored=False, heard=None, **config):
    """Run a loop that hands the node one row of inputs a step."""
    bench.write("nodes/feed.py", FEED)
    graph = Graph(eval_graph=False, **(container("graph_state", "it", **states) if states else {}))
    graph.add("seed", "probe__const", value=0)
    graph.add("in", "iterIn", pairedWith="out", initPorts=[{"name": "x"}], step_budget=len(rows))
    graph.add("out", "iterOut", pairedWith="in", ports=[{"name": "x"}])
    graph.add("feed", "feed", rows=list(rows))
    graph.add("it", node_type, **config)
    graph.add("later", "probe__inc")
    graph.connect("seed.value", "in.init_x")
    graph.connect("in.init_x", "feed.trigger")
    graph.connect("in.iterout_x", "feed.trigger")
    for port in {name for row in rows for name in row}:
        graph.connect(f"feed.{port}", f"it.{port}")
    graph.connect("feed.tick", "later.value")
    graph.connect("later.value", "out.x")
    workspace = Workspace(bench.workspace)
    plan = workspace.compile(workspace.open(graph))
    heard = heard or Heard()

    async def main():
        toolbox = Toolbox(workspace.catalog)
        await toolbox.prepare(plan)
        executor = GraphExecutor(plan, toolbox, RunSettings(scored=scored), [heard])
        return await executor.run()

    heard.outcome = asyncio.run(main())
    return heard


@dataclass
class FakeModel:
    """Answers with `texts`, numbers its samples if there are none, or raises `fault`."""

    texts: list | None = None
    fault: Exception | None = None
    hangs: bool = False
    requests: list = field(default_factory=list)
    configs: list = field(default_factory=list)

    async def __call__(self, config, request):
        self.requests.append(request)
        self.configs.append(config)
        if self.fault:
            raise self.fault
        if self.hangs:
            await asyncio.Event().wait()
        numbered = [f"reply {len(self.requests)}.{i}" for i in range(request.n)]
        texts = numbered if self.texts is None else self.texts
        return ChatReply(texts, "fake-1-dated", {"prompt_tokens": 7, "cost_usd": 0.5})


@pytest.fixture
def model(bench, monkeypatch):
    """The provider behind the workspace's active profile, `main`."""
    fake = FakeModel()
    monkeypatch.setitem(PROVIDERS, "fake", fake)
    monkeypatch.setenv("FAKE_API_KEY", KEY)
    monkeypatch.setattr(profiles, "_store", profiles.ProfileStore())
    main = {"provider": "fake", "model": "fake-1"}
    bench.write("profiles.json", {"active": "main", "profiles": {"main": main}})
    return fake
