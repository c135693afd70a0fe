"""Where each nodeset of a lane or a single run lives: in this process, or in a host."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..engine.toolbox import load_in_process
from ..nodes.catalog import NodesetEntry
from ..nodes.loaded import LoadedNodeset

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SharedHost:
    """A host that somebody else owns."""

    port: int
    token: str = field(repr=False)
    log: str = ""
    # The hash that its code must have.
    source_hash: str = ""
    # Where a host that outlasts the run notes what it reads.
    journal: str = ""


@dataclass
class Placement:
    """A Toolbox's loader."""

    workspaces: Sequence[Path | str]
    # The logs of this process's own hosts are named `<stem>-<nodeset>.log`.
    stem: Path
    # Nodesets that get a host although they could run here.
    hosted: Sequence[str] = ()
    shared: dict[str, SharedHost] = field(default_factory=dict)

    def __call__(self, entry: NodesetEntry) -> LoadedNodeset:
        asked = entry.name in self.shared or entry.name in self.hosted
        if not asked and entry.instance.server_python is None:
            return _in_process(entry)
        # Imported here, since they load NumPy.
        from .host import Address, Host, needs_own_interpreter
        from .remote import RemoteNodeset

        if entry.name in self.shared:
            host = self.shared[entry.name]
            return RemoteNodeset(entry, Address(host.port, host.token, host.log), host.source_hash)
        if asked or needs_own_interpreter(entry):
            return RemoteNodeset(
                entry, Host(entry, self.workspaces, Path(f"{self.stem}-{entry.name}"))
            )
        return _in_process(entry)


def _in_process(entry: NodesetEntry) -> LoadedNodeset:
    if getattr(entry.instance, "server_image", None):
        logger.warning(
            "Nodeset '%s' names a container image, which is not started. Set its server_python "
            "to an interpreter that has its libraries.",
            entry.name,
        )
    return load_in_process(entry)
