"""A Prefect server as our own child, since Prefect's temporary one outlives a killed parent.

This module does not import Prefect, so the server can start before this process has.
"""

from __future__ import annotations

import http.client
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import InputError
from ..hosting.process import Child, module_command
from ..paths import noted_server, prefect_home
from . import database

# The exit status of a server whose last line of output says why it cannot start.
REFUSED = 2
_START_TIMEOUT_S = 240.0


def is_up(api_url: str) -> bool:
    """Return whether a server on this machine is up."""
    place = urlsplit(api_url)
    connection = http.client.HTTPConnection(place.netloc, timeout=5)
    try:
        connection.request("GET", f"{place.path}/health")
        return connection.getresponse().status == http.HTTPStatus.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


class Server(Child):
    """A Prefect server on loopback. It starts at once, and needs seconds before it answers."""

    def __init__(self, kind: str, log: Path, port: int, secret: str, home: Path) -> None:
        self.secret = secret
        with _listener(port) as listener:
            origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self.api_url = f"{origin}/api"
            variables = {
                "PREFECT_HOME": str(home),
                "PREFECT_API_URL": self.api_url,
                # By default any web page may call it, and so start a command on this machine.
                "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
                "PREFECT_SERVER_UI_API_URL": "/api",
                # It migrates by itself, under a lock.
                "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            }
            if secret:
                variables["PREFECT_SERVER_API_AUTH_STRING"] = secret
            if kind == "embedded":
                variables["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
            command = module_command(f"{__package__}.server_process", listener.fileno(), kind)
            super().__init__("The Prefect server", command, log, variables, [listener.fileno()])

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not is_up(self.api_url):
            if self.exit_status == REFUSED:
                raise InputError(self.output_tail().rpartition("\n")[2])
            if not self.alive or time.monotonic() > deadline:
                last_words = self.output_tail().rpartition("\n")[2][-600:]
                raise InputError(f"{self.obituary()}. {last_words}")
            time.sleep(0.1)


class EmbeddedServer(AbstractContextManager["EmbeddedServer"]):
    """The server of one command, with a secret of its own. It runs no background services.

    It uses the user's Prefect database, so that the UI shows its runs later. It has a `private`
    one on request, and where the user's cannot be shared.
    """

    def __init__(self) -> None:
        self._server: Server | None = None
        self._private, self._cleanup = False, ExitStack()
        # Why it has a private database without having been asked to.
        self.notice: str | None = None

    @classmethod
    def started_for(cls, options: Mapping[str, Any]) -> EmbeddedServer:
        """Return one, started if the request seems to need it. A profile may yet name another."""
        embedded, noted = cls(), (noted_server() or {}).get("api_url")
        if options.get("shard"):
            embedded.use_private_database()
        has_server = os.environ.get("PREFECT_API_URL") or (noted and is_up(noted))
        # A resume may have nothing left to play, or be a shard's.
        if not has_server and not options.get("resume"):
            embedded.start()
        return embedded

    def use_private_database(self) -> None:
        if not self._private:
            self.stop()
            self._private = True

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Server:
        if self._server is None:
            self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
            if not self._private:
                try:
                    self._cleanup.enter_context(database.used_by_this_host(prefect_home()))
                except InputError as error:
                    self._private = True
                    self.notice = f"Prefect's UI will not show this run. {error}"
            self._home = self._folder if self._private else prefect_home()
            log, secret = self._folder / "prefect.log", secrets.token_urlsafe()
            self._server = Server("embedded", log, 0, secret, self._home)
            self._cleanup.callback(self._server.end)
        return self._server

    def keep_records(self, folder: Path) -> None:
        """Copy its log, and a private database, which would be deleted with it."""
        if self._server is not None:
            with suppress(OSError), (folder / "prefect.log").open("ab") as log:
                log.write(self._server.log.read_bytes())
            if self._private:
                database.copy(self._home / database.FILE, folder / database.FILE)

    def check_database(self) -> None:
        """Raise InputError if its database is damaged. This reads the whole file."""
        if self._server is not None:
            database.check(self._home / database.FILE, thoroughly=True)

    def stop(self) -> None:
        self._cleanup.close()
        self._server = self.notice = None


@contextmanager
def dedicated_server(log: Path, port: int, secret: str = "") -> Iterator[str]:
    """Serve the API, the UI and the background services; port 0 takes a free one."""
    with database.used_by_this_host(prefect_home()):
        server = Server("dedicated", log, port, secret, prefect_home())
        try:
            server.wait_until_up()
            yield server.api_url
        finally:
            server.end(grace_s=3)


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        fix = "Choose another with --prefect-port, or set PREFECT_API_URL to join a server there."
        raise InputError(f"Port {port} cannot be used: {error}. {fix}") from None
