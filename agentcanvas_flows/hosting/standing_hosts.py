"""Hosts that outlast a run, so that several runs share one loaded model."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import InputError, suggest
from ..files import is_locked, locked
from ..nodes.catalog import NodesetEntry
from ..paths import cache_dir
from ..reads import JOURNAL_VARIABLE
from ..runs.hashes import source_hash
from ..workspace import Workspace
from .host import Address, Host
from .remote import RemoteNodeset

FORMAT = 1
_RESTART_PATIENCE_S = 10.0


def _file(name: str, ending: str) -> Path:
    folder = cache_dir() / "hosts"
    # The address holds the token, so the folder is its owner's alone.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / f"{Path(name).name}.{ending}"


async def serve(workspace: Workspace, name: str, report: Callable[[str], None]) -> None:
    """Keep a host of this nodeset up until cancelled, starting it again when it dies."""
    entry, address_file = workspace.catalog.nodeset_named(name), _file(name, "json")
    if entry.is_env or entry.instance.parallelism == "replicated":
        raise InputError(f"'{name}' keeps the state of an episode, so runs cannot share it.")
    with locked(_file(name, "lock"), wait_s=1) as held:
        if not held:
            raise InputError(f"A host of '{name}' is already up.")
        while True:
            address_file.unlink(missing_ok=True)
            code = source_hash(entry.file, workspace.roots)
            (journal := _file(name, "reads")).unlink(missing_ok=True)
            stem, variables = address_file.with_suffix(""), {JOURNAL_VARIABLE: str(journal)}
            host = Host(entry, workspace.roots, stem, variables, code)
            try:
                _publish(address_file, host)
                probe = RemoteNodeset(entry, host.address)
                await probe.open()
                await probe.close()
                report(f"'{name}' is up. Use --attach {name}, or the address in {address_file}.")
                while host.alive:
                    await asyncio.sleep(0.1)
                report(f"{host.obituary()}{host.activity.place}. Starting it again.")
            finally:
                address_file.unlink(missing_ok=True)
                host.close()


def _publish(path: Path, host: Host) -> None:
    address = {"port": host.address.port, "token": host.address.token, "log": host.address.log}
    record = {"format": FORMAT, "url": host.address.url, "address": address}
    with open(path, "w", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        json.dump(record, file)


async def attached(
    names: Sequence[str], entries: Sequence[NodesetEntry], workspaces: Sequence[Path]
) -> dict[str, Address]:
    """Return the hosts of `names`, which must be among the graph's shareable `entries`."""
    shareable, found = {entry.name: entry for entry in entries}, {}
    for name in names:
        if name not in shareable:
            hint = suggest(name, shareable)
            raise InputError(f"--attach: the graph has no shared nodeset '{name}'.{hint}")
        code = source_hash(shareable[name].file, workspaces)
        found[name] = await _find(name, code)
    return found


async def _find(name: str, code: str) -> Address:
    deadline = time.monotonic() + _RESTART_PATIENCE_S
    while is_locked(_file(name, "lock")) and time.monotonic() < deadline:
        try:
            address = dict(json.loads(_file(name, "json").read_text())["address"])
            _, probe = await asyncio.open_connection("127.0.0.1", address["port"])
        except (OSError, ValueError):
            await asyncio.sleep(0.1)
        else:
            probe.close()
            return Address(**address, source_hash=code, journal=str(_file(name, "reads")))
    raise InputError(f"No host of '{name}' is up. Start one with: agentcanvas host {name}")
