"""`agentcanvas up` as a user starts it, and the `prefect` command beside it."""

import base64
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from agentcanvas_flows.runs.folder import RunFolder
from tests.harness import Bench, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Stack:
    bench: Bench
    process: subprocess.Popen
    said: str

    @property
    def api_url(self):
        return re.search(r"PREFECT_API_URL=(\S+)", self.said)[1]

    def printed(self, name):
        return re.search(rf"^{name}: ([^\r\n]+)", self.said, re.MULTILINE)[1]

    def address(self, name):
        return self.printed(name).partition("/?")[0]

    @property
    def token(self):
        return self.printed("Dashboard").partition("?token=")[2]

    def call(self, path, body=None):
        method = "GET" if body is None else "POST"
        basic = {"Authorization": f"Basic {base64.b64encode(self.token.encode()).decode()}"}
        with httpx.Client(
            base_url=self.api_url, headers=basic, trust_env=False, timeout=60
        ) as client:
            # SQLite answers 503 when writes interleave.
            replies = (client.request(method, path, json=body) for _ in range(20))
            return next(r for r in replies if r.status_code != 503).raise_for_status().json()

    def prefect(self, *arguments, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "prefect", "--no-prompt", *map(str, arguments)],
            env=self.bench.environment(PREFECT_API_URL=self.api_url, **variables),
            cwd=self.bench.workspace.parent,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def submit(self, deployment, **parameters):
        found = self.call(f"/deployments/name/{deployment}")
        return self.call(f"/deployments/{found['id']}/create_flow_run", {"parameters": parameters})[
            "id"
        ]

    def state(self, flow_run_id):
        return self.call(f"/flow_runs/{flow_run_id}")["state"]

    def ended(self, flow_run_id, timeout_s=240):
        def final():
            state = self.state(flow_run_id)
            return state["type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and state

        return wait_for(final, timeout_s, every_s=0.5)

    def set_state(self, flow_run_id, kind, name):
        self.call(f"/flow_runs/{flow_run_id}/set_state", {"state": {"type": kind, "name": name}})

    def folder(self, flow_run_id):
        link = self.bench.out / "flow_runs" / flow_run_id
        return RunFolder.locate(
            self.bench.out, wait_for(lambda: link.exists() and link.read_text())
        )

    def of_flow_run(self, kind, flow_run_id):
        return self.call(f"/{kind}/filter", {"flow_runs": {"id": {"any_": [flow_run_id]}}})


def brought_up(bench, **variables):
    ports = ("--prefect-port", 0, "--dashboard-port", 0, "--api-port", 0)
    return started(bench, "up", *ports, **variables)


@contextmanager
def started(bench, *arguments, **variables):
    process, said = bench.start(*arguments, **variables), ""
    try:
        while "Ctrl-C" not in said:
            line = process.stdout.readline()
            assert line, said + process.stderr.read()
            said += line
        yield Stack(bench, process, said)
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
