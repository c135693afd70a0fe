"""What release 0.3 stored. Never edit that folder: mend the reader, or add a migration."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.runs.index.location import Location
from agentcanvas_flows.runs.index.store import Store
from tests.compatibility.test_stored_formats import holds, runs_in
from tests.evaluation.project import project  # noqa: F401


@pytest.fixture
def out(tmp_path):
    """It holds one run with its inputs, and no workspace."""
    return shutil.copytree(Path(__file__).with_name("release-0.3") / "results", tmp_path / "stored")


def test_a_run_keeps_its_summary_and_plays_again_from_its_own_copies(out, project):  # noqa: F811
    (path,) = runs_in(out)
    stored, summary = json.loads((path / "summary.json").read_text()), acf.open_run(path).summary
    assert holds(summary.to_dict(), stored | {"run_dir": str(path)})
    again = project.rerun(path)
    assert (again.metrics, again.metrics["success"].mean) == (summary.metrics, 0.5)


def test_the_index_is_read_and_not_merely_rebuilt(out):
    with closing(sqlite3.connect(out / "index.db")) as index, index:
        index.execute("UPDATE runs SET out_dir = ?", [str(out)])
    ((_, listing),) = Store(Location.of(out)).listings().values()
    assert (listing.name, listing.metrics["success"].mean) == ("diary", 0.5)
