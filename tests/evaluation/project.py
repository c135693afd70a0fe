"""A researcher's project in a folder of its own, with an env whose score is the agent's action."""

import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from agentcanvas_flows.flows.launching import prepare_rerun
from tests.harness import Bench, without_prefect

ENV = """
    from agentcanvas_flows.nodes import Env, Episode, PortDef

    class Echo(Env):
        name = "echo"
        step_budget = 1
        observation_ports = [PortDef("number", "ANY")]

        def episodes(self, split):
            return [Episode(str(n), f"scene{n}", "", {"number": n}) for n in range(4)]

        def begin(self, episode, seed):
            self.number = episode.content["number"]

        def observe(self):
            return {"number": self.number}

        def step(self, action):
            self.action = action
            return 0, True, False, {}

        def score(self):
            return {"value": self.action}
"""


class Project:
    def __init__(self, folder, monkeypatch):
        self._monkeypatch = monkeypatch
        folder.mkdir()
        self.enter(folder)
        self.write("workspace/nodesets/echo.py", ENV)

    def enter(self, folder):
        self.folder, self.bench = folder, Bench(folder / "workspace", folder / "outputs")
        self._monkeypatch.chdir(folder)

    def move_to(self, folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        self.enter(self.folder.rename(folder))

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    def play(self, agent="agent.py:act", **options):
        return self.bench.evaluate(agent, env="echo", **options)

    def resume(self, run, **options):
        return self.bench.evaluate(resume=run.run_id, workspace=None, **options)

    def rerun(self, run_dir, files=(), **options):
        self.bench._skip_if_quick()
        return without_prefect(
            prepare_rerun(str(run_dir), {"out": self.bench.out, **options}, files)
        )


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    yield Project(tmp_path / "project", monkeypatch)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if hasattr(module, "__dict__") else "").startswith(
            str(tmp_path)
        ):
            del sys.modules[name]


def values(summary):
    return [episode.metrics["value"] for episode in summary.episodes]


def without_last_episode(summary):
    shutil.rmtree(Path(summary.run_dir) / "episodes" / summary.episodes[-1].key)
    return summary
