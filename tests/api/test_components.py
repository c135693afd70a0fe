from tests.api.playing import GRID, play, post
from tests.engine.graphs import graph

NODESETS = "/api/components/nodesets"


def test_nodesets_are_listed_loaded_in_either_mode_and_unloaded(api, bench):
    def listed():
        return {entry["name"]: entry for entry in api.get(NODESETS).json()}

    bench.write("nodesets/broken.py", "import not_installed_anywhere")
    assert "not_installed_anywhere" in listed()["broken"]["error"]
    grid = listed()["my_env"]
    assert (grid["loaded"], grid["category"], grid["bundled"]) == (False, "env", False)
    action = {"name": "action", "wire_type": "DISCRETE_ACTION", "optional": False}
    assert grid["nodes"]["my_env__step_discrete"]["inputs"] == [action]
    post(api, f"{NODESETS}/absent/load", expect=404)
    post(api, f"{NODESETS}/broken/load", expect=400)

    assert post(api, f"{NODESETS}/my_env/load?mode=local")["tools"] == grid["tools"]
    local = play(api, **GRID)
    served = post(api, f"{NODESETS}/my_env/load?mode=server")
    assert (
        (served["mode"], len(served["ports"])) == (listed()["my_env"]["mode"], 1) == ("server", 1)
    )
    hosted = play(api, **GRID)
    assert (hosted["status"], hosted["metrics"]) == ("done", local["metrics"])
    assert post(api, f"{NODESETS}/my_env/unload")["tools_removed"] == grid["tools"]
    assert listed()["my_env"]["loaded"] is False


def test_closing_live_play_shuts_its_nodesets_down(bench, serving):
    source = """
        from pathlib import Path
        from agentcanvas_flows.nodes import BaseNodeSet

        class Tidy(BaseNodeSet):
            name = "NAME"

            def get_tools(self):
                return []

            async def shutdown(self):
                Path("FOLDER", "NAME.closed").touch()
    """.replace("FOLDER", str(bench.workspace))
    modes = ["local", "server"]
    for mode in modes:
        bench.write(f"nodesets/tidy_{mode}.py", source.replace("NAME", f"tidy_{mode}"))
    with serving(bench) as api:
        for mode in modes:
            post(api, f"{NODESETS}/tidy_{mode}/load?mode={mode}")
    assert {path.stem for path in bench.workspace.glob("*.closed")} == {"tidy_local", "tidy_server"}


def test_validation_gives_wire_errors_coverage_and_every_other_fault(api):
    nodes = {"see": "my_env__observe_egocentric", "go": "my_env__step_discrete", "x": "no__such"}
    faulty = graph(nodes, "see.rgb > go.action, see.pose > x").to_dict()
    found = post(api, "/api/graphs/validate", faulty)
    counts = {"checked": 1, "skipped": 1, "total_edges": 2}
    assert found["coverage"] == counts | {"unresolved_node_types": ["no__such"]}
    assert len(found["wire_errors"]) == 1
    assert set(found["wire_errors"]) < set(found["errors"])
    assert post(api, "/api/graphs/validate?ensure=true", {"graph": faulty}) == found
    assert [panel["name"] for panel in api.get("/api/env-panels").json()] == ["my_env"]
    assert "nodes" in post(api, "/api/graphs/validate", {"nodes": 3})["errors"][0]
