import json
import random
from contextlib import suppress

import pytest

from agentcanvas_flows.editing import palette, selections
from agentcanvas_flows.editing.draft import Draft
from agentcanvas_flows.editing.level import read_level
from agentcanvas_flows.editing.starters import envs_with_loops, ready_loop
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.workspace import Workspace
from tests.editing.desk import Desk
from tests.engine.graphs import const, container, counting, graph, loop, out

TEXT, IMAGE = (("nullSource", {"wire_type": name}) for name in ("TEXT", "IMAGE"))


def counter():
    nodes = {"a": const(10), **loop("l", 3), "inc": "inc", "last": "inc", "y": out("y")}
    return graph(nodes, f"a > l_in.init_x, {counting('l')} l_out.final_x > last, last > y")


@pytest.mark.parametrize(
    "source, target, why",
    [
        ("image.value", "view.text", "IMAGE cannot feed TEXT"),
        ("image.value", "view", "no free input that fits IMAGE"),
        ("text.value", "view.text", "already"),
        ("inc.value", "inc.value", "cannot feed itself"),
        ("text.value", "l_in.iterout_x", "no input 'iterout_x'"),
        ("gone.value", "view.text", "no node 'gone'"),
    ],
)
def test_a_refused_wire_says_why_and_changes_nothing(bench, source, target, why):
    nodes = {"text": TEXT, "image": IMAGE, "view": "textViewer", "inc": "inc", **loop("l")}
    desk = Desk(bench, graph(nodes, "text > view.text"))
    before = desk.draft.revision
    with pytest.raises(InputError, match=why):
        desk.connect(source, target)
    assert (desk.draft.revision, desk.draft.can_undo, len(desk.wires())) == (before, False, 1)


def test_wiring_into_a_loop_makes_its_ports_and_removing_one_end_removes_both(bench):
    desk = Desk(bench, graph({"a": const(10), "inc": "inc", "y": out("y")}, "", step_budget=3))
    assert desk.add("Loop", "loop", source=("a", "value")) == ["loop_in", "loop_out"]
    desk.connect("loop_in.init_a", "inc")
    desk.connect("inc.value", "loop_out")
    desk.connect("loop_out.final_inc", "y")
    assert desk.config("loop_in")["initPorts"] == [
        {"name": "a", "wire_type": "ANY", "persist": True}
    ]
    result = bench.run(desk.graph)
    assert (result.outputs, result.steps) == ({"y": 11}, 3)
    desk.do("remove", nodes=["loop_out"])
    assert [node.id for node in desk.graph.nodes] == ["a", "inc", "y"] and not desk.wires()


def test_a_new_input_of_a_model_call_keeps_the_usual_ones(bench):
    whole = graph({"a": TEXT, "goal": TEXT}, "").add("ask", "llmCall")
    desk = Desk(bench, whole.connect("a.value", "ask.prompt"))
    usual = desk.card("ask").inputs
    desk.connect("goal.value", "ask")
    assert desk.card("ask").inputs[:-1] == usual and desk.wires()[-1] == "goal.value > ask.goal"
    assert not desk.view().faults
    desk.do("undo")
    desk.do("setting", node="ask", key="ports", value=[{"name": "port_1"}])
    assert desk.card("ask").inputs[:-1] == usual


@pytest.mark.parametrize(
    "name, why", [("y", "a port 'y' already"), ("stop", "already"), (" ", "a name")]
)
def test_a_port_cannot_take_a_name_that_is_in_use(bench, name, why):
    nodes = {"a": const(1), **loop("l", ports=("x", "y"))}
    desk = Desk(bench, graph(nodes, "a > l_out.x, a > l_in.iterout_x"))
    with pytest.raises(InputError, match=why):
        desk.do("setting", node="l_out", key="ports", value=[{"name": name}, {"name": "y"}])
    desk.do("setting", node="l_out", key="ports", value=[{"name": "z"}, {"name": "y"}])
    assert desk.wires() == ["a.value > l_out.z", "a.value > l_in.iterout_z"]


def test_outer_wires_follow_a_renamed_port_of_a_composite(bench):
    desk = Desk(bench, counter())
    desk.do("group", nodes=["last"])
    desk.do("setting", ("group",), node="last_out", key="portName", value="sum")
    desk.do("config", ("group",), node="x_in", text='{"portName": "start"}')
    assert desk.wires()[-2:] == ["l_out.final_x > group.start", "group.sum > y.value"]
    assert bench.run(desk.graph).outputs == {"y": 14}
    (other,) = desk.do("add", ("group",), item={"kind": "node", "name": "graphOut"})
    with pytest.raises(InputError, match="Another graphOut of 'group' is named 'sum'"):
        desk.do("setting", ("group",), node=other, key="portName", value="sum")


def test_pasting_adds_the_states_that_a_container_of_that_id_lacks(bench):
    def holding(**states):
        return graph({"a": const(1)}, "", **container("memory", "a", **states))

    desk = Desk(bench, holding(own={}, both={"type": "lastWrite"}))
    text = selections.copied(holding(both={}, new={"type": "counter"}).to_dict(), ["a"], {})
    desk.do("paste", text=text, at={})
    assert [(s.name, s.type) for s in desk.view().containers[0].states] == [
        ("own", "lastWrite"),
        ("both", "lastWrite"),
        ("new", "counter"),
    ]
    with pytest.raises(InputError, match="a state 'new' that differs"):
        desk.do("paste", text=text.replace("counter", "accumulator"), at={})


def test_a_node_of_unknown_type_keeps_its_ports_without_their_wires(bench):
    whole = graph({"a": const(1), "odd": "absent__verb", "y": out("y")}, "a > odd.x, odd.z > y")
    desk = Desk(bench, whole)
    ports = desk.card("odd").inputs, desk.card("odd").outputs
    desk.do("remove", wires=[wire.key for wire in desk.view().wires])
    desk = Desk(bench, Draft.open(desk.draft.save(desk.root, "odd")))
    assert (desk.card("odd").inputs, desk.card("odd").outputs) == ports
    desk.connect("a.value", "odd.x")
    desk.connect("odd.z", "y.value")
    assert desk.draft.data["nodes"] == whole.to_dict()["nodes"]


def test_wires_follow_a_port_that_is_renamed_and_go_with_one_that_is_removed(bench):
    desk = Desk(bench, counter())
    desk.do("setting", node="l_out", key="ports", value=[{"name": "total"}])
    assert "l_in.iterout_total > inc.value" in desk.wires()
    assert bench.run(desk.graph).outputs == {"y": 14}
    desk.do("setting", node="l_in", key="initPorts", value=[])
    assert not [wire for wire in desk.wires() if "init_x" in wire] and len(desk.wires()) == 4


def test_a_wire_is_named_by_its_id_and_its_ends_since_ids_repeat(bench):
    whole = graph({"a": const(1), "b": "inc", "c": "inc"}, "a > b, a > c, a > gone")
    for edge in whole.edges:
        edge.id = "same"
    desk = Desk(bench, whole)
    doomed = [desk.view().wires[0].key, *desk.view().loose_wires]
    desk.do("remove", wires=doomed)
    with pytest.raises(InputError, match="no longer there"):
        desk.do("remove", wires=doomed)
    assert desk.wires() == ["a.value > c.value"]


def test_removing_a_node_removes_its_wires_and_grants(bench):
    nodes = {"a": const(1), "b": "inc", "c": "inc"}
    desk = Desk(bench, graph(nodes, "a > b, a > c", **container("memory", "b", "c")))
    desk.do("remove", nodes=["b"])
    assert desk.wires() == ["a.value > c.value"]
    assert [grant.node_id for grant in desk.graph.access_grants] == ["c"]


def test_a_container_is_made_and_granted(bench):
    keys = {"container": "notes", "state": "seen", "name": "seen", "key": "seen"}
    nodes = {"a": const(5), "w": ("state_write", keys), "r": ("state_read", keys), "y": out("y")}
    desk = Desk(bench, graph(nodes, "a > w, w > r.trigger, r > y"))
    desk.add("Container", "container")
    desk.do("state", container="memory", state="state", key="add")
    for key, value in (("type", "accumulator"), ("name", "seen")):
        desk.do("state", container="memory", state="state", key=key, value=value)
    for node in "wr":
        desk.do("grant", node=node, container="memory")
    desk.do("container", container="memory", key="id", value="notes")
    assert bench.run(desk.graph).outputs == {"y": [5]}
    desk.do("remove", containers=["notes"])
    assert not desk.graph.containers and not desk.graph.access_grants


def test_a_pasted_loop_is_paired_with_itself_and_keeps_its_shape(bench):
    desk = Desk(bench, counter())
    before = desk.view().positions
    text = selections.copied(desk.draft.data, ["l_in", "inc"], before)
    assert desk.do("paste", text=text, at={"x": 0, "y": 900}) == ["l_in_2", "l_out_2", "inc_2"]
    assert desk.config("l_out_2")["pairedWith"] == "l_in_2"
    assert "inc_2.value > l_out_2.x" in desk.wires()
    after = desk.view().positions
    assert after["inc_2"].x - after["l_in_2"].x == before["inc"].x - before["l_in"].x
    assert {name: after[name] for name in before} == before
    assert len({edge.id for edge in desk.graph.edges}) == len(desk.graph.edges)


@pytest.mark.parametrize("chosen", [["inc"], ["a"], ["last"], ["a", "l_in", "l_out", "inc"]])
def test_a_graph_gives_the_same_after_grouping(bench, chosen):
    desk = Desk(bench, counter())
    assert desk.do("group", nodes=chosen) == ["group"]
    assert set(chosen) < {card.id for card in desk.view("group").cards}
    assert bench.run(desk.graph).outputs == {"y": 14}


@pytest.mark.parametrize(
    "chosen, why",
    [(["l_in"], "Select 'l_out'"), (["y"], "port of this graph"), (["a"], "Select 'last'")],
)
def test_a_group_that_would_change_the_graph_is_refused(bench, chosen, why):
    desk = Desk(bench, Draft(counter().to_dict() | container("memory", "a", "last")))
    with pytest.raises(InputError, match=why):
        desk.do("group", nodes=chosen)


def test_a_hook_follows_its_node_through_renaming_and_grouping(bench):
    hooks = [{"event": "PostNodeExecute", "command": "true", "match_node_id": "last"}]
    desk = Desk(bench, Draft(counter().to_dict() | {"hooks": hooks}))
    desk.do("rename", node="last", new_id="final")
    desk.do("rename", node="l_in", new_id="start")
    desk.do("group", nodes=["final"])
    desk.do("rename", node="group", new_id="box")
    assert desk.graph.hooks[0].match_node_id == "box__final"
    assert bench.run(desk.graph).outputs == {"y": 14}
    with pytest.raises(InputError, match="Another node"):
        desk.do("rename", node="a", new_id="inc")


def test_config_text_keeps_numbers_exact_and_an_edit_that_changes_nothing_is_no_step(bench):
    desk = Desk(bench, graph({"a": const(1)}, ""))
    desk.do("label", node="a", label="")
    desk.do("config", node="a", text=desk.card("a").config_text)
    desk.do("setting", node="a", key="absent", value=None)
    assert not desk.draft.can_undo
    desk.do("config", node="a", text='{"value": [1.0, 18446744073709551617]}')
    assert json.dumps(desk.config("a")) == '{"value": [1.0, 18446744073709551617]}'
    for kind, fields in (
        ("config", {"node": "a", "text": "[1]"}),
        ("graph", {"key": "step_budget", "value": 1.5}),
    ):
        with pytest.raises(InputError, match=r"JSON object|step_budget"):
            desk.do(kind, **fields)


def test_the_nodes_that_are_offered_fit_and_the_graphs_own_come_first(bench):
    desk = Desk(bench, graph({"look": "my_env__observe_egocentric"}, ""))
    level = read_level(desk.graph, desk.catalog)
    offered = [
        i.name for i in palette.offers(level, ("look", "rgb"), True, desk.catalog, desk.root)
    ]
    assert "imageViewer" in offered[:3] and "textViewer" not in offered
    for name in offered[:12]:
        desk.add(name, "loop" if name == "Loop" else "node", source=("look", "rgb"))
    assert len(desk.wires()) == 12 and not any(wire.faulty for wire in desk.view().wires)


def test_a_ready_loop_lacks_only_its_agent(bench):
    catalog = Workspace(bench.workspace).catalog
    assert {"my_env", "env_hmeqa", "env_habitat", "env_mp3d"} <= set(envs_with_loops(catalog))
    for env in envs_with_loops(catalog):
        desk = Desk(bench, Draft(ready_loop("new", env, catalog, bench.workspace)))
        faults = [fault for fault in desk.view().faults if fault.severity != "warning"]
        if env == "env_gym":
            assert "set `id`" in faults.pop(0).message
        assert "wire its required input" in faults[0].message, env
        # An env that scores an answer has nothing to score yet.
        assert {n.partition("_")[0] for f in faults for n in f.nodes} <= {
            "step",
            "evaluate",
            "metrics",
        }
    desk = Desk(bench, Draft(ready_loop("new", "my_env", catalog, bench.workspace)))
    (agent,) = desk.add("my_env__greedy_policy", target=("step", "action"))
    desk.connect("observe_egocentric.pose", agent)
    desk.connect("loop_in.init_instruction", agent)
    assert bench.run(desk.graph).metrics["success"] == 1


ODD_CONFIGS = [
    *('{"ports": 5}', '{"ports": ["a"], "initPorts": {"a": 1}}', '{"pairedWith": ["l_in"]}'),
    *('{"template": "\\ud800", "cols": NaN}', '{"hooks": [3]}', '{"wire_type": 7, "portName": []}'),
    *('{"ports": [{"name": "x", "wire_type": 3}]}', '{"markdown": "\\ud800"}', "{}"),
]
ADDED = ["llmCall", "imageViewer", "note", "graphIn", "nullSource", "my_env__evaluate"]


@pytest.mark.parametrize("seed", range(2))
def test_any_edits_are_done_or_refused_and_can_all_be_undone(bench, seed):
    desk, draw = Desk(bench, counter()), random.Random(seed)
    original = json.dumps(desk.draft.data)
    for _ in range(150):
        view = desk.view()
        json.dumps(view.model_dump(mode="json"), allow_nan=False)
        ids = [card.id for card in view.cards] or ["none"]
        node, other, some = draw.choice(ids), draw.choice(ids), draw.choices(ids, k=2)
        with suppress(InputError):
            edits = [
                ("add", {"item": {"kind": "node", "name": draw.choice(ADDED)}}),
                ("add", {"item": {"kind": "loop"}, "source": (node, "value")}),
                *[("connect", {"source": (node, None), "target": (other, None)})] * 3,
                *[("config", {"node": node, "text": draw.choice(ODD_CONFIGS)})] * 2,
                ("setting", {"node": node, "key": "ports", "value": [{"name": "z"}]}),
                ("remove", {"nodes": some}),
                ("group", {"nodes": some}),
                ("rename", {"node": node, "new_id": f"{other}__x"}),
                ("grant", {"node": node, "container": "absent"}),
                ("paste", {"text": selections.copied(desk.draft.data, some, {}), "at": {}}),
                ("arrange", {}),
            ]
            kind, fields = draw.choice(edits)
            desk.do(kind, **fields)
    assert desk.draft.can_undo
    while desk.draft.can_undo:
        desk.do("undo")
    assert json.dumps(desk.draft.data) == original
