import json

import pytest
from typer.testing import CliRunner

from agentcanvas_flows.cli import app
from tests.harness import TESTS

# The terms of AgentCanvas's glossary that a case shows to work.
TERMS = {
    "composite_ports": ["Subgraph", "Composite Node", "graphIn", "graphOut (boundary)"],
    "composite_nested": ["Flatten"],
    "dag_entry_nodes": ["Entry node", "Data Edge", "Graph Executor"],
    "list_fan_in": ["LIST[T]"],
    "state_grants": ["Access Grant", "graph_state", "StateContainer"],
    "state_lifetimes": ["Lifetime", "Signal"],
    "state_reducers": ["AccumulatorState", "LastWriteState", "CounterState"],
    "reject_raw_state_value_type": ["State Value Type"],
    "loop_init_persist": ["initPorts", "IterIn / IterOut", "pairedWith"],
    "loop_stop": ["stop port", "Outermost Scope"],
    "loop_after_band": ["Final side", "After-loop band"],
    "nested_loop_reentry": ["Scope", "Scope Forest", "Inner Scope / Outer Scope", "Scope re-entry"],
    "nested_latch_returns_last_value": ["graphOut latch"],
    "firelist_aggregate": ["Dynamic Fire-List dispatch", "Ephemeral child", "DynamicFireListNode"],
    "firelist_recipes": ["Declarative aggregator", "FireList", "FireSpec"],
}
CASES = [
    pytest.param(name, marks=[pytest.mark.glossary(*TERMS[name])] if name in TERMS else [])
    for name in sorted({file.stem for file in TESTS.glob("conformance/*.json")} | set(TERMS))
]


@pytest.mark.parametrize("name", CASES)
def test_the_command_does_what_agentcanvas_did(bench, name):
    case = json.loads((TESTS / "conformance" / f"{name}.json").read_text())
    expect, also = case["expect"], case.get("also", {})
    path = bench.write("graphs/case.json", case["graph"])

    done = CliRunner().invoke(app, ["run", str(path), "--json"], env=bench.environment())

    result = json.loads(done.stdout)
    if expect.get("rejected"):
        assert (done.exit_code, result["status"], result["firings"]) == (2, "rejected", {})
        assert all(word in "\n".join(result["errors"]) for word in expect["mentions"])
        return
    assert {key: result[key] for key in expect} == expect
    assert (result["status"], result["failed"]) == (
        also.get("status", "done"),
        also.get("failed", []),
    )
    assert result["metrics"] == also.get("metrics", result["metrics"])
    assert done.exit_code == (result["status"] == "error")
