import json

import agentcanvas_flows as acf
from agentcanvas_flows.graph.plan import analyse, compile_graph
from tests.graph.saved_graphs import RecordedTypes, manifest, saved_files

# AgentCanvas accepts these, and then stalls.
NEVER_START = {"graphs/vln/verified/navgpt_mp3d.json"}


def test_every_saved_graph_survives_save_and_load(tmp_path):
    files = saved_files()
    assert len(files) == 38
    for name, path in files.items():
        original = json.loads(path.read_text(encoding="utf-8"))
        acf.save_graph(acf.load_graph(path), tmp_path / "first.json")
        acf.save_graph(acf.load_graph(tmp_path / "first.json"), tmp_path / "second.json")
        saved = json.loads((tmp_path / "second.json").read_text(encoding="utf-8"))
        assert {key: saved[key] for key in original} == original, name
        assert saved.keys() - original.keys() <= {"step_budget", "eval_graph"}, name
        assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()


def test_every_saved_graph_gets_its_recorded_verdict():
    types, verdicts = RecordedTypes(), manifest()["graphs"]
    for name, path in saved_files().items():
        graph, recorded = acf.load_graph(path), verdicts[name]
        report = analyse(graph, types).report
        if name in NEVER_START:
            assert all("Nothing can enter the cycle" in error for error in report.errors)
            assert not report.ok
            continue
        assert report.ok == recorded["accepted_with_nodesets_loaded"], (name, report.errors)
        assert len(report.errors) == len(recorded["structural_errors"]), name
        if report.ok:
            pivots = sum(node.type == "iterIn" for _, node in graph.walk())
            assert len(compile_graph(graph, types).loops) == pivots, name
