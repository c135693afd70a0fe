"""What a shared cluster does to a run: proxies, shared homes, other users, and closed terminals."""

import base64
import json
import os
import pty
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
from playwright.sync_api import expect

import agentcanvas_flows as acf
from agentcanvas_flows.hosting.guard import token_file
from agentcanvas_flows.runs.folder import RunFolder
from tests.dashboard.conftest import page  # noqa: F401
from tests.harness import COMMAND, wait_for
from tests.llm.model_server import KEY, model_server
from tests.stack import Stack, free_port

pytestmark = pytest.mark.slow
DETACHING = """
    import os, subprocess, time

    def act(obs, wait_s=0):
        started = subprocess.run("setsid sleep 600 >&- 2>&- & echo $!", shell=True, stdout=-1)
        open("detached", "ab").write(started.stdout)
        print(dict(os.environ), flush=True)
        time.sleep(wait_s)
        return 0
"""


@contextmanager
def answering(status_of):
    """A server on loopback that notes each request, and answers with a bare status."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            seen.append(f"{self.command} {self.path}")
            body = b'"3.9.0"'
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status_of(self.path))
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_PATCH = do_CONNECT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.fixture
def proxied(monkeypatch):
    """The requests that reached a proxy, which like a cluster's cannot see our loopback."""
    with answering(lambda _: 403) as (url, seen):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in (("http", url), ("https", url), ("no", "cluster.example")):
            monkeypatch.setenv(f"{name}_proxy", value)
        monkeypatch.setenv("NO_PROXY", "")
        yield seen


def essence(summary):
    return [
        (e["episode_id"], e["seed"], e["step_count"], e["metrics"]) for e in summary["episodes"]
    ]


def task_count(database):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT count(*) FROM task_run").fetchone()[0]


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def detached(bench):
    file = bench.workspace.parent / "detached"
    return list(map(int, file.read_text().split())) if file.exists() else []


def test_shards_that_start_at_once_behind_a_proxy_merge_into_the_whole(bench, tmp_path, proxied):
    home, run = tmp_path / "home", ("eval", "my_env_graph", "--episodes", 12, "--seed", 4, "--json")
    jobs = [
        bench.start(
            *(*run, "--shard", f"{number}/3", "--name", "big"),
            PREFECT_HOME=str(home),
            AGENTCANVAS_CACHE=str(tmp_path / f"node{number}"),
        )
        for number in range(3)
    ]
    said = [job.communicate() for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0], said
    assert proxied == [] and not [*home.glob("*.db"), *bench.out.glob("*.db")]
    parts = [json.loads(stdout) for stdout, _ in said]
    for part in parts:
        assert task_count(f"{part['run_dir']}/processes/prefect.db") == part["total"] < 12
    merged, whole = (
        bench.json("merge", "big"),
        bench.evaluate("my_env_graph", episode_count=12, seed=4),
    )
    assert essence(merged) == essence(whole.to_dict())
    assert (merged["metrics"], merged["warnings"]) == (whole.to_dict()["metrics"], whole.warnings)
    assert bench.json("show", "big")["run_id"] == merged["run_id"]


def test_a_model_on_this_machine_is_not_asked_through_the_proxy(bench, proxied, monkeypatch):
    monkeypatch.setenv("LOCAL_KEY", KEY)
    graph = acf.Graph(eval_graph=False)
    graph.add("ask", "llmCall", template="Hi").out("response") >> graph.graph_out("reply")
    with model_server() as server:
        local = {"provider": "openai", "model": "m", "base_url": server.url}
        profiles = {"local": local | {"api_key_env": "LOCAL_KEY"}}
        bench.write("profiles.json", {"active": "local", "profiles": profiles})
        assert bench.run(graph).outputs == {"reply": "hello"}
    assert proxied == [] and os.environ["no_proxy"].startswith("cluster.example,")


def test_two_first_starts_in_one_home_guard_their_servers_and_leave_no_process(bench, tmp_path):
    bench.write("detaching.py", DETACHING)
    home = tmp_path / "home"
    run = (
        "eval",
        "detaching.py:act",
        "--env",
        "my_env",
        "--episodes",
        2,
        "--set",
        "agent.wait_s=1",
    )
    jobs = [
        bench.start(*run, PREFECT_HOME=str(home), AGENTCANVAS_CACHE=str(tmp_path / f"node{number}"))
        for number in range(2)
    ]
    wait_for(lambda: detached(bench))
    family = [each for job in jobs for each in psutil.Process(job.pid).children(recursive=True)]
    servers = [each for each in family if "embedded" in each.cmdline()]
    url = servers[0].environ()["PREFECT_API_URL"]
    with httpx.Client(trust_env=False, timeout=60) as client:
        assert client.post(f"{url}/flows/", json={"name": "intruder"}).status_code == 401
        assert client.get(f"{url}/health", headers={"Host": "page.example"}).status_code == 403
    secrets = {server.environ()["PREFECT_SERVER_API_AUTH_STRING"] for server in servers}
    said = [job.communicate() for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], said
    assert len(secrets) == 2 and task_count(home / "prefect.db") == 4
    assert all(map(has_ended, [*detached(bench), *(each.pid for each in family)]))
    stored = b"".join(file.read_bytes() for file in bench.out.rglob("*") if file.is_file())
    assert not any(secret.encode() in stored for secret in secrets)


def test_a_token_guards_up_and_a_closed_terminal_ends_everything(bench, page):  # noqa: F811
    bench.write("detaching.py", DETACHING)
    ports = ["--prefect-port", "0", "--dashboard-port", "0", "--api-port", "0"]
    terminal, its_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    up = subprocess.Popen(
        [COMMAND, "up", *ports], env=bench.environment(), cwd=bench.workspace.parent, **streams
    )
    os.close(its_end)
    try:
        stack = Stack(bench, up, "")
        while "Ctrl-C" not in stack.said:
            stack.said += os.read(terminal, 4096).decode()
        token = stack.token
        assert token == token_file().read_text() and token in stack.printed("Prefect UI")
        set_up = stack.printed("For the prefect command")
        script = f"{set_up}; {sys.executable} -m prefect deployment run my_env_graph/eval"
        submit = ["sh", "-c", f"{script} -p episode_count=1 -p name=queued"]
        subprocess.run(submit, cwd=bench.workspace.parent, check=True, capture_output=True)
        page.goto(stack.address("Prefect UI"))
        expect(page.locator("input[type=password]")).to_be_visible()
        page.goto(stack.printed("Prefect UI"))
        page.get_by_role("link", name="Deployments").first.click()
        expect(page.get_by_role("link", name="eval", exact=True).first).to_be_visible()
        page.goto("about:blank")
        with httpx.Client(trust_env=False, timeout=60) as client:
            flows = f"{stack.api_url}/flows/count"
            basic = {"Authorization": f"Basic {base64.b64encode(token.encode()).decode()}"}
            assert client.post(flows).status_code == 401
            assert client.post(flows, headers=basic).status_code == 200
            assert client.post(flows, headers=basic | {"Host": "page.example"}).status_code == 403
            for name in ("API", "Dashboard"):
                assert client.get(f"{stack.address(name)}/health").status_code == 401
            request = {"graph_name": "detaching.py:act", "env": "my_env", "seeds": [0]}
            run_id = client.post(
                f"{stack.address('API')}/api/eval/v2/start",
                json=request | {"overrides": {"agent.wait_s": 120}},
                headers={"Authorization": f"Bearer {token}"},
            ).json()["run_id"]
        refused = bench.command("eval", "my_env_graph", AGENTCANVAS_TOKEN="another")
        assert refused.returncode == 2 and "wants authentication" in refused.stderr
        assert bench.json("eval", "my_env_graph", "--episodes", 1)["flow_run_url"]
        wait_for(lambda: detached(bench))
        assert wait_for(lambda: list(bench.out.glob("eval_runs/*/_DONE"))[1:])
        family = [each.pid for each in psutil.Process(up.pid).children(recursive=True)]
        os.close(terminal)
        up.send_signal(signal.SIGHUP)
        assert up.wait(60) == 0
    finally:
        up.kill()
    assert RunFolder.find(bench.out, run_id).state().status == "cancelled"
    assert RunFolder.locate(bench.out, "queued").state().status == "completed"
    kept = {*bench.out.rglob("*"), *token_file().parent.rglob("*")} - {token_file()}
    stored = b"".join(file.read_bytes() for file in kept if file.is_file())
    assert b"PYTHONUNBUFFERED" in stored and token.encode() not in stored
    wait_for(lambda: all(map(has_ended, [*family, *detached(bench)])), 10)
    assert len(RunFolder.all_in(bench.out)) == 3


def test_detached_children_end_with_run_and_with_a_killed_evaluation(bench, on_server):
    bench.write("detaching.py", DETACHING)
    agent = ("detaching.py:act", "--env", "my_env")
    assert bench.json("run", *agent)["status"] == "done"
    job = bench.start("eval", *agent, "--set", "agent.wait_s=60")
    wait_for(lambda: len(detached(bench)) == 2)
    job.kill()
    job.communicate()
    wait_for(lambda: all(map(has_ended, detached(bench))), 10)


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "wants authentication"), (503, "too busy to take a run")]
)
def test_a_server_that_takes_no_run_leaves_a_message_and_no_folder(bench, status, cause):
    with answering(lambda path: 200 if "hello" in path or "version" in path else status) as (
        url,
        _,
    ):
        variables = {"PREFECT_API_URL": f"{url}/api", "PREFECT_CLIENT_MAX_RETRIES": "1"}
        more = ("--seeds", "0,1") if status == 503 else ()
        done = bench.command("eval", "my_env_graph", *more, **variables)
    assert done.returncode == 2 and cause in done.stderr
    assert list(bench.out.glob("eval_runs/*")) == []


def test_a_dead_address_in_a_profile_is_blamed_on_the_profile(bench, tmp_path):
    dead = f"http://127.0.0.1:{free_port()}/api"
    (tmp_path / "profiles.toml").write_text(
        f'active = "lab"\n[profiles.lab]\nPREFECT_API_URL = "{dead}"\n'
    )
    done = bench.command("eval", "my_env_graph", PREFECT_HOME=str(tmp_path))
    assert done.returncode == 2 and dead in done.stderr and "prefect config unset" in done.stderr


def test_a_damaged_database_is_named_with_the_fix(bench, tmp_path):
    (tmp_path / "prefect.db").write_bytes(b"not a database" * 500)
    done = bench.command("eval", "my_env_graph", PREFECT_HOME=str(tmp_path))
    assert done.returncode == 2 and f"{tmp_path}/prefect.db is damaged. Move it" in done.stderr
    assert list(bench.out.glob("eval_runs/*")) == []


def test_a_home_that_cannot_be_written_costs_only_the_view(bench, tmp_path):
    (tmp_path / "file").touch()
    home = {"PREFECT_HOME": str(tmp_path / "file/.prefect")}
    summary = bench.json("eval", "my_env_graph", "--episodes", 1, **home)
    assert summary["completed"] == 1 and "Set PREFECT_HOME" in summary["warnings"][0]
    assert "Set PREFECT_HOME" in bench.command("up", **home).stderr


def test_kernels_compile_where_numba_can_keep_no_cache(tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "kernels.py").write_text(
        "from agentcanvas_flows.nodesets._compiling import compiled\n"
        "print(compiled()(lambda x: x + 1)(2))"
    )
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), "/dev/null/home")
    command = [sys.executable, tmp_path / "kernels.py"]
    assert subprocess.check_output(command, env=os.environ | nowhere) == b"3\n"
