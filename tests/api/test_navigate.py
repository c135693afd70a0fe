import json
import textwrap
from pathlib import Path

import agentcanvas_flows as acf
from agentcanvas_flows.nodes.seeding import derive_seed
from agentcanvas_flows.runs.live import read_live
from tests.api.playing import GRID, ODD, PANEL, RUN, counter, odd, play, post, settled
from tests.engine.graphs import const, graph, out
from tests.harness import wait_for


def result_of(status):
    return json.loads((Path(status["run_dir"]) / "result.json").read_text())


def test_play_gives_the_chosen_episode_as_an_evaluation_does(api, bench):
    bench.write("nodes/odd.py", ODD)
    assert post(api, "/api/navigate/prepare", GRID) == {"ok": True, "env": "my_env"}
    post(api, f"{PANEL}/field/split", {"value": "val_seen"})
    grid = json.loads((bench.workspace / "graphs/my_env_graph.json").read_text())
    grid["nodes"] += odd()["nodes"]
    grid["edges"] += odd()["edges"]
    episodes = bench.evaluate("my_env_graph", split="val_seen", episode_count=6, seed=4).episodes
    for episode in (*episodes, episodes[-1]):
        post(api, f"{PANEL}/field/episode_index", {"value": episode.episode_index})
        status = play(api, loop_definition=grid, step_delay_ms=0, seed=4)
        assert (status["status"], status["step"]) == ("done", episode.step_count)
        assert status["metrics"] == episode.metrics
        assert result_of(status)["outputs"]["y"][1] == episode.seed
    assert episode.seed == derive_seed(4, status["episode"]["episode_id"])
    usual = {path.name for path in Path(bench.run("my_env_graph").run_dir).iterdir()}
    assert usual <= {path.name for path in Path(status["run_dir"]).iterdir()}
    live = read_live(status["run_dir"])
    assert (live["finished"], live["nav_step"]["metrics"]) == (True, episode.metrics)


def test_an_agent_is_played_as_a_script_and_is_reset_and_closed(api, bench):
    source = """
        import argparse, pathlib

        NOTES = pathlib.Path(__file__).with_name("notes")

        class Agent:
            def reset(self):
                argparse.ArgumentParser().parse_args()
                import stopping
                self.action = stopping.STOP

            def act(self, obs):
                return self.action

            def close(self):
                NOTES.write_text("closed")
    """
    agent = bench.write("agents/stopper.py", source)
    bench.write("agents/stopping.py", "STOP = 0")
    bench.write(
        "graphs/g.json", acf.agent_graph(f"{agent}:Agent", "my_env", workspace=bench.workspace)
    )
    for is_closed in (False, True):
        status = play(api, graph_name="g", step_delay_ms=0)
        assert (status["status"], status["step"]) == ("done", 1)
        assert agent.with_name("notes").exists() == is_closed


def test_a_run_is_stepped_restored_resumed_stopped_and_reset(api):
    post(api, f"{RUN}/step", expect=400)
    post(api, f"{RUN}/restore/1", expect=400)
    body = {"loop_definition": counter(5), "step_delay_ms": 0, "paused": True}
    assert play(api, **body)["status"] == "paused"
    post(api, RUN, body, expect=409)
    for step in (1, 2, 3):
        post(api, f"{RUN}/step")
        status = settled(api)
        assert (status["status"], status["step"]) == ("paused", step)
    assert api.get(f"{RUN}/checkpoints").json() == {"steps": [1, 2, 3]}
    post(api, f"{RUN}/restore/9", expect=404)
    assert post(api, f"{RUN}/restore/1") == {"ok": True, "restored_to": 1}
    post(api, f"{RUN}/resume")
    assert result_of(settled(api))["outputs"] == {"y": 5}

    post(api, f"{RUN}/restore/2")
    assert read_live(status["run_dir"])["finished"] is False
    post(api, f"{RUN}/step")
    assert [settled(api)[key] for key in ("status", "step")] == ["paused", 3]
    post(api, f"{RUN}/stop")
    status = settled(api)
    assert (status["status"], status["stopped"]) == ("done", True)
    assert result_of(status)["outputs"] == {"y": 3}

    post(api, RUN, {"loop_definition": counter(10_000), "step_delay_ms": 20})
    post(api, f"{RUN}/pause")
    paused = settled(api)
    assert paused["status"] == "paused"
    post(api, f"{RUN}/reset")
    assert [settled(api)[key] for key in ("status", "execution_id")] == ["idle", None]
    assert result_of(paused)["status"] == "stopped"


def test_bad_requests_start_nothing(api, bench, tmp_path):
    hooked = graph({"a": const(1)}, "").to_dict()
    hooked["hooks"] = [{"event": "GraphStart", "command": f"touch {tmp_path / 'ran'}"}]
    assert "hooks" in post(api, RUN, {"loop_definition": hooked, "trusted": True}, 400)["detail"]
    coded = graph({"a": const(1)}, "").add("mine", lambda: 1).to_dict()
    assert "Python code" in post(api, RUN, {"loop_definition": coded}, 400)["detail"]
    assert "unknown type" in post(api, RUN, {"loop_definition": odd()}, 400)["detail"]
    post(api, RUN, {}, 400)
    post(api, RUN, {"graph_name": str(bench.workspace / "graphs/my_env_graph.json")}, 404)
    for name in ("../beside", "a/b", "..", "a\n", "x" * 300):
        post(api, RUN, GRID | {"execution_id": name}, 400)
    assert not (bench.out / "runs").exists()
    assert play(api, **GRID, execution_id="mine")["run_dir"] == str(bench.out / "runs" / "mine")
    assert "exists" in post(api, RUN, GRID | {"execution_id": "mine"}, 400)["detail"]

    post(api, f"{PANEL}/field/episode_index", {"value": 999})
    refused = play(api, **GRID)
    assert refused["status"] == result_of(refused)["status"] == "error"
    assert "no episode 999" in refused["error"]


def test_a_posted_graph_may_hold_only_the_code_and_hooks_of_saved_graphs(api, bench, tmp_path):
    def hooks(name, event):
        return [{"event": event, "command": f"touch {tmp_path / name}"}]

    def changed(holder, **keys):
        posted = json.loads(json.dumps(saved))
        holder(posted).update(keys)
        return {"loop_definition": posted}

    def config(posted):
        return posted["nodes"][1]["config"]

    saved = graph({"a": const(1)}, "").add("mine", lambda times=1: times).to_dict()
    saved["hooks"] = hooks("saved", "GraphStart")
    bench.write("graphs/coded.json", saved)
    assert play(api, **changed(config, times=2))["status"] == "done"
    assert (tmp_path / "saved").exists()
    code = config(saved)["python"]
    for posted in (
        changed(lambda whole: whole, hooks=hooks("new", "GraphStart")),
        changed(config, hooks=hooks("new", "PreNodeExecute")),
        changed(config, python=code | {"search_path": [str(tmp_path)]}),
        changed(config, python=code | {"file": str(tmp_path / "other.py")}),
    ):
        assert "--allow-hooks" in post(api, RUN, posted, 400)["detail"]
    assert not (tmp_path / "new").exists()


def test_a_posted_graph_runs_its_hooks_where_that_is_allowed(serving, bench, tmp_path):
    hooked = graph({"a": const(1)}, "").to_dict()
    hooked["hooks"] = [{"event": "GraphStart", "command": f"touch {tmp_path / 'ran'}"}]
    with serving(bench, allow_hooks=True) as api:
        assert play(api, loop_definition=hooked)["status"] == "done"
    assert (tmp_path / "ran").exists()


def test_a_crash_or_a_blocked_node_does_not_take_the_api_with_it(api, bench):
    bench.write("nodes/odd.py", ODD)
    crashed = play(api, loop_definition=odd(crash=True))
    assert crashed["status"] == result_of(crashed)["status"] == "error"
    assert "SIGSEGV" in crashed["error"]
    assert "odd.py" in api.get("/api/errors").json()["events"][-1]["details"]["traceback"]

    name = post(api, RUN, {"loop_definition": odd(block_s=600)})["execution_id"]
    folder = bench.out / "runs" / name
    wait_for((folder / "reached").exists)
    assert api.get(f"{RUN}/status").json()["status"] == "running"
    assert api.get("/api/components/nodesets").status_code == 200
    wait_for(lambda: (read_live(folder) or {}).get("node_id") == "odd")
    post(api, f"{RUN}/reset")
    assert settled(api)["status"] == "idle"
    assert result_of({"run_dir": folder})["status"] == "stopped"


def test_edited_code_is_used_by_the_next_run_and_the_selection_is_kept(api, bench):
    bench.write("nodes/odd.py", ODD)
    post(api, "/api/navigate/prepare", GRID)
    post(api, f"{PANEL}/field/split", {"value": "val_seen"})
    post(api, f"{PANEL}/field/episode_index", {"value": 7})
    assert result_of(play(api, loop_definition=odd()))["outputs"]["y"][0] == "first"
    bench.write("nodes/odd.py", ODD.replace("first", "other"))
    assert result_of(play(api, loop_definition=odd()))["outputs"]["y"][0] == "other"
    assert api.get(f"{PANEL}/state").json()["episode_index"] == 7
    assert play(api, **GRID)["episode"]["episode_id"] == "val_seen-007"


def test_a_run_says_when_a_module_that_it_imported_has_been_edited(api, bench):
    source = """
        from agentcanvas_flows.nodes import node
        from workspace.helpers.words import WORD

        @node(node_type="my__say")
        def say():
            return WORD
    """
    bench.write("nodes/say.py", source)
    bench.write("helpers/words.py", "WORD = 'old'")
    saying = graph({"say": "my__say", "y": out("y")}, "say > y").to_dict()
    assert not play(api, loop_definition=saying)["code_changed"]
    bench.write("helpers/words.py", "WORD = 'newer'")
    assert api.get(f"{RUN}/status").json()["code_changed"]
    status = play(api, loop_definition=saying)
    assert (status["code_changed"], result_of(status)["outputs"]) == (False, {"y": "newer"})


def test_a_change_of_speed_ends_the_rest_that_is_under_way(api):
    post(api, RUN, {"loop_definition": counter(3), "step_delay_ms": 3_600_000})
    wait_for(lambda: api.get(f"{RUN}/status").json()["step"] == 1)
    post(api, f"{RUN}/speed?step_delay_ms=-1", expect=400)
    post(api, f"{RUN}/speed?step_delay_ms=0")
    assert result_of(settled(api))["outputs"] == {"y": 3}


def test_live_play_stores_no_key_that_a_node_returns(api, bench):
    source = """
        from agentcanvas_flows.nodes import node

        @node(node_type="my__leaky")
        def leaky():
            return "sk-FAKE-" + "0123456789abcdefghij"
    """
    bench.write("nodes/leaky.py", textwrap.dedent(source))
    leaky = graph({"leaky": ("my__leaky", {}), "y": out("y")}, "leaky > y").to_dict()
    outputs = result_of(play(api, loop_definition=leaky, step_delay_ms=0))["outputs"]
    assert outputs == {"y": "*" * 28}
