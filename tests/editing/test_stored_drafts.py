"""Drafts on disk. Each `OpenGraphs` stands for a dashboard's process."""

import json
import math

import pytest

from agentcanvas_flows.editing.saving import ConflictError
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.workspace import Workspace
from dashboards.graph import open_graphs
from dashboards.graph.open_graphs import OpenGraphs, Source

BUNDLED = "explore_eqa_demo"


@pytest.fixture
def file(bench, monkeypatch):
    monkeypatch.setattr(open_graphs, "root", lambda: bench.workspace)
    monkeypatch.setattr(open_graphs, "workspace", lambda: Workspace(bench.workspace))
    return bench.write("graphs/in/g.json", '{"nodes": [],   "description": "é"}')


def opened(graphs, name="in/g"):
    return graphs.open(Source(graph=name))


def edited(graphs=None, name="in/g", **keys):
    graphs = graphs or OpenGraphs()
    graph = opened(graphs, name)
    with graph.draft.editing() as data:
        data.update(keys or {"description": "mine"})
    graphs.keep(graph.name)
    return graphs


def save(graphs, name="in/g", to="", kind="graph"):
    graph = opened(graphs, name)
    path = graphs.save(graph, to, kind, ())
    graphs.keep(graph.name)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_draft_comes_back_and_saves_in_its_files_style(file, encoding):
    text = file.read_text()
    file.write_text(text, encoding)
    revision = opened(edited()).draft.revision
    later = OpenGraphs()
    assert (later.unsaved(), opened(later, "g").draft.revision) == (["in/g"], revision)
    save(later)
    assert file.read_text(encoding) == text.replace("é", "mine")
    assert OpenGraphs().unsaved() == []


def test_odd_values_come_back_and_undo_leads_to_the_file(file):
    odd = {"odd": [math.inf, 1.0, True, "\ud800", 2**70]}
    edited(**odd)
    draft = opened(later := OpenGraphs()).draft
    assert repr(draft.data["odd"]) == repr(odd["odd"])
    draft.undo()
    later.keep("in/g")
    assert (draft.changed, later.unsaved()) == (False, [])


def test_a_file_that_changed_meanwhile_is_not_overwritten(file):
    edited()
    file.write_text('{"nodes": [], "description": "theirs"}')
    draft = opened(later := OpenGraphs()).draft
    assert (draft.outdated, draft.graph.description) == (True, "mine")
    with pytest.raises(ConflictError, match="has changed"):
        save(later)
    file.write_text(json.dumps(draft.data))
    assert not opened(last := OpenGraphs()).draft.changed and last.unsaved() == []


def test_a_file_that_vanished_is_saved_again(file):
    edited()
    file.unlink()
    assert "in/g" in (later := OpenGraphs()).names()
    assert save(later) == file and "mine" in file.read_text()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"nodes": []', '"nodes": 3'),
        lambda text: text.replace("graphs/in", "../in"),
    ],
)
def test_an_unreadable_draft_is_set_aside_and_the_file_opens(file, bench, damage):
    edited()
    stored = bench.workspace / ".drafts/in/g.json"
    stored.write_text(damaged := damage(stored.read_text()))
    graph = opened(later := OpenGraphs())
    (aside,) = stored.parent.iterdir()
    assert graph.draft.graph.description == "é" and aside.read_text() == damaged
    assert str(aside) in later.warning(graph)


def test_two_dashboards_share_a_draft_and_neither_overwrites_the_other(file):
    first, second = edited(), OpenGraphs()
    behind = opened(first).draft
    edited(second, name="g", step_budget=3)
    with behind.editing() as data:
        data["step_budget"] = 4
    with pytest.raises(ConflictError, match="Another dashboard"):
        first.keep("in/g")
    assert opened(first).draft.data == {"nodes": [], "description": "mine", "step_budget": 3}
    save(second)
    assert first.unsaved() == [] and not opened(first).draft.changed


def test_a_draft_that_cannot_be_written_stays_in_memory_and_says_so(file, bench):
    bench.write(".drafts", "in the way")
    graph = opened(graphs := edited())
    assert graph.draft.changed and "cannot be written" in graphs.warning(graph)
    save(graphs)
    assert not graphs.warning(graph)


def test_save_as_leaves_the_graph_that_another_tab_shows(file):
    revision = opened(graphs := edited()).draft.revision
    copy = save(graphs, to="copy")
    edited(graphs, "copy", description="later")
    draft = opened(graphs).draft
    assert (draft.revision, draft.path, draft.graph.description) == (revision, file, "mine")
    assert "mine" in copy.read_text() and "é" in file.read_text()


def test_only_saving_a_bundled_graph_itself_takes_its_name(file, bench):
    graphs = edited(name=BUNDLED)
    for name, kind in ((BUNDLED, "graph"), (f" x/{BUNDLED}.json", "graph"), (BUNDLED, "node")):
        with pytest.raises(InputError, match="would hide the bundled"):
            save(graphs, to=name, kind=kind)
    with pytest.raises(InputError, match="would hide the bundled"):
        graphs.create(f"x/{BUNDLED}", "")
    assert opened(later := OpenGraphs(), BUNDLED).is_bundled
    assert save(later, BUNDLED).is_relative_to(bench.workspace) and later.unsaved() == []
