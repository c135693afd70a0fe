"""Declared metrics and a rescore file of format 2. Never edit that folder: mend the reader."""

import shutil
from pathlib import Path

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import Metric


def test_declarations_labels_and_an_unscored_episode_are_read(tmp_path):
    (stored,) = Path(__file__).with_name("scorers-0.3").glob("eval_runs/*")
    summary = acf.open_run(shutil.copytree(stored, tmp_path / "eval_runs" / stored.name)).summary
    assert summary.declared[0] == Metric("bumps", (0, 10), "lower")
    assert (summary.metrics["bumps"].mean, summary.metrics["ease"].mean) == (4, None)
    assert (summary.unscored, summary.by_label["walk"]["rough"].examples) == (1, [0])
    assert summary.episodes[0].explanations == {"why.py:why": "It bumped."}
