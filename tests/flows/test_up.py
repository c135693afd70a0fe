"""`agentcanvas up` with a server of its own."""

import signal
import time
from contextlib import ExitStack

import psutil
import pytest

import agentcanvas_flows as acf
from tests.harness import install_wheel, wait_for
from tests.stack import brought_up, free_port, started

pytestmark = pytest.mark.slow


@pytest.mark.soak
def test_ctrl_c_cancels_the_runs_and_leaves_no_process(bench, tmp_path):
    port = free_port()
    ports = ("--prefect-port", port, "--dashboard-port", 0, "--api-port", 0)
    # As in a shell that followed the advice of an earlier `up`.
    variables = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    with started(bench, "up", *ports, PREFECT_HOME=str(tmp_path / "prefect"), **variables) as stack:
        folder = stack.folder(stack.submit("my_env_graph/eval", overrides={"policy.delay_s": 0.1}))
        wait_for(folder.results)
        family = psutil.Process(stack.process.pid).children(recursive=True)
        stack.process.send_signal(signal.SIGINT)
        said = stack.process.stdout.read()
        stack.process.wait(60)
    assert f"agentcanvas eval --resume {folder.run_id} --out {bench.out}" in said
    assert (stack.process.returncode, folder.state().status) == (0, "cancelled")
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), 10)


@pytest.mark.soak
def test_an_outage_of_the_server_loses_no_episode(bench, tmp_path):
    from agentcanvas_flows.flows.server import dedicated_server

    with pytest.MonkeyPatch.context() as patch, ExitStack() as server:
        patch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
        port = free_port()
        url = server.enter_context(dedicated_server(tmp_path / "server.log", port))
        with brought_up(bench, PREFECT_API_URL=url) as stack:
            flow_run = stack.submit("my_env_graph/eval", overrides={"policy.delay_s": 0.15})
            folder = stack.folder(flow_run)
            before = len(wait_for(folder.results))
            server.close()
            time.sleep(30)
            assert len(folder.results()) > before + 5
            server.enter_context(dedicated_server(tmp_path / "server.log", port))
            assert stack.ended(flow_run)["type"] == "COMPLETED"
            assert len(stack.of_flow_run("task_runs", flow_run)) == 60
    assert acf.open_run(folder.path).summary.completed == 60


@pytest.mark.soak
def test_the_wheel_runs_the_demo_through_its_deployment(bench, tmp_path):
    site = install_wheel(tmp_path)
    variables = {"PYTHONPATH": str(site), "PREFECT_HOME": str(tmp_path / "prefect")}
    with brought_up(bench, **variables) as stack:
        flow_run = stack.submit("explore_eqa_demo/eval", episode_count=1, step_budget=1)
        assert stack.ended(flow_run, 400)["type"] == "COMPLETED"
        assert stack.folder(flow_run).spec.graph_path.startswith(str(site))
