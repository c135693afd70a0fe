"""Samples, and runs that are extended."""

import asyncio
import shutil
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.analysis.wording import summary_rows
from agentcanvas_flows.evaluation.job import list_episodes
from agentcanvas_flows.evaluation.request import EvalRequest
from agentcanvas_flows.flows.launching import prepare_evaluation
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import list_runs
from tests.evaluation.project import ENV, project, values  # noqa: F401
from tests.evaluation.quiz_bench import noted, set_up_quiz
from tests.harness import TESTS, Bench, wait_for, without_prefect
from tests.llm.conftest import server  # noqa: F401
from tests.llm.model_server import KEY, completion
from tests.reference_data import reference

# Four scenes of ten. The last is played under a convention of its own.
HOUSES = (
    ENV.replace('f"scene{n}"', 'f"scene{n // 10}"').replace("range(4)", "range(40)")
    + """
        async def check_episodes(self, split, indices):
            return {"ground": "partly a grid"} if max(indices) >= 30 else None

        async def prepare(self, nodes):
            import os
            return {"model": os.environ.get("MODEL", "first")}
"""
)


@pytest.fixture
def houses(project):  # noqa: F811
    project.write("workspace/nodesets/echo.py", HOUSES)
    project.write("agent.py", "def act(obs):\n    return obs['number']\n")
    return project


def listed(bench, graph="agent.py:act", **options):
    request = EvalRequest.build(graph_name=graph, workspace=bench.workspace, **options)
    return [row["episode_index"] for row in asyncio.run(list_episodes(request))]


def prepared(bench, graph=None, **options):
    return prepare_evaluation(graph, {"workspace": bench.workspace, "out": bench.out, **options})


def test_a_sample_is_spread_nested_and_drawn_by_its_own_seed(houses):
    def sample(size, **options):
        return listed(houses.bench, env="echo", sample=size, **options)

    assert [index // 10 for index in sample(4)] == [0, 1, 2, 3]
    assert set(sample(4)) < set(sample(5)) < set(sample(17))
    assert sample(8) == sample(8, seed=5, worker_count=3) != sample(8, sample_seed=5)
    assert sample(40) == list(range(40))
    kept = [*range(30, 40), *range(10)]
    assert [index // 10 for index in sample(4, episode_indices=kept)] == [0, 0, 3, 3]
    for options, message in [
        ({"sample": 41}, "has 40 episodes"),
        ({"sample": 3, "episode_indices": [1, 2]}, "--indices has 2 episodes"),
        ({"sample": 1, "episode_indices": [1, 40]}, "Episode 40 is out of range"),
        ({"sample": 3, "episode_count": 9}, "leave --episodes and --start out"),
        ({"sample_seed": 1}, "give --sample too"),
    ]:
        with pytest.raises(acf.InputError, match=message):
            listed(houses.bench, env="echo", **options)


def test_an_env_without_end_gives_its_first_episodes_up_to_the_limit(bench):
    agent = f"{bench.write('agent.py', 'def act(obs): return 0')}:act"
    assert listed(bench, agent, env="gym:CartPole-v1", sample=3) == [0, 1, 2]
    for options, message in [
        ({"sample": 3, "sample_seed": 1}, "have no end"),
        ({"sample": 10_000_000}, "over the limit of 100,000"),
        ({"episode_indices": range(100_001)}, "over the limit of 100,000"),
        ({"episode_count": 10_000_000}, "over the limit of 100,000"),
    ]:
        with pytest.raises(acf.InputError, match=message):
            listed(bench, agent, env="gym:CartPole-v1", **options)


def test_an_extended_sample_equals_a_fresh_one_and_says_that_it_is_a_sample(houses):
    small, out = houses.play(sample=4), houses.bench.out
    assert small.coverage == "4 of 40 episodes of val, a sample"
    assert summary_rows(small)[0][""] == "4 of 40, a sample"
    shards = [houses.play(sample=6, shard=f"{number}/2") for number in range(2)]
    with pytest.raises(acf.InputError, match="Merge the shards, and extend the merged run"):
        houses.resume(shards[0], sample=8)
    merged = acf.merge(shards, out=out)
    assert merged.coverage == "6 of 40 episodes of val, a sample"
    assert acf.compare(merged, small).coverage == small.coverage

    acf.rescore(small, lambda content, trajectory: {"twice": 2 * content["number"]})
    grown = houses.resume(small, sample=6)
    assert (grown.run_id, grown.status) == (small.run_id, "completed")
    assert (values(grown), grown.metrics) == (values(merged), merged.metrics)
    assert all(episode in grown.episodes for episode in small.episodes)
    assert "Run `agentcanvas rescore` again" in grown.warnings[0]
    indexed = {run.run_id: run.coverage for run in list_runs(out).runs}
    assert indexed[small.run_id] == merged.coverage
    assert values(houses.rerun(grown.run_dir)) == values(grown)
    for options, message in [({"sample": 5}, "can only grow"), ({"episode_count": 9}, "a sample")]:
        with pytest.raises(acf.InputError, match=message):
            houses.resume(grown, force=True, **options)


def test_the_first_episodes_are_extended_unless_something_is_in_the_way(houses, monkeypatch):
    first = houses.play(episode_count=2, start_episode_index=28)
    with pytest.raises(acf.InputError, match="its episodes are no sample"):
        houses.resume(first, sample=4)

    monkeypatch.setenv("MODEL", "second")
    with pytest.raises(acf.InputError, match="The models changed"):
        houses.resume(first, episode_count=3)
    kept = acf.open_run(first.run_dir).summary
    assert (kept.status, kept.total, kept.metrics) == ("completed", 2, first.metrics)
    monkeypatch.delenv("MODEL")

    overtaken = prepared(houses.bench, resume=first.run_id, episode_count=3)
    grown = houses.resume(first, episode_count=4)
    assert (values(grown), grown.conventions) == ([28, 29, 30, 31], {"ground": "partly a grid"})
    with pytest.raises(acf.InputError, match="Another process has extended"):
        without_prefect(overtaken)
    assert acf.open_run(first.run_dir).summary.completed == 4


def test_a_sample_of_a_split_that_has_changed_is_not_extended(houses):
    run = prepared(houses.bench, "agent.py:act", env="echo", sample=4).folder
    houses.write("workspace/nodesets/echo.py", HOUSES.replace("range(40)", "range(41)"))
    with pytest.raises(acf.InputError, match="cannot be extended"):
        houses.resume(run, sample=40, force=True)


def test_a_killed_extension_of_unlisted_episodes_is_finished_by_a_resume(bench):
    set_up_quiz(bench, [{"instruction": str(n), "takes_s": 0.2} for n in range(9)], listed=False)
    first = bench.evaluate("quiz", sample=2)
    folder = Path(first.run_dir)
    process = bench.start("eval", "--resume", first.run_id, "--sample", 4)
    try:
        wait_for(lambda: len(RunFolder(folder).spec.episodes) == 4)
    finally:
        process.kill()
        process.communicate()
    killed = acf.open_run(folder).summary
    assert (killed.status, killed.total) == ("interrupted", 4) and not (folder / "_DONE").exists()
    finished = bench.evaluate(resume=first.run_id)
    assert (finished.status, finished.total) == ("completed", 4)
    assert all(noted(bench, "played").count(e.episode_index) == 1 for e in first.episodes)


def test_a_run_of_the_first_release_is_extended(tmp_path):
    shutil.copytree(TESTS / "compatibility" / "format-1", tmp_path / "stored")
    shutil.copytree(
        TESTS.parent / "workspace", tmp_path / "stored" / "workspace", dirs_exist_ok=True
    )
    bench = Bench(tmp_path / "stored" / "workspace", tmp_path / "stored" / "results")
    before = acf.open_run("20261225_145019", out=bench.out).summary
    # That release's own corridor was not stored with it.
    grown = bench.evaluate(resume=before.run_id, episode_count=3, force=True)
    assert [text.rpartition(": ")[2] for text in grown.warnings] == ["nodeset corridor."]
    assert (grown.status, grown.total, grown.episodes[0]) == ("completed", 3, before.episodes[0])
    assert RunFolder(Path(grown.run_dir)).spec.rules == 1


def test_a_sample_of_r2r_covers_its_scans_and_grows_without_a_repeated_call(
    bench,
    server,  # noqa: F811
    monkeypatch,
):
    server.script = lambda body: completion("STOP", "stop")
    profile = {"provider": "vllm", "model": "m", "base_url": server.url}
    bench.write("profiles.json", {"active": "m", "profiles": {"m": profile}})
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    data = reference("data/vln")
    small = bench.evaluate(
        "mp3d_text_agent", sample=22, data=data, step_budget=1, model_cache="off"
    )
    assert small.scenes >= 10
    grown = bench.evaluate(resume=small.run_id, sample=44)
    indices = [episode.episode_index for episode in grown.episodes]
    assert indices == listed(bench, "mp3d_text_agent", sample=44, data=data)
    assert len({episode.episode_id.partition("_")[0] for episode in grown.episodes}) == 44
    assert (grown.completed, len(server.requests)) == (44, 44)
    assert len({str(request) for request in server.requests}) == 44
