"""The env checker: our envs pass it, and each way to break one is caught."""

import asyncio
import sys

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.nodes.catalog import Catalog
from tests.reference_data import REPO

CORRIDOR = (REPO / "tests/episodes/panel_corridor.py").read_text()
BUNDLED_ENVS = {n: e for n, e in Catalog.discover().bundled.items() if e.instance.env_panel}
METADATA = '"splits": ["val"]'
LOAD = "self.nodeset.episode = make_episode(self.index)"
RESET = "self.world.place = 0\n"
FRAME = "np.full((48, 64, 3), 230, np.uint8)"
PYTHON = 'parallelism = "replicated"'

# Name: (what the error must say, then the edits to the corridor).
BROKEN = {
    "no metadata": ("not an env", ("def get_eval_metadata", "def other")),
    "metadata raises": ("ZeroDivisionError", (METADATA, '"splits": 1 / 0')),
    "splits as text": ("`splits` must be a list", (METADATA, '"splits": "val"')),
    "unknown default": ("default_split 'x'", (METADATA, f'{METADATA}, "default_split": "x"')),
    "counts as text": ("whole number", (METADATA, f'{METADATA}, "episode_counts": {{"val": "2"}}')),
    "wrong count": (
        "list_episodes says 20, episode_counts says 19",
        (METADATA, f'{METADATA}, "episode_counts": {{"val": 19}}'),
    ),
    "no split field": ("no field 'split'", (METADATA, '"splits": ["val", "test"]')),
    "no panel": ("no `env_panel`", ("env_panel = Panel", "")),
    "no index field": ("no field 'episode_index'", ('Field("episode_index"', 'Field("episode"')),
    "no play": ("no action 'play'", ('Action("play"', 'Action("go"')),
    "no current episode": ("no `current_episode`", ('"current_episode"', '"episode"')),
    "index ignored": ("does not change", (LOAD, "pass")),
    "only the panel changes": (
        "give the same results",
        (LOAD, "pass"),
        (": self.nodeset.episode}", ": make_episode(self.index)}"),
    ),
    "plays past the end": ("plays episode 20", ("self.index < EPISODES", "self.index")),
    "plays before the start": ("plays episode -1", ("0 <= self.index", "self.index")),
    "listing is shifted": (
        "'corridor-1' in list_episodes",
        ("[make_episode(index) for", "[make_episode(index + 1) for"),
    ),
    "unknown wire type": ("Did you mean 'METRICS'", ('"METRICS"', '"METRIC"')),
    "undeclared output": ("returned 'depth'", ('{"rgb": rgb}', '{"rgb": rgb, "depth": 0}')),
    "float image": ("float64 array", ("230, np.uint8", "230, float")),
    "no dict": ("returned list", ('{"rgb": rgb}', "[rgb]")),
    "reset raises": ("corridor__reset failed: ZeroDivisionError", (RESET, "1 / 0\n")),
    "unseeded noise": (
        "twice in a row, at port 'rgb'",
        (FRAME, "np.random.default_rng().integers(0, 255, (48, 64, 3), np.uint8)"),
    ),
    "steps survive a reset": ("twice in a row, at port 'info'", (RESET, "pass\n")),
    "another episode leaks": (
        "episode 0 differs after other episodes",
        (LOAD, f"{LOAD}; self.nodeset.far = max(self.index, getattr(self.nodeset, 'far', 0))"),
        ("230, np.uint8", "self.world.far, np.uint8"),
    ),
    "the first scene sticks": (
        "episode 19 differs when it is played first",
        (LOAD, f"{LOAD}; vars(self.nodeset).setdefault('wall', self.index)"),
        ("230, np.uint8", "self.world.wall, np.uint8"),
    ),
    "its host dies in a step": (
        "corridor__step failed",
        (PYTHON, "server_python = __import__('os').environ['OTHER_PYTHON']"),
        ('self.world.place += inputs["action"]', "__import__('os')._exit(3)"),
    ),
}


def write_corridor(bench, *edits):
    source = CORRIDOR
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    bench.write("nodesets/corridor.py", source)


@pytest.fixture
def other_python(tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\nexport LAUNCHED=1\nexec "{sys.executable}" "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("OTHER_PYTHON", str(launcher))


def split_without_data(nodeset):
    for split in nodeset.get_env_description().splits:
        try:
            if asyncio.run(nodeset.list_episodes(split)) is not None:
                asyncio.run(nodeset.check_episodes(split, [0]))
        except acf.InputError:
            continue
        return split
    return pytest.fail(f"{nodeset.name} has no split that works without data")


# These need data, an id or a simulator. Their own tests check them.
CHECKED_ELSEWHERE = {"env_mp3d", "env_gym", "env_libero", "env_ovon"}


@pytest.mark.parametrize("name", sorted({"env_hmeqa", *BUNDLED_ENVS} - CHECKED_ELSEWHERE))
def test_every_bundled_env_passes(name, bench):
    split = split_without_data(BUNDLED_ENVS[name].instance)
    report = acf.check_env(name, workspace=bench.workspace, split=split)
    assert report.errors == []
    assert [warning for warning in report.warnings if "without moving" not in warning] == []


def test_the_grid_world_passes_without_a_warning(bench):
    assert acf.check_env("my_env", workspace=bench.workspace).findings == []


def test_the_corridor_passes_and_is_told_of_the_step_ports_that_it_lacks(bench):
    write_corridor(bench)
    report = acf.check_env("corridor", workspace=bench.workspace)
    assert report.errors == []
    assert report.warnings == [
        "corridor__step lacks a step's usual outputs (reward: ANY, truncated: BOOL)."
    ]


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_env_is_caught(fault, bench, other_python):
    expected, *edits = BROKEN[fault]
    write_corridor(bench, *edits)
    assert expected in "\n".join(acf.check_env("corridor", workspace=bench.workspace).errors)


@pytest.mark.glossary("server_python")
def test_an_env_runs_in_its_own_interpreter_and_may_draw_from_seeded_generators(
    bench, other_python
):
    write_corridor(
        bench,
        (PYTHON, "server_python = __import__('os').environ['OTHER_PYTHON']"),
        (RESET, "self.world.place = int(__import__('os').environ['LAUNCHED'])\n"),
        (FRAME, "np.random.randint(0, 255, (48, 64, 3), np.uint8)"),
    )
    assert acf.check_env("corridor", workspace=bench.workspace).errors == []


def test_a_step_that_refuses_the_made_up_action_is_said_to_be_unchecked(bench):
    write_corridor(bench, ('place += inputs["action"]', 'place += {"on": 1}[inputs["action"]]'))
    report = acf.check_env("corridor", workspace=bench.workspace)
    assert report.ok
    assert "corridor__step was not checked" in report.warnings[-1]


def test_an_unknown_nodeset_or_split_is_refused(bench):
    with pytest.raises(acf.InputError, match="Did you mean 'my_env'"):
        acf.check_env("myenv", workspace=bench.workspace)
    with pytest.raises(acf.InputError, match="no split 'test'"):
        acf.check_env("my_env", workspace=bench.workspace, split="test")


def test_the_command_exits_with_the_verdict(bench):
    passed = bench.json("check-env", "my_env", "--split", "val_seen")
    assert passed == {"name": "my_env (val_seen)", "ok": True, "errors": [], "warnings": []}
    write_corridor(bench, (LOAD, "pass"))
    failed = bench.command("check-env", "corridor")
    assert failed.returncode == 1
    assert "error: Changing episode_index does not change" in failed.stdout
