"""Stands in for NVML. The folder SIMULATED_GPUS lists the GPUs, and holds a file for each use."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

MB = 2**20
RESERVED_MB = 576
nvmlMemory_v2 = 0x02000028


class NVMLError(Exception):
    def __init__(self, value=999):
        self.value = value


def _folder():
    return Path(os.environ["SIMULATED_GPUS"])


def _sizes():
    return json.loads((_folder() / "gpus.json").read_text())


def _uses(handle):
    """A use is named use-GPU-PID-MB, and ends with its process."""
    for path in _folder().glob(f"use-{handle}-*"):
        pid, size = map(int, path.name.split("-")[2:])
        if Path(f"/proc/{pid}/exe").exists():
            yield SimpleNamespace(pid=pid, usedGpuMemory=size * MB)


def nvmlInit():
    if not _sizes():
        raise NVMLError


def nvmlDeviceGetCount():
    return len(_sizes())


def nvmlDeviceGetHandleByIndex(index):
    if _sizes()[index] in ("forbidden", "lost"):
        raise NVMLError(4 if _sizes()[index] == "forbidden" else 15)
    return index


def nvmlDeviceGetUUID(handle):
    return f"GPU-{handle}f0e"


def nvmlDeviceGetName(handle):
    return "Simulated"


def nvmlDeviceGetMemoryInfo(handle, version=None):
    if _sizes()[handle] == "unmeasured":
        raise NVMLError(3)
    size, used = _sizes()[handle] * MB, sum(use.usedGpuMemory for use in _uses(handle))
    memory = SimpleNamespace(total=size + RESERVED_MB * MB, free=max(0, size - used), used=used)
    if version:
        memory.reserved = RESERVED_MB * MB
    return memory


def nvmlDeviceGetComputeRunningProcesses(handle):
    return list(_uses(handle))


def nvmlDeviceGetGraphicsRunningProcesses(handle):
    return list(_uses(handle))
