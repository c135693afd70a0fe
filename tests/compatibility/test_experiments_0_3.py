"""An experiment's record of format 1. Never edit that folder: mend the reader."""

import shutil
from pathlib import Path

import agentcanvas_flows as acf


def test_a_suite_is_read_with_its_runs(tmp_path):
    out = shutil.copytree(Path(__file__).with_name("experiments-0.3"), tmp_path / "outputs")
    suite = acf.open_experiment("slips", out=out)
    assert (suite.status, suite.tasks, suite.seeds) == ("incomplete", ["seen", "unseen"], [0])
    steady, slipping = suite.variants
    assert (slipping.label, slipping.settings) == ("agent.slip=0.5", {"agent.slip": 0.5})
    assert (steady.metrics["success"].mean, slipping.metrics["success"].mean) == (1, 0.25)
    assert slipping.coverage == "3 of 200 episodes of 2 tasks, 1 failed"
