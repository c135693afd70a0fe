"""Addresses on this machine, which no proxy can reach for us. Runs on Python 3.8."""

from __future__ import annotations

import ipaddress
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

TOKEN_VARIABLE = "AGENTCANVAS_TOKEN"
# Those that may hold the token.
ACCESS_VARIABLES = (TOKEN_VARIABLE, "PREFECT_API_AUTH_STRING")
_LISTENING = "0A"
_OWN_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def is_another_users(url: str) -> bool:
    """Return whether another user of this machine listens on the port. Only Linux tells."""
    rows = []
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows += [line.split() for line in Path("/proc/net", table).read_text().splitlines()[1:]]
    try:
        port = f":{urlsplit(url).port or 80:04X}"
    except ValueError:
        return False
    owners = {int(row[7]) for row in rows if row[1].endswith(port) and row[3] == _LISTENING}
    # Root can read the token anyway.
    return bool(owners - {0, os.geteuid()})


def bypass_proxy_for_loopback(url: str = "") -> None:
    """Add this machine to `no_proxy`, which every HTTP client and every child process reads."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
        return
    stated = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if stated.strip() != "*":
        hosts = [*map(str.strip, stated.split(",")), *_OWN_NAMES]
        hosts += filter(is_loopback, [host_of(url)])
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(
            dict.fromkeys(filter(None, hosts))
        )
