"""A function agent's graph of format 2. Never edit that folder: mend the reader instead."""

import shutil
from pathlib import Path

from tests.evaluation.project import project, values, without_last_episode  # noqa: F401


def test_a_stored_agent_renders_only_the_step_at_which_it_looks(bench):
    shutil.copytree(Path(__file__).with_name("agents-0.3"), bench.workspace, dirs_exist_ok=True)
    result = bench.run("looking", step_budget=3)
    assert (result.status, result.steps, result.firings["render"]) == ("done", 3, 1)
    assert result.obs_read == ["rgb"]


def test_a_run_of_format_1_resumes_with_its_own_graph(project, monkeypatch):  # noqa: F811
    project.write("agent.py", "def act(obs):\n    return obs['number']\n")
    with monkeypatch.context() as earlier:
        earlier.setattr("agentcanvas_flows.agents.wiring.AGENT_FORMAT", 1)
        run = project.play(episode_count=2)
    assert values(project.resume(without_last_episode(run))) == values(run)
