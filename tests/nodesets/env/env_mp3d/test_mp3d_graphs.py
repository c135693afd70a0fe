import json
from pathlib import Path

import pytest

from agentcanvas_flows import InputError
from agentcanvas_flows.nodesets._vln import DISCRETE_BENCHMARKS
from tests.llm.model_server import KEY, model_server
from tests.nodes.builtin.rig import model  # noqa: F401
from tests.reference_data import REPO, reference


def means(summary):
    assert summary.status == "completed", [episode.error for episode in summary.episodes][:3]
    return {name: metric.mean for name, metric in summary.metrics.items()}


def submitted(summary, dataset):
    benchmark = next(b for b in DISCRETE_BENCHMARKS if b.name == dataset)
    folders = sorted(path.parent for path in Path(summary.run_dir).rglob("trajectory.json"))
    return benchmark, benchmark.submission(folders, "predictions.json")


def test_odd_episodes_have_counted_outcomes(bench, data):
    summary = bench.evaluate("mp3d_shortest_path", data=data, split="val_seen")
    found = means(summary)
    assert (found["sr"], found["start_at_goal"], found["unreachable_goal"]) == (0.8, 0.2, 0.2)
    assert list(summary.conventions.values()) == ["matterport"]


def test_another_dataset_is_listed_played_and_exported(bench, data):
    summary = bench.evaluate("mp3d_shortest_path", data=data, dataset="reverie")
    assert (means(summary)["rgspl"], summary.split_size) == (1, 2)
    assert [entry["predObjId"] for entry in json.loads(submitted(summary, "reverie")[1])] == [7, 7]


def test_a_test_split_is_played_without_scores(bench, data):
    summary = bench.evaluate("mp3d_random", data=data, split="test")
    assert set(means(summary)) == {"tl", "stopped", "illegal_moves"}
    assert [len(e["trajectory"]) for e in json.loads(submitted(summary, "r2r")[1])] == [6] * 3
    with pytest.raises(InputError, match="no oracle"):
        bench.evaluate("mp3d_shortest_path", data=data, split="test")


def test_the_random_agent_depends_on_the_seed_alone(bench, data):
    walks = [bench.run("mp3d_random", data=data, seed=seed).metrics for seed in (0, 0, 1, 2, 3, 4)]
    assert walks[0] == walks[1]
    assert len({walk["ndtw"] for walk in walks}) > 1


def test_files_that_the_graph_needs_are_asked_for_before_the_run(bench, data):
    graph = json.loads((REPO / "graphs/mp3d_random.json").read_text())
    for verb in ("observe_panorama", "observe_text"):
        graph["nodes"].append({"id": verb, "type": f"env_mp3d__{verb}"})
    bench.write("graphs/seeing.json", graph)
    (data / "objects_list/toyhouse.json").unlink()
    with pytest.raises(InputError, match=r"(?s)skybox images of 8 .*objects_list/toyhouse\.json"):
        bench.evaluate("seeing", data=data, dataset="NDH")
    with pytest.raises(InputError, match="env_habitat"):
        bench.evaluate("seeing", data=data, dataset="R2R-CE")


def test_the_text_agent_follows_replies_and_counts_the_unparsed(bench, data, model, monkeypatch):  # noqa: F811
    replies, answer = iter(["2", "Go on.", "Action: 1", "9", "2", "STOP"]), type(model).__call__

    async def scripted(self, config, request):
        self.texts = [next(replies)]
        return await answer(self, config, request)

    monkeypatch.setattr(type(model), "__call__", scripted)
    found = bench.run("mp3d_text_agent", data=data).metrics
    prompts = [str(request.messages[-1]["content"]) for request in model.requests]
    assert "1. left, 4.0 m: View a0.\n2. ahead, 2.0 m: View a2. Near: lamp.\nSTOP." in prompts[0]
    assert "Step 1: went ahead, 2.0 m, to: Room b.\nStep 2: your reply named no" in prompts[2]
    assert "behind, 2.0 m (visited)" in prompts[2]
    assert (found["replies"], found["unparsed_replies"], found["illegal_moves"]) == (6, 2, 0)
    assert (found["stopped"], found["tl"], found["ne"]) == (1, 7, 0)


def test_the_text_agent_outlasts_a_flaky_server_but_not_a_bad_key(bench, data, monkeypatch):
    with model_server("STOP") as server:
        profile = {"provider": "openai", "model": "m", "base_url": server.url}
        bench.write("profiles.json", {"active": "p", "profiles": {"p": profile}})
        server.faults = [429, 500, "drop"]
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        flaky = bench.evaluate("mp3d_text_agent", data=data, episode_count=2)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-key")
        refused = bench.evaluate("mp3d_text_agent", data=data, episode_count=2)
    assert (means(flaky)["stopped"], flaky.usage["retries"]) == (1, 3)
    assert (refused.errors, refused.pending, refused.metrics) == (1, 1, {})
    assert "401" in refused.episodes[0].error
    stored = [path.read_bytes() for path in bench.out.rglob("*") if path.is_file()]
    assert not any(b"sk-wrong-key" in content or KEY.encode() in content for content in stored)


def test_a_model_that_repeats_the_prompt_never_moves_or_stops(bench, data, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_LLM_PROFILE", "echo")
    summary = bench.evaluate("mp3d_text_agent", data=data, episode_count=2)
    found = means(summary)
    assert (found["unparsed_replies"], found["tl"], found["stopped"]) == (15, 0, 0)
    assert summary.usage["unparsed_replies"] == 30


@pytest.mark.soak
def test_the_baselines_score_as_published_on_all_of_r2r(bench):
    data = reference("data/vln")
    summary = bench.evaluate("mp3d_shortest_path", data=data)
    found = means(summary)
    assert (summary.total, found["sr"], round(found["tl"], 3)) == (2349, 1, 9.480)
    assert found["spl"] == pytest.approx(1, abs=1e-12)
    benchmark, text = submitted(summary, "r2r")
    rescored = benchmark.score(bench.write("sent.json", text), "val_unseen", data, None, False)
    for episode in summary.episodes:
        assert rescored.episodes[episode.episode_id].items() <= episode.metrics.items()
    chance = means(bench.evaluate("mp3d_random", data=data))
    print(found, chance, summary.elapsed_sec, summary.episode_sec)
    assert (chance["sr"], chance["osr"]) == pytest.approx((0.163, 0.220), abs=0.03)
    assert (chance["tl"], chance["ne"]) == pytest.approx((9.77, 9.23), abs=0.4)
