"""What an env declares: its episodes' labels, its conventions and its actions."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from agentcanvas_flows import nodes
from agentcanvas_flows.cli import app
from agentcanvas_flows.episodes.envs import FoundEnv
from agentcanvas_flows.episodes.panel_adapter import read_listing
from agentcanvas_flows.nodes import ActionSpec, Episode, InputError
from agentcanvas_flows.nodes.catalog import Catalog, bundled_nodesets
from agentcanvas_flows.nodes.episode import described, labels_of
from agentcanvas_flows.runs.hashes import content_hash

ARM = """
from agentcanvas_flows.nodes import ActionSpec, Env, Metric

class Arm(Env):
    name = "arm"
    splits = ("near", "far")
    step_budget = 7
    metrics = [Metric("drops", (0, 5), "lower")]
    action_spec = ActionSpec(["reach", "grip"], (2,), [-1, 0], [float("inf"), 1], ["m", ""])
    episodes = begin = observe = step = score = lambda self, *arguments: []

    def __init__(self):
        self.metrics = [Metric("slips", (0, 5), "lower")]

    def get_conventions(self):
        return {"gravity": 9.8}

    async def get_eval_metadata(self):
        own = {"conventions": {"hand": "left"}, "rates": ["held"], "default_episode_count": 3}
        return {**await super().get_eval_metadata(), **own}
"""


@pytest.fixture
def arm(tmp_path):
    (tmp_path / "nodesets").mkdir()
    (tmp_path / "nodesets/arm.py").write_text(ARM)
    return tmp_path


def shown(*arguments):
    result = CliRunner().invoke(app, ["nodesets", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("name", "split", "stored"),
    [("env_hmeqa", "demo", "5ca58a52d756c087"), ("env_habitat", "val_unseen", "72eb1aa6d948c66e")],
)
def test_episodes_hash_as_in_release_0_3(name, split, stored):
    env = asyncio.run(FoundEnv.of(bundled_nodesets()[name]))
    listing = asyncio.run(env.listing({"split": split}))
    assert content_hash([described(episode) for episode in listing]) == stored


def test_labels_are_the_same_from_an_env_and_from_a_panel():
    row = {"episode_id": "q", "scene_id": "", "instruction": "", "task_id": "count"}
    row |= {"answer_text": "two", "chance": 0.25}
    own, (listed,) = Episode("q").labelled("count", "two", 0.25), read_listing([row])
    assert labels_of(own) == labels_of(listed) == ("count", "two", 0.25)
    assert described(own) == described(listed) == row


def test_a_panels_episode_is_hashed_as_it_was_listed():
    first, second = read_listing([{"episode_id": 7}, {"answer": "B"}])
    assert (first.episode_id, described(first)) == ("7", {"episode_id": 7})
    assert (second.episode_id, described(second)) == ("1", {"answer": "B"})
    assert labels_of(second).truth == "B"


def test_an_envs_metadata_adds_to_what_its_class_declares(arm):
    declared = asyncio.run(FoundEnv.of(Catalog.discover([arm]).nodesets["arm"])).declared
    assert (declared.splits, declared.default_split) == (["near", "far"], "near")
    assert (declared.step_budget, declared.default_episode_count) == (7, 3)
    assert [metric.name for metric in declared.metrics] == ["drops", "slips", "held"]
    assert declared.conventions == {"gravity": 9.8, "hand": "left"}


def test_a_property_may_declare_metrics_or_give_an_episodes_values():
    def names(getter):
        env = type("Rail", (nodes.Env,), {"name": "rail", "metrics": property(getter)})()
        return [metric.name for metric in env.get_env_description().metrics]

    assert names(lambda _: [nodes.Metric("drops")]) == ["drops"]
    assert names(lambda env: {"drops": env.not_begun}) == []


def test_nodesets_shows_an_envs_actions(arm):
    said = "Actions: shape (2,); reach from -1 in m; grip from 0 to 1\n"
    assert shown("arm", "--workspace", arm).endswith(said)
    found = json.loads(shown("--json", "--workspace", arm))["nodesets"]
    actions = {entry["name"]: entry["actions"] for entry in found}
    assert (actions["arm"]["low"], actions["arm"]["high"]) == ([-1, 0], [None, 1])
    assert actions["env_habitat"]["names"][:2] == ["STOP", "FORWARD"]
    described_ones = {name for name, spec in actions.items() if spec}
    assert described_ones >= {name for name, e in bundled_nodesets().items() if e.is_env}
    assert actions["basic_agent"] is None


@pytest.mark.parametrize(
    ("env_id", "said"),
    [
        ("CartPole-v1", "from 0 to 1; a whole number"),
        ("Pendulum-v1", "shape (1,); from -2 to 2"),
        ("MiniGrid-Empty-5x5-v0", "0 left, 1 right, 2 forward, 3 pickup, 4 drop, 5 toggle, 6 done"),
    ],
)
def test_nodesets_shows_the_actions_of_a_gymnasium_env(env_id, said):
    assert shown(f"gym:{env_id}").endswith(f"Actions: {said}\n")


@pytest.mark.parametrize("given", [{"low": [0]}, {"units": "mm"}, {"high": 1}, {"names": ["x"]}])
def test_an_action_spec_needs_an_entry_for_each_number(given):
    with pytest.raises(InputError, match=f"`{next(iter(given))}` needs an entry for each number"):
        ActionSpec(shape=(2,), **given)
