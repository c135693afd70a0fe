"""The Zoo's agents score as docs/reproductions.md says, by that page's own commands."""

import math
import os
import pickle
import runpy
import shlex
import statistics
import types

import numpy as np
import pytest

from tests.docs.pages import DOCS
from tests.reference_data import REPO, reference

# The mean return, its standard deviation and the number of episodes, from the Zoo's benchmark.md.
PUBLISHED = {
    "tqc-FetchReach-v1": (-1.659, 0.873, 3000),
    "tqc-HalfCheetah-v3": (12089.939, 127.440, 150),
    "dqn-MountainCar-v0": (-100.849, 9.925, 1487),
}


def returns_of(bench, agent):
    """Return each episode's return under the page's command for the agent."""
    weights = reference(f"data/robots/agents/{agent}.npz")
    lines = (DOCS / "reproductions.md").read_text().replace("\\\n", " ").splitlines()
    (line,) = (line for line in lines if f"agent.weights={weights.name}" in line)
    line = line.replace(weights.name, shlex.quote(str(weights)))
    line = line.replace("examples/", f"{shlex.quote(str(REPO))}/examples/")
    summary = bench.json(*shlex.split(line)[1:])
    assert summary["status"] == "completed" and not summary["privileged"]
    returns = [episode["metrics"]["return"] for episode in summary["episodes"]]
    print(agent, len(returns), statistics.mean(returns), statistics.stdev(returns))
    return returns


@pytest.mark.soak
@pytest.mark.parametrize("agent", PUBLISHED)
def test_an_agent_is_within_two_standard_errors_of_its_published_mean(bench, on_server, agent):
    returns, (mean, deviation, episodes) = returns_of(bench, agent), PUBLISHED[agent]
    # From the published spread, so that erratic play cannot widen its own allowance.
    error = deviation * math.sqrt(1 / len(returns) + 1 / episodes)
    assert statistics.mean(returns) == pytest.approx(mean, abs=2 * error)


class Planted:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize("protocol", [3, 4])
def test_the_statistics_are_read_in_order_and_the_pickle_is_not_run(tmp_path, protocol):
    def moments(*mean):
        return types.SimpleNamespace(mean=np.array(mean), var=np.square(mean))

    parts = {"observation": moments(3.0, 4), "achieved_goal": moments(1.0)}
    saved = types.SimpleNamespace(
        obs_rms=parts | {"desired_goal": moments(2.0)}, hook=Planted(tmp_path / "ran")
    )
    (file := tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(saved, protocol))
    found = runpy.run_path(str(REPO / "examples/zoo.py"))["read_statistics"](file)
    assert (found["mean"].tolist(), found["var"].tolist()) == ([1, 2, 3, 4], [1, 4, 9, 16])
    assert not (tmp_path / "ran").exists()


@pytest.mark.soak
def test_hopper_falls_short_as_the_page_says(bench, on_server):
    returns = returns_of(bench, "tqc-Hopper-v3")
    # It hops, but not to the published 3754 with a deviation of 8.
    assert 2500 < statistics.mean(returns) < 3754 - 2 * 8.276
