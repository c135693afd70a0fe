"""Ground truth is followed to every action and answer that it reaches, and to no other."""

import json

import pytest

import agentcanvas_flows as acf
from tests.engine.graphs import graph, into, out
from tests.episodes.track import control, install

SECRETS = """
    from agentcanvas_flows.nodes import *

    class Goal(BaseCanvasNode):
        node_type = "secrets__goal"
        input_ports = [PortDef("trigger", "ANY", optional=True)]
        output_ports = [PortDef("value", "ANY", ground_truth=True), PortDef("pose", "POSE")]

        async def forward(self, inputs, ctx):
            return {"value": 3, "pose": None}

    class Mark(BaseCanvasNode):
        node_type = "secrets__mark"
        input_ports = [PortDef("value", "ANY"), PortDef("truth", "ANY", scoring_only=True)]
        output_ports = [PortDef("value", "ANY"), PortDef("metrics", "METRICS")]

        async def forward(self, inputs, ctx):
            return {"value": inputs["value"], "metrics": {}}

    class Peek(BaseCanvasNode):
        node_type = "secrets__peek"
        input_ports = [PortDef("value", "ANY")]
        output_ports = [PortDef("value", "ANY")]

        async def forward(self, inputs, ctx):
            panel = get_env_panels()["track"]
            episode = (await panel.on_load())["current_episode"]
            eval(self.config["code"])
            return {"value": 1}

    class Secrets(BaseNodeSet):
        name = "secrets"

        def get_tools(self):
            return [Goal(), Mark(), Peek()]
"""
GOAL = {"goal": ("secrets__goal", {})}
MARK = {"mark": ("secrets__mark", {})}


@pytest.fixture
def bench(bench):
    install(bench).write("nodesets/secrets.py", SECRETS)
    track = bench.workspace / "nodesets/track.py"
    track.write_text(track.read_text().replace("str(self.index)}", 'str(self.index), "goal": 3}'))
    return bench


def paths(bench, built):
    report = bench.validate(built)
    assert report.ok, report.errors
    return [" ".join(way.path) for way in report.privileged]


def test_only_the_bundled_oracles_are_privileged(bench):
    listed = bench.json("validate", "--all", exits=2)["graphs"]
    privileged = {found["name"] for found in listed if found["privileged"]}
    paths = {"habitat_shortest_path", "mp3d_shortest_path", "objnav_shortest_path"}
    assert privileged == paths | {"babyai_bot", "metaworld_expert", "objnav_frontier"}


def test_the_true_answer_is_caught_where_it_reaches_a_prompt(bench):
    demo = acf.load_graph("explore_eqa_demo")
    demo.connect("iter_in.init_answer_gt", "ask_answer.question")
    targets = {way.target for way in bench.validate(demo).privileged}
    assert "evaluate.pred_letter" in targets


@pytest.mark.parametrize(
    "more, wires, path",
    [
        ({}, "goal > agent.hint", "goal.value agent.hint agent.action step.action"),
        ({}, "goal.default > agent.hint", "goal.value agent.hint agent.action step.action"),
        ({}, "goal > loop_out.stop", "goal.value loop_out.stop"),
        ({"said": out("answer")}, "goal > said", "goal.value said.value"),
        (MARK, "goal > mark, goal > mark.truth", "goal.value mark.value"),
        (
            {},
            "goal > loop_out.info, loop_in.iterout_info > agent.hint",
            "goal.value loop_out.info loop_in.iterout_info agent.hint agent.action step.action",
        ),
        (
            {"box": (graph({"i": into("i"), "n": "inc", "o": out("o")}, "i > n, n > o"), {})},
            "goal > box.i, box.o > step.action",
            "goal.value box__n.value step.action",
        ),
        (
            {"peek": ("track__evaluate", {})},
            "loop_in.step > peek.trigger, peek.metrics > agent.hint",
            "peek.metrics agent.hint agent.action step.action",
        ),
    ],
)
def test_a_way_to_a_decision_is_found(bench, more, wires, path):
    assert paths(bench, control(GOAL | more, wires)) == [path]


@pytest.mark.parametrize(
    "more, wires",
    [
        ({}, "goal.pose > agent.hint"),
        ({}, "goal > loop_out.info, goal > loop_in.other"),
        ({}, "goal > reset.trigger"),
        ({"kept": out("truth"), "show": ("textViewer", {})}, "goal > kept, goal > show.text"),
        (MARK, "goal > mark.truth, reset.instruction > mark, mark > agent.hint"),
    ],
)
def test_ground_truth_that_decides_nothing_is_no_privilege(bench, more, wires):
    assert paths(bench, control(GOAL | more, wires)) == []


@pytest.mark.parametrize("when, found", [("goal.pose", True), ("loop_out.final_stop", False)])
def test_a_container_carries_it_but_not_back_into_a_finished_loop(bench, when, found):
    wires = f"{when} > late.trigger, late > keep"
    built = control(GOAL | {"late": GOAL["goal"], "keep": "{}"}, wires).to_dict()
    built["containers"] = [{"id": "notes", "states": {"x": {}}}]
    built["access_grants"] = [
        {"id": name, "node_id": name, "container_id": "notes"} for name in ("keep", "agent")
    ]
    expected = ["late.value keep.value container notes agent.action step.action"]
    assert paths(bench, acf.Graph(**built)) == expected * found


def peeking(code):
    wires = "loop_in.step > peek, peek > step.action"
    return control({"peek": ("secrets__peek", {"code": code})}, wires, cut="step.action")


@pytest.mark.parametrize(
    "code, read",
    [
        ("episode['goal']", "goal"),
        ("episode.copy().get('goal')", "goal"),
        ("dict(episode)", "goal"),
        ("f'{episode}'", "goal"),
        ("__import__('json').dumps(episode)", "goal"),
        ("panel.nodeset", "nodeset"),
        ("episode['episode_id'], episode.get('absent'), list(episode), panel.fields", None),
    ],
)
def test_what_a_node_reads_through_the_panel_is_noticed(bench, code, read):
    result = bench.run(peeking(code))
    assert result.status == "done", result.errors
    expected = [[f"'{read}' of the env's panel", "peek.value", "step.action"]] if read else []
    assert [way.path for way in result.privileged] == expected


def test_validate_warns_of_a_node_that_may_read_the_panel(bench):
    (warning,) = bench.validate(peeking("0")).warnings
    assert "Ground truth may reach step.action" in warning


def test_a_fire_list_hides_neither_an_oracle_nor_a_step(bench):
    def fires(*children):
        specs = ", ".join(f"FireSpec({kind!r}, {{'action': 1}})" for kind in children)
        return f"FireList([{specs}], {{'value': 1}}, {{'kind': 'merge_all'}})"

    asks = control({"x": fires("secrets__goal")}, "loop_in.step > x, x > agent.hint")
    assert [way.source for way in bench.run(asks).privileged] == ["secrets__goal in a fire list"]
    acts = control(GOAL | {"x": fires("track__step")}, "goal > x")
    assert [way.path for way in bench.run(acts).privileged] == [["goal.value", "x.value"]]


def test_every_view_of_a_run_says_so(bench):
    fair = bench.evaluate("control")
    run = bench.evaluate(bench.write("graphs/peeking.json", peeking("episode['goal']")))
    assert (fair.privileged, fair.audited) == ([], True)
    assert (run.status, len(run.privileged)) == ("completed", 1)
    way = "peek.value -> step.action"
    for command in (["show", run.run_id], ["runs"], ["compare", fair.run_id, run.run_id]):
        done = bench.command(*command)
        assert "privileged" in done.stdout and way in done.stdout + done.stderr, command
    for kind in ("csv", "markdown", "latex"):
        text = bench.command("export", run.run_id, "--format", kind, "--to", "-").stdout
        assert "privileged" in text and way in text.replace("\\>", ">"), kind
    exported = json.loads(
        bench.command("export", run.run_id, "--format", "json", "--to", "-").stdout
    )
    listed = bench.json("runs")["runs"][0]
    assert exported["runs"][0]["privileged"] == listed["privileged"] == run.to_dict()["privileged"]


def test_compare_says_what_only_one_agent_perceives(bench):
    plain = acf.load_graph("habitat_random").add("mix", "probe__trace").graph
    plain.connect("agent.action", "mix.value").connect("mix.value", "loop_out.stop")
    with_pose = plain.model_copy(deep=True).add("eye", "env_habitat__observe").graph
    with_pose.connect("loop_in.step", "eye.trigger").connect("eye.pose", "mix.value")
    a, b = (
        bench.evaluate(bench.write(f"graphs/{n}.json", built), episode_count=1).run_id
        for n, built in enumerate((plain, with_pose))
    )
    printed = bench.command("compare", a, b).stdout
    assert "B also reads the true pose (env_habitat__observe.pose)." in printed
    assert "A also reads" not in printed
