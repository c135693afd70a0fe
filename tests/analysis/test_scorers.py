"""Scorers: labels, failures that cost one episode, model calls, and several episodes at once."""

import asyncio
import json
import multiprocessing
import os
import signal
from contextlib import suppress

import pytest
from typer.testing import CliRunner

import agentcanvas_flows as acf
from agentcanvas_flows.cli import app
from agentcanvas_flows.nodes import Metric, Score, Scorer, get_llm_config, llm_complete, scorer
from tests.analysis.runs import FAILED, store
from tests.llm.conftest import server  # noqa: F401
from tests.llm.model_server import KEY, completion

MISTAKES = """
from agentcanvas_flows.nodes import Score

def mistakes(episode):
    kind = "none" if episode.metrics["success"] else ("lost", "[stuck]")[episode.episode_index > 4]
    return Score(labels={"mistake": kind}, explanation=f"Because of {episode.episode_id}.")

def inverse(episode):
    return 1 / episode.metrics["success"]
"""


def command(out, *words):
    return CliRunner().invoke(app, [*words, "--out", str(out)], env={"COLUMNS": "200"})


def test_show_counts_each_text_of_a_label_and_names_examples(tmp_path):
    (file := tmp_path / "scorers.py").write_text(MISTAKES)
    run = store(tmp_path, [0, 1, 0, 0, 1, 0, FAILED])
    assert command(tmp_path, "rescore", run, "--metric", f"{file}:mistakes").exit_code == 0
    shown = " ".join(command(tmp_path, "show", run).stdout.replace("│", " ").split())
    assert "lost 3 of 7 0, 2, 3 Because of id0." in shown and "[stuck] 1 of 7 5" in shown
    groups = json.loads(command(tmp_path, "show", run, "--json").stdout)["by_label"]["mistake"]
    assert list(groups) == ["lost", "none", "[stuck]"]
    assert groups["none"] == {"count": 2, "examples": [1, 4]}
    assert list(acf.open_run(run, out=tmp_path).to_dataframe()["label:mistake"][:2]) == [
        "lost",
        "none",
    ]
    with pytest.raises(acf.InputError, match="already has 'mistake', from scorers"):
        acf.rescore(run, lambda e: Score(labels={"mistake": "x"}), out=tmp_path)


def test_a_scorers_failure_is_neither_the_agents_nor_left_out_of_a_mean(tmp_path):
    (file := tmp_path / "scorers.py").write_text(MISTAKES)
    runs = [store(tmp_path, [1, 0, 1]) for _ in range(2)]
    said = command(tmp_path, "rescore", *runs, "--metric", f"{file}:inverse", "--rate", "inverse")
    assert said.exit_code == 1 and "Episode 1: ZeroDivisionError" in said.stderr
    summary = (run := acf.open_run(runs[0], out=tmp_path)).summary
    inverse = summary.metrics["inverse"]
    assert (inverse.mean, inverse.mean_completed, summary.metrics["success"].mean) == (
        None,
        1,
        2 / 3,
    )
    assert summary.coverage.endswith(", 1 unscored")
    assert list(run.to_dataframe()["inverse"].isna()) == [False, True, False]
    comparison = acf.compare(*runs, out=tmp_path)
    assert comparison.metrics["inverse"].difference is None
    assert comparison.coverage == f"{summary.selection}, 1 unscored in A, 1 unscored in B"


def test_a_scorer_declares_its_metrics_and_must_keep_to_them(tmp_path):
    run, declared = store(tmp_path, [1, 1, FAILED]), [Metric("cost", (0, 4), "lower")]
    within = Scorer(lambda episode_index: episode_index, declared, name="cost")
    assert acf.rescore(run, within, out=tmp_path).metrics["cost"].mean == 5 / 3
    beyond = Scorer(lambda episode_index: 9 * episode_index, declared, name="cost")
    assert "gave 9 for 'cost', outside" in acf.rescore(run, beyond, out=tmp_path).warnings[0]


async def marked(episode):
    reply = "0"
    with suppress(Exception):
        reply = await llm_complete(get_llm_config("marker"), episode.episode_id)
    return Score(
        {"mark": float(reply)}, explanation=f"It said {reply} to {os.environ['VLLM_API_KEY']}"
    )


@pytest.fixture
def mark(server, tmp_path, monkeypatch):  # noqa: F811
    profile = {"provider": "vllm", "model": "m", "base_url": server.url}
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    server.text, run = "1", store(tmp_path, [1] * 6)

    def rescore(usd_per_token=0, rates=(), **settings):
        server.requests.clear()
        prices = ("input_usd_per_million", "output_usd_per_million") if usd_per_token else ()
        priced = profile | dict.fromkeys(prices, usd_per_token * 1e6)
        (tmp_path / "profiles.json").write_text(json.dumps({"profiles": {"marker": priced}}))
        marker = Scorer(marked, [Metric.rate("mark")], **settings)
        return acf.rescore(run, marker, rates=rates, workspace=tmp_path, out=tmp_path)

    return rescore


def test_only_a_failed_call_is_paid_for_again_even_if_it_was_caught(mark, server, tmp_path):  # noqa: F811
    server.script = lambda body: "id4" in str(body) and (400, {"error": {"message": "no"}})
    first = mark()
    assert (first.unscored, first.metrics["mark"].mean, first.usage) == (1, None, {})
    server.script = lambda body: None
    second = mark()
    assert (len(server.requests), second.unscored, second.metrics["mark"].mean) == (1, 0, 1)
    assert second.rescored[0].usage["model_calls"] == 6
    assert second.episodes[0].explanations["marked"].startswith("It said 1 to ***")
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_cap_ends_the_calls_and_two_models_marks_are_never_mixed(mark, server):  # noqa: F811
    capped = mark(max_tokens=20, workers=1)
    assert (len(server.requests), capped.unscored) == (2, 4)
    server.script = lambda body: (200, completion("0")[1] | {"model": "served-2"})
    again = mark()
    assert again.metrics["mark"].mean == 0
    assert again.rescored[0].source_hash != capped.rescored[0].source_hash


def test_a_cost_cap_needs_a_price_and_also_covers_the_marks_that_are_made_again(mark, server):  # noqa: F811
    with pytest.raises(acf.InputError, match="needs its price"):
        mark(max_cost=2.5)
    assert not server.requests
    capped = mark(usd_per_token=0.1, max_cost=2.5, workers=1)
    assert (len(server.requests), capped.unscored) == (3, 3)
    assert capped.rescored[0].usage["cost_usd"] == pytest.approx(3)
    server.script = lambda body: (200, completion("0")[1] | {"model": "served-2"})
    assert mark(usd_per_token=0.1, max_cost=3.5, workers=1).unscored == 2
    assert len(server.requests) == 4


@pytest.mark.parametrize(("model", "calls", "mean"), [(None, 3, 0.5), ("served-2", 6, 0)])
def test_ctrl_c_changes_no_metric_and_loses_no_paid_mark(
    mark,
    server,  # noqa: F811
    tmp_path,
    model,
    calls,
    mean,
):
    def press_ctrl_c(body):
        if "id3" in str(body):
            os.kill(os.getpid(), signal.SIGINT)

    finished, server.script = mark(), press_ctrl_c
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            mark(workers=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert acf.open_run(finished.run_dir).summary.metrics == finished.metrics
    server.script = lambda body: (200, completion("0")[1] | ({"model": model} if model else {}))
    assert (mark().metrics["mark"].mean, len(server.requests)) == (mean, calls)
    assert not list(tmp_path.rglob("*.unfinished"))


def test_a_refusal_loses_no_paid_mark(mark, server):  # noqa: F811
    with pytest.raises(acf.InputError, match="gives no 'mrk'"):
        mark(rates=["mrk"])
    assert (mark().metrics["mark"].mean, len(server.requests)) == (1, 1)


def test_an_async_function_scores_several_episodes_at_once(tmp_path):
    barrier = asyncio.Barrier(4)

    async def together(episode_index):
        await asyncio.wait_for(barrier.wait(), 30)
        return episode_index

    summary = acf.rescore(store(tmp_path, [1] * 4), together, out=tmp_path)
    assert [episode.metrics["together"] for episode in summary.episodes] == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_plain_function_is_forked_only_on_request(monkeypatch):
    monkeypatch.setattr(scorer, "_FORK_AFTER_S", -1)
    barrier = multiprocessing.get_context("fork").Barrier(2)

    def together(number):
        barrier.wait(30)
        return {"pid": os.getpid(), "inverse": 1 / number}

    scores = Scorer(together, workers=2).score_all([1, 2, 0, 4])
    assert [score.metrics.get("inverse") for score in scores] == [1, 0.5, None, 0.25]
    assert "ZeroDivisionError" in scores[2].error
    assert Scorer(lambda _: {"pid": os.getpid()}).score_all([1]) == [Score({"pid": os.getpid()})]
    (died,) = Scorer(os._exit, workers=2).score_all([3])
    assert "died" in died.error
