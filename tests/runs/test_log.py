from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.runs.error_bus import ErrorEnvelope
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.log import NodeLogEntry, read_lines
from tests.engine.graphs import const, graph, out

AWKWARD = """
import logging
import numpy as np
from app.components import BaseCanvasNode, PortDef

BUFFER = np.zeros((8, 8, 3), np.uint8)

class Awkward(BaseCanvasNode):
    node_type = "mine__awkward"
    output_ports = [PortDef("value", "ANY"), PortDef("rgb", "IMAGE")]

    async def forward(self, inputs, ctx):
        logging.getLogger("mine").warning("low battery")
        BUFFER[:] = self.config["shade"]
        cycle = []
        cycle.append(cycle)
        return {"value": [cycle, 2**80, "\\ud800", object(), np.arange(1e5)], "rgb": BUFFER}
"""


def entries(result):
    lines = read_lines(Path(result.run_dir) / "log.jsonl")
    return [NodeLogEntry.model_validate(line) for line in lines]


def picture(result, value):
    return Image.open(Execution(Path(result.run_dir)).asset(value["path"]))


def envelopes(result):
    lines = read_lines(Path(result.run_dir) / "errors.jsonl")
    return [ErrorEnvelope.model_validate(line) for line in lines]


@pytest.mark.glossary("ExecutionLogger", "NodeLogEntry", "_self_log")
def test_each_firing_is_logged_with_its_ports_frames_and_inner_log(bench):
    result = bench.run("my_env_graph")
    logged = entries(result)
    steps = [entry for entry in logged if entry.node_id == "step"]
    assert [entry.step for entry in steps] == list(range(result.steps))
    assert steps[-1].inputs == {"action": 0} and steps[-1].inner_log[0]["key"] == "cell"
    seen = next(entry for entry in logged if entry.node_id == "observe").outputs
    for port in ("rgb", "depth"):
        assert picture(result, seen[port]).size == (32, 24)


@pytest.mark.parametrize(
    ("level", "lines", "values", "frames"),
    [("off", False, False, False), ("timing", True, False, False), ("values", True, True, False)],
)
def test_the_log_level_decides_what_is_kept(bench, level, lines, values, frames):
    result = bench.run("my_env_graph", log_level=level)
    logged, assets = entries(result), Path(result.run_dir) / "frames.tar"
    assert (bool(logged), any(e.outputs for e in logged), assets.exists()) == (
        lines,
        values,
        frames,
    )


def test_awkward_values_and_reused_buffers_are_logged_as_they_were(bench):
    bench.write("nodes/mine.py", AWKWARD)
    nodes = {name: ("mine__awkward", {"shade": shade}) for name, shade in (("a", 10), ("b", 200))}
    result = bench.run(graph(nodes, ""))
    frames = [picture(result, e.outputs["rgb"]) for e in entries(result)]
    assert [int(np.mean(frame)) for frame in frames] == [10, 200]
    assert (Path(result.run_dir) / "log.jsonl").stat().st_size < 20_000


def test_a_model_call_is_booked_before_its_firing_ends(bench):
    source = (
        AWKWARD.partition("        logging.get")[0]
        + """
        from app.llm import get_llm_config, llm_complete
        await llm_complete(get_llm_config("echo"), [{"role": "user", "content": "hi"}])
        return {"value": (ctx.episode_dir / "usage.jsonl").read_text()}
    """
    )
    bench.write("nodes/mine.py", source)
    result = bench.run(graph({"a": "mine__awkward", "y": out("y")}, "a > y"))
    assert (result.outputs["y"], result.usage) == ('{"model_calls":1}\n', {"model_calls": 1})


@pytest.mark.glossary("LogBridgeHandler")
def test_python_logging_reaches_the_report_with_its_node(bench):
    bench.write("nodes/mine.py", AWKWARD)
    result = bench.run(graph({"a": ("mine__awkward", {"shade": 0})}, ""))
    (item,) = envelopes(result)
    assert (item.severity, item.source, item.scope["node_id"]) == ("warning", "log", "a")
    assert result.warnings[-1] == item.message == "low battery"


@pytest.mark.glossary("ErrorBus", "ErrorEnvelope")
def test_a_failure_is_reported_with_its_traceback_and_authored_path(bench):
    inner = graph({"c": const(1), "f": "fail", "y": out("y")}, "c > f, f > y")
    result = bench.run(graph({"box": inner, "y": out("y")}, "box.y > y"))
    (item,) = envelopes(result)
    assert (item.code, item.scope["origin"]) == ("NODE_EXEC_FAIL", "box > f")
    assert "probe failure" in item.details["traceback"]
    (failed,) = [entry for entry in entries(result) if entry.error]
    assert failed.inputs == {"value": 1}
