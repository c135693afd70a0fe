"""The examples in the docs, run as a reader would: in order, in a copy of the example workspace."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy

from agentcanvas_flows.llm.profiles import ProfileStore
from agentcanvas_flows.runs.index.tables import metadata
from tests.docs.pages import ALL_PAGES, BLOCK, DOCS, blocks
from tests.reference_data import REPO

PAGES = ["concepts.md", "writing-nodes.md", "evaluating.md", "comparing.md", "python-api.md"]
PAGES += ["ground-truth.md", "agents.md", "gymnasium.md", "building-graphs.md"]
PAGES += ["cluster.md", "paper.md", "new-env.md", "inputs.md"]
# What keeps the others from running here. test_references.py still parses their commands.
NOT_RUN = {
    "README.md": "installs, and runs this suite",
    "api.md": "needs the default ports",
    "basic-agent.md": "needs a served VLM",
    "dashboard.md": "serves until Ctrl-C",
    "datasets.md": "needs the datasets",
    "from-agentcanvas.md": "needs the reader's workspace",
    "llm-profiles.md": "needs a served model",
    "prefect.md": "serves until Ctrl-C",
    "ray.md": "needs a cluster",
    "tutorial.md": "test_tutorial.py follows it",
    "vln-habitat.md": "slow; tests/nodesets/env/env_habitat plays the same graphs",
}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, on_server):
    shutil.copytree(REPO / "workspace", tmp_path / "workspace")
    runners = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    ran = 0
    for language, file, text in BLOCK.findall((DOCS / page).read_text()):
        if file:
            (tmp_path / file).write_text(text)
        elif language in runners:
            command = [*runners[language], text]
            done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, text + done.stderr
            ran += 1
    assert ran


@pytest.mark.slow
def test_the_readmes_own_agent_is_ten_lines_and_one_command(bench, on_server):
    found = BLOCK.findall((REPO / "README.md").read_text())
    place = next(number for number, block in enumerate(found) if block[1])
    (_, file, agent), (_, _, command) = found[place : place + 2]
    assert len(agent.splitlines()) <= 10 and len(command.splitlines()) == 1
    (bench.workspace.parent / file).write_text(agent)
    summary = bench.json(*command.split()[1:])
    assert summary["metrics"]["return"]["mean"] == 500


def test_no_page_with_examples_is_forgotten():
    runnable = {page.name for page in ALL_PAGES if blocks(page, "sh") or blocks(page, "python")}
    assert runnable - {*PAGES, *NOT_RUN} == set()


def test_the_example_query_fits_the_index():
    (query,) = blocks(DOCS / "runs.md", "sql")
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        metadata.create_all(connection)
        assert "mean" in list(connection.exec_driver_sql(query).keys())


def test_the_example_profiles_load(tmp_path):
    (profiles,) = blocks(DOCS / "llm-profiles.md", "json")
    (tmp_path / "profiles.json").write_text(profiles)
    assert ProfileStore.read([tmp_path]).why_unusable("local") is None
