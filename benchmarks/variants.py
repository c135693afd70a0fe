"""Twelve variants that share a model, in warm lanes and in cold ones."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agentcanvas_flows.lanes.warm import SWITCH

from .measuring import verdict

VARIANTS, EPISODES, LOAD_S = 12, 4, 3
ENV = f"""
from agentcanvas_flows.nodes import Env, Episode, PortDef

class Echo(Env):
    name = "echo"
    step_budget = 1
    observation_ports = [PortDef("number", "ANY")]

    def episodes(self, split):
        return [Episode(str(n), "scene", "", {{"number": n}}) for n in range({EPISODES})]

    def begin(self, episode, seed):
        self.number = episode.content["number"]

    def observe(self):
        return {{"number": self.number}}

    def step(self, action):
        self.action = action
        return 0, True, False, {{}}

    def score(self):
        return {{"value": self.action}}
"""
# 80 MB of weights, which take as long to load as a small model does.
LOADING = f"""
import time
import numpy as np

def load_weights():
    with open("loads", "a") as log:
        log.write(".")
    time.sleep({LOAD_S})
    return np.arange(10_000_000)
"""
AGENT = f"""{LOADING}
class Agent:
    @classmethod
    def load(cls):
        cls.weights = load_weights()

    def act(self, obs, bias=0):
        return int(self.weights[obs["number"]]) + bias
"""
NODESET = f"""{LOADING}
from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

class Guess(BaseCanvasNode):
    node_type = "model__guess"
    input_ports, output_ports = [PortDef("number", "ANY")], [PortDef("action", "ANY")]

    def __init__(self, owner):
        super().__init__()
        self.owner = owner

    async def forward(self, inputs, ctx):
        return {{"action": int(self.owner.weights[inputs["number"]]) + self.config["bias"]}}

class Model(BaseNodeSet):
    name = "model"
    stateless = True

    def get_tools(self):
        return [Guess(self)]

    async def prepare(self, nodes):
        self.weights = load_weights()
"""


def write_project(folder: Path) -> None:
    """Write the agent, and a graph that has the nodeset's node in the agent's place."""
    import agentcanvas_flows as acf

    (folder / "workspace/nodesets").mkdir(parents=True)
    (folder / "workspace/nodesets/echo.py").write_text(ENV)
    (folder / "workspace/nodesets/model.py").write_text(NODESET)
    (folder / "agent.py").write_text(AGENT)
    agent = f"{folder}/agent.py:Agent"
    graph = acf.agent_graph(agent, "echo", workspace=folder / "workspace").to_dict()
    for node in (node for node in graph["nodes"] if node["id"] == "agent"):
        node.update(type="model__guess", config={"bias": 0})
    edges = graph["edges"]
    graph["edges"] = [e for e in edges if e["target"] != "agent" or "number" in e["targetHandle"]]
    (folder / "guess.json").write_text(json.dumps(graph))


def sweep(folder: Path, subject: list[str], count: int, switch: str) -> tuple[float, int]:
    """Return the seconds that the command takes, and how often it loads the model."""
    (folder / "loads").write_text("")
    command = [sys.executable, "-m", "agentcanvas_flows", "eval", *subject, "--json"]
    command += ["--sweep", f"agent.bias={','.join(map(str, range(count)))}"]
    env = os.environ | {"PREFECT_HOME": str(folder / "prefect"), SWITCH: switch}
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    for bias, variant in enumerate(json.loads(done.stdout)["variants"]):
        values = [episode["metrics"]["value"] for episode in variant["summaries"][0]["episodes"]]
        if values != [number + bias for number in range(EPISODES)]:
            raise SystemExit(f"The variant with bias={bias} gave {values}.")
    return seconds, len((folder / "loads").read_text())


def main() -> None:
    subjects = {"function agent": ["agent.py:Agent", "--env", "echo"], "nodeset": ["guess.json"]}
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name))
        # The first run makes Prefect's database.
        sweep(folder, subjects["nodeset"], 2, "on")
        for kind, subject in subjects.items():
            warm_s, loads = sweep(folder, subject, VARIANTS, "on")
            cold_s, cold_loads = sweep(folder, subject, VARIANTS, "off")
            print(f"{VARIANTS} variants of a {kind} that loads in {LOAD_S} s: {warm_s:.1f} s")
            print(f"  {warm_s / cold_s:.2f} times the {cold_s:.1f} s of {cold_loads} cold loads")
            print(f"  loads: {loads}; one: {verdict(loads == 1)}", flush=True)


if __name__ == "__main__":
    main()
