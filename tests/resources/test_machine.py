import inspect
import os
import runpy
import subprocess

import pytest

from agentcanvas_flows.resources.machine import measure, usage, why_no_gpu
from tests.harness import wait_for
from tests.resources.gpus import SIMULATED, occupy


def test_the_simulation_has_the_real_packages_names():
    import pynvml

    simulated = runpy.run_path(str(SIMULATED / "pynvml.py"))
    for name in (name for name in simulated if name.startswith("nvml")):
        real, ours = getattr(pynvml, name), simulated[name]
        assert (
            inspect.signature(real) == inspect.signature(ours) if callable(real) else real == ours
        )
    assert {"total", "reserved", "free"} <= dict(pynvml.c_nvmlMemory_v2_t._fields_).keys()
    assert {"pid", "usedGpuMemory"} <= dict(pynvml.c_nvmlProcessInfo_v3_t._fields_).keys()


@pytest.mark.parametrize(
    ("named", "indices"),
    [("2,0", [2, 0]), ("", []), ("-1", []), ("1, 7,0", [1]), ("GPU-2f", [2]), ("GPU-", [])],
)
def test_an_outer_cuda_visible_devices_is_honoured(gpus, monkeypatch, named, indices):
    gpus(8000, 8000, 8000)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    assert [gpu.index for gpu in measure().gpus] == indices


def test_free_memory_is_measured_or_the_lack_of_a_gpu_explained(gpus):
    gpus(24000)
    occupy(4000)
    assert [(gpu.free_mb, gpu.total_mb) for gpu in measure().gpus] == [(20000, 24000)]
    gpus()
    assert (measure().gpus, why_no_gpu()) == ([], "NVML finds no NVIDIA driver or device")


def test_usage_covers_descendants_once_and_nobody_else(gpus):
    gpus(24000)
    occupy(5000, pid=os.getppid())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        occupy(700, pid=child.pid)
        assert wait_for(lambda: usage([os.getpid(), child.pid])[1]) == {"GPU-0f0e": 700}
        assert usage([os.getpid()])[0] > usage([child.pid])[0]
