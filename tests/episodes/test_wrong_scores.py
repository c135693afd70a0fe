"""Graphs that once gave a wrong score without a word, under every command that plays one."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import agentcanvas_flows as acf
from tests.api.playing import play
from tests.episodes.track import control, install

# Name: (steps, success or None for a failure, the words that its warning or error must hold).
TABLE = {
    "control": (3, 1, ()),
    "agent_claims_success": (8, None, ("'agent'", "'evaluate'", "gave 1", "gave 0")),
    "two_stops": (3, 1, ()),
    "past_the_horizon": (5, 0, ("loop was ended", "'truncated'", "loop_out.stop")),
    "metric_as_array": (3, 1, ()),
    "crashing_hook": (3, None, ("status 1", "No module named 'absent_library'")),
    "acts_twice": (2, 1, ("fired twice", "left out", "'agent'", "'text', 'hint'")),
    "notes_error": (3, None, ("'agent'", "the caption file is missing")),
    "logs_error": (3, None, ("'agent'", "The detector did not load")),
}


@pytest.fixture
def bench(bench):
    return install(bench)


def seen(record, steps, errors):
    metrics = None if errors else record.metrics["success"]
    return steps, metrics, "\n".join([*errors, *record.warnings]), record.node_errors


def under_run(bench, api, name, **options):
    result = bench.run(name, **options)
    return seen(result, result.steps, result.errors)


def under_eval(bench, api, name, **options):
    (result,) = bench.evaluate(name, episode_count=1, **options).episodes
    return seen(result, result.step_count, [result.error] if result.error else [])


def in_live_play(bench, api, name, **options):
    state = play(api, graph_name=name, step_delay_ms=0, **options)
    result = SimpleNamespace(**json.loads((Path(state["run_dir"]) / "result.json").read_text()))
    assert state["warnings"] == result.warnings
    return seen(result, result.steps, result.errors)


@pytest.mark.parametrize("command", [under_run, under_eval, in_live_play])
def test_each_graph_gives_the_right_result(bench, api, command):
    for name, (steps, success, words) in TABLE.items():
        took, score, said, node_errors = command(bench, api, name)
        assert (took, score) == (steps, success), name
        assert [word for word in words if word not in said] == [], (name, said)
        assert bool(said) == bool(words), (name, said)
        assert node_errors == [], name


@pytest.mark.parametrize("command", [under_run, under_eval, in_live_play])
def test_allowed_errors_give_a_score_and_a_warning(bench, api, command):
    for name in ("crashing_hook", "notes_error", "logs_error"):
        took, score, said, node_errors = command(bench, api, name, allow_node_errors=True)
        assert (took, score) == (3, 1), name
        assert all(word in said for word in TABLE[name][2]), (name, said)
        assert bool(node_errors) == name.endswith("_error"), name


def test_the_users_budget_wins_over_a_loops_own_and_is_what_is_recorded(bench):
    assert bench.run("own_budget").step_budget == 8
    result = bench.run("own_budget", step_budget=1)
    assert (result.steps, result.step_budget, result.warnings) == (1, 1, [])
    summary = bench.evaluate("own_budget", step_budget=1, episode_count=1)
    assert (summary.episodes[0].step_count, summary.episodes[0].step_budget) == (1, 1)
    label = acf.compare(summary.run_dir, summary.run_dir).a.label
    assert label == "own_budget (step budget 1)"


def test_a_cycle_that_nothing_enters_is_refused(bench):
    (error,) = bench.validate("never_starts").errors
    assert "a.value -> reset.trigger" in error and "reset.instruction -> a.value" in error


def test_a_dead_cycle_refuses_only_a_graph_that_needs_it(bench):
    pair = {"a": "inputs", "b": "inputs"}
    aside = bench.validate(control(pair, "a > b, b > a"))
    assert aside.ok and "Nothing can enter" in aside.warnings[0]
    in_body = control(pair, "a > b, b > a, b > step.action", cut="step.action")
    assert "'loop_out' never fires" in bench.validate(in_body).errors[0]
    entered = bench.validate(control(pair, "a > b, b > a, reset.instruction > a"))
    assert entered.ok and not entered.warnings


def test_a_true_stop_stands_whichever_wire_is_last(bench):
    never = {"no": "{'value': False}"}
    assert bench.run(control(never, "step.info > no, no > loop_out.stop")).steps == 3


def scored(bench, code):
    wires = "evaluate.metrics > own, own > metrics"
    return bench.run(control({"own": code}, wires, cut="metrics.value"))


@pytest.mark.parametrize("value", ["[1]", "np.ones((1, 1))", "np.True_", "'1.0'", "'True'"])
def test_a_rate_that_is_one_number_in_another_form_counts(bench, value):
    result = scored(bench, f"{{'value': {{'success': {value}}}}}")
    assert (result.metrics, result.warnings, result.scored_by) == ({"success": 1}, [], ["own"])


@pytest.mark.parametrize("value", ["[1, 0]", "np.ones(2)", "None", "'yes'", "{}"])
def test_a_value_that_is_no_number_fails_a_rate_and_is_named_otherwise(bench, value):
    result = scored(bench, f"{{'value': {{'spl': {value}, 'place': 3}}}}")
    assert result.status == "error" and "'spl'" in result.errors[0]
    result = scored(bench, f"{{'value': {{'path': {value}, 'place': 3}}}}")
    assert result.status == "done" and "'path'" in result.warnings[0]


def test_a_graph_cannot_replace_a_metric_of_the_env(bench):
    result = scored(bench, "{'value': value.update(success=0.5) or value}")
    assert (result.status, result.metrics) == ("error", {"place": 3})
    assert (
        "0.5 for the metric 'success', where the env's node 'evaluate' gave 1" in result.errors[0]
    )
    assert scored(bench, "{'value': {'success': 0.9996}}").metrics == {"success": 1}


def test_a_hook_cannot_replace_a_metric_of_the_env(bench):
    graph, answer = control(), {"action": "modify", "modified_data": {"metrics": {"place": 9}}}
    hook = {"event": "PostNodeExecute", "command": f"echo '{json.dumps(answer)}'"}
    next(node for node in graph.nodes if node.id == "evaluate").config["hooks"] = [hook]
    assert "gave 9 for the metric 'place'" in bench.run(graph).errors[0]


@pytest.mark.parametrize(
    "more, wires",
    [
        ({"own": "{'value': {'success': 0}}"}, "own > metrics"),
        ({"own": "{'value': 0}", "out": ("graphOut", {"portName": "success"})}, "own > out"),
        ({"own": "{'done': True, 'metrics': '{\"success\": 0}'}"}, ""),
    ],
)
def test_two_values_that_both_reach_the_score_fail_the_episode(bench, more, wires):
    result = bench.run(control(more, f"loop_out.final_stop > own, {wires}"))
    assert result.status == "error" and "success" not in result.metrics
    assert all(word in result.errors[0] for word in ("'own'", "'evaluate'", "gave 0", "gave 1"))


def test_values_that_agree_or_differ_in_name_are_all_kept(bench):
    own = {"own": "{'value': {'success': np.float32(1), 'turns': 2}}"}
    result = bench.run(control(own, "loop_out.final_stop > own, own > metrics"))
    assert (result.status, result.metrics) == ("done", {"success": 1, "place": 3, "turns": 2})


@pytest.mark.parametrize(
    "command, said",
    [
        ("sh -c 'kill -9 $$'", "killed by signal 9"),
        ("""echo '{"action": "blokc"}'""", "cannot be used"),
        ("absent-program", "did not start"),
    ],
)
@pytest.mark.parametrize("event", ["GraphStart", "PostNodeExecute", "GraphComplete"])
def test_a_hook_that_fails_in_any_way_fails_the_episode(bench, command, said, event):
    graph = control().to_dict() | {"hooks": [{"event": event, "command": command}]}
    result = bench.run(bench.write("graphs/hooked.json", graph))
    assert result.status == "error" and said in result.errors[0] and command in result.errors[0]
