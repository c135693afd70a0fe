"""Inputs made after public reports and published files, read in place."""

import json

import pytest

from agentcanvas_flows.nodes import get_llm_config, llm_complete
from agentcanvas_flows.nodesets import _vln as vln
from agentcanvas_flows.nodesets.env.env_hmeqa.dataset import read_episodes
from tests.llm.model_server import KEY, completion
from tests.reference_data import reference


@pytest.fixture
def replying(bench, server, monkeypatch):
    def case(name):
        folder = reference(f"cases/field-reports/{name}")
        reply = json.loads((folder / "reply.json").read_text())
        server.script = lambda body: completion(reply["message"]["content"], reply["finish_reason"])
        profile = {"provider": "vllm", "model": "m", "base_url": server.url}
        bench.write("profiles.json", {"active": "m", "profiles": {"m": profile}})
        monkeypatch.setenv("VLLM_API_KEY", KEY)
        return folder

    return case


@pytest.mark.parametrize(
    ("name", "answer"),
    [("content-blocks", "2"), ("fence", "ACTION: LEFT"), ("think-parse", "blue")],
)
def test_a_reply_gives_its_answer(bench, replying, name, answer):
    assert bench.run(replying(name) / "graph.json").outputs["answer"] == answer


def test_a_function_agents_empty_reply_is_announced(bench, server, monkeypatch):
    server.script = lambda body: completion("", "stop")
    profile = {"provider": "vllm", "model": "m", "base_url": server.url}
    bench.write("profiles.json", {"active": "m", "profiles": {"m": profile}})
    monkeypatch.setenv("VLLM_API_KEY", KEY)

    async def act(obs):
        return int(await llm_complete(get_llm_config(), "Which way?") or 0)

    assert any("empty reply" in text for text in bench.run(act, env="my_env").warnings)


def test_the_text_agent_follows_the_answer_and_fails_without_one(bench, replying):
    options = {"data": reference("data/vln"), "step_budget": 2}
    replying("think")
    metrics = bench.run("mp3d_text_agent", **options).metrics
    assert metrics["unparsed_replies"] == 0 and metrics["tl"] > 0
    replying("cut-reply")
    result = bench.run("mp3d_text_agent", **options)
    assert result.status == "error" and ["max_tokens" in said for said in result.errors] == [True]


@pytest.mark.parametrize(
    ("name", "dataset", "split", "means"),
    [
        ("compound-ids", "ndh", "val_unseen", {"sr": 0.5, "goal_progress": 4}),
        ("enc-names", "r2r", "val_unseen", {"sr": 0.5, "tl": 4}),
        ("per-instruction", "r2r", "val_unseen_instr", {"sr": 0.5, "tl": 6}),
    ],
)
def test_predictions_are_scored(bench, name, dataset, split, means):
    folder = reference(f"cases/field-reports/{name}")
    options = ("--split", split, "--data", folder / "data")
    metrics = bench.json("score", dataset, folder / "pred.json", *options)["metrics"]
    assert {key: metrics[key]["mean"] for key in means} == means


def test_episodes_are_found(monkeypatch):
    folder = reference("cases/field-reports")
    subset = vln.read_episodes("r2r_ce", "Mine_2_bertidx", folder / "ce-subset/data")
    assert [(e.episode_id, bool(e.gt_locations)) for e in subset] == [("1", True), ("3", True)]
    monkeypatch.setenv("AGENTCANVAS_DATA", str(folder / "eqa-names/data"))
    assert [episode.answer for episode in read_episodes()] == ["B"]
