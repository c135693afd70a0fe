"""The routes that read run folders, which need no Prefect."""

from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.results import RunState
from tests.analysis.runs import NOT_RUN, store


def test_a_run_has_the_keys_that_existing_scripts_read(bench, api):
    overrides = {"policy.raise_on_collision": True}
    run_id = bench.evaluate("my_env_graph", episode_count=5, overrides=overrides).run_id
    run = api.get(f"/api/eval/v2/runs/{run_id}").json()
    assert run == api.get(f"/api/eval/v2/export/{run_id}").json()
    assert (run["status"], run["total_episodes"], run["config"]["split"]) == (
        "incomplete",
        5,
        "val_unseen",
    )
    assert (run["aggregate_metrics"]["success"], run["aggregate_metrics"]["path_length"]) == (
        0.6,
        None,
    )
    (listed,) = api.get("/api/eval/v2/runs").json()["runs"]
    assert listed["episode_count_saved"] == 5 and "episodes" not in listed
    assert api.get("/api/eval/v2/status").json() == {"status": "none", "run": None}

    logs = f"/api/logs/{run_id}_ep0003"
    assert len(api.get("/api/logs").json()["executions"]) == 5
    page = api.get(logs, params={"node_id": "observe", "limit": 2, "offset": 1}).json()
    assert [entry["step"] for entry in page["entries"]] == [1, 2] and page["total"] > 3
    frame = api.get(f"{logs}/{page['entries'][0]['outputs']['rgb']['path']}")
    assert frame.headers["content-type"] == "image/jpeg"
    assert api.get(f"{logs}/summary").json()["error_count"] == 1
    assert api.get(f"{logs}/graph").json()["name"] == "my_env greedy"


def test_no_id_or_path_leads_outside(bench, api, tmp_path):
    execution = bench.run("my_env_graph").run_dir.rpartition("/")[2]
    (tmp_path / "private.png").write_text("private")
    (bench.out / "runs" / execution / "assets").mkdir()
    (bench.out / "runs" / execution / "assets/link.png").symlink_to(tmp_path / "private.png")
    for path in (f"{execution}/assets/link.png", f"{execution}/assets/%2e%2e", "%2e%2e/graph"):
        assert api.get(f"/api/logs/{path}").status_code == 404
    assert api.get("/api/logs/%2e%2e").json()["source"] == "not_found"
    assert api.get("/api/eval/v2/runs/%2e%2e").status_code == 404

    def start(**body):
        return api.post(
            "/api/eval/v2/start", json={"graph_name": "my_env_graph"} | body
        ).status_code

    assert start(graph_name=str(bench.workspace / "graphs/my_env_graph.json")) == 404
    assert start(out=str(tmp_path)) == start(active_workspace_dir=str(tmp_path)) == 403
    (tmp_path / "outside.py").write_text("def act(obs): return 0")
    for agent in ("../outside.py:act", f"{tmp_path}/outside.py:act"):
        assert start(graph_name=agent, env="my_env") == 404
    assert start(overrides={"policy.python": {"name": "act", "file": "outside.py"}}) == 403
    assert start(overrides={"policy.hooks": [{"event": "GraphStart", "command": "true"}]}) == 403


def test_runs_that_wait_in_a_sweep_are_listed_and_end_with_it(api, bench):
    folder = RunFolder.find(bench.out, store(bench.out, [NOT_RUN]))
    newer = store(bench.out, [1, 0])
    with folder.in_sweep():
        folder.write_state(RunState(status="queued", waiting="Its turn."))
        assert api.get("/api/eval/v2/status").json()["status"] == "queued"
        assert api.get("/api/eval/v2/runs").json()["runs"][1]["status"] == "queued"
    assert api.get("/api/eval/v2/status").json()["status"] == "none"
    first, second = (api.get(f"/api/eval/v2/runs?limit=1&offset={n}").json() for n in (0, 1))
    assert [(r["run_id"], r["episode_count_saved"]) for r in first["runs"]] == [(newer, 2)]
    assert (second["total"], second["runs"][0]["status"]) == (2, "interrupted")
    assert api.get(f"/api/eval/v2/runs/{'x' * 300}").status_code == 404
