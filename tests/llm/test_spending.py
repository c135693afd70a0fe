"""Caps, wrong keys and models that change, with real lanes and a server that counts."""

import asyncio
import re
import shutil

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.evaluation.experiments import plan_experiment
from agentcanvas_flows.evaluation.request import EvalRequest
from agentcanvas_flows.evaluation.spending_limits import SpendingLimits
from agentcanvas_flows.runs.results import EpisodeResult
from tests.evaluation.quiz_bench import set_up_quiz
from tests.harness import without_prefect
from tests.llm.model_server import KEY, answer

PRICES = {"input_usd_per_million": 1e5, "output_usd_per_million": 1e5}


@pytest.fixture
def asking(bench, server, monkeypatch):
    """Sets up episodes of one call each, which takes 10 tokens and costs $1."""

    def set_up(episodes, key=KEY, **profile):
        set_up_quiz(bench, [{"instruction": f"Question {n}?"} for n in range(episodes)])
        graph = acf.load_graph(bench.workspace / "graphs/quiz.json")
        graph.add("ask", "llmCall", template="Which?")
        graph.add("said", "graphOut", portName="said")
        graph.connect("ask.response", "said.value")
        bench.write("graphs/quiz.json", graph)
        profile |= {"provider": "vllm", "model": "m", "base_url": server.url}
        bench.write("profiles.json", {"active": "m", "profiles": {"m": profile}})
        monkeypatch.setenv("VLLM_API_KEY", key)

    return set_up


def ended(bench, said, *graph, **options):
    summary = bench.evaluate(*graph, **options)
    assert summary.status == "incomplete" and re.search(said, summary.error)
    return summary


def test_a_cap_holds_across_lanes_and_resumes(bench, server, asking):
    asking(30, **PRICES)
    server.delay_s = 0.05
    run = ended(bench, "--max-cost is 10", "quiz", worker_count=4, max_cost=10)
    spent = len(server.requests)
    assert 10 <= spent <= 13 and run.errors == 0
    ended(bench, "--max-cost is 10", resume=run.run_id)
    assert len(server.requests) == spent
    ended(
        bench, "--max-tokens is 200", resume=run.run_id, max_cost=99, max_tokens=200, worker_count=1
    )
    assert len(server.requests) == 20
    summary = bench.evaluate(resume=run.run_id, max_cost=99, max_tokens=999, worker_count=1)
    assert (summary.status, len(server.requests)) == ("completed", 30)
    assert summary.usage["cost_usd"] == pytest.approx(30)


def test_shards_divide_a_cap(bench, server, asking):
    asking(12, **PRICES)
    said = "--max-cost is 6, of which a shard may use 1/3"
    run = ended(bench, said, "quiz", shard="1/3", max_cost=6)
    assert len(server.requests) == 2
    assert bench.evaluate(resume=run.run_id, max_cost=15).status == "completed"


def test_a_run_ends_when_another_model_answers_under_the_same_name(bench, server, asking):
    asking(4)
    server.script = lambda _: (
        200,
        answer("", "A") | {"model": "v0" if server.requests[2:] == [] else "v1"},
    )
    said = "vllm/m on server .* was answered by v0 and v1"
    run = ended(bench, said, "quiz", worker_count=1)
    assert (run.completed, run.pending) == (2, 2)
    assert ended(bench, said, resume=run.run_id).completed == 2
    with pytest.raises(InputError, match="answered by v0 and by v1"):
        seeds = [run.run_id, bench.evaluate("quiz", seed=1, worker_count=1).run_id]
        acf.compare(seeds, seeds, out=bench.out)
    mixed = bench.evaluate(resume=run.run_id, force=True)
    assert mixed.status == "completed" and any(re.search(said, text) for text in mixed.warnings)


def planned(bench, values=None, **options):
    folders = {"workspace": bench.workspace, "out": bench.out}
    request = EvalRequest.build(graph_name="quiz", sweep=values, **folders, **options)
    return asyncio.run(plan_experiment(request)).evaluations


@pytest.mark.slow
def test_a_cap_covers_a_whole_sweep_and_the_resumes_of_its_runs(bench, server, asking):
    asking(3, **PRICES)
    sweep = planned(bench, {"ask.template": ["A?", "B?"]}, seeds=[0, 1], max_cost=4)
    runs = [without_prefect(evaluation) for evaluation in sweep]
    assert ([run.completed for run in runs], len(server.requests)) == ([3, 1, 0, 0], 4)
    assert all("--max-cost is 4. The cap covers all" in run.error for run in runs[1:])
    assert [run.usage.get("cost_usd", 0) for run in runs] == pytest.approx([3, 1, 0, 0])
    shutil.rmtree(runs[0].run_dir)
    assert ended(bench, "--max-cost is 6", resume=runs[3].run_id, max_cost=6).completed == 2


@pytest.mark.slow
def test_seeds_that_play_at_once_share_their_cap(bench, asking, tmp_path):
    asking(3, **PRICES)
    first, second = (
        SpendingLimits(e.job.request, e.folder, e.summary(), tmp_path / e.folder.run_id)
        for e in planned(bench, seeds=[0, 1], max_tokens=30)
    )
    usage = {"prompt_tokens": 10}
    result = EpisodeResult(key="ep0000", episode_index=0, status="completed", usage=usage)
    for limits in (first, second, first):
        assert limits.why_ended() is None
        limits.hear(result)
    second.exchange()
    assert "30 tokens" in first.why_ended() and "30 tokens" in second.why_ended()


def test_a_capped_run_whose_calls_cannot_be_counted_stops(bench):
    set_up_quiz(bench, [{"instruction": f"Question {n}?"} for n in range(6)])
    said = "--max-cost cannot be enforced: the first 3 episodes made no model call"
    run = ended(bench, said, "quiz", max_cost=5)
    assert (run.completed, ended(bench, said, resume=run.run_id).completed) == (3, 3)
    assert bench.evaluate(resume=run.run_id, force=True).status == "completed"


@pytest.mark.parametrize("counter", ["model_calls", "cache_hits"])
def test_free_and_cached_calls_are_counted(bench, asking, tmp_path, monkeypatch, counter):
    asking(5, **PRICES)
    if counter == "cache_hits":
        monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "cache"))
        bench.evaluate("quiz", model_cache="all")
    else:
        bench.write("profiles.json", {"active": "echo", "profiles": {}})
    run = bench.evaluate("quiz", max_cost=1, model_cache="all" if "cache" in counter else "off")
    assert (run.status, run.usage[counter], run.usage.get("cost_usd", 0)) == ("completed", 5, 0)


def test_a_cost_cap_needs_a_price(bench, server, asking):
    asking(1)
    with pytest.raises(InputError, match="input_usd_per_million"):
        bench.evaluate("quiz", max_cost=1)
    assert not server.requests


def test_a_wrong_key_ends_the_run_at_once(bench, server, asking):
    asking(200, key="sk-wrong")
    ended(bench, "No model call can succeed.*401", "quiz", worker_count=2, retries=2)
    assert 1 <= len(server.requests) <= 2


def test_an_unknown_key_of_a_profile_is_announced(bench, asking):
    asking(1, timeout=3)
    assert any("Did you mean 'timeout_s'" in said for said in bench.validate("quiz").warnings)
