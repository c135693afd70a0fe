"""Whatever befalls a lane or a host costs one episode. The rig checks that no process is left."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from tests.evaluation.faults import SHAKY, STEPS, TOKENS, only_failure, reports, rig  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.slow
PLACE = "in node 'policy' (shaky__turn) at step 1"


def evaluate_and_kill(rig, **options):
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(rig.kill_when_struck)
        summary = rig.evaluate(**options)
        killing.result()
    return summary


def test_a_killed_lane_costs_one_episode_and_its_spending_still_counts(rig):
    rig.plant(1, "block")
    first = evaluate_and_kill(rig)
    error = only_failure(first, 1)
    assert "The lane was killed by SIGKILL" in error and PLACE in error
    resumed = rig.bench.evaluate(resume=first.run_id)
    assert resumed.status == "completed" and rig.plays == [1, 2, 1, 1]
    assert resumed.usage == {"prompt_tokens": (4 * STEPS + 1) * TOKENS}
    assert resumed.episode_sec == pytest.approx(first.episode_sec + resumed.episodes[1].elapsed_sec)
    assert resumed.elapsed_sec > first.elapsed_sec


@pytest.mark.parametrize(
    ("fault", "cause"), [("exit", "exited with status 7"), ("segfault", "segmentation fault")]
)
def test_a_node_that_ends_its_lane_is_named_and_a_crash_on_reloading_is_survived(rig, fault, cause):
    rig.plant(1, fault)
    if fault == "exit":
        rig.plant("load-2", "segfault")
    summary = rig.evaluate()
    error = only_failure(summary, 1)
    assert cause in error and PLACE in error and rig.plays == [1, 1, 1, 1]
    assert f"last words before {fault}" in reports(summary, 1)[-1]["details"]["stderr"]


@pytest.mark.parametrize("hosted", [[], ["shaky"]], ids=["lane", "own host"])
def test_a_node_that_blocks_for_ever_times_out(rig, hosted):
    rig.plant(1, "block")
    summary = rig.evaluate(per_step_budget_sec=0.5, hosted=hosted)
    error = only_failure(summary, 1)
    assert "timed out after 1.5 s" in error and PLACE in error and rig.plays == [1, 1, 1, 1]
    assert "in go_wrong" in reports(summary, 1)[-1]["details"]["stderr"], "where it stood"


def test_a_half_written_line_hides_neither_the_lines_before_it_nor_the_cause(rig):
    rig.plant(1, "tear")
    summary = rig.evaluate()
    assert "SIGKILL" in only_failure(summary, 1) and rig.plays == [1, 1, 1, 1]
    assert [report["code"] for report in reports(summary, 1)] == ["PROCESS_LOST"]
    assert summary.usage == {"prompt_tokens": (3 * STEPS + 1) * TOKENS}
    last = list(acf.open_run(summary.run_dir).log(1))[-1]
    assert (last.node_id, last.step) == ("observe", 1)


def test_a_lanes_own_host_is_restarted_when_killed(rig):
    rig.plant(1, "block")
    summary = evaluate_and_kill(rig, hosted=["shaky"])
    assert "The host of 'shaky' was killed by SIGKILL" in only_failure(summary, 1)
    assert "last words before block" in str(reports(summary, 1))
    assert rig.plays == [1, 1, 1, 1] and len(rig.noted("loads")) == 2


@pytest.mark.parametrize(
    ("fault", "cause"), [("block", "SIGKILL"), ("segfault", "segmentation fault")]
)
def test_a_shared_hosts_death_fails_only_the_episode_in_whose_call_it_died(rig, fault, cause):
    rig.plant(0, "company")
    rig.plant(1, f"{fault} in company")
    summary = (evaluate_and_kill if fault == "block" else type(rig).evaluate)(rig, worker_count=2)
    headline = only_failure(summary, 1).splitlines()[0]
    assert "The host of 'shaky'" in headline and cause in headline and PLACE in headline
    assert f"last words before {fault}" in reports(summary, 1)[-1]["details"]["stderr"]
    assert rig.plays == [2, 1, 1, 1] and len(rig.noted("loads")) == 2
    assert summary.usage == {"prompt_tokens": (3 * STEPS + 2) * TOKENS}
    assert any(cause in warning for warning in summary.warnings)


@pytest.mark.parametrize("company", ["company", "long company"])
def test_a_blocked_shared_host_fails_only_the_episode_that_blocks_it(rig, company):
    """With long company, the bystander's time runs out soon after the block begins."""
    rig.plant(0, company)
    rig.plant(1, "block in company")
    summary = rig.evaluate(worker_count=2, per_step_budget_sec=1)
    headline = only_failure(summary, 1).splitlines()[0]
    assert "was blocked for too long" in headline and PLACE in headline
    assert "in go_wrong" in reports(summary, 1)[-1]["details"]["stderr"]
    assert rig.plays == [2, 1, 1, 1] and len(rig.noted("loads")) == 2


@pytest.mark.parametrize(
    ("fault", "hosted", "loads"),
    [("memory", [], 2), ("cuda memory", ["shaky"], 2), ("raise", [], 1)],
)
def test_only_a_lane_that_ran_out_of_memory_is_replaced(rig, fault, hosted, loads):
    rig.plant(1, fault)
    only_failure(rig.evaluate(hosted=hosted), 1)
    assert rig.plays == [1, 1, 1, 1] and len(set(rig.noted("loads"))) == loads


def test_a_shared_host_that_ran_out_of_memory_is_replaced_at_no_other_episodes_cost(rig):
    rig.plant(0, "company")
    rig.plant(1, "cuda memory in company")
    summary = rig.evaluate(worker_count=2)
    assert "no answer" in only_failure(summary, 1)
    assert rig.plays == [2, 1, 1, 1] and len(rig.noted("loads")) == 2
    assert any("'shaky' ran out of memory" in warning for warning in summary.warnings)


def test_a_call_that_awaits_for_ever_leaves_its_shared_host_up(rig):
    rig.plant(1, "await")
    summary = rig.evaluate(worker_count=2, per_step_budget_sec=0.5)
    assert "timed out" in only_failure(summary, 1)
    assert rig.plays == [1, 1, 1, 1] and len(rig.noted("loads")) == 1


@pytest.mark.glossary("default_per_step_budget_sec")
def test_a_nodeset_may_set_the_time_that_a_step_is_given(rig):
    named = '    name = "shaky"\n'
    hasty = SHAKY.replace(named, f"{named}    default_per_step_budget_sec = 0.5\n")
    rig.bench.write("nodesets/shaky.py", hasty)
    rig.plant(1, "await")
    assert "timed out after 1.5 s" in only_failure(rig.evaluate(), 1)


@pytest.mark.glossary("_DONE marker")
def test_the_done_file_is_absent_while_a_resume_plays(rig):
    rig.plant(1, "exit")
    done = Path(rig.evaluate().run_dir, "_DONE")
    assert done.read_bytes() == b""
    rig.plant(1, "block")
    with ThreadPoolExecutor(1) as pool:
        resuming = pool.submit(rig.bench.evaluate, resume=rig.run_id)
        blocked = rig.struck(2)
        was_marked = done.exists()
        os.kill(blocked, signal.SIGKILL)
        assert resuming.result().status == "incomplete"
    assert done.exists() and not was_marked
