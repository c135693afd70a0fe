"""The folders that the dashboard shows."""

from __future__ import annotations

import threading
from functools import cache, lru_cache
from pathlib import Path

from agentcanvas_flows.api.settings import Settings
from agentcanvas_flows.workspace import Workspace, open_workspace

# Importing a workspace changes `sys.modules`, which the pages' threads share.
_importing = threading.Lock()


@cache
def places() -> Settings:
    return Settings.inherited()


def outputs() -> Path:
    return Path(places().out)


def workspace() -> Workspace:
    """Imported again when one of its source files has changed."""
    root = Path(places().workspace)
    sources = (path for name in ("nodesets", "nodes") for path in (root / name).rglob("*.py"))
    stamps = tuple(sorted((str(p), p.stat().st_mtime_ns) for p in sources if p.exists()))
    with _importing:
        space = _opened(stamps)
        space.catalog  # noqa: B018 - imported here, in turn
    return space


@lru_cache(maxsize=1)
def _opened(stamps: tuple[tuple[str, int], ...]) -> Workspace:
    return open_workspace(places().workspace)
