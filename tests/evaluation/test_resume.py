"""What a resume plays, and when it refuses to mix results."""

import json
import shutil
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from tests.evaluation.quiz_bench import QUESTIONS, noted, set_up_quiz

FAILURES = {1: 1}


def incomplete_run(bench, listed=True):
    set_up_quiz(bench, failures=FAILURES, listed=listed)
    summary = bench.evaluate("quiz")
    assert (summary.status, summary.errors) == ("incomplete", 1)
    return summary


def edit_node(bench, **fields):
    graph = json.loads((bench.workspace / "graphs/quiz.json").read_text())
    graph["nodes"][0] |= fields
    bench.write("graphs/quiz.json", graph)


def edit_source(bench):
    source = (bench.workspace / "nodesets/quiz.py").read_text()
    bench.write("nodesets/quiz.py", source.replace('== "easy"', '!= "hard"'))


def test_only_missing_and_failed_episodes_are_played_and_then_nothing(bench):
    first = incomplete_run(bench)
    shutil.rmtree(Path(first.run_dir) / "episodes/ep0002")
    edit_node(bench, position={"x": 400, "y": 90}, label="Moved")
    resumed = bench.evaluate(resume=first.run_id)
    assert noted(bench, "played") == [0, 1, 2, 1, 2]
    assert (resumed.run_id, resumed.status, resumed.completed) == (first.run_id, "completed", 3)
    assert resumed.episodes[0] == first.episodes[0]
    assert not any("mixed" in warning for warning in resumed.warnings)

    again = acf.evaluate(resume=first.run_id, out=bench.out)
    assert (again.status, again.episodes) == ("completed", resumed.episodes)
    assert noted(bench, "played") == [0, 1, 2, 1, 2]


@pytest.mark.parametrize("listed", [True, False])
def test_changed_episode_content_is_refused_until_it_is_undone(listed, bench):
    run_id = incomplete_run(bench, listed).run_id
    # As if a native library read the episodes, so that only their content can tell.
    (bench.out / "eval_runs" / run_id / "inputs.jsonl").unlink()
    set_up_quiz(bench, [*QUESTIONS[:2], {"instruction": "Another?"}], FAILURES, listed)
    with pytest.raises(acf.InputError, match="this changed: the content of episode 2"):
        bench.evaluate(resume=run_id)
    set_up_quiz(bench, QUESTIONS, FAILURES, listed)
    assert bench.evaluate(resume=run_id).status == "completed"


def test_another_experiment_is_refused_and_leaves_the_run_as_it_was(bench):
    first = incomplete_run(bench)
    for name, value in {"seed": 1, "split": "test", "sample_seed": 2}.items():
        with pytest.raises(acf.InputError, match=f"cannot change the run's {name}"):
            bench.evaluate(resume=first.run_id, force=True, **{name: value})
    changes = {
        "graph": lambda: edit_node(bench, config={"strict": True}),
        "workspace/nodesets/quiz.py": lambda: edit_source(bench),
        ".*the selected episodes, from 3 to 4": lambda: set_up_quiz(
            bench, [*QUESTIONS, {}], FAILURES
        ),
    }
    for named, change in changes.items():
        set_up_quiz(bench, failures=FAILURES)
        change()
        with pytest.raises(acf.InputError, match=f"this changed: {named}\\. .*--force"):
            bench.evaluate(resume=first.run_id)
    assert noted(bench, "played") == [0, 1, 2]
    assert acf.open_run(first.run_dir).summary.episodes == first.episodes


def test_a_forced_run_says_for_ever_that_it_is_mixed(bench):
    first = incomplete_run(bench)
    edit_node(bench, config={"strict": True})
    edit_source(bench)
    set_up = {"episodes": [{}, *QUESTIONS[1:]], "failures": {1: 2}, "listed": True}
    bench.write("quiz.json", set_up)
    forced = bench.evaluate(resume=first.run_id, force=True)
    (mixed,) = (warning for warning in forced.warnings if "mixed" in warning)
    assert all(said in mixed for said in ("graph; ", "nodesets/quiz.py", "content of episode 0"))
    with pytest.raises(acf.InputError, match="this changed"):
        bench.evaluate(resume=first.run_id)

    set_up_quiz(bench, failures=FAILURES)
    assert bench.evaluate(resume=first.run_id).status == "completed"
    assert mixed in acf.open_run(first.run_dir).summary.warnings


def test_a_lane_that_starts_after_an_edit_ends_the_run(bench):
    source = bench.workspace / "nodesets/env/my_env.py"
    crash = """
async def _edit_and_crash(self, inputs, ctx):
    with open(__file__, "a") as file:
        file.write("# edited")
    __import__("os")._exit(1)

GreedyPolicy.forward = _edit_and_crash
"""
    source.write_text(source.read_text() + crash)
    summary = bench.evaluate("my_env_graph", episode_count=3)
    assert (summary.errors, summary.pending) == (1, 2)
    assert "changed during the run: workspace/nodesets/env/my_env.py" in summary.error


def test_a_profile_that_a_node_uses_counts_but_its_timeout_does_not(bench):
    def profile(**fields):
        bench.write("profiles.json", {"profiles": {"planner": {"provider": "echo", **fields}}})

    profile(model="small")
    source = bench.workspace / "nodesets/env/my_env.py"
    uses = """
from agentcanvas_flows.nodes import get_llm_config
_usual = GreedyPolicy.forward
GreedyPolicy.forward = lambda *arguments: get_llm_config("planner") and _usual(*arguments)
"""
    source.write_text(source.read_text() + uses)
    bench.write("graphs/gpt4.1.json", (bench.workspace / "graphs/my_env_graph.json").read_text())
    run_id = bench.evaluate("gpt4.1", episode_count=1).run_id
    profile(model="small", timeout_s=9)
    assert bench.evaluate(resume=run_id).status == "completed"
    profile(model="large")
    with pytest.raises(acf.InputError, match="the LLM profile 'planner'"):
        bench.evaluate(resume=run_id)
