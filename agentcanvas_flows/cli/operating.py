"""Commands that look after the servers, the installation and scenes, and cancel runs."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from ..errors import InputError
from ..paths import cache_dir, out_folder
from . import options as o
from .output import FAILED, print_answer, print_json, printable, stop_on_signals, warn, working

if TYPE_CHECKING:
    from ..evaluation.request import EvalRequest
    from ..hosting.supervisor import Service


_DashboardPort = Annotated[
    int, Option("--dashboard-port", "--port", metavar="PORT", help="The dashboard's port.")
]
_ApiPort = Annotated[int, Option(metavar="PORT", help="The API's port. 0 takes any free one.")]
_Bind = Annotated[
    str,
    Option(
        metavar="ADDRESS",
        help="The address that the dashboard and the API listen on. Nothing is encrypted, so an "
        "SSH tunnel is safer.",
    ),
]
_AllowHooks = Annotated[
    bool,
    Option(
        "--allow-hooks",
        help="Let graphs that are sent to the API run their hooks (commands) and Python code.",
    ),
]


@o.taking(*o.FOLDERS)
def up(
    prefect_port: Annotated[int, Option(metavar="PORT", help="The Prefect server's port.")] = 4200,
    dashboard_port: _DashboardPort = 8501,
    api_port: _ApiPort = 8000,
    bind: _Bind = "127.0.0.1",
    allow_hooks: _AllowHooks = False,
    **folders: Path | None,
) -> None:
    """Run Prefect, the dashboard and the API until Ctrl-C.

    This also starts a Prefect worker, and creates a Prefect deployment for each graph.
    """
    from ..evaluation.request import EvalRequest
    from ..flows.stack import run_stack

    stop_on_signals()
    with working(False, divert_stdout=False), suppress(KeyboardInterrupt):
        places = EvalRequest.build(**folders)
        services = partial(_front_ends, places, bind, dashboard_port, api_port, allow_hooks)
        run_stack(places, prefect_port, services, _say)


@o.taking(*o.FOLDERS)
def dashboard(
    dashboard_port: _DashboardPort = 8501,
    api_port: _ApiPort = 0,
    bind: _Bind = "127.0.0.1",
    allow_hooks: _AllowHooks = False,
    **folders: Path | None,
) -> None:
    """Run the dashboard and its API, without Prefect, until Ctrl-C."""
    from ..evaluation.request import EvalRequest
    from ..hosting.guard import with_token
    from ..hosting.supervisor import Supervisor

    stop_on_signals()
    with working(False, divert_stdout=False), suppress(KeyboardInterrupt):
        places = EvalRequest.build(**folders)
        services = _front_ends(places, bind, dashboard_port, api_port, allow_hooks)
        # Not in the outputs, which may be somebody else's and read-only.
        logs = cache_dir() / "services"
        logs.mkdir(parents=True, exist_ok=True)
        supervisor = Supervisor(services, logs, {}, _say)
        try:
            supervisor.start()
            for service in services:
                _say(f"{service.name}: {with_token(service.address)}")
            _say(f"Logs are in {logs}. Ctrl-C stops both.")
            supervisor.watch()
        finally:
            supervisor.stop()


def _front_ends(
    places: EvalRequest, address: str, dashboard_port: int, api_port: int, allow_hooks: bool
) -> list[Service]:
    from ..api.settings import Settings, front_ends
    from ..hosting.guard import access_token
    from ..workspace import open_workspace

    open_workspace(places.workspace)
    folders = places.model_dump(include={"workspace", "out", "data"})
    settings = Settings(address=address, allow_hooks=allow_hooks, token=access_token(), **folders)
    settings.dashboard_port, settings.api_port = dashboard_port, api_port
    return front_ends(settings)


def _say(line: str) -> None:
    print(printable(line), flush=True)


@o.taking(*o.FOLDERS)
def deploy(as_json: o.Json = False, **folders: Path | None) -> None:
    """Create a Prefect deployment for each graph.

    This also creates their work pool. The Prefect server must already be running.
    """
    from ..evaluation.request import EvalRequest
    from ..flows.deployments import deploy_all, on_standing_server

    with working(as_json), on_standing_server():
        places = EvalRequest.build(**folders)
        names, warnings = asyncio.run(deploy_all(places))
    warn(warnings)
    print_answer(as_json, {"deployments": names}, "\n".join(names))


def cancel(run_id: o.RunId, out: o.OutDir = None, as_json: o.Json = False) -> None:
    """Stop a run or an experiment. Its finished episodes are kept, and it can be resumed."""
    from ..runs.experiments import ExperimentFolder
    from ..runs.folder import RunFolder

    with working(as_json):
        if experiment := ExperimentFolder.meant_by(out_folder(out), run_id):
            noun, own, status = "Experiment", experiment.experiment_id, experiment.cancel()
        else:
            folder = RunFolder.locate(out_folder(out), run_id)
            noun, own, status = "Run", folder.run_id, folder.cancel()
    answer = {f"{noun.lower()}_id": own, "status": status}
    print_answer(as_json, answer, f"{noun} {own} is {status}.")


def navmesh(
    scene: Annotated[Path, typer.Argument(metavar="SCENE.glb")],
    to: Annotated[Path, Option(metavar="FILE", help="Where to save the mesh.")],
    body: Annotated[
        str,
        Option(
            "--body",
            metavar="BODY",
            help="default, objectnav2022, objectnav2023, or metres as in radius=0.3,height=1.0.",
        ),
    ] = "default",
    workspace: o.WorkspaceDir = None,
    as_json: o.Json = False,
) -> None:
    """Build a scene's navigation mesh for a body, and save it."""
    from ..workspace import open_workspace

    scene, to = scene.expanduser(), to.expanduser()
    with working(as_json):
        entries = open_workspace(workspace).catalog.bundled_first()
        answers = (entry.instance.save_navmesh(scene, body, to) for entry in entries)
        facts = next((answer for answer in answers if answer is not None), None)
        if facts is None:
            raise InputError(f"No nodeset builds a navigation mesh from {scene}. Give a GLB file.")
    said = ", ".join(f"{name} {value}" for name, value in facts.items())
    print_answer(as_json, {"scene": str(scene), "file": str(to), **facts}, f"Saved {to}: {said}.")


def setup(
    name: Annotated[str, typer.Argument(metavar="NODESET")],
    assets: Annotated[
        Path | None,
        Option(metavar="DIR", help="Copy its assets from this folder, in place of a download."),
    ] = None,
    workspace: o.WorkspaceDir = None,
    as_json: o.Json = False,
) -> None:
    """Install the packages and assets that a nodeset needs. It asks no questions."""
    from ..workspace import open_workspace

    with working(as_json):
        nodeset = open_workspace(workspace).catalog.nodeset_named(name).instance
        nodeset.set_up(assets and assets.expanduser())
        found = nodeset.check_set_up() or ""
    print_answer(as_json, {"nodeset": name, "detail": found}, f"{name} is set up. {found}".strip())


@o.taking(*o.FOLDERS)
def doctor(as_json: o.Json = False, **folders: Path | None) -> None:
    """Check the installation, GPUs, data and servers.

    The exit status is 1 if something is broken, and 0 if only optional parts are missing.
    """
    from .doctor import examine, print_checks

    with working(as_json, {"ok": False, "checks": []}):
        checks = examine(**folders)
    ok = all(check.status != "broken" for check in checks)
    if as_json:
        print_json({"ok": ok, "checks": [asdict(check) for check in checks]})
    else:
        print_checks(checks)
        if ok:
            print("Nothing is broken.")
    if not ok:
        raise typer.Exit(FAILED)
