"""Finding a Prefect server that is already up, and talking to one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
from prefect import get_client
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from ..errors import InputError, describe
from ..hosting.guard import access_token, token_file
from ..network import (
    TOKEN_VARIABLE,
    bypass_proxy_for_loopback,
    host_of,
    is_another_users,
    is_loopback,
)
from ..paths import noted_server
from .server import is_up

_embedded_urls: set[str] = set()


@dataclass(frozen=True)
class Address:
    api_url: str
    # Empty if it needs none, or if Prefect's own settings hold it.
    secret: str = field(default="", repr=False)
    embedded: bool = False

    @property
    def variables(self) -> dict[str, str]:
        """The variables that point a child process to it."""
        secret = {"PREFECT_API_AUTH_STRING": self.secret} if self.secret else {}
        return {"PREFECT_API_URL": self.api_url, **secret}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have Prefect's clients talk to this server in the block."""
        bypass_proxy_for_loopback(self.api_url)
        secret: dict[Any, str] = {PREFECT_API_AUTH_STRING: self.secret} if self.secret else {}
        if self.embedded:
            _embedded_urls.add(self.api_url)
        try:
            with temporary_settings({PREFECT_API_URL: self.api_url, **secret}):
                yield
        finally:
            _embedded_urls.discard(self.api_url)


def is_embedded() -> bool:
    """Return whether the current server serves this process alone."""
    return get_current_settings().api.url in _embedded_urls


def standing_server() -> Address | None:
    """Return the server that is configured, else the one that `agentcanvas up` runs."""
    if configured := get_current_settings().api.url:
        return connect(configured)
    noted = (noted_server() or {}).get("api_url")
    # After `up` was killed, somebody else may have taken its port.
    return connect(noted) if noted and is_up(noted) and not is_another_users(noted) else None


def connect(api_url: str) -> Address:
    """Return the server's address and secret. Raise InputError if it is down or refuses us."""
    for secret in _secrets_for(api_url):
        try:
            with Address(api_url, secret).in_use(), get_client(sync_client=True) as client:
                client.hello()
        except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
            if not is_denial(error):
                cause = f"The Prefect server at {_shown(api_url)} does not answer."
                raise InputError(f"{cause} {_how_to_unset()}") from None
        else:
            return Address(api_url, secret)
    raise denial(api_url)


def _secrets_for(api_url: str) -> Iterator[str]:
    """Yield none, and then the token if the server is this user's own, on this machine."""
    yield ""
    if is_loopback(host_of(api_url)) and not is_another_users(api_url):
        yield from filter(None, [access_token(make=False)])


def takes_anyone(api_url: str) -> bool:
    """Return whether the server answers a caller who has no secret."""
    with suppress(httpx.HTTPError):
        return httpx.get(f"{api_url.rstrip('/')}/hello", timeout=10).is_success
    return False


def is_denial(error: BaseException | None) -> bool:
    return any(status in (401, 403) for status in _statuses(error))


def denial(api_url: str | None = None) -> InputError:
    return InputError(
        f"The Prefect server at {_shown(api_url)} wants authentication, and refused ours. Set "
        f"PREFECT_API_AUTH_STRING to its secret. For `agentcanvas up`, that is its "
        f"{TOKEN_VARIABLE}, or else the text of {token_file()}."
    )


def as_input_error(error: BaseException) -> InputError:
    """Put an error of Prefect's client in words."""
    if is_denial(error):
        return denial()
    if 503 in _statuses(error):
        fix = "Try again, or move a busy server to PostgreSQL: see docs/prefect.md."
        return InputError(f"The Prefect server at {_shown(None)} is too busy to take a run. {fix}")
    cause = describe(error).partition("\n")[0].rstrip(".")
    return InputError(f"The Prefect server at {_shown(None)} could not take the run: {cause}.")


def _statuses(error: BaseException | None) -> Iterator[int]:
    while error is not None:
        if isinstance(error, httpx.HTTPStatusError):
            yield error.response.status_code
        error = error.__cause__


def _shown(api_url: str | None) -> str:
    return re.sub(r"[^/]*@", "", api_url or str(get_current_settings().api.url))


def _how_to_unset() -> str:
    if os.environ.get("PREFECT_API_URL"):
        return "Start it, or unset PREFECT_API_URL."
    return (
        "Your Prefect profile names it, or a prefect.toml or .env in this folder. Start it, or "
        "remove it there; for a profile, run: prefect config unset PREFECT_API_URL"
    )
