"""Each term of AgentCanvas's glossary works here, or from-agentcanvas.md says what replaces it.

A term works if a test that is marked with it passes. `pytest -m glossary` runs those tests.
"""

import ast
import json
import re
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from tests.docs.pages import DOCS
from tests.engine.test_conformance import TERMS
from tests.reference_data import REPO, reference


def working_terms():
    """Read from the source, since this file may be run without the others."""
    terms = {term for of_case in TERMS.values() for term in of_case}
    for file in (REPO / "tests").rglob("test_*.py"):
        if "mark.glossary" not in (source := file.read_text()):
            continue
        for test in ast.parse(source).body:
            for mark in getattr(test, "decorator_list", []):
                if ast.unparse(mark).startswith("pytest.mark.glossary("):
                    assert test.name.startswith("test_") and "mark.soak" not in ast.unparse(test)
                    terms |= {argument.value for argument in mark.args}
    return terms


def replaced_terms():
    section = (DOCS / "from-agentcanvas.md").read_text().partition("\n## Glossary\n")[2]
    cells = re.findall(r"^\| (.+?) \| \S.* \|$", section, re.MULTILINE)
    return {term for cell in cells for term in cell.replace("`", "").split(", ")} - {"Term"}


def test_no_term_both_works_and_is_said_to_be_replaced():
    assert working_terms() and replaced_terms()
    assert working_terms() & replaced_terms() == set()


def test_each_term_either_works_or_has_a_replacement():
    glossary = reference("seeds/glossary.txt").read_text()
    terms = set(re.findall(r"^(?:\| )?(.+?) \| ", glossary, re.MULTILINE))
    assert working_terms() | replaced_terms() == terms


@pytest.mark.glossary("parent_node_id / dynamic_index")
def test_the_log_names_a_childs_spawner_and_place(bench):
    case = json.loads((REPO / "tests/conformance/firelist_aggregate.json").read_text())
    graph = acf.Graph.model_validate(case["graph"])
    result = acf.run(graph, workspace=bench.workspace, out=bench.out)
    lines = (Path(result.run_dir) / "log.jsonl").read_text().splitlines()
    children = [entry for entry in map(json.loads, lines) if "::dyn" in entry["node_id"]]
    assert children
    for child in children:
        assert child["node_id"] == f"{child['parent_node_id']}::dyn{child['dynamic_index']}"
