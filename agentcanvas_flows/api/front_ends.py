"""The API and the dashboard, as services."""

from __future__ import annotations

import socket
import sys
from functools import partial
from urllib.parse import urlsplit

from ..errors import InputError
from ..hosting.supervisor import Service
from .settings import Settings


def front_ends(settings: Settings) -> list[Service]:
    """Port 0 takes a free one."""
    settings.check()
    settings.api_port = _usable(settings.address, settings.api_port, "--api-port")
    settings.dashboard_port = _usable(settings.address, settings.dashboard_port, "--dashboard-port")
    services = []
    for name, module, port in (
        ("API", "api.app", settings.api_port),
        ("Dashboard", "dashboards.serve", settings.dashboard_port),
    ):
        command, url = (
            [sys.executable, "-P", "-m", f"agentcanvas_flows.{module}"],
            settings.url(port),
        )
        services.append(
            Service(name, command, url, partial(_listens, url), settings.as_variables())
        )
    return services


def _usable(address: str, port: int, flag: str) -> int:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with socket.create_server((address, port), family=family) as trial:
            return int(trial.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} cannot be used: {error}. Choose another with {flag}."
        ) from None


def _listens(url: str) -> bool:
    place = urlsplit(url)
    try:
        socket.create_connection((place.hostname, place.port or 0), timeout=1).close()
    except OSError:
        return False
    return True
