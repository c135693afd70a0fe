"""A resume notices every file that an episode depends on, and a change of device."""

import json
import shutil
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.evaluation.model_changes import model_changes
from tests.episodes.track import control, install
from tests.harness import TESTS

NODESET = """
    import os
    from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet

    PROMPT = open(os.path.join(os.path.dirname(__file__), {prompt!r})).read()

    class Idle(BaseCanvasNode):
        node_type = "{name}__idle"

        async def forward(self, inputs, ctx):
            return {{}}

    class Nodes(BaseNodeSet):
        name = "{name}"

        def get_tools(self):
            return [Idle()]

        async def prepare(self, nodes):
            return {{"models": [{{"id": "m", "dtype": os.environ.get("DTYPE", "float32")}}]}}
"""
FILES = ("nodesets/packed/deep/prompt.txt", "nodesets/beside.txt", "nodesets/fired.py", "hook.py")


@pytest.fixture
def begun(bench):
    """A run that lacks its last episode."""
    install(bench)
    for name in ("nodesets/packed/deep/prompt.txt", "nodesets/beside.txt", "hook.py"):
        bench.write(name, "0\n")
    bench.write(
        "nodesets/packed/__init__.py", NODESET.format(name="packed", prompt="deep/prompt.txt")
    )
    bench.write("nodesets/single.py", NODESET.format(name="single", prompt="beside.txt"))
    bench.write("nodesets/fired.py", NODESET.format(name="fired", prompt="fired.py"))
    fires = "FireList([FireSpec('fired__idle')], aggregator={'kind': 'merge_all'})"
    graph = control(
        {"a": ("packed__idle", {}), "b": ("single__idle", {}), "c": fires}, "step.info > c"
    )
    hook = {"event": "GraphStart", "command": f"cat {bench.workspace / 'hook.py'}"}
    summary = bench.evaluate(bench.write("graphs/g.json", graph.to_dict() | {"hooks": [hook]}))
    shutil.rmtree(Path(summary.run_dir) / "episodes/ep0003")
    return summary


def test_an_edit_to_any_file_stops_a_resume(bench, begun):
    for name in FILES:
        path = bench.workspace / name
        before = path.read_text()
        path.write_text(before + "# edited\n")
        with pytest.raises(acf.InputError, match=f"this changed: workspace/{name}\\."):
            bench.evaluate(resume=begun.run_id)
        path.write_bytes(before.replace("\n", "\r\n").encode())
    bench.write("nodesets/packed/debug.log", "by-product")
    resumed = bench.evaluate(resume=begun.run_id)
    assert (resumed.status, resumed.warnings) == ("completed", [])


def test_another_precision_is_another_model(bench, begun, monkeypatch):
    monkeypatch.setenv("DTYPE", "bfloat16")
    with pytest.raises(acf.InputError, match="dtype went from float32 to bfloat16"):
        bench.evaluate(resume=begun.run_id)


def test_a_record_from_before_devices_were_kept_is_no_change():
    then = {"vlm": {"models": [{"id": "m", "revision": "r"}]}}
    now = {"vlm": {"models": [{"id": "m", "revision": "r", "device": "cpu", "dtype": "float32"}]}}
    assert model_changes(then, now) == []
    now["vlm"]["models"][0]["revision"] = "s"
    assert model_changes(then, now) == ["vlm models revision went from r to s"]


def test_a_run_of_release_0_1_resumes(bench):
    stored = TESTS / "compatibility/format-1/results/eval_runs/20261225_145013"
    folder = Path(shutil.copytree(stored, bench.out / "eval_runs" / stored.name))
    before = acf.open_run(folder).summary
    shutil.rmtree(folder / "episodes" / before.episodes[-1].key)
    assert not json.loads((folder / "spec.json").read_text()).get("audited")

    resumed = bench.evaluate(resume=stored.name)

    assert (resumed.status, resumed.metrics) == ("completed", before.metrics)
    assert (resumed.audited, resumed.warnings) == (False, before.warnings)
