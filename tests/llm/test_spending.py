"""Caps and wrong keys, with real lanes and a server that counts."""

import re

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.errors import InputError
from tests.evaluation.quiz_bench import set_up_quiz
from tests.llm.model_server import KEY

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
