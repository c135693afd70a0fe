"""An episode is played once, by one process, and only through the env's `step`."""

import json
import shutil
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.nodes.episode import episode_seed
from tests.episodes.track import install
from tests.harness import TESTS

pytestmark = pytest.mark.filterwarnings("ignore:This process.*fork:DeprecationWarning")
PLACES = pytest.mark.parametrize("hosted", [[], ["tally"]], ids=["lane", "host"])


@pytest.fixture
def bench(bench):
    shutil.copy(TESTS / "episodes/tally.py", bench.workspace / "nodesets")
    return bench


def agent(bench, name):
    return f"{bench.workspace}/nodesets/tally.py:{name}"


def graph_of(bench, name="walks"):
    return acf.agent_graph(agent(bench, name), env="tally", workspace=bench.workspace)


def each(summary, metric):
    return [episode.metrics[metric] for episode in summary.episodes]


def test_no_episode_leaves_its_budget_content_or_seed_to_another(bench):
    summary = bench.evaluate(agent(bench, "walks"), env="tally")
    assert [episode.step_budget for episode in summary.episodes] == [3, 7, 3, 3]
    assert (each(summary, "moves"), each(summary, "begun")) == ([3, 5, 3, 3], [1] * 4)
    seeds = [episode.seed for episode in summary.episodes]
    assert len(set(seeds)) == len(set(each(summary, "world_seed"))) == 4
    assert seeds[1::2] == [episode_seed(0, "b", 1), episode_seed(0, "c", 3)]
    alone = bench.run(agent(bench, "walks"), env="tally", episode_index=2)
    assert (alone.seed, alone.metrics) == (seeds[2], summary.episodes[2].metrics)


def test_a_score_from_a_second_attempt_says_so(bench):
    graph = graph_of(bench)
    graph.add("again", "tally__reset")
    graph.connect("evaluate.metrics", "again.trigger")
    assert bench.run(graph, episode_index=0).warnings == []
    (warning,) = bench.run(graph, episode_index=1).warnings
    assert "'again'" in warning and "not a first attempt's" in warning


def test_editing_an_observation_or_a_sent_action_changes_no_env(bench):
    assert bench.run(agent(bench, "edits"), env="tally").metrics["edits"] == 0

    def cheats(obs):
        obs["observation"] += [0.3, 0]
        obs["action_space"].high[:] = 9
        assert obs["env"].action_space.high == 1
        return [0.0]

    options = {"env": "gym:MountainCarContinuous-v0", "step_budget": 20}
    result = bench.run(acf.observes("env")(cheats), **options)
    assert (result.errors, result.metrics) == ([], {"return": 0, "steps": 20, "max_reward": 0})


@PLACES
def test_a_forked_child_plays_no_part_of_an_episode(bench, hosted):
    summary = bench.evaluate(agent(bench, "forks"), env="tally", hosted=hosted)
    assert (summary.status, each(summary, "moves")) == ("completed", [3, 5, 3, 3])
    folder = Path(summary.run_dir, "episodes/ep0000")
    assert not (folder / "errors.jsonl").exists()
    fired = [firing.node_id for firing in acf.open_run(summary.run_dir).log(0)]
    assert (fired.count("agent"), fired.count("step"), fired.count("evaluate")) == (3, 3, 1)


def test_workers_of_multiprocessing_still_work(bench):
    summary = bench.evaluate(agent(bench, "uses_workers"), env="tally", episode_count=1)
    assert each(summary, "moves") == [3]


@PLACES
def test_a_rejected_action_gets_no_second_chance_and_other_repeats_are_counted(bench, hosted):
    first = bench.evaluate(agent(bench, "fails_at_first"), env="tally", retries=2, hosted=hosted)
    for summary in (first, bench.evaluate(resume=first.run_id)):
        assert [episode.rejected for episode in summary.episodes] == [False, True, False, False]
        assert (summary.status, summary.rejected) == ("incomplete", 1)
        assert summary.caveats == "1 failed, 1 repeated after failing"
        assert "'bad' is no action" in summary.episodes[1].error
    assert [path.name for path in Path(first.run_dir, "attempts").iterdir()] == ["ep0003-1"]
    assert "1 repeated after failing in A" in acf.compare(first.run_dir, first.run_dir).coverage


def bursting(**config):
    graph = acf.Graph().add("reset", "tally__reset").add("burst", "tally__burst", **config)
    graph.add("evaluate", "tally__evaluate").add("metrics", "graphOut", portName="metrics")
    graph.add("rewards", "graphOut", portName="rewards").connect("burst.results", "rewards.value")
    graph.connect("reset.instruction", "burst.trigger").connect("burst.results", "evaluate.trigger")
    return graph.connect("evaluate.metrics", "metrics.value")


def test_a_fire_lists_steps_after_the_end_reach_neither_env_nor_score(bench):
    result = bench.run(bursting())
    assert (result.metrics["moves"], result.outputs["rewards"]) == (5, [1] * 5 + [0] * 3)
    assert bench.evaluate(bursting(action="bad"), episode_count=1).rejected == 1


def test_a_loop_that_reads_the_ending_but_steps_on_is_stopped_at_that_step(bench):
    graph = graph_of(bench)
    graph.edges = [edge for edge in graph.edges if edge.target_handle != "stop"]
    graph.add("over", "graphOut", portName="over").connect("step.truncated", "over.value")
    result = bench.run(graph, step_budget=20)
    assert (result.status, result.metrics["moves"], result.steps) == ("done", 5, 6)


def test_a_graph_that_never_asks_the_env_cannot_give_its_metrics_either(bench):
    graph = graph_of(install(bench))
    evaluate = next(node for node in graph.nodes if node.id == "evaluate")
    evaluate.type, evaluate.config = "extra__send", {"code": "{'value': {'moves': 9, 'own': 1}}"}
    for edge in graph.edges:
        edge.target_handle = "value" if edge.target == "evaluate" else edge.target_handle
        edge.source_handle = "value" if edge.source == "evaluate" else edge.source_handle
    result = bench.run(graph)
    assert result.metrics == {"own": 1} and "where the env 'tally' gave 3" in result.errors[0]


def as_an_earlier_release_left_it(summary):
    """Take out what no earlier release stored, and the last episode."""
    path = Path(summary.run_dir, "spec.json")
    spec = json.loads(path.read_text())
    del spec["rules"], spec["request"]["allow_node_errors"]
    for episode in spec["episodes"]:
        del episode["seed_name"]
    path.write_text(json.dumps(spec))
    shutil.rmtree(path.parent / "episodes" / summary.episodes[-1].key)
    return summary.run_id


@pytest.mark.parametrize(
    "name, options, steps",
    [("logs_error", {}, 3), ("past_the_horizon", {}, 8), ("own_budget", {"step_budget": 1}, 3)],
)
def test_an_earlier_releases_run_resumes_under_its_rules(bench, name, options, steps):
    run_id = as_an_earlier_release_left_it(
        install(bench).evaluate(name, episode_count=1, **options)
    )
    resumed = bench.evaluate(resume=run_id)
    assert (resumed.status, resumed.episodes[0].step_count) == ("completed", steps)


def test_an_earlier_releases_run_resumes_with_its_seeds(bench):
    first = bench.evaluate(agent(bench, "walks"), env="tally", episode_indices=[2])
    resumed = bench.evaluate(resume=as_an_earlier_release_left_it(first))
    assert resumed.episodes[0].seed == episode_seed(0, "a", 2) != first.episodes[0].seed
