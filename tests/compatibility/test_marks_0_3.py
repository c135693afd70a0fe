"""Answers and two judges' marks, in format 1. Never edit that folder: mend the reader."""

import shutil
from pathlib import Path

import agentcanvas_flows as acf


def test_answers_marks_and_an_unscored_episode_are_read(tmp_path):
    (stored,) = Path(__file__).with_name("marks-0.3").glob("eval_runs/*")
    summary = acf.open_run(shutil.copytree(stored, tmp_path / "eval_runs" / stored.name)).summary
    assert (summary.status, summary.unscored) == ("incomplete", 1)
    assert [(j.profile, j.mean) for j in summary.judges] == [("harsh", None), ("kind", 0.45)]
    assert dict(summary.judges[1].agreement) == {"n": 3, "same": 2, "mean_gap": 2 / 3}
    assert [e.metrics.get("llm_match") for e in summary.episodes] == [0, 0, 0.5, None, 0.5]
    assert [e.answer for e in summary.episodes[:2]] == ["It is #0#", None]
    assert summary.episodes[3].explanations["judge"] == "It names 2 chairs"
    assert summary.by_group["source"]["b"].total == 5
