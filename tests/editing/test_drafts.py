import difflib
import json
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentcanvas_flows.editing.draft import Draft
from agentcanvas_flows.editing.level import find_node
from agentcanvas_flows.editing.saving import ConflictError, OutOfBoundsError, rewritten
from agentcanvas_flows.errors import InputError
from tests.editing.desk import Desk
from tests.engine.graphs import const, counting_composite, graph, out
from tests.graph.saved_graphs import saved_files

ODD = {
    "future": {"kept": [1, 1.0, True]},
    "maxIterations": 7,
    "nodes": [{"id": "a", "type": "note", "colour": "red", "config": {"n": "5", "x": None}}],
}


def test_saving_changes_only_what_was_edited(bench):
    path = bench.write("graphs/odd.json", ODD)
    draft = Draft.open(path)
    Desk(bench, draft).do("setting", node="a", key="markdown", value="Grüße")
    assert draft.changed
    draft.save(bench.workspace, "odd")
    node = ODD["nodes"][0] | {"config": {"n": "5", "x": None, "markdown": "Grüße"}}
    assert repr(json.loads(path.read_bytes())) == repr(ODD | {"nodes": [node]})
    assert not draft.changed
    draft.undo()
    assert draft.data == ODD and draft.changed
    draft.redo()
    assert not draft.changed and not draft.can_redo


def test_moving_a_node_of_any_saved_graph_changes_only_its_position_in_the_file(bench):
    desk = Desk(bench, graph({}, ""))
    for file in saved_files().values():
        copy = bench.workspace / "graphs" / "copy.json"
        shutil.copyfile(file, copy)
        desk.draft = Draft.open(copy)
        moved = desk.view().cards[0].id
        desk.do("move", nodes={moved: {"x": 77771, "y": 77772}})
        desk.draft.save(bench.workspace, "copy")
        expected = json.loads(file.read_bytes())
        next(n for n in expected["nodes"] if n["id"] == moved)["position"] = {
            "x": 77771,
            "y": 77772,
        }
        assert repr(json.loads(copy.read_bytes())) == repr(expected), file
        lines = (path.read_bytes().decode().splitlines(True) for path in (file, copy))
        changes = list(difflib.unified_diff(*lines, n=0))[2:]
        assert len(changes) <= 5 and all(re.search(r'^@@|"[xy]"', line) for line in changes), file


def test_a_file_that_changed_meanwhile_is_not_overwritten(bench):
    path = bench.write("graphs/odd.json", ODD)
    draft = Draft.open(path)
    path.write_text('{"name": "theirs"}')
    assert draft.outdated
    with pytest.raises(ConflictError, match="has changed"):
        draft.save(bench.workspace, "odd")
    assert path.read_text() == '{"name": "theirs"}'
    draft.revert()
    assert (draft.graph.name, draft.changed, draft.outdated) == ("theirs", False, False)
    draft.undo()
    assert draft.data == ODD


@pytest.mark.parametrize(
    "name, kind",
    [("other", "graph"), ("OTHER", "graph"), ("sub/other", "graph"), ("other", "node")],
)
def test_another_graph_is_neither_overwritten_nor_hidden(bench, name, kind):
    other = bench.write("graphs/other.json", "{}")
    with pytest.raises(ConflictError):
        Draft(ODD).save(bench.workspace, name, kind)
    assert other.read_text() == "{}"


@pytest.mark.parametrize(
    "name", ["", "../up", "a/../../up", "/root", ".hidden", "a\\b", "a\0", "x" * 300]
)
def test_a_name_that_is_no_plain_path_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot name a graph"):
        Draft(ODD).save(tmp_path / "workspace", name)
    assert not list(tmp_path.rglob("*.json"))


def test_a_link_does_not_lead_a_save_out_of_the_workspace(bench, tmp_path_factory):
    (bench.workspace / "graphs" / "away").symlink_to(tmp_path_factory.mktemp("away"))
    with pytest.raises(OutOfBoundsError):
        Draft(ODD).save(bench.workspace, "away/graph")


@pytest.mark.glossary("kind (GraphDefinition)", "Graph Node")
def test_a_graph_saved_as_a_graph_node_can_be_inserted_wired_and_run(bench):
    file = Draft(counting_composite(3).to_dict()).save(bench.workspace, "count", "node")
    assert file.parent.name == "graph_nodes" and Draft.open(file).graph.kind == "node"
    desk = Desk(bench, graph({"start": const(10), "total": out("total")}, ""))
    desk.add("count", "graph_node", source=("start", "value"))
    desk.connect("count.y", "total")
    desk.do("setting", ("count",), node="l_in", key="step_budget", value=5)
    assert bench.run(desk.draft.save(bench.workspace, "outer")).outputs["total"] == 15
    assert find_node(desk.graph, "count__l_in") == ("count", "l_in")


LEAVES = (
    st.none()
    | st.booleans()
    | st.integers(0, 2)
    | st.just(1.0)
    | st.text('a"ü,]\ud800', max_size=2)
)
DATA = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["id", "b", "c"]), inner)
    ),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    DATA, DATA, st.sampled_from([None, 2, "\t"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_any_change_to_any_json_is_written_faithfully(old, new, indent, encoding):
    original = (
        json.dumps({"a": old, "z": [old]}, indent=indent).replace("\n", "\r\n").encode(encoding)
    )
    written = rewritten(original, {"a": new, "z": [old, new]})
    assert repr(json.loads(written)) == repr({"a": new, "z": [old, new]})
    assert json.detect_encoding(written) == encoding
    assert "\n" not in written.decode(encoding).replace("\r\n", "")


def test_the_text_of_what_did_not_change_is_kept():
    text = '{\n\t"nodes" : [\n\t\t{"id":"a", "n": 1e3},\n\n\t\t{"id": "b", "n": 1.50}\n\t]\n}'
    data = json.loads(text)
    data["nodes"][1]["position"] = {"x": 1}
    assert rewritten(text.encode(), data).decode() == text.replace(
        "1.50", '1.50, "position": {"x": 1}'
    )
