"""Where bundled files, datasets and caches are."""

from __future__ import annotations

import json
import os
import re
import socket
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, ContextManager, Iterator

from .errors import InputError

_PACKAGE = Path(__file__).resolve().parent

# A wheel keeps graphs/ and nodesets/ inside the package; a checkout keeps them beside it.
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def data_dir() -> Path | None:
    """Return the folder named by `--data` or AGENTCANVAS_DATA, if any."""
    named = os.environ.get("AGENTCANVAS_DATA")
    return Path(named).expanduser() if named else None


def using_data(folder: str | None) -> ContextManager[None]:
    """Set the data folder for the block, in the environment, which reaches lanes and hosts."""
    if folder and not Path(folder).is_dir():
        raise InputError(f"The data folder {folder} does not exist.")
    return using_variables({"AGENTCANVAS_DATA": folder or ""})


@contextmanager
def using_variables(
    variables: dict[str, str], must_stay: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """Set environment variables for the block, and for good if at its end they `must_stay`."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        if not must_stay():
            for name in variables.keys() - before.keys():
                os.environ.pop(name, None)
            os.environ.update(before)


def cache_dir() -> Path:
    """Return a per-user folder for files that can be made again. It may not exist yet."""
    named = os.environ.get("AGENTCANVAS_CACHE")
    if named:
        return Path(named).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentcanvas-flows"


def host_name() -> str:
    """Return this machine's name, fit for a file's name. Machines may share a home folder."""
    return re.sub(r"[^\w.-]", "-", socket.gethostname())


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser().absolute()


def server_note() -> Path:
    """Return the file in which `agentcanvas up` notes its addresses, beside its database."""
    return prefect_home() / "agentcanvas-up.json"


def noted_server() -> dict[str, str] | None:
    """Return the addresses that `agentcanvas up` noted, if any. It may have been killed since."""
    try:
        note = json.loads(server_note().read_text())
        # On another machine, the same loopback address is somebody else's server.
        return dict(note["addresses"]) if note.get("host", host_name()) == host_name() else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def out_folder(given: str | Path | None = None) -> Path:
    return _chosen_folder(given, "AGENTCANVAS_OUT", "outputs")


def workspace_folder(given: str | Path | None = None) -> Path:
    return _chosen_folder(given, "AGENTCANVAS_WORKSPACE", "workspace")


def _chosen_folder(given: str | Path | None, variable: str, default: str) -> Path:
    return Path(given or os.environ.get(variable) or default).expanduser().resolve()
