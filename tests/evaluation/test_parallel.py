"""Lanes and shared hosts change how fast results come, and nothing else."""

import json
import signal
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.runs.log import read_lines
from tests.harness import wait_for

DRUNK = """
import asyncio, os, random, time
import numpy as np
from app.components import BaseCanvasNode, BaseNodeSet, PortDef

class Stagger(BaseCanvasNode):
    node_type = "drunk__stagger"
    input_ports = [PortDef("instruction", "TEXT"), PortDef("pose", "POSE")]
    output_ports = [PortDef("action", "DISCRETE_ACTION")]

    async def forward(self, inputs, ctx):
        ctx.drawn = (ctx.drawn or 0) + random.randrange(3)
        await asyncio.sleep(0.002)
        return {"action": 1 + (ctx.drawn + np.random.randint(3) + ctx.episode_seed) % 3}

class Model(Stagger):
    node_type = "drunk__model"
    batched, batch_dim = True, "pose"

    async def forward(self, inputs, ctx):
        await asyncio.sleep(0.05)
        self._self_log("pid", os.getpid())
        actions = [{"action": 1 + int(s["pose"]["position"][0]) % 2} for s in inputs["_samples"]]
        return {"_outputs": actions}

class Drunk(BaseNodeSet):
    name = "drunk"

    def get_tools(self):
        return [Stagger(), Model()]

    async def initialize(self):
        with open(__file__ + ".loads", "a") as file:
            file.write("loaded\\n")
"""


@pytest.fixture
def drunk(bench):
    bench.write("nodesets/drunk.py", DRUNK)
    text = (bench.workspace / "graphs/my_env_graph.json").read_text()
    for verb in ("stagger", "model"):
        bench.write(f"graphs/{verb}.json", text.replace("my_env__greedy_policy", f"drunk__{verb}"))
    return bench


def outcomes(summary):
    assert summary.status == "completed", summary.episodes[0].error
    return {e.episode_id: (e.seed, e.step_count, e.metrics) for e in summary.episodes}


def logged(summary, key):
    entries = (e for f in Path(summary.run_dir).glob("episodes/*/log.jsonl") for e in read_lines(f))
    return [i["value"] for e in entries for i in e.get("inner_log", ()) if i["key"] == key]


def loads(bench):
    return len((bench.workspace / "nodesets/drunk.py.loads").read_text().split())


def test_workers_order_and_company_do_not_change_a_stochastic_agent(drunk):
    one = outcomes(drunk.evaluate("stagger", episode_count=16))
    four = drunk.evaluate("stagger", episode_count=16, worker_count=4)
    backwards = drunk.evaluate("stagger", episode_indices=list(range(15, -1, -1)))
    (lone,) = outcomes(drunk.evaluate("stagger", episode_indices=[11])).items()
    assert outcomes(four) == outcomes(backwards) == one and lone in one.items()
    assert loads(drunk) == 4, "one load for each run: four lanes share a host"
    other = outcomes(drunk.evaluate("stagger", episode_count=16, seed=1))
    assert [metrics for *_, metrics in other.values()] != [metrics for *_, metrics in one.values()]


def test_the_calls_of_several_lanes_are_batched(drunk):
    together = drunk.evaluate("model", episode_count=9, step_budget=8, worker_count=3)
    assert max(logged(together, "batch_size")) > 1
    alone = drunk.evaluate("model", episode_count=3, step_budget=8, hosted=["drunk"])
    assert outcomes(alone).items() <= outcomes(together).items()


def test_an_env_that_forgets_to_say_replicated_is_not_shared(bench):
    expected = outcomes(bench.evaluate("my_env_graph", episode_count=10))
    env = bench.workspace / "nodesets/env/my_env.py"
    env.write_text(env.read_text().replace('parallelism = "replicated"', ""))
    assert outcomes(bench.evaluate("my_env_graph", episode_count=10, worker_count=2)) == expected


def test_runs_attach_to_a_standing_host_unless_its_code_is_stale(drunk, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "cache"))
    options = {"episode_count": 1, "step_budget": 2, "attach": ["drunk"]}
    with pytest.raises(acf.InputError, match="agentcanvas host drunk"):
        drunk.evaluate("model", **options)
    host, address = drunk.start("host", "drunk"), tmp_path / "cache/hosts/drunk.json"
    try:
        assert "is up" in host.stderr.readline()
        first, second = (drunk.evaluate("model", **options) for _ in range(2))
        assert loads(drunk) == 1 and set(logged(first, "pid")) == set(logged(second, "pid"))
        token = json.loads(address.read_text())["address"]["token"]
        stored = (path for path in drunk.out.rglob("*") if path.is_file())
        assert not any(token.encode() in path.read_bytes() for path in stored)
        assert address.stat().st_mode & 0o077 == 0
        drunk.write("nodesets/drunk.py", DRUNK + "# edited")
        with pytest.raises(acf.InputError, match="another version of the code"):
            drunk.evaluate("model", **options)
    finally:
        host.send_signal(signal.SIGINT)
        host.communicate()
    wait_for(lambda: not address.exists())
    assert host.returncode == 0
