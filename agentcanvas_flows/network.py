"""Addresses on this machine, which no proxy can reach for us. Runs on Python 3.8."""

from __future__ import annotations

import ipaddress
import os
from urllib.parse import urlsplit

TOKEN_VARIABLE = "AGENTCANVAS_TOKEN"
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
