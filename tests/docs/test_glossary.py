"""Each term of AgentCanvas's glossary works here, or from-agentcanvas.md says what replaces it."""

import json
import pkgutil
import re
from pathlib import Path

import agentcanvas_flows as acf
from tests.docs.pages import DOCS
from tests.reference_data import REPO, reference

# Terms that are spelt the same in code, by what holds them.
NAMES = {
    "nodes": "BaseCanvasNode, BaseNodeSet, ConfigField, ContainerDef, StateDef, FireSpec, "
    "FireList, DynamicFireListNode",
    "nodes:BaseNodeSet": "parallelism, server_python, default_per_step_budget_sec",
    "nodes:BaseCanvasNode": "_self_log",
    "nodes.containers": "StateContainer",
    "runs.log": "ExecutionLogger, NodeLogEntry",
    "runs.error_bus": "ErrorBus, ErrorEnvelope, LogBridgeHandler",
}
# The rest, by the test or the conformance case that shows them working.
SHOWN_BY = {
    "conformance/composite_ports.json": "Subgraph, Composite Node, graphIn, graphOut (boundary)",
    "conformance/composite_nested.json": "Flatten",
    "conformance/dag_entry_nodes.json": "Entry node, Data Edge, Graph Executor",
    "conformance/list_fan_in.json": "LIST[T]",
    "conformance/state_grants.json": "Access Grant, graph_state",
    "conformance/state_lifetimes.json": "Lifetime, Signal",
    "conformance/reject_raw_state_value_type.json": "State Value Type",
    "conformance/loop_init_persist.json": "initPorts, IterIn / IterOut, pairedWith",
    "conformance/loop_stop.json": "stop port, Outermost Scope",
    "conformance/loop_after_band.json": "Final side, After-loop band",
    "conformance/nested_loop_reentry.json": "Scope, Scope Forest, Inner Scope / Outer Scope, "
    "Scope re-entry",
    "conformance/nested_latch_returns_last_value.json": "graphOut latch",
    "conformance/firelist_aggregate.json": "Dynamic Fire-List dispatch, Ephemeral child",
    "docs/test_glossary.py": "parent_node_id / dynamic_index",
    "conformance/firelist_recipes.json": "Declarative aggregator",
    "graph/test_wire_types.py": "Wire Type, DISCRETE_ACTION, CONTROL, Deprecated wire types",
    "engine/test_controls.py": "Loop Runner",
    "dashboard/test_canvas.py": "NodeUIConfig, DisplayField",
    "editing/test_view.py": "ports_mode",
    "editing/test_slices.py": "Source tab",
    "editing/test_drafts.py": "kind (GraphDefinition), Graph Node",
    "hosting/test_hosted_nodes.py": "Nodeset-owned container",
    "flows/test_admission.py": "marginal_vram_mb",
    "api/test_panels.py": "env panel (BaseEnvPanel)",
    "api/test_events.py": "execution_id, GraphOut, exec_log, error_event",
    "evaluation/test_selection.py": "Episode, Split",
    "nodesets/env/env_habitat/test_env_habitat.py": "Action, VLN-CE",
    "nodesets/vln/test_dataset_readers.py": "R2R, R4R, RxR, RxR-CE, REVERIE, CVDN / NDH",
    "nodesets/vln/test_navigation_metrics.py": "SPL, SR, nDTW, SDTW",
}


def replaced_terms():
    section = (DOCS / "from-agentcanvas.md").read_text().partition("\n## Glossary\n")[2]
    cells = re.findall(r"^\| (.+?) \| \S.* \|$", section, re.MULTILINE)
    return {term for cell in cells for term in cell.replace("`", "").split(", ")} - {"Term"}


def test_what_is_said_to_work_is_there():
    for holder, names in NAMES.items():
        found = pkgutil.resolve_name(f"agentcanvas_flows.{holder}")
        assert [name for name in names.split(", ") if not hasattr(found, name)] == []
    assert [file for file in SHOWN_BY if not (REPO / "tests" / file).is_file()] == []


def test_each_term_either_works_or_has_a_replacement():
    glossary = reference("seeds/glossary.txt").read_text()
    terms = set(re.findall(r"^(?:\| )?(.+?) \| ", glossary, re.MULTILINE))
    working = {term for row in (NAMES | SHOWN_BY).values() for term in row.split(", ")}
    assert working & replaced_terms() == set()
    assert working | replaced_terms() == terms


def test_the_log_names_a_childs_spawner_and_place(bench):
    case = json.loads((REPO / "tests/conformance/firelist_aggregate.json").read_text())
    graph = acf.Graph.model_validate(case["graph"])
    result = acf.run(graph, workspace=bench.workspace, out=bench.out)
    lines = (Path(result.run_dir) / "log.jsonl").read_text().splitlines()
    children = [entry for entry in map(json.loads, lines) if "::dyn" in entry["node_id"]]
    assert children
    for child in children:
        assert child["node_id"] == f"{child['parent_node_id']}::dyn{child['dynamic_index']}"
