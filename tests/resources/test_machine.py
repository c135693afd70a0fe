import inspect
import os
import runpy
import subprocess
from dataclasses import replace

import pytest

from agentcanvas_flows.resources.demand import declared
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


@pytest.mark.parametrize(
    ("first", "named", "indices"),
    [
        ("unmeasured", None, [1, 2]),
        ("lost", None, [1, 2]),
        ("forbidden", None, [0, 1]),
        ("unmeasured", "1", [1]),
        ("unmeasured", "0,2", [2]),
        ("unmeasured", "GPU-0f,GPU-1f", [1]),
    ],
)
def test_a_gpu_that_cannot_be_measured_keeps_its_number(gpus, monkeypatch, first, named, indices):
    gpus(first, 8000, 16000)
    if named:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    assert [gpu.index for gpu in measure().gpus] == indices


def test_a_device_named_in_a_setting_is_still_that_device(gpus):
    gpus("unmeasured", 8000, 16000)
    machine, demand = measure(), replace(declared([], []), vram_mb=1000, device_number=1)
    (gpu,) = demand.gpus_of(machine)
    assert gpu.total_mb == 8000
    assert demand.variables(machine, gpu)["CUDA_VISIBLE_DEVICES"] == "0,1,2"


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
