"""What is read from run folders without the index."""

import errno
import os
from pathlib import Path

import pytest

import agentcanvas_flows as acf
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


@pytest.mark.parametrize("content", [b"", b"\0" * 100])
def test_a_state_that_a_power_cut_emptied_is_recovered_from_the_episodes(bench, content):
    summary = bench.evaluate("my_env_graph", episode_count=3)
    folder = RunFolder.locate(bench.out, summary.run_id)
    (folder.path / "state.json").write_bytes(content)
    recovered = acf.open_run(folder.path).summary
    assert (recovered.status, recovered.metrics) == ("completed", summary.metrics)
    assert "state.json was damaged" in recovered.warnings[0]
    (folder.episode_dir("ep0001") / "episode.json").write_bytes(content)
    assert acf.open_run(folder.path).summary.status == "interrupted"
    assert bench.evaluate(resume=summary.run_id).metrics == summary.metrics


def test_each_record_is_on_the_disk_when_the_run_ends(bench, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), fsync(file)))
    run = Path(bench.evaluate("my_env_graph", episode_count=1).run_dir)
    records = ("spec.json", "graph.json", "state.json", "episodes/ep0000/episode.json")
    assert {(run / name).stat().st_ino for name in records} <= synced


def test_a_result_that_cannot_be_synced_ends_the_run(bench, monkeypatch):
    def fail(descriptor):
        os.close(descriptor)
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr("agentcanvas_flows.runs.folder._sync", fail)
    summary = bench.evaluate("my_env_graph", episode_count=4)
    assert summary.status == "incomplete" and "Input/output error" in summary.error
