"""What is read from run folders without the index."""

import pytest

from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.results import EpisodeResult
from agentcanvas_flows.runs.summary import summarise
from tests.runs.folders import make_folder


@pytest.mark.parametrize(
    ("served", "warnings"),
    [
        ([["v2"], ["v1"]], ["Different episodes were answered by different models: v1, v2."]),
        ([["v1"], ["v1"]], []),
        # Not every episode needs each of a graph's models.
        ([["planner", "judge"], ["planner"], []], []),
    ],
)
def test_a_change_of_model_between_episodes_is_announced(tmp_path, served, warnings):
    folder = make_folder(tmp_path, len(served))
    for episode, models in zip(folder.spec.episodes, served, strict=True):
        folder.begin_attempt(episode.key)
        folder.write_result(
            EpisodeResult(**dict(episode), status="completed", served_models=models)
        )
    assert summarise(folder).warnings == warnings


def test_the_tenth_run_of_a_second_is_newer_than_the_second(tmp_path):
    names = ["20260101_120001", "20260101_120000_10", "20260101_120000_2", "20260101_120000"]
    for name in names:
        make_folder(tmp_path).path.rename(tmp_path / "eval_runs" / name)
    assert [folder.run_id for folder in RunFolder.all_in(tmp_path)] == names
