"""The index that release 0.3 wrote. Never edit that folder: add a migration."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from agentcanvas_flows.runs.index.location import Location
from agentcanvas_flows.runs.index.store import Store


def test_it_is_read_without_the_runs_folder(tmp_path):
    out = shutil.copytree(Path(__file__).with_name("index-0.3"), tmp_path / "stored")
    with closing(sqlite3.connect(out / "index.db")) as index, index:
        assert index.execute("SELECT * FROM agentcanvas_index_version").fetchall() == [("0006",)]
        index.execute("UPDATE runs SET out_dir = ?", [str(out)])
    ((_, listing),) = Store(Location.of(out)).listings().values()
    assert (listing.graph_name, listing.status) == ("quiz", "incomplete")
    assert (listing.score, listing.metrics["answered"].mean) == ("llm_match unscored", 0.8)
