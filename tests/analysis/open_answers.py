"""An env with open answers, an agent for it, and a judge's server."""

import json
import re

from tests.llm.model_server import KEY, completion

ENV = """
from agentcanvas_flows.nodes import BaseCanvasNode, Env, PortDef, save_answer
from agentcanvas_flows.nodesets._openeqa import OPENEQA, Question, open_answer_judge

class Say(BaseCanvasNode):
    node_type = "quiz__say"
    input_ports = [PortDef("question", "TEXT")]
    output_ports = [PortDef("metrics", "METRICS")]

    async def forward(self, inputs, ctx):
        number = int(inputs["question"].split()[-1])
        if number == self.config.get("crash"):
            raise RuntimeError("crashed")
        answer = None if number == self.config.get("silent") else f"It is #{number}#"
        save_answer(ctx.episode_dir, answer)
        own = {} if number == self.config.get("unmarked") else {"own_mark": 1.0}
        return {"metrics": {"answered": float(answer is not None), **own}}

class Quiz(Env):
    name = "quiz"
    rates = ["answered", "own_mark"]
    begin = observe = step = score = lambda self, *given: {}

    def episodes(self, split):
        return [
            Question(f"q{n}", f"What is {n}", "It", "odd" if n % 2 else "even", source="ab"[n < 5])
            .episode()
            for n in range(25)
        ]

    def own_nodes(self):
        return [Say()]

    def get_benchmarks(self):
        return [OPENEQA]

    def get_judge(self, nodes):
        own = ["own_mark"] if any("unmarked" in config for _, config in nodes) else []
        return open_answer_judge(optional=bool(own), of_graph=own)
"""
GRAPH = {
    "name": "quiz",
    "nodes": [
        {"id": "reset", "type": "quiz__reset"},
        {"id": "say", "type": "quiz__say"},
        {"id": "out", "type": "graphOut", "config": {"portName": "metrics"}},
    ],
    "edges": [
        {
            "id": "a",
            "source": "reset",
            "sourceHandle": "instruction",
            "target": "say",
            "targetHandle": "question",
        },
        {
            "id": "b",
            "source": "say",
            "sourceHandle": "metrics",
            "target": "out",
            "targetHandle": "value",
        },
    ],
}


def furnish(bench, server):
    """Give the workspace the env, its graph, and the judges `kind` and `harsh`."""
    bench.write("nodesets/quiz.py", ENV)
    bench.write("graphs/quiz.json", GRAPH)
    usual = {"provider": "custom", "base_url": server.url, "api_key_env": "JUDGE_KEY", "retries": 0}
    profiles = {name: usual | {"model": name} for name in ("kind", "harsh")}
    bench.write("profiles.json", {"profiles": profiles})
    marks(server)
    return {"JUDGE_KEY": KEY}


def number_in(body):
    return int(re.search(r"#(\d+)#", json.dumps(body["messages"][0]))[1])


def marks(server, unreadable=(), down=()):
    """`kind` gives answer n the mark n % 5 + 1, and `harsh` at most 3."""

    def script(body):
        if (number := number_in(body)) in down:
            return 500, {"error": {"message": "down"}}
        mark = min(number % 5 + 1, 3 if body["model"] == "harsh" else 5)
        return completion("It names 2 chairs" if number in unreadable else f"Your mark: {mark}")

    server.script = script
    server.requests.clear()
