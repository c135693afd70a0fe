"""`agentcanvas up`: the server, the pool, the deployments and a worker, until Ctrl-C."""

from __future__ import annotations

import asyncio
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from prefect.settings import get_current_settings

from ..errors import InputError
from ..evaluation.request import EvalRequest
from ..files import locked, write_json
from ..hosting.guard import access_token, token_in_shell, with_token
from ..hosting.process import module_command
from ..hosting.supervisor import Service, Supervisor
from ..network import is_another_users
from ..paths import host_name, noted_server, server_note
from ..runs.folder import RunFolder
from .connecting import Address, connect, standing_server, takes_anyone
from .deployments import POOL, deploy_all
from .server import dedicated_server, is_up

_STOP_PATIENCE_S = 15.0


def run_stack(
    places: EvalRequest,
    prefect_port: int,
    front_ends: Callable[[], Sequence[Service]],
    say: Callable[[str], None],
) -> None:
    """Run the stack until Ctrl-C. If it is already up, only deploy again."""
    logs = Path(str(places.out)) / "services"
    logs.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            server_note().parent.mkdir(parents=True, exist_ok=True)
            is_first = stack.enter_context(locked(server_note().with_suffix(".lock"), wait_s=0))
        except OSError as error:
            cause = f"Prefect's folder {server_note().parent} cannot be written: {error.strerror}."
            raise InputError(f"{cause} Set PREFECT_HOME to another folder.") from None
        if not is_first:
            _join(places, say)
            return
        services = front_ends()
        server = _server_to_join(prefect_port, say)
        if server is None:
            say("Starting Prefect")
            started = dedicated_server(logs / "prefect.log", prefect_port, access_token())
            server = connect(stack.enter_context(started))
        _deploy(server, places, say)
        worker = module_command("prefect", "--no-prompt", "worker", "start")
        services = [Service("worker", [*worker, "--pool", POOL, "--type", "process"]), *services]
        supervisor = Supervisor(services, logs, server.variables, say)
        stack.callback(supervisor.stop)
        stack.callback(_cancel_runs, supervisor, Path(str(places.out)), say)
        supervisor.start()
        addresses = {"api_url": server.api_url}
        addresses |= {s.name: s.address for s in services if s.address}
        write_json(server_note(), {"format": 1, "host": host_name(), "addresses": addresses})
        stack.callback(server_note().unlink, missing_ok=True)
        _announce(server, addresses, say)
        say(f"Logs are in {logs}. Ctrl-C stops everything.")
        with suppress(KeyboardInterrupt):
            supervisor.watch()
        say("Stopping")


def _server_to_join(port: int, say: Callable[[str], None]) -> Address | None:
    own, settings = f"http://127.0.0.1:{port}/api", get_current_settings().api
    configured = (settings.url or "").rstrip("/")
    # A shell keeps the address that an earlier `up` told it to export.
    named = standing_server() if configured.replace("//localhost:", "//127.0.0.1:") != own else None
    if named is None and port and is_another_users(own):
        raise InputError(f"Another user has port {port}. Choose another with --prefect-port.")
    server = named or (connect(own) if port and is_up(own) else None)
    if server is not None and takes_anyone(server.api_url):
        unguarded = (
            f"The Prefect server at {server.api_url} takes runs from anyone, so whoever reaches "
            "it can run code as you."
        )
        if named is None:
            raise InputError(f"{unguarded} Stop it, or choose another --prefect-port.")
        say(f"Warning: {unguarded} Start it with PREFECT_SERVER_API_AUTH_STRING set to a secret.")
    return server


def _join(places: EvalRequest, say: Callable[[str], None]) -> None:
    addresses = noted_server()
    if addresses is None:
        raise InputError(
            f"Another `agentcanvas up` uses {server_note().parent}. If it is starting or stopping, "
            "try again shortly. If it is on another machine, set PREFECT_HOME to another folder."
        )
    server = connect(addresses["api_url"])
    _deploy(server, places, say)
    _announce(server, addresses, say)
    say("It was already up.")


def _deploy(server: Address, places: EvalRequest, say: Callable[[str], None]) -> None:
    with server.in_use():
        names, warnings = asyncio.run(deploy_all(places))
    for warning in warnings:
        say(f"Warning: {warning}")
    say(f"Deployments: {', '.join(names)}")


def _announce(server: Address, addresses: dict[str, str], say: Callable[[str], None]) -> None:
    ui, set_up = server.api_url.removesuffix("/api"), f"export PREFECT_API_URL={server.api_url}"
    # A shell that has followed this advice already holds the token in Prefect's own setting.
    configured = get_current_settings().api.auth_string
    if (server.secret or (configured and configured.get_secret_value())) == access_token():
        ui, set_up = with_token(ui), f"{set_up} PREFECT_API_AUTH_STRING={token_in_shell()}"
    say(f"Prefect UI: {ui}")
    for name, address in addresses.items():
        if name != "api_url":
            say(f"{name}: {with_token(address)}")
    say(f"For the prefect command: {set_up}")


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
