import importlib.util
import sys

import pytest

from agentcanvas_flows.resources import machine
from tests.resources.gpus import SIMULATED, simulate


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Call it with sizes in MB to give this process those GPUs, and no reservations."""
    spec = importlib.util.spec_from_file_location("pynvml", SIMULATED / "pynvml.py")
    simulated = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(simulated)
    monkeypatch.setitem(sys.modules, "pynvml", simulated)
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(*sizes_mb):
        for name, value in simulate(tmp_path / "gpus", *sizes_mb).items():
            monkeypatch.setenv(name, value)
        machine._nvml.cache_clear()

    yield install
    machine._nvml.cache_clear()
