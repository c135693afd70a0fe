"""Driving the product as a user does: a workspace, the command, and the Python API."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.flows.launching import carry_out, prepare_evaluation
from agentcanvas_flows.public import _off_the_loop
from tests import forking

TESTS = Path(__file__).parent
COMMAND = str(Path(sys.executable).parent / "agentcanvas")


def make_workspace(root):
    shutil.copytree(TESTS / "grid-world", root, ignore=shutil.ignore_patterns("expected.json"))
    shutil.copy(TESTS / "conformance" / "probe.py", root / "nodesets")
    return root


def install_wheel(tmp_path):
    """Build the wheel, and give the folder that it is installed in."""
    python = [sys.executable, "-m"]
    build = [
        *python,
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path / "dist",
        TESTS.parent,
    ]
    subprocess.run(build, check=True, capture_output=True)
    site, (wheel,) = tmp_path / "site", (tmp_path / "dist").glob("*.whl")
    install = [*python, "pip", "install", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True, capture_output=True)
    # The kernels are the checkout's, so the two can share what numba has compiled.
    from numba.core.caching import UserProvidedCacheLocator

    def cache_of(file):
        subfolder = UserProvidedCacheLocator.get_suitable_cache_subpath(str(file))
        return Path(os.environ["NUMBA_CACHE_DIR"], subfolder)

    bundled = site / "agentcanvas_flows/_bundled"
    for package in bundled.glob("nodesets/**/__init__.py"):
        (shared := cache_of(TESTS.parent / package.relative_to(bundled))).mkdir(exist_ok=True)
        cache_of(package).unlink(missing_ok=True)
        cache_of(package).symlink_to(shared)
    return site


def wait_for(condition, timeout_s=120, every_s=0.05):
    """The condition's first truthy value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(every_s)
    return value


def without_prefect(evaluation):
    async def play_and_judge():
        await evaluation.appoint_judge()
        if evaluation.todo():
            await evaluation.play_all(lambda _, play: play())
        await evaluation.judge_all()

    return carry_out(evaluation, lambda: asyncio.run(play_and_judge()))


@dataclass
class Bench:
    workspace: Path
    out: Path
    # False under `pytest --quick`.
    starts_processes: ClassVar[bool] = True

    def _skip_if_quick(self):
        if not self.starts_processes:
            pytest.skip("it starts processes, which --quick leaves out")

    def write(self, relative, content):
        """Save source text, or data as JSON, in the workspace."""
        path = self.workspace / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, acf.Graph):
            content = content.to_dict()
        path.write_text(
            textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)
        )
        return path

    def environment(self, **extra):
        folders = {"AGENTCANVAS_WORKSPACE": str(self.workspace), "AGENTCANVAS_OUT": str(self.out)}
        return {**os.environ, **folders, **extra}

    def start(self, *arguments, **variables):
        self._skip_if_quick()
        return subprocess.Popen(
            [COMMAND, *map(str, arguments)],
            env=self.environment(**variables),
            cwd=self.workspace.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def command(self, *arguments, **variables):
        self._skip_if_quick()
        if any(name.startswith("PYTHON") for name in variables):
            process = self.start(*arguments, **variables)
            streams = process.communicate()
            done = subprocess.CompletedProcess(arguments, process.returncode, *streams)
        else:
            env = self.environment(**variables)
            done = forking.run_command(list(map(str, arguments)), env, self.workspace.parent)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, exits=0, **variables):
        done = self.command(*arguments, "--json", **variables)
        assert done.returncode == exits, done.stderr
        return json.loads(done.stdout)

    def run(self, graph, **options):
        return acf.run(graph, workspace=self.workspace, out=self.out, **options)

    def evaluate(self, graph=None, **options):
        """As `agentcanvas eval`, with real lanes and hosts, but spared Prefect's start."""
        self._skip_if_quick()
        options = {"workspace": self.workspace, "out": self.out, **options}
        return _off_the_loop(lambda: without_prefect(prepare_evaluation(graph, options)))

    def validate(self, graph, **options):
        return acf.validate(graph, workspace=self.workspace, **options)
