"""The examples in the docs, run as a reader would: in order, in a copy of the example workspace."""

import shutil

import pytest
import sqlalchemy

from agentcanvas_flows.llm.profiles import ProfileStore
from agentcanvas_flows.runs.index.tables import metadata
from tests.docs.pages import ALL_PAGES, BLOCK, DOCS, assert_shows, blocks, run_block
from tests.reference_data import REPO

# What each page's examples must print, in this order.
PAGES = {
    "concepts.md": '{"success": true} ... done: 3 steps',
    "writing-nodes.md": 'maze__agent ... hello: ok ... "Hello, Grace"',
    "evaluating.md": (
        "19 corridor-19 ... is completed: 10 of 20 episodes of val."
        " ... privileged: Ground truth reaches step.viewpoint_id: oracle.viewpoint_id"
    ),
    "comparing.md": (
        "success 1.000 ... is completed: 20 episodes ... agent.slip 0 0.5"
        " ... 0 1.000 ± 0.000 ... 0.4 0.389 ± 0.192 -0.611 ... table.tex ... direct 1.000"
    ),
    "experiments.md": (
        "(slips) is completed ... table.tex ... agent.slip=0 1.0 4 of 20 episodes"
        " ... looked at once ... Winner: corridor_walk, agent.slip=0 ... looked at 2 times"
    ),
    "python-api.md": (
        "4 of 20 episodes of val 1.0 ... 0 agent [{'key': 'door', 'value': 'green'}]"
        ' ... {"success": false} ... done: 4 steps'
    ),
    "agents.md": 'success 1.000 ... {"success": false} ... I see green ... {"success": true}',
    "gymnasium.md": '{"return": -1558.70 ... done: 200 steps ... gym:CartPole-v1 (seeds): ok',
    "cluster.md": "shard 0/2 ... shard 1/2 ... success 1.000 ... is completed: 20 episodes of val.",
    "new-env.md": 'rail (val): ok ... The beacon is here ... {"success": true, "distance": 0}',
    "runs.md": (
        "success 1.000 ... completed: 4 of 20 ... success 1.000 ... completed: 4 of 20"
        " ... 5 episodes ... (2500, 4) float32 (2500,) ... 'return': 500"
    ),
}
# What keeps the others from running here. test_references.py still parses their commands.
NOT_RUN = {
    "robots.md": "needs LIBERO, or a policy server",
    "README.md": "installs, and runs this suite",
    "api.md": "needs the default ports",
    "dashboard.md": "serves until Ctrl-C",
    "datasets.md": "needs the datasets",
    "from-agentcanvas.md": "needs the reader's workspace",
    "llm-profiles.md": "needs a served model",
    "objectnav.md": "slow, or needs the datasets; tests/nodesets/env/env_objnav plays its agents",
    "open-answers.md": "needs a model; the tests of its envs and its judge play the same graphs",
    "prefect.md": "serves until Ctrl-C",
    "reproductions.md": "needs data and weights; test_reproductions.py plays the agents",
    "tutorial.md": "test_tutorial.py follows it",
    "vln.md": "slow, or needs a served VLM; tests/nodesets/env/env_habitat plays the same graphs",
}
# The last section of cluster.md needs a Ray cluster.
RAY = "\n## Episodes on Ray\n"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, on_server):
    shutil.copytree(REPO / "workspace", tmp_path / "workspace")
    printed = ""
    for language, file, text in BLOCK.findall((DOCS / page).read_text().partition(RAY)[0]):
        if file:
            (tmp_path / file).write_text(text)
        elif language in ("python", "sh"):
            printed += run_block(language, text, tmp_path)
    assert_shows(printed, PAGES[page])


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
