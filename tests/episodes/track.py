"""The track of tests/wrong-scores, with further nodes, and short ways to vary its graphs."""

import shutil

import agentcanvas_flows as acf
from tests.harness import TESTS

CASES = TESTS / "wrong-scores"
EXTRA = """
    import logging
    import numpy as np
    from agentcanvas_flows.nodes import *

    class Send(BaseCanvasNode):
        '''Returns the dict that its config `code` evaluates to.'''
        node_type = "extra__send"
        input_ports = [PortDef("value", "ANY")]
        output_ports = [PortDef("value", "ANY")]

        async def forward(self, inputs, ctx):
            value = inputs["value"]
            return eval(self.config["code"])

    class Extra(BaseNodeSet):
        name = "extra"

        def get_tools(self):
            return [Send()]
"""


def install(bench):
    shutil.copytree(CASES, bench.workspace, dirs_exist_ok=True)
    bench.write("nodesets/extra.py", EXTRA)
    return bench


def control(add=None, wires="", cut=""):
    """`add` maps ids to a code for extra__send, or to (type, config). `cut` names wire ends."""
    graph = acf.load_graph(CASES / "graphs/control.json")
    graph.edges = [e for e in graph.edges if f"{e.target}.{e.target_handle}" not in cut.split()]
    for name, spec in (add or {}).items():
        kind, config = ("extra__send", {"code": spec}) if isinstance(spec, str) else spec
        graph.add(name, kind, **config)
    for wire in filter(str.strip, wires.split(",")):
        ends = (end.strip() for end in wire.split(">"))
        graph.connect(*(end if "." in end else f"{end}.value" for end in ends))
    return graph
