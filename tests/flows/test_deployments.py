import json
import re
import subprocess

import psutil
import pytest
import yaml
from playwright.sync_api import expect
from prefect.utilities.names import generate_slug

import agentcanvas_flows as acf
from agentcanvas_flows.flows import deployed
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.refusals import Refusal, recent_refusals, record_refusal
from tests.dashboard.conftest import page  # noqa: F401
from tests.harness import wait_for
from tests.reference_data import REPO

pytestmark = pytest.mark.slow
SLOW = {"policy.delay_s": 0.1}


def essence(summary):
    return [(e.episode_id, e.status, e.step_count, e.metrics) for e in summary.episodes]


def test_a_deployment_gives_the_local_episodes_and_prefect_shows_them(stack):
    earlier = Refusal(graph_name="my_env_graph", cause="A typo.", flow_run_url="")
    record_refusal(stack.bench.out, "earlier", earlier)
    said = stack.prefect("deployment", "run", "my_env_graph/eval", "-p", "episode_count=50")
    flow_run = re.search(r"UUID: (\S+)", said)[1]
    assert stack.ended(flow_run)["type"] == "COMPLETED"
    summary = acf.open_run(stack.folder(flow_run).path).summary
    assert essence(summary) == essence(stack.bench.evaluate("my_env_graph", episode_count=50))
    assert earlier not in recent_refusals(stack.bench.out)
    tasks = stack.of_flow_run("task_runs", flow_run)
    assert sorted(t["name"] for t in tasks) == [f"my_env_graph ep{n:04d}" for n in range(50)]
    assert stack.call(f"/flow_runs/{flow_run}")["name"] == f"my_env_graph {summary.run_id}"
    shown = {a["key"]: a["data"] for a in stack.of_flow_run("artifacts", flow_run)}
    assert shown["progress"] == 100 and shown["episode"].startswith("data:image/jpeg")
    success = json.loads(shown["metrics"])[0]
    assert (success["mean"], success["over"]) == ("0.66", "50 of 60 episodes of val_unseen")


def test_retry_resumes_and_cancel_keeps_finished_episodes(stack):
    deployment = stack.call("/deployments/name/my_env_graph/eval")["id"]
    typed = {"name": "slow-baseline", "parameters": {"overrides": SLOW}}
    flow_run = stack.call(f"/deployments/{deployment}/create_flow_run", typed)["id"]
    folder = stack.folder(flow_run)
    wait_for(folder.results)
    # Not through Prefect, whose workers would replay that event to a retry within the minute.
    folder.cancel()
    assert stack.ended(flow_run)["type"] == "CANCELLED"
    first, shown = folder.results(), {a["id"] for a in stack.of_flow_run("artifacts", flow_run)}
    services = psutil.Process(stack.process.pid).children()
    wait_for(lambda: not any(service.children() for service in services))
    stack.set_state(flow_run, "SCHEDULED", "AwaitingRetry")
    wait_for(lambda: len(folder.results()) > len(first))
    again = wait_for(lambda: {a["id"] for a in stack.of_flow_run("artifacts", flow_run)} - shown)
    assert shown and {a["id"] for a in stack.of_flow_run("artifacts", flow_run)} == again
    stack.set_state(flow_run, "CANCELLING", "Cancelling")
    wait_for(lambda: not folder.is_held(), 30)
    assert (folder.state().status, stack.ended(flow_run)["type"]) == ("cancelled", "CANCELLED")
    assert len(folder.results()) < 60 and all(result in folder.results() for result in first)
    assert stack.call(f"/flow_runs/{flow_run}")["name"] == folder.labels().name == "slow-baseline"


@pytest.mark.parametrize("through", ["prefect", "command"])
def test_a_run_from_the_command_line_can_be_cancelled(stack, bench, on_server, through):
    process = bench.start("eval", "my_env_graph", "--set", "policy.delay_s=0.1", "--json")
    (folder,) = wait_for(lambda: RunFolder.all_in(bench.out))
    wait_for(folder.results)
    flow_run = folder.state().flow_run_id
    if through == "prefect":
        stack.set_state(flow_run, "CANCELLING", "Cancelling")
    else:
        assert bench.json("cancel", folder.run_id)["status"] == "cancelling"
    summary = json.loads(process.communicate()[0])
    assert (process.returncode, summary["status"]) == (1, "cancelled")
    assert 0 < summary["completed"] < 60 and stack.ended(flow_run)["type"] == "CANCELLED"


def curl(stack, path, body=None):
    sent = [] if body is None else ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
    sent += ["-H", f"Authorization: Bearer {stack.token}"]
    command = ["curl", "-sS", "--noproxy", "*", *sent, f"{stack.address('API')}/api/eval/v2{path}"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def test_curl_starts_cancels_and_resumes_a_run(stack):
    assert (
        "no split" in curl(stack, "/start", {"graph_name": "my_env_graph", "split": "x"})["detail"]
    )
    request = {
        "graph_name": "my_env_graph",
        "episode_count": 10,
        "worker_count": 2,
        "via_subprocess": True,
    }
    started = curl(stack, "/start", request | {"overrides": {"policy.delay_s": 0.05}})
    run = f"/runs/{started['run_id']}"
    assert started["status"] == curl(stack, "/status")["status"] == "queued"

    def reaches(condition):
        return wait_for(lambda: condition(found := curl(stack, run)) and found, every_s=0.2)

    reaches(lambda found: found["completed"])
    assert curl(stack, f"{run}/cancel", {})["status"] == "cancelling"
    stopped = reaches(lambda found: found["status"] != "running")
    assert stopped["status"] == "cancelled"
    kept = sum(episode["worker_id"] for episode in stopped["episodes"])
    assert (
        wait_for(lambda: curl(stack, f"{run}/resume", {"worker_count": 1}).get("status"))
        == "queued"
    )
    ended = reaches(lambda found: found["status"] not in ("queued", "running"))
    assert (ended["status"], ended["aggregate_metrics"]["success"]) == ("completed", 0.6)
    assert sum(episode["worker_id"] for episode in ended["episodes"]) <= kept


def test_a_run_that_prefect_cancels_before_it_begins_does_not_stay_queued(stack):
    started = curl(stack, "/start", {"graph_name": "my_env_graph"})
    stack.set_state(started["flow_run_url"].rpartition("/")[2], "CANCELLED", "Cancelled")
    wait_for(lambda: curl(stack, f"/runs/{started['run_id']}")["status"] == "cancelled", 60, 0.5)
    assert curl(stack, "/status")["status"] == "none"


def test_a_run_that_waits_in_prefect_shows_on_the_dashboard(stack, page):  # noqa: F811
    deployment = stack.call("/deployments/name/my_env_graph/eval")["id"]
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    ours, others = (
        stack.call(f"/deployments/{deployment}/create_flow_run", {"state": later} | asked)["id"]
        for asked in ({"name": "tonight"}, {"parameters": {"out": "other outputs"}})
    )
    page.goto(stack.printed("Dashboard"))
    queued = page.get_by_text("queued in Prefect")
    expect(queued).to_have_text("tonight, a run of my_env_graph, is queued in Prefect (Scheduled).")
    for flow_run in (ours, others):
        stack.set_state(flow_run, "CANCELLED", "Cancelled")
    assert curl(stack, "/waiting") == []


def test_a_key_comes_from_a_block_and_is_stored_nowhere(stack, on_server):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from agentcanvas_flows.flows.blocks import LLMCredentials

    with temporary_settings({PREFECT_API_URL: on_server}):
        LLMCredentials(variable="LAB_KEY", api_key="sk-very-secret").save("lab", overwrite=True)
    profile = {"provider": "echo", "model": "m", "api_key_env": "LAB_KEY"}
    stack.bench.write("profiles.json", {"profiles": {"lab": profile}})
    graph = acf.load_graph("my_env_graph", workspace=stack.bench.workspace)
    graph.add("llm", "llmCall", profile="lab").connect("reset.instruction", "llm.prompt")
    request = {"graph_name": str(stack.bench.write("graphs/asks.json", graph)), "episode_count": 1}
    graph.connect("reset.instruction", "llm.promt")
    bare_file = stack.bench.write("graphs/bare.json", graph)
    bare = stack.submit("my_env_graph/eval", graph_name=str(bare_file))
    keyed = stack.submit("my_env_graph/eval", **request, credentials=["lab"])
    assert "set LAB_KEY" in stack.ended(bare)["message"]
    assert stack.call(f"/flow_runs/{bare}")["name"].startswith("bare refused")
    (refusal,) = (r for r in recent_refusals(stack.bench.out) if r.graph_name == "bare")
    assert "Did you mean 'prompt'?" in str(refusal) and refusal.flow_run_url.endswith(bare)
    assert stack.ended(keyed)["type"] == "COMPLETED"
    files = (path for path in stack.bench.out.rglob("*") if path.is_file())
    assert not any(b"very-secret" in path.read_bytes() for path in files)


def test_the_form_is_typed_and_described(stack):
    fields = stack.call("/deployments/name/my_env_graph/eval")["parameter_openapi_schema"]
    fields = fields["properties"]
    assert all(field.get("description") for field in fields.values())
    assert fields["priority"]["enum"] == ["high", "normal", "low"]
    assert (fields["worker_count"]["minimum"], fields["worker_count"]["default"]) == (1, 1)


def test_up_again_only_deploys(stack):
    stack.bench.write("graphs/new.json", (REPO / "graphs/explore_eqa_demo.json").read_text())
    stack.bench.write("graphs/odd.json", {"nodes": [{"id": "a", "type": "nope"}], "edges": []})
    again = stack.bench.command("up")
    assert "Warning: Graph odd is deployed, but has" in again.stdout
    assert again.returncode == 0 and "already up" in again.stdout and "new/eval" in again.stdout


def test_plain_prefect_deploy_covers_every_bundled_graph(stack):
    names = sorted(path.stem for path in (REPO / "graphs").glob("*.json"))
    listed = yaml.safe_load((REPO / "prefect.yaml").read_text())["deployments"]
    assert sorted(entry["parameters"]["graph_name"] for entry in listed) == names
    stack.prefect("deploy", "--all", "--prefect-file", REPO / "prefect.yaml")
    for name in names:
        deployment = stack.call(f"/deployments/name/{name}/eval")
        assert deployment["parameters"] == {"graph_name": name}
        assert deployment["job_variables"] == {"working_dir": str(stack.bench.workspace.parent)}


def test_a_deployment_plays_a_run_for_each_seed(stack):
    flow_run = stack.submit("my_env_graph/eval", episode_count=2, seeds=[5, 6], name="seeded")
    assert stack.ended(flow_run)["message"] == "2 of 2 runs completed."
    folders = RunFolder.locate_all(stack.bench.out, ["seeded"])
    assert [acf.open_run(folder.path).summary.seed for folder in folders] == [5, 6]


def test_a_deployment_searches(stack):
    sweep = {"policy.stop_radius": [0, 1]}
    asked = {"graph_name": "my_env_graph", "sweep": sweep, "budget": 8, "sample_seed": 1}
    ended = stack.ended(stack.submit("search/run", **asked, name="radii"))
    found = stack.bench.json("show", "radii")
    assert (ended["type"], found["status"]) == ("COMPLETED", "completed"), ended["message"]
    assert found["holdout"]["completed"] >= 2 and "looked at once" in ended["message"]
    fields = stack.call("/deployments/name/search/run")["parameter_openapi_schema"]["properties"]
    assert all(field.get("description") for field in fields.values())


def test_only_a_name_that_was_typed_counts_as_the_users(monkeypatch):
    def typed(name):
        monkeypatch.setenv("PREFECT__RUNTIME__FLOW_RUN__NAME", name)
        return deployed._typed_name()

    ours = ["g 20260101_120000_2", "g seeds 20260101_120000", "g refused 12:00:00"]
    assert not any(map(typed, [*ours, *(generate_slug(2) for _ in range(2000))]))
    assert all(map(typed, ["baseline", "slow-baseline", "Noise 0.2", "big-model-v2"]))
