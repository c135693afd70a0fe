"""An Env: five methods, and one episode however it is played."""

import json
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from tests.api.playing import play, post
from tests.episodes.track import control, install
from tests.reference_data import REPO

DICE = """
    import os, random
    import numpy as np
    from agentcanvas_flows.nodes import BaseCanvasNode, Env, Episode, PortDef

    class Guess(BaseCanvasNode):
        node_type = "dice__guess"
        input_ports = [PortDef("text", "ANY")]
        output_ports = [PortDef("action", "DISCRETE_ACTION")]

        async def forward(self, inputs, ctx):
            return {"action": random.randrange(10**6)}

    class Dice(Env):
        name = "dice"
        splits = ("val", "test")
        step_budget = 4
        observation_ports = [PortDef("rolls", "ANY")]
        server_python = os.environ.get("DICE_PYTHON")

        def episodes(self, split):
            return [Episode(f"{split}{n}", "table", "Guess.", {"n": n}) for n in range(3)]

        def begin(self, episode, seed):
            self.own = random.Random(seed)
            self.secrets = [self.own.randrange(10**6), random.randrange(10**6)]
            self.rolls, self.hits = [int(np.random.randint(99))], 0

        def observe(self):
            return {"rolls": list(self.rolls)}

        def step(self, action):
            self.hits += action in self.secrets
            self.rolls += [action, self.own.randrange(99), random.randrange(99)]
            return 0, False, False, list(self.rolls)

        def score(self):
            return {"hits": self.hits, "sum": sum(self.rolls) + sum(self.secrets)}

        def own_nodes(self):
            return [Guess()]
"""
# An env whose panel draws numbers, names no episode, and has a field that nobody sets.
NOISY_PANEL = (
    ('"current_episode": {"episode_id": str(self.index)}', '"level": "easy"'),
    ("fields = [", 'fields = [EnvPanelField("level", "text", "Level"), '),
    ('return {"ok": True', 'self.nodeset.start = np.random.rand()\n            return {"ok": True'),
    ('"place": self.track.place', '"sum": self.track.start + np.random.rand()'),
    (
        "    async def get_eval_metadata",
        "    async def list_episodes(self, split):\n"
        '        return [{"episode_id": f"t{n}"} for n in range(4)]\n\n'
        "    async def get_eval_metadata",
    ),
)


def dice_graph():
    graph = control()
    for node in graph.nodes:
        node.type = node.type.replace("track__", "dice__").replace("walker__act", "dice__guess")
    return graph


@pytest.fixture
def bench(bench):
    install(bench).write("nodesets/dice.py", DICE)
    bench.write("graphs/dice.json", dice_graph())
    return bench


def edit(path, *edits):
    text = path.read_text()
    for old, new in edits:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    path.write_text(text)


def trajectory(folder):
    lines = map(json.loads, (Path(folder) / "log.jsonl").read_text().splitlines())
    return [(line["node_id"], line["outputs"]) for line in lines]


@pytest.mark.parametrize("name, env", [("dice", "dice"), ("control", "track")])
def test_a_seeded_episode_is_the_same_under_run_eval_and_live_play(bench, api, name, env):
    edit(bench.workspace / "nodesets/track.py", *NOISY_PANEL)
    alone = bench.run(name, episode_index=2, seed=7)
    summary = bench.evaluate(name, seed=7)
    post(api, "/api/navigate/prepare", {"graph_name": name})
    post(api, f"/api/env-panels/{env}/field/episode_index", {"value": 2})
    live = play(api, graph_name=name, seed=7, step_delay_ms=0)

    expected = trajectory(alone.run_dir)
    assert trajectory(Path(summary.run_dir) / "episodes/ep0002") == expected
    assert trajectory(live["run_dir"]) == expected
    assert alone.seed == summary.episodes[2].seed == live["episode"]["seed"]
    assert alone.episode_id == summary.episodes[2].episode_id == live["episode"]["episode_id"]
    assert bench.run(name, episode_index=2, seed=8).metrics["sum"] != alone.metrics["sum"]


def test_an_agent_does_not_draw_the_numbers_that_the_env_drew(bench):
    assert bench.run("dice").metrics["hits"] == 0


def test_it_plays_the_same_in_a_host_on_python_38(bench, monkeypatch):
    python = REPO / ".venv/py38/bin/python"
    if not python.exists():
        pytest.skip("no Python 3.8 environment: run `make python38`")
    here = bench.run("dice", split="test", episode_index=1)
    monkeypatch.setenv("DICE_PYTHON", str(python))
    hosted = bench.run("dice", split="test", episode_index=1)
    assert (hosted.metrics, hosted.episode_id, hosted.steps) == (here.metrics, "test1", 4)
    report = acf.check_env("dice", workspace=bench.workspace)
    assert (report.errors, report.warnings) == ([], [])


def test_the_budget_in_an_envs_metadata_comes_after_the_request(bench):
    edit(bench.workspace / "nodesets/track.py", ('{"splits":', '{"step_budget": 2, "splits":'))
    assert bench.run("control").steps == 2
    assert bench.run("control", step_budget=1).steps == 1
    (episode,) = bench.evaluate("control", episode_count=1).episodes
    assert (episode.step_count, episode.step_budget) == (2, 2)


@pytest.mark.parametrize(
    "old, new, said",
    [
        ("def score", "def scores", "must define score()"),
        ("def step", "async def step", "step() of the env 'dice' must not be async"),
        ('Episode(f"{split}{n}", "table", "Guess.", {"n": n})', "{}", "gave a dict"),
        ("return 0, False, False,", "return {}, 0, False, False,", "reward, terminated, truncated"),
        ("self.own = random.Random(seed)", "{}['x']", "begin episode 0: KeyError: 'x' (dice.py"),
    ],
)
def test_a_slip_in_an_env_is_named(bench, old, new, said):
    edit(bench.workspace / "nodesets/dice.py", (old, new))
    try:
        errors = bench.run("dice").errors
    except acf.InputError as refusal:
        errors = [str(refusal)]
    assert said in errors[0]


@pytest.mark.parametrize(
    "options, said",
    [
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"episode_index": 3}, "has no episode 3"),
        ({"selectors": {"dataset": "x"}}, "no selector 'dataset'"),
    ],
)
def test_a_wrong_selection_is_refused(bench, options, said):
    with pytest.raises(acf.InputError, match=said):
        bench.run("dice", **options)


def test_check_env_catches_a_world_that_ignores_its_seed(bench):
    edit(bench.workspace / "nodesets/dice.py", ("random.Random(seed)", "random.Random()"))
    assert "differs" in acf.check_env("dice", workspace=bench.workspace).errors[0]


def test_the_example_keeps_the_episodes_and_scores_of_its_version_with_a_panel(bench):
    graph, runs = REPO / "workspace/graphs/corridor_walk.json", []
    for source in ("tests/episodes/panel_corridor.py", "workspace/nodesets/corridor.py"):
        bench.write("nodesets/corridor.py", (REPO / source).read_text())
        episodes = bench.evaluate(graph, overrides={"agent.slip": 0.4}).episodes
        runs.append([(e.content_hash, e.seed, e.step_count, e.metrics) for e in episodes])
    assert runs[0] == runs[1]
    report = acf.check_env("corridor", workspace=bench.workspace)
    assert (report.errors, report.warnings) == ([], [])
