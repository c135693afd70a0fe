"""`rerun` plays what a run stored, whatever has become of its project."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from tests.evaluation.project import project, values, without_last_episode  # noqa: F401
from tests.evaluation.test_inputs import LARGE

# ruff: noqa: F811
AGENT = """
    import json
    from pathlib import Path
    from agentcanvas_flows.nodes import get_llm_config
    from lab.policy import OFFSET

    def act(obs, weights="", gain=1):
        prompt = float(Path(__file__).with_name("prompt.txt").read_text())
        model = float(get_llm_config("plan" + "ner").model)
        config = json.load(open("./config.json"))
        return gain * (OFFSET + prompt + model + config + float(open(weights).read(1)))
"""


def profile(model):
    return json.dumps({"profiles": {"planner": {"provider": "echo", "model": model}}})


@pytest.fixture
def played(project, tmp_path, monkeypatch):
    project.write("agents/agent.py", AGENT)
    project.write("agents/prompt.txt", "1")
    project.write("config.json", "20")
    project.write("workspace/profiles.json", profile("300"))
    project.write("library/lab/__init__.py", "")
    project.write("library/lab/policy.py", "OFFSET = 4000")
    monkeypatch.syspath_prepend(project.folder / "library")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "library"), prepend=os.pathsep)
    overrides = {"agent.weights": str(project.write("weights.bin", "5" * LARGE)), "agent.gain": 2}
    summary = project.play("agents/agent.py:act", overrides=overrides, episode_count=2)
    assert values(summary) == [8652, 8652]
    return summary


def test_the_stored_files_are_played_after_the_project_is_edited(project, played, on_server):
    project.write("agents/agent.py", "def act(obs, weights='', gain=1):\n    return 0")
    for name in ("agents/prompt.txt", "config.json", "library/lab/policy.py"):
        project.write(name, "0")
    project.write("workspace/profiles.json", profile("0"))
    for command in (project.bench.evaluate, project.bench.run):
        with pytest.raises(acf.InputError, match=r"agents/agent\.py.*agentcanvas rerun"):
            command(Path(played.run_dir) / "graph.json")

    again = acf.Summary(**project.bench.json("rerun", played.run_id))
    assert (again.status, values(again), again.warnings) == ("completed", values(played), [])
    assert (again.rerun_of, again.graph_name) == (played.run_id, played.graph_name)
    assert acf.compare(played, again).changes == []
    assert values(project.resume(without_last_episode(again))) == values(played)


def test_a_copied_folder_is_played_and_names_the_large_file_that_it_needs(
    project, played, tmp_path
):
    copy = shutil.copytree(played.run_dir, tmp_path / "sent/run")
    weights = shutil.move(project.folder / "weights.bin", tmp_path / "sent/renamed.bin")
    gone = project.folder
    project.enter(tmp_path / "sent")
    shutil.rmtree(gone)
    with pytest.raises(acf.InputError, match=rf"weights\.bin \({LARGE:,} bytes\).*--file"):
        project.rerun(copy)
    assert not list(project.bench.out.glob("eval_runs/*"))
    again = project.rerun(copy, [weights], worker_count=2)
    assert (again.status, values(again)) == ("completed", values(played))
    with pytest.raises(acf.InputError, match="cannot change the run's seed"):
        project.rerun(copy, seed=1)


def test_a_file_that_the_code_names_by_its_whole_path_is_never_played_edited(project):
    prompt = project.write("prompt.txt", "1")
    project.write("agent.py", f"def act(obs):\n    return float(open({str(prompt)!r}).read())")
    first = project.play(episode_count=1)
    prompt.write_text("2")
    again = project.rerun(first.run_dir)
    assert (again.status, values(again)) == ("completed", [1])


def test_a_rerun_imports_from_a_whole_path_and_lists_folders_as_the_run_did(project, tmp_path):
    agent = f"""
        import glob, sys
        sys.path.insert(0, {str(tmp_path / "library")!r})
        import helper

        def act(obs):
            return helper.OFFSET + float(open(sorted(glob.glob("prompts/*/*.txt"))[1]).read())
    """
    project.write("agent.py", agent)
    project.write("../library/helper.py", "OFFSET = 10")
    for number in range(3):
        project.write(f"prompts/{number}/p.txt", str(number))
    first = project.play(episode_count=1)
    project.write("../library/helper.py", "raise ValueError")
    del sys.modules["helper"]
    again = project.rerun(first.run_dir)
    assert (again.status, values(again)) == ("completed", [11])
