"""`agentcanvas up`: the server, the pool, the deployments and a worker, until Ctrl-C."""

from __future__ import annotations

import asyncio
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from ..errors import InputError
from ..evaluation.request import EvalRequest
from ..files import write_json
from ..hosting.services import Service, Supervisor
from ..paths import noted_server, server_note
from ..runs.folder import RunFolder
from .deployments import POOL, deploy_all
from .server import answers, dedicated_server, standing_server

_STOP_PATIENCE_S = 15.0


def run_stack(
    places: EvalRequest,
    prefect_port: int,
    front_ends: Callable[[], Sequence[Service]],
    say: Callable[[str], None],
) -> None:
    """Returns at once, having only deployed again, if the stack is already up."""
    logs = Path(str(places.out)) / "services"
    logs.mkdir(parents=True, exist_ok=True)
    server_note().parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(server_note().with_suffix(".lock"), timeout=0))
        except Timeout:
            _join(places, say)
            return
        services = front_ends()
        api_url = _server_to_join(prefect_port)
        if api_url is None:
            say("Starting Prefect")
            api_url = stack.enter_context(dedicated_server(logs / "prefect.log", prefect_port))
        _deploy(api_url, places, say)
        worker = [sys.executable, "-P", "-m", "prefect", "--no-prompt", "worker", "start"]
        services = [Service("worker", [*worker, "--pool", POOL, "--type", "process"]), *services]
        supervisor = Supervisor(services, logs, {"PREFECT_API_URL": api_url}, say)
        stack.callback(supervisor.stop)
        stack.callback(_cancel_runs, supervisor, Path(str(places.out)), say)
        supervisor.start()
        addresses = {"api_url": api_url} | {s.name: s.address for s in services if s.address}
        write_json(server_note(), {"format": 1, "addresses": addresses})
        stack.callback(server_note().unlink, missing_ok=True)
        _announce(addresses, say)
        say(f"Logs are in {logs}. Ctrl-C stops everything.")
        with suppress(KeyboardInterrupt):
            supervisor.watch()
        say("Stopping")


def _server_to_join(port: int) -> str | None:
    own = f"http://127.0.0.1:{port}/api"
    configured = (get_current_settings().api.url or "").rstrip("/")
    # A shell keeps the address that an earlier `up` told it to export.
    if configured.replace("//localhost:", "//127.0.0.1:") != own and (url := standing_server()):
        return url
    return own if port and answers(own) else None


def _join(places: EvalRequest, say: Callable[[str], None]) -> None:
    addresses = noted_server()
    if addresses is None:
        raise InputError("Another `agentcanvas up` is starting or stopping. Try again shortly.")
    _deploy(addresses["api_url"], places, say)
    _announce(addresses, say)
    say("It was already up.")


def _deploy(api_url: str, places: EvalRequest, say: Callable[[str], None]) -> None:
    with temporary_settings({PREFECT_API_URL: api_url}):
        names, warnings = asyncio.run(deploy_all(places))
    for warning in warnings:
        say(f"Warning: {warning}")
    say(f"Deployments: {', '.join(names)}")


def _announce(addresses: dict[str, str], say: Callable[[str], None]) -> None:
    api_url = addresses["api_url"]
    say(f"Prefect UI: {api_url.removesuffix('/api')}")
    for name, address in addresses.items():
        if name != "api_url":
            say(f"{name}: {address}")
    say(f"For the prefect command: export PREFECT_API_URL={api_url}")


def _cancel_runs(supervisor: Supervisor, out: Path, say: Callable[[str], None]) -> None:
    """Let this worker's runs close their records, so that they can be resumed."""
    worker = supervisor.children.get("worker")
    ours = worker.descendants() if worker else set()
    running = [f for f in RunFolder.all_in(out) if f.is_held() and f.holder() in ours]
    for folder in running:
        folder.cancel()
    deadline = time.monotonic() + _STOP_PATIENCE_S
    while running and worker and ours & worker.descendants() and time.monotonic() < deadline:
        time.sleep(0.2)
    for folder in (f for f in running if f.state().status != "completed"):
        command = shlex.join(["agentcanvas", "eval", "--resume", folder.run_id, "--out", str(out)])
        say(f"Cancelled run {folder.run_id} of {folder.spec.graph_name}. To resume it: {command}")
