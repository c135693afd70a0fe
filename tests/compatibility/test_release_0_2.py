"""What release 0.2 stored. Never edit that folder: mend the reader, or add a migration."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.runs.index.location import Location
from agentcanvas_flows.runs.index.store import Store
from tests.compatibility.test_stored_formats import holds, runs_in
from tests.harness import Bench


@pytest.fixture
def out(tmp_path):
    """It holds two shards, and the run that was merged from them and then rescored."""
    shutil.copytree(Path(__file__).with_name("release-0.2"), tmp_path / "stored")
    return tmp_path / "stored" / "results"


def test_runs_keep_their_summaries_labels_and_added_metrics(out):
    for path in runs_in(out):
        stored = json.loads((path / "summary.json").read_text())
        assert holds(acf.open_run(path).summary.to_dict(), stored | {"run_dir": str(path)})
    merged = acf.open_run("diary", out=out).summary
    assert (merged.tags, merged.metrics["missing"].mean) == (["paper"], 0.5)


def test_a_log_with_lines_of_changes_gives_whole_values(out):
    path = runs_in(out)[2]
    assert b'"changes_to"' in (path / "episodes/ep0000/log.jsonl").read_bytes()
    seen = [f.inputs["history"] for f in acf.open_run(path).log(0) if f.node_id == "agent"]
    assert seen == ["\n".join(f"line {n} " * 100 for n in range(count)) for count in range(5)]


def test_shards_merge_and_their_content_is_rescored(out):
    merged = acf.merge(runs_in(out)[:2], out=out)
    assert (merged.status, merged.metrics["success"].mean) == ("completed", 0.5)
    rescored = acf.rescore(merged, lambda content, trajectory: {"lines": content["lines"]})
    assert rescored.metrics["lines"].mean == 4.5


def test_the_index_is_read_and_not_merely_rebuilt(out):
    with closing(sqlite3.connect(out / "index.db")) as index, index:
        index.execute("UPDATE runs SET out_dir = ?", [str(out)])
    _, listing = Store(Location.of(out)).listings()[runs_in(out)[2].name]
    assert (listing.name, listing.tags) == ("diary", ["paper"])
    assert listing.metrics["missing"].mean == 0.5


@pytest.mark.parametrize("graph", ["from_file", "pickled"])
def test_a_function_agents_graph_plays(out, graph):
    folders = {"workspace": out.parent / "workspace", "out": out}
    if graph == "pickled" and sys.version_info[:2] != (3, 11):
        with pytest.raises(acf.InputError, match=r"was stored by Python 3\.11"):
            acf.run(graph, **folders)
    else:
        assert acf.run(graph, **folders).metrics == {"success": 1}


def test_a_run_resumes_in_its_moved_project_unless_its_code_has_changed(out):
    bench, path = Bench(out.parent / "workspace", out), runs_in(out)[0]
    before = acf.open_run(path).summary
    shutil.rmtree(path / "episodes" / before.episodes[0].key)
    source = (bench.workspace / "writer.py").read_text()
    bench.write("writer.py", f"{source}# edited\n")
    with pytest.raises(acf.InputError, match=r"this changed: code workspace/writer\.py"):
        bench.evaluate(resume=path.name)
    bench.write("writer.py", source)
    resumed = bench.evaluate(resume=path.name)
    assert (resumed.status, resumed.metrics) == ("completed", before.metrics)
    assert resumed.episodes[0].seed == before.episodes[0].seed
