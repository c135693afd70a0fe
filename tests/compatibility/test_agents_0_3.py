"""A function agent's graph of format 2. Never edit that folder: mend the reader instead."""

import shutil
from pathlib import Path


def test_a_stored_agent_renders_only_the_step_at_which_it_looks(bench):
    shutil.copytree(Path(__file__).with_name("agents-0.3"), bench.workspace, dirs_exist_ok=True)
    result = bench.run("looking", step_budget=3)
    assert (result.status, result.steps, result.firings["render"]) == ("done", 3, 1)
    assert result.obs_read == ["rgb"]
