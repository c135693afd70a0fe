"""The RAM that a Slurm job or a container may use, which Linux states in its control groups."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

OWN_GROUPS, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MB = 2**20


@dataclass(frozen=True)
class MemoryLimit:
    # The same for all processes that share the limit.
    group: str
    total_mb: int
    free_mb: int


def memory_limit() -> MemoryLimit | None:
    """The tightest that holds for this process."""
    found = []
    with suppress(OSError):
        for folder, limit_file, usage_file in _own_groups():
            # The file may be absent, or say "max".
            with suppress(OSError, ValueError):
                limit, used = (int((folder / f).read_text()) for f in (limit_file, usage_file))
                free = limit - used + _cached_bytes(folder)
                found.append(MemoryLimit(str(folder.stat().st_ino), limit // _MB, free // _MB))
    return min(found, key=lambda limit: limit.total_mb, default=None)


def _own_groups() -> Iterator[tuple[Path, str, str]]:
    """Each with its ancestors, and with the names that its version of cgroups has for the files."""
    for line in OWN_GROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for place in (group, *group.parents):
            if not controllers:
                yield MOUNT / place, "memory.max", "memory.current"
            elif "memory" in controllers.split(","):
                yield MOUNT / "memory" / place, "memory.limit_in_bytes", "memory.usage_in_bytes"


def _cached_bytes(folder: Path) -> int:
    """Cached files count as used, but give way when the memory is needed."""
    if not (folder / "memory.stat").exists():
        return 0
    stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    kinds = ("active_file", "inactive_file")
    return sum(int(stats.get(f"total_{kind}", stats.get(kind, 0))) for kind in kinds)
