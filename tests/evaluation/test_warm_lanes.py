"""Runs that follow each other in warm lanes load once, and give what fresh processes give."""

import asyncio
import json
import os
import random
from pathlib import Path

import psutil
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.flows.launching import prepare_evaluation
from agentcanvas_flows.lanes.warm import WarmLanes
from agentcanvas_flows.lanes.watch import Expected, InputWatch
from agentcanvas_flows.reads import Note, version_of
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.inputs import read_inputs
from tests.evaluation.project import ENV, project, values  # noqa: F401

# ruff: noqa: F811

AGENT = """
    import functools, logging, os, random
    from pathlib import Path
    import numpy as np

    first, seen = None, []

    @functools.cache
    def prompt():
        return int(Path(os.environ.get("PROMPT", "prompt.txt")).read_text())

    class Agent:
        calls = 0

        @classmethod
        def load(cls, weights="a.txt"):
            with open("loads.log", "a") as log:
                log.write("load\\n")
            logging.getLogger(__name__).warning("These weights are old.")
            cls.weights = np.loadtxt(weights, ndmin=1)
            return {"weight": cls.weights[0]}

        def act(self, obs, bias=0):
            global first
            first = bias if first is None else first
            seen.append(bias)
            Agent.calls += 1
            ACT
            print("bias", bias)
            return int(self.weights[0] + first + sum(seen) + Agent.calls + prompt())
"""
MODEL = """
    from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

    class Guess(BaseCanvasNode):
        node_type = "model__guess"
        input_ports, output_ports = [PortDef("number", "ANY")], [PortDef("action", "ANY")]

        def __init__(self, owner):
            super().__init__()
            self.owner = owner

        async def forward(self, inputs, ctx):
            return {"action": self.owner.weight + BIAS}

    class Model(BaseNodeSet):
        name = "model"
        stateless = STATELESS

        def get_tools(self):
            return [Guess(self)]

        async def prepare(self, nodes):
            with open("loads.log", "a") as log:
                log.write("load\\n")
            with open(nodes[0][1]["weights"]) as file:
                self.weight, self.memory = int(file.read()), {}
            return {"weight": self.weight}
"""


def write_agent(project, act="pass", more=""):
    project.write("agent.py", AGENT.replace("ACT", act) + more)
    write_files(project)


def write_files(project):
    for name, number in {"a.txt": 100, "b.txt": 200, "prompt.txt": 1000}.items():
        project.write(name, str(number))


def write_model(project, stateless, bias):
    text = MODEL.replace("STATELESS", str(stateless)).replace("BIAS", bias)
    project.write("workspace/nodesets/model.py", text)
    project.write("agent.py", "def act(obs): return 0")
    write_files(project)
    graph = acf.agent_graph("agent.py:act", "echo", workspace="workspace").to_dict()
    for node in (node for node in graph["nodes"] if node["id"] == "agent"):
        node.update(type="model__guess", config={"weights": "a.txt", "bias": 0})
    into_agent = [edge for edge in graph["edges"] if edge["target"] == "agent"]
    graph["edges"] = [
        edge
        for edge in graph["edges"]
        if edge not in into_agent or "number" in edge["targetHandle"]
    ]
    project.bench.write("graphs/guess.json", graph)


def play(project, variants, warm=True, graph="agent.py:Agent", between=lambda: None, **options):
    """Return the summary of each variant, and how often the model was loaded."""
    project.bench._skip_if_quick()
    options |= {"env": "echo"} if graph.endswith("Agent") else {}
    options |= {"workspace": project.bench.workspace, "out": project.bench.out}
    Path("loads.log").write_text("")
    runs = [
        prepare_evaluation(graph, {"overrides": {f"agent.{k}": v for k, v in s.items()}, **options})
        for s in variants
    ]

    async def in_turn():
        lanes, pids = WarmLanes(), set()
        for run in runs:
            run.warm = lanes if warm else None
            with run.held():
                await run.play_all(lambda _, play: play())
            pids.update(lanes.pids(0, 1))
            between()
        await lanes.aclose()
        assert not any(map(psutil.pid_exists, pids))

    asyncio.run(in_turn())
    return [run.summary() for run in runs], Path("loads.log").read_text().count("load")


def record(summary):
    (inputs,) = read_inputs(Path(summary.run_dir))
    files = {path: (file.hash, file.at_load) for path, file in inputs.files.items()}
    return (
        summary.status,
        values(summary),
        summary.warnings,
        RunFolder(Path(summary.run_dir)).state().loaded,
        files,
        inputs.written,
    )


def log_of(summary, name="lane-0.log"):
    return Path(summary.run_dir, "processes", name).read_text()


def biases(count):
    return [{"bias": bias} for bias in range(1, count + 1)]


def test_twelve_variants_load_an_agent_once_and_leave_nothing_behind(project):
    write_agent(project)
    warm, loads = play(project, biases(12))
    assert loads == 1, log_of(warm[0])
    for bias, run in enumerate(warm, 1):
        assert values(run) == [1100 + bias + (bias + 1) * calls for calls in (1, 2, 3, 4)]
        assert log_of(run).count("bias") == log_of(run).count(f"bias {bias}\n") == 4
    (cold,), _ = play(project, [{"bias": 12}], warm=False)
    assert record(warm[-1]) == record(cold)
    assert "old" in str(cold.warnings) and str(project.folder / "prompt.txt") in record(cold)[4]


def test_a_setting_of_load_or_a_changed_file_loads_again(project):
    write_agent(project)
    runs, loads = play(project, [{}, {"weights": "b.txt"}, {"weights": "b.txt", "bias": 1}])
    assert ([values(run)[0] for run in runs], loads) == ([1101, 1201, 1203], 2)
    runs, loads = play(project, biases(2), between=lambda: project.write("a.txt", "300"))
    assert ([values(run)[0] for run in runs], loads) == ([1103, 1305], 2)


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        ("self.weights[0] += 1", "changed a loaded ndarray"),
        ("os.environ.setdefault('BIAS', str(bias))", "changed the environment"),
        ("np.__dict__.setdefault('my_bias', bias)", "set numpy.my_bias"),
        ("import sys; sys.my_bias = bias", "set sys.my_bias"),
        ("np.seterr(all='ignore') and np.set_printoptions(precision=2)", "NumPy's settings"),
        ("np.linalg.norm = abs", "set numpy.linalg.norm"),
        ("Path.read_bytes = Path.read_text", "set pathlib.Path.read_bytes"),
        ("Agent.file = open('a.txt')", "TextIOWrapper"),
    ],
)
def test_what_cannot_be_undone_ends_the_lane(project, act, reason):
    write_agent(project, act)
    (run,), _ = play(project, biases(1))
    assert run.status == "completed" and reason in log_of(run)


LIBRARY = """
    import functools, threading
    _registry, local, _setting = {}, threading.local(), None

    class Holder:
        def answer(self):
            return 0

    def configure(setting):
        global _setting
        _setting = _setting or setting
        return _setting

    def register(setting):
        return _registry.setdefault("one", setting)

    @functools.lru_cache
    def _box():
        return []

    def cache(setting):
        _box().append(setting)
        return _box()[0]
"""


@pytest.fixture
def library(project, monkeypatch):
    project.write("site-packages/tiny/__init__.py", "")
    project.write("site-packages/tiny/core.py", LIBRARY)
    project.write("site-packages/outer.py", "from tiny.core import configure")
    lazy = "def configure(x):\n    import outer\n    return outer.configure(x)"
    project.write("site-packages/lazy.py", lazy)
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site-packages"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(project.folder / "site-packages")


@pytest.mark.parametrize(
    ("imports", "act"),
    [
        ("import outer", "outer.configure(bias)"),
        ("from tiny.core import register", "register(bias)"),
        ("import tiny.core", "tiny.core.cache(bias)"),
        ("import tiny.core", "vars(tiny.core.local).setdefault('bias', bias)"),
        ("from tiny.core import Holder", "patch(Holder, bias)"),
        ("import lazy", "lazy.configure(bias)"),
        ("", "late(bias)"),
    ],
)
def test_what_a_run_leaves_in_a_library_does_not_reach_the_next(project, library, imports, act):
    agent = f"""
        {imports}

        def patch(kind, bias):
            kind.answer = lambda self, old=kind.answer: old(self) or bias
            return kind().answer()

        def late(bias):
            LATE

        class Agent:
            def act(self, obs, bias=0):
                return {act}
    """
    late = "pass" if imports else "from tiny import core; return core.configure(bias)"
    project.write("agent.py", agent.replace("LATE", late))
    runs, _ = play(project, biases(2))
    assert [set(values(run)) for run in runs] == [{1}, {2}]


def test_a_library_that_is_only_set_up_at_load_stays_warm(project, library):
    more = "\n    import outer\n    outer.configure(7)\n"
    write_agent(project, "assert outer.configure(bias) == 7", more)
    runs, loads = play(project, biases(2))
    assert ([run.completed for run in runs], loads) == ([4, 4], 1), log_of(runs[0])


def test_an_agent_with_close_is_closed_after_each_run(project):
    write_agent(project, more="\n        def close(self):\n            print('closed', seen)\n")
    runs, loads = play(project, biases(2))
    assert loads == 2
    assert "closed [1, 1, 1, 1]" in log_of(runs[0]) and "closed [2, 2, 2, 2]" in log_of(runs[1])


def test_an_env_that_cannot_be_put_back_is_made_anew_beside_the_loaded_agent(project):
    write_agent(project)
    opening = """
        async def initialize(self):
            self.file, self.drawn = open("a.txt"), random.random()

        async def shutdown(self):
            print("shut down")
    """
    env = ENV.replace("self.action}", "self.action + self.drawn}") + opening
    project.write("workspace/nodesets/echo.py", f"    import random; random.seed(1){env}")
    runs, loads = play(project, biases(2))
    assert loads == 1 and [log_of(run).count("shut down") for run in runs] == [1, 1]
    assert [values(run)[0] for run in runs] == [n + random.Random(1).random() for n in (1103, 1105)]


@pytest.mark.parametrize("is_read", [False, True])
def test_a_named_file_that_a_run_beside_writes_counts_only_if_it_was_read(tmp_path, is_read):
    log, own, beside = (tmp_path / name for name in ("trace.log", "own", "beside"))
    log.write_text("first")
    own.write_text(json.dumps(Note("read", str(log), version_of(str(log)))) + "\n" * is_read)
    watch = InputWatch(Expected({}, named={"trace.log": str(log)}), [beside])
    watch.follow(own)
    asyncio.run(watch.look())
    beside.write_text(json.dumps(Note("write", str(log))) + "\n")
    log.write_text("first, second")
    inputs = asyncio.run(watch.look()).inputs
    assert (str(log) in inputs.files, str(log) in inputs.written) == (is_read, not is_read)


def test_a_crash_in_a_warm_lane_costs_one_episode(project):
    write_agent(project, "(bias, obs['number']) == (2, 1) and os._exit(7)")
    runs, _ = play(project, biases(3), retries=0)
    assert [run.completed for run in runs] == [4, 3, 4]
    assert "exited with status 7 in node 'agent'" in runs[1].episodes[1].error


@pytest.mark.parametrize(
    ("stateless", "workers", "count"), [(True, 1, 12), (False, 1, 3), (False, 3, 3)]
)
def test_variants_load_a_model_nodeset_once(project, stateless, workers, count):
    bias = "self.config['bias']"
    write_model(
        project, stateless, bias if stateless else f"self.owner.memory.setdefault(0, {bias})"
    )
    variants = [*biases(count), {"weights": "b.txt"}]
    runs, loads = play(project, variants, graph="guess", worker_count=workers)
    assert loads == 2, log_of(runs[0])
    assert [set(values(run)) for run in runs] == [{101 + n} for n in range(count)] + [{200}]
    assert "taken over" in log_of(runs[1], f"lane-{workers - 1}.log")
    (cold,), _ = play(project, [{"bias": count}], warm=False, graph="guess")
    assert record(runs[-2]) == record(cold)
