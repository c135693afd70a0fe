"""Where each nodeset of a lane or a single run lives: in this process, or in a host."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..engine.toolbox import load_in_process
from ..nodes.catalog import NodesetEntry
from ..nodes.loaded import LoadedNodeset
from .host import Address, Host, needs_own_interpreter

logger = logging.getLogger(__name__)


@dataclass
class Placement:
    """A Toolbox's loader. `shared` has the hosts that other processes own."""

    workspaces: Sequence[Path | str]
    # The logs of this process's own hosts are named `<stem>-<nodeset>.log`.
    stem: Path
    # Nodesets that get a host although they could run here.
    hosted: Sequence[str] = ()
    shared: dict[str, Address] = field(default_factory=dict)

    def __call__(self, entry: NodesetEntry) -> LoadedNodeset:
        place: Host | Address | None = self.shared.get(entry.name)
        if place is None and (entry.name in self.hosted or needs_own_interpreter(entry)):
            place = Host(entry, self.workspaces, Path(f"{self.stem}-{entry.name}"))
        if place is not None:
            # Imported here, since it loads NumPy.
            from .remote import RemoteNodeset

            return RemoteNodeset(entry, place)
        if getattr(entry.instance, "server_image", None):
            logger.warning(
                "Nodeset '%s' names a container image, which is not started. Set its "
                "server_python to an interpreter that has its libraries.",
                entry.name,
            )
        return load_in_process(entry)
