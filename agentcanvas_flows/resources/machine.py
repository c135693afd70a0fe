"""Measuring GPUs with NVML, and RAM with psutil and Linux's control groups."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..paths import cache_dir, host_name

# As in nvidia-smi.
MB = 2**20
OWN_GROUPS, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# NVML_ERROR_NO_PERMISSION
_NO_PERMISSION = 4


@dataclass(frozen=True)
class Gpu:
    # As CUDA counts them in the order of the PCI bus: among those that this process may use.
    index: int
    uuid: str
    name: str
    # Less what the driver keeps for itself.
    total_mb: int
    free_mb: int


@dataclass(frozen=True)
class MemoryLimit:
    """The RAM that a Slurm job or a container may use."""

    # The same for all processes that share the limit.
    group: str
    total_mb: int
    free_mb: int


@dataclass(frozen=True)
class Machine:
    # Those that CUDA_VISIBLE_DEVICES leaves, in its order.
    gpus: list[Gpu]
    ram_total_mb: int
    ram_free_mb: int
    # Of a Slurm job or a container, if it is less than the machine has.
    ram_limit: MemoryLimit | None = None
    # The indices of cuda:0, cuda:1 and so on. It has those too that NVML cannot measure.
    numbering: list[int] = field(default_factory=list)

    @property
    def cuda_indices(self) -> list[int]:
        return self.numbering or [gpu.index for gpu in self.gpus]

    @property
    def ram_allowed_mb(self) -> int:
        return self.ram_limit.total_mb if self.ram_limit else self.ram_total_mb


@dataclass(frozen=True)
class _Device:
    """A GPU that CUDA counts. `gpu` is None if NVML cannot measure it."""

    index: int
    uuid: str = ""
    handle: Any = None
    gpu: Gpu | None = None


def host_folder() -> Path:
    """Return this host's folder for admission. Machines may share a home folder."""
    return cache_dir() / "admission" / host_name()


def measure() -> Machine:
    import psutil

    ram, limit = psutil.virtual_memory(), _memory_limit()
    limit = limit if limit and limit.total_mb < ram.total // MB else None
    visible = _visible(_devices())
    gpus, numbering = [d.gpu for d in visible if d.gpu], [d.index for d in visible]
    return Machine(gpus, ram.total // MB, ram.available // MB, limit, numbering)


def why_no_gpu() -> str:
    if _visible(devices := _devices()):
        return "NVML cannot measure the memory of any GPU here"
    if devices:
        return f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')!r} leaves none"
    return "NVML finds no NVIDIA driver or device"


def usage(pids: Iterable[int]) -> tuple[int, dict[str, int]]:
    """Return what these processes and their descendants hold, in MB: RAM, and VRAM by GPU."""
    import psutil

    # psutil's `children` would list all processes anew for each lane.
    children: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            children.setdefault(psutil.Process(pid).ppid(), []).append(pid)
    family, ram = list(pids), 0
    for pid in family:
        family += children.pop(pid, ())
    for pid in set(family):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # The proportional size counts a library that all lanes map once.
            ram += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return ram // MB, _vram_of(set(family))


def is_running(pid: int) -> bool:
    """Return whether the process exists and is not suspended, as by Ctrl-Z."""
    import psutil

    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False


def _memory_limit() -> MemoryLimit | None:
    """Return the tightest limit that holds for this process, if any."""
    found = []
    with contextlib.suppress(OSError):
        for folder, limit_file, usage_file in _own_groups():
            # The file may be absent, or say "max".
            with contextlib.suppress(OSError, ValueError):
                limit, used = (int((folder / f).read_text()) for f in (limit_file, usage_file))
                free = limit - used + _cached_bytes(folder)
                found.append(MemoryLimit(str(folder.stat().st_ino), limit // MB, free // MB))
    return min(found, key=lambda limit: limit.total_mb, default=None)


def _own_groups() -> Iterator[tuple[Path, str, str]]:
    """Yield this process's control groups and their ancestors, with their two files' names."""
    for line in OWN_GROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for place in (group, *group.parents):
            if not controllers:
                yield MOUNT / place, "memory.max", "memory.current"
            elif "memory" in controllers.split(","):
                yield MOUNT / "memory" / place, "memory.limit_in_bytes", "memory.usage_in_bytes"


def _cached_bytes(folder: Path) -> int:
    """Return the size of cached files, which count as used but give way when memory is needed."""
    if not (folder / "memory.stat").exists():
        return 0
    stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    kinds = ("active_file", "inactive_file")
    return sum(int(stats.get(f"total_{kind}", stats.get(kind, 0))) for kind in kinds)


@functools.cache
def _nvml() -> Any:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _devices() -> list[_Device]:
    nvml = _nvml()
    devices: list[_Device] = []
    for number in range(nvml.nvmlDeviceGetCount() if nvml else 0):
        index, handle, uuid, gpu = len(devices), None, "", None
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(number)
            uuid = nvml.nvmlDeviceGetUUID(handle)
            gpu = Gpu(index, uuid, nvml.nvmlDeviceGetName(handle), *_total_and_free_mb(handle))
        except nvml.NVMLError as error:
            # NVML counts a device that this process may not open, but CUDA does not.
            if handle is None and getattr(error, "value", None) == _NO_PERMISSION:
                continue
        devices.append(_Device(index, uuid, handle, gpu))
    return devices


def _total_and_free_mb(handle: Any) -> tuple[int, int]:
    nvml = _nvml()
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
    except nvml.NVMLError:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    return (memory.total - getattr(memory, "reserved", 0)) // MB, memory.free // MB


def _visible(gpus: list[_Device]) -> list[_Device]:
    """Return those that CUDA_VISIBLE_DEVICES names by index or UUID, up to its first bad word."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    if named is None:
        return gpus
    visible: list[_Device] = []
    for word in map(str.strip, named.split(",")):
        found = [g for g in gpus if word == str(g.index) or (word and g.uuid.startswith(word))]
        if len(found) != 1 or found[0] in visible:
            break
        visible += found
    return visible


def _vram_of(pids: set[int]) -> dict[str, int]:
    nvml, used = _nvml(), {}
    for gpu, handle in ((d.gpu, d.handle) for d in _devices() if d.gpu):
        with contextlib.suppress(nvml.NVMLError):
            # A simulator that renders and computes is in both lists.
            listed = [
                *nvml.nvmlDeviceGetGraphicsRunningProcesses(handle),
                *nvml.nvmlDeviceGetComputeRunningProcesses(handle),
            ]
            by_pid = {p.pid: p.usedGpuMemory for p in listed if p.pid in pids and p.usedGpuMemory}
            if by_pid:
                used[gpu.uuid] = sum(by_pid.values()) // MB
    return used
