"""How many of the graphs that AgentCanvas ships can be played with what is bundled."""

import re

import pytest

import agentcanvas_flows as acf
from tests.reference_data import REPO, reference

# The tests of each one's env play it with a mock model.
PLAYED = {
    *("simple_eqa", "openeqa_em_blind_llm", "openeqa_em_single_frame", "openeqa_em_multiframe"),
    *("simple_navigator", "objnav_hm3d", "explore_eqa_hmeqa"),
}


@pytest.fixture
def files():
    return sorted(reference("data/saved-graphs/graphs").rglob("*.json"))


def test_the_others_need_nodes_that_are_not_bundled(files, tmp_path):
    reports = {file.stem: acf.validate(file, workspace=tmp_path) for file in files}
    assert {name for name, report in reports.items() if report.ok} == PLAYED
    assert all("unknown type" in str(reports[name].errors) for name in reports.keys() - PLAYED)
    assert [name for name in PLAYED if reports[name].privileged] == ["objnav_hm3d"]


def test_the_docs_give_the_count_and_name_every_graph(files):
    page = (REPO / "docs/from-agentcanvas.md").read_text()
    assert f"{len(PLAYED)} of AgentCanvas's {len(files)} graphs" in page
    patterns = [name.replace("*", r"\w+") for name in re.findall(r"`([\w*]+)`", page)]
    assert [f.stem for f in files if not re.fullmatch("|".join(patterns), f.stem)] == []
