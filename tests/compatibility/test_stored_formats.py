"""What earlier releases stored. Never edit these folders: mend the reader, or add a migration."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import ModelCache
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.index import list_runs
from agentcanvas_flows.runs.index.location import Location
from agentcanvas_flows.runs.index.store import Store


@pytest.fixture
def out(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")
    return tmp_path / "stored" / "results"


def runs_in(out):
    """A whole run, one with a failure that was retried, and one with frames."""
    return sorted((out / "eval_runs").iterdir())


def holds(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


def test_runs_give_the_summary_graph_and_log_that_they_were_stored_with(out):
    assert [acf.open_run(path).summary.errors for path in runs_in(out)] == [0, 1, 0]
    for path in runs_in(out):
        run, stored = acf.open_run(path), json.loads((path / "summary.json").read_text())
        assert holds(run.summary.to_dict(), stored | {"run_dir": str(path)})
        assert holds(run.graph.to_dict(), json.loads((path / "graph.json").read_text()))
        for episode in run.summary.episodes:
            lines = (path / "episodes" / episode.key / "log.jsonl").read_text().splitlines()
            outputs = [firing.outputs for firing in run.log(episode.episode_index)]
            assert outputs == [json.loads(line)["outputs"] for line in lines]


def test_frames_are_found(out):
    path = runs_in(out)[2]
    frame = next(f for f in acf.open_run(path).log(0) if f.node_id == "observe").outputs["rgb"]
    assert Execution(path / "episodes/ep0000").asset(frame["path"]).read_bytes()[:2] == b"\xff\xd8"


def test_runs_can_be_compared(out):
    comparison = acf.compare(*runs_in(out)[:2])
    assert comparison.metrics["success"].bounds == (0, 0.5)
    assert [change.name for change in comparison.changes] == [
        "policy.raise_on_collision",
        "retries",
    ]


def test_the_index_is_read_and_not_merely_rebuilt(out):
    with closing(sqlite3.connect(out / "index.db")) as index, index:
        index.execute("UPDATE runs SET out_dir = ?", [str(out)])
    indexed = {name: listing for name, (_, listing) in Store(Location.of(out)).listings().items()}
    assert [indexed[path.name].metrics["success"].mean for path in runs_in(out)] == [0.5, 0.5, 1]
    listed = list_runs(out)
    assert not listed.warnings
    assert {run.run_id: run.coverage for run in listed.runs} == {
        name: listing.coverage for name, listing in indexed.items()
    }


def test_cached_model_calls_are_found(out, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(out.parent / "cache"))
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "replay")
    call = {"prompt": "p", "image": np.arange(4, dtype=np.uint8)}
    assert ModelCache({"model": "m", "revision": "r"}).get(call) == [0.25, 0.75]
