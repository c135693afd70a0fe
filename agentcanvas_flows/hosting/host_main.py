"""The host process: one nodeset behind HTTP on loopback, for callers that hold its token."""

from __future__ import annotations

import asyncio
import hmac
import json
import logging
import os
import re
import signal
import socket
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ..errors import InputError, describe
from ..llm.profiles import ProfileStore, use_profiles
from ..reads import begin_noting
from .messages import HostSetup, Manifest
from .nodeset_server import NodesetServer
from .process import begin_as_child

MAX_BODY_BYTES = 256 * 2**20
_TOKEN_IN_PATH = re.compile(r"/t/([^/]+)(/.*)")


class _Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, token: str, nodeset_server: NodesetServer) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.token, self.nodeset_server = listener, token, nodeset_server
        self.loop = asyncio.get_running_loop()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 120

    def do_GET(self) -> None:
        route = self._route()
        if route == "/session":
            self._reply(200, {})
            connection = socket.socket(fileno=self.connection.detach())
            self.server.loop.call_soon_threadsafe(self.server.nodeset_server.accept, connection)
        elif route == "/manifest":
            self._answer(self.server.nodeset_server.manifest())
        elif route is not None:
            self._reply(404, {"detail": "A host serves GET /manifest and POST /call/<node_type>."})

    def do_POST(self) -> None:
        route = self._route()
        if route is None:
            return
        length = self.headers.get("Content-Length", "")
        warmth = self.server.nodeset_server.warmth
        if warmth is not None and route in ("/rest", "/fits", "/reopen"):
            self._answer(warmth.answer(route[1:], json.loads(self.rfile.read(int(length)))))
        elif not route.startswith("/call/"):
            self._reply(404, {"detail": "Post to /call/<node_type>."})
        elif not length.isdigit() or int(length) > MAX_BODY_BYTES:
            self._reply(413, {"detail": f"Give a Content-Length of at most {MAX_BODY_BYTES}."})
        else:
            node_type, content = route[len("/call/") :], self.rfile.read(int(length))
            self._answer(self.server.nodeset_server.call_with_json(node_type, content))

    def _route(self) -> str | None:
        """Return the path, or None after turning away a caller without the token."""
        # Nodesets build a peer's address by adding to its URL, so the token may be part of that.
        in_path = _TOKEN_IN_PATH.fullmatch(self.path)
        bearer = self.headers.get("Authorization", "").partition("Bearer ")[2]
        token, route = in_path.groups() if in_path else (bearer, self.path)
        if hmac.compare_digest(token.encode(), self.server.token.encode()):
            return route
        self._reply(401, {"detail": "This host needs its token."})
        return None

    def _answer(self, work: Any) -> None:
        try:
            self._reply(200, asyncio.run_coroutine_threadsafe(work, self.server.loop).result())
        except Exception as error:  # noqa: BLE001 - it belongs to the caller
            self._reply(400 if isinstance(error, InputError) else 500, {"detail": describe(error)})

    def _reply(self, status: int, body: Any) -> None:
        content = json.dumps(asdict(body) if isinstance(body, Manifest) else body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a path may hold the token."""


async def _serve(listener: socket.socket, token: str, setup: HostSetup) -> None:
    begin_noting(setup.workspaces)
    use_profiles(ProfileStore.read([Path(root) for root in setup.workspaces]))
    nodeset_server = NodesetServer(setup)
    stderr = logging.StreamHandler()
    stderr.setLevel(logging.WARNING)
    logging.basicConfig(level=logging.INFO, handlers=[stderr])
    logging.getLogger().addHandler(nodeset_server.call_globals)
    server = _Server(listener, token, nodeset_server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stopped = asyncio.Event()
    server.loop.add_signal_handler(signal.SIGTERM, stopped.set)
    await stopped.wait()
    await (await nodeset_server.loaded()).close()


def main() -> None:
    # Not an argument, which every user of the machine could read.
    descriptor, token, setup = json.loads(os.environ.pop("AGENTCANVAS_HOST_SETUP"))
    asyncio.run(_serve(begin_as_child(descriptor), token, HostSetup(**setup)))
