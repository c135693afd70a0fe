"""Starting a host, and the address at which it listens."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import InputError
from ..nodes.catalog import NodesetEntry
from .messages import HostSetup
from .process import Child, fixed_hash_seed

_SHUTDOWN_S = 10.0


@dataclass(frozen=True)
class Address:
    """Where a host listens."""

    port: int
    token: str = field(repr=False)
    log: str = ""
    # The hash that its code must have.
    source_hash: str = ""
    # Where a host that outlasts the run notes what it reads.
    journal: str = ""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/t/{self.token}"


def needs_own_interpreter(entry: NodesetEntry) -> bool:
    python = entry.instance.server_python
    # Links are not followed: every virtual environment's leads to the same program.
    return python is not None and Path(python).expanduser().absolute() != Path(sys.executable)


class Host(Child):
    """A process that serves one nodeset. It listens at once, and answers when that has loaded."""

    def __init__(
        self,
        entry: NodesetEntry,
        workspaces: Sequence[Path | str],
        stem: Path,
        environment: Mapping[str, str] | None = None,
        source_hash: str = "",
        stays_warm: bool = False,
    ) -> None:
        """`stem` is the path of its log and activity files, less their endings."""
        self.name = entry.name
        log, roots = Path(f"{stem}.log"), [str(root) for root in workspaces]
        setup = HostSetup(
            entry.name, entry.module, str(entry.file), roots, f"{stem}.activity", source_hash
        )
        setup.stays_warm = stays_warm
        python = os.path.expanduser(entry.instance.server_python or sys.executable)  # noqa: PTH111
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            token = secrets.token_hex(16)
            self.address = Address(listener.getsockname()[1], token, str(log), source_hash)
            handover = json.dumps([listener.fileno(), token, asdict(setup)])
            variables = {
                **fixed_hash_seed(),
                **(environment or {}),
                **{str(k): str(v) for k, v in (entry.instance.server_env or {}).items()},
                "AGENTCANVAS_HOST_SETUP": handover,
            }
            command = [python, str(Path(__file__).with_name("host_bootstrap.py"))]
            try:
                title = f"The host of '{entry.name}'"
                super().__init__(title, command, log, variables, [listener.fileno()])
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(
                    f"Nodeset '{entry.name}' asks for the interpreter {python}, which cannot be "
                    f"run: {error.strerror}. Install it, or change the nodeset's server_python."
                ) from None

    async def ask(self, route: str, body: object, timeout_s: float) -> str | None:
        """Post to `rest`, `fits` or `reopen`. Return what stands in the way, or None."""
        content = json.dumps(body, default=repr).encode()
        head = f"POST /t/{self.address.token}/{route} HTTP/1.0\r\nContent-Length: {len(content)}"
        try:
            async with asyncio.timeout(timeout_s):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.address.port)
                with closing(writer):
                    writer.write(f"{head}\r\n\r\n".encode() + content)
                    answer = json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
        except (OSError, ValueError):
            return "it did not answer"
        return None if answer["detail"] is None else str(answer["detail"])

    def close(self) -> None:
        """Let the nodeset shut down, and end the process."""
        self.end(_SHUTDOWN_S)
