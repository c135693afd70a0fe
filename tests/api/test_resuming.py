"""Submitting over HTTP, with a stand-in for the Prefect server that notes what a worker is sent."""

import asyncio
import uuid
from contextlib import nullcontext
from unittest.mock import AsyncMock

import pytest
from prefect.states import Scheduled

import agentcanvas_flows as acf
from agentcanvas_flows.evaluation.request import EvalRequest
from agentcanvas_flows.evaluation.resume import plan_resume
from agentcanvas_flows.runs.folder import RunFolder


@pytest.fixture
def prefect(monkeypatch):
    from agentcanvas_flows.flows import deployments

    prefect = AsyncMock()
    prefect.create_flow_run_from_deployment.return_value.id = uuid.uuid4()
    monkeypatch.setattr(deployments, "on_standing_server", nullcontext)
    monkeypatch.setattr(deployments, "get_client", lambda: nullcontext(prefect))
    return prefect


def test_the_seeds_of_one_request_share_its_cap(bench, api, prefect):
    request = {"graph_name": "my_env_graph", "episode_count": 1, "seeds": [0, 1], "max_tokens": 9}
    started = api.post("/api/eval/v2/start", json=request).json()
    first, second = (RunFolder.find(bench.out, i).spec.cap_group for i in started["run_ids"])
    assert first and first == second


def test_an_experiment_is_one_flow_run_that_can_be_read_cancelled_and_resumed(api, prefect):
    prefect.read_flow_run.return_value.state = Scheduled()
    request = {"variants": [{"graph_name": "my_env_graph"}], "episode_count": 1, "seeds": [0, 1]}
    started = api.post("/api/eval/v2/start", json=request).json()
    assert prefect.create_flow_run_from_deployment.call_count == 1
    route = f"/api/eval/v2/experiments/{started['experiment_id']}"
    (listed,) = api.get("/api/eval/v2/experiments").json()["experiments"]
    assert (listed["status"], listed["run_ids"]) == ("running", started["run_ids"])
    assert api.post(f"{route}/cancel").json()["status"] == "cancelled"
    assert api.get(route).json()["variants"][0]["coverage"].endswith("2 not run")
    assert len(api.post(f"{route}/resume", json={"seeds": [0, 1, 2]}).json()["run_ids"]) == 3


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"sweep": {"policy.hooks": [[], None]}}, 403),
        ({"variants": [{"overrides": {"policy.hooks": []}}]}, 403),
        ({"tasks": [{"overrides": {"policy.python": {}}}]}, 403),
        ({"variants": [{"graph_name": "../../elsewhere.py:act"}]}, 404),
        ({"variants": [3]}, 400),
    ],
)
def test_variants_and_tasks_are_held_to_what_a_request_may_set(api, fields, status):
    request = {"graph_name": "my_env_graph", **fields}
    assert api.post("/api/eval/v2/start", json=request).status_code == status


def test_a_forced_resume_has_the_worker_play_the_changed_graph(bench, api, prefect):
    run_id = bench.evaluate("my_env_graph", episode_count=1).run_id
    changed = acf.load_graph("my_env_graph", workspace=bench.workspace).add("added", "note")
    bench.write("graphs/my_env_graph.json", changed.graph)

    resume = f"/api/eval/v2/runs/{run_id}/resume"
    refused = api.post(resume)
    assert refused.status_code == 400 and "this changed: graph" in refused.json()["detail"]
    assert api.post(resume, json={"force": True}).json()["status"] == "queued"

    sent = prefect.create_flow_run_from_deployment.call_args.kwargs["parameters"]
    job = asyncio.run(plan_resume(EvalRequest.build(**sent)))
    assert job.subject.plan.nodes[-1].id == "added"
    assert "Its results are mixed" in job.notices[0]
