"""A nodeset for testing hosts. It is copied into a workspace, and must import on Python 3.8."""

import asyncio
import contextlib
import logging
import os
import random
import sys
import threading

import numpy as np

from app.components import BaseCanvasNode, BaseNodeSet, PortDef, StopExecution
from app.graph_def import ContainerDef, StateDef
from app.llm import get_llm_config, llm_complete


async def draw(node, inputs, ctx):
    first = random.random()
    await asyncio.sleep(0.002)
    return [first, random.random(), float(np.random.rand()), ctx.episode_seed]


async def append(node, inputs, ctx):
    ctx.graph_state.read("seen").append(inputs["value"])
    return len(ctx.graph_state.read("seen"))


async def tally(node, inputs, ctx):
    ctx.containers["tally"].write("count", 1)
    node._self_log("frame", np.zeros(2))
    logging.getLogger("lab").warning("the tally rose")
    return ctx.containers["tally"].read("count")


async def ask(node, inputs, ctx):
    with contextlib.suppress(Exception):
        config = get_llm_config(node.config["profile"])
        turns = [[{"role": "user", "content": word}] for word in ("a", "b")]
        return await asyncio.gather(*(llm_complete(config, turn) for turn in turns))
    return "a guess"


async def use_tool(node, inputs, ctx):
    def double(number: int):
        return 2 * number

    return await llm_complete(get_llm_config(), "Go.", tools=[double], schema={"type": "integer"})


async def lock(node, inputs, ctx):
    return threading.Lock()


async def acquire(node, inputs, ctx):
    return inputs["value"].acquire()


async def stop(node, inputs, ctx):
    raise StopExecution("enough")


async def echo(node, inputs, ctx):
    return inputs["value"]


async def about(node, inputs, ctx):
    from importlib.util import find_spec

    found = [name for name in ("numpy", "pydantic", "PIL") if find_spec(name)]
    return [list(sys.version_info[:2]), found, os.environ.get("LAB_FLAG")]


async def crash(node, inputs, ctx):
    print("the driver gave up", file=sys.stderr)
    os._exit(7)


class Doubling(BaseCanvasNode):
    node_type = "lab__double"
    batched, batch_dim = True, "value"
    input_ports = output_ports = [PortDef("value", "ANY")]

    async def forward(self, inputs, ctx):
        if "_samples" not in inputs:
            return {"value": inputs["value"] * 2}
        self._self_log("usage", {"batches": 1})
        return {"_outputs": [{"value": sample["value"] * 2} for sample in inputs["_samples"]]}


def tool(work):
    class Node(BaseCanvasNode):
        node_type = "lab__" + work.__name__
        input_ports = [PortDef("value", "ANY", optional=True)]
        output_ports = [PortDef("value", "ANY")]

        async def forward(self, inputs, ctx):
            return {"value": await work(self, inputs, ctx)}

    return Node()


class Lab(BaseNodeSet):
    name = "lab"
    server_python = os.environ.get("LAB_PYTHON")
    server_env = {"LAB_FLAG": "set"}

    def get_tools(self):
        works = (draw, append, tally, ask, use_tool, lock, acquire, stop, echo, about, crash)
        return [Doubling(), *map(tool, works)]

    def get_containers(self):
        return [ContainerDef("tally", states={"count": StateDef("counter")})]
