"""What the API and the dashboard serve, and to whom, and the processes that serve them.

The settings reach those processes through the environment.
"""

from __future__ import annotations

import os
import socket
from functools import partial
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from ..errors import InputError
from ..hosting.guard import access_token
from ..hosting.process import module_command
from ..hosting.supervisor import Service
from ..network import TOKEN_VARIABLE, is_loopback

_VARIABLE = "AGENTCANVAS_SERVING"
_MIN_TOKEN_LENGTH = 16


class Settings(BaseModel):
    workspace: str
    out: str
    data: str | None = None
    address: str = "127.0.0.1"
    api_port: int = 8000
    dashboard_port: int = 8501
    allow_hooks: bool = False
    token: str = Field(default="", repr=False)

    @classmethod
    def inherited(cls) -> Settings:
        """Return the settings of a server's process, which always have the token."""
        settings = cls.model_validate_json(os.environ[_VARIABLE])
        return settings.model_copy(update={"token": access_token()})

    def check(self) -> None:
        if not is_loopback(self.address) and len(self.token) < _MIN_TOKEN_LENGTH:
            raise InputError(
                f"Whoever reaches {self.address} could guess so short a token and run code as you. "
                f"Set {TOKEN_VARIABLE} to {_MIN_TOKEN_LENGTH} characters or more, or unset it."
            )

    def url(self, port: int) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.address, self.address)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def front_ends(settings: Settings) -> list[Service]:
    """Return the API and the dashboard as services. Port 0 takes a free one."""
    settings.check()
    settings.api_port = _usable(settings.address, settings.api_port, "--api-port")
    settings.dashboard_port = _usable(settings.address, settings.dashboard_port, "--dashboard-port")
    services, variables = [], {_VARIABLE: settings.model_dump_json(exclude={"token"})}
    for name, module, port in (
        ("API", "api.app", settings.api_port),
        ("Dashboard", "dashboards.serve", settings.dashboard_port),
    ):
        url = settings.url(port)
        command = module_command(f"agentcanvas_flows.{module}")
        services.append(Service(name, command, url, partial(_listens, url), variables))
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
