import os
import subprocess
import sys

import pytest

from agentcanvas_flows.errors import InputError
from agentcanvas_flows.resources.machine import host_folder
from tests.engine.graphs import graph, out
from tests.resources.gpus import add_model, occupy

pytestmark = pytest.mark.slow

HOLDER = """
from agentcanvas_flows.resources.reservations import Reservation
from agentcanvas_flows.resources.rules import Claim
reservation = Reservation(Claim("the holder", 1, 0, 20000, gpus=["GPU-0f0e"]))
print(reservation.attempt().reason, flush=True)
reservation.update(waiting=False)
input()
"""


def devices_seen(bench, **config):
    asking = graph({"ask": ("model__ask", config), "out": out("seen")}, "ask.devices > out")
    return bench.run(asking).outputs["seen"]


def test_play_is_refused_while_memory_is_reserved_and_runs_after_a_sigkill(bench, gpus):
    gpus(24000)
    add_model(bench, expected_vram_mb=8000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline() == b"None\n"
        with pytest.raises(InputError, match="8,000 MB of GPU memory, in use by the holder"):
            devices_seen(bench)
        holder.kill()
    assert devices_seen(bench) == "0"
    assert [path.name for path in (host_folder() / "reservations").iterdir()] == ["ledger.lock"]


def test_device_auto_gets_the_freest_gpu_and_a_numbered_device_keeps_its_number(bench, gpus):
    gpus(24000, 24000)
    add_model(bench)
    occupy(1000, gpu=0)
    assert devices_seen(bench, device="auto") == "1"
    assert devices_seen(bench, device="cuda:1") == "0,1"
    assert "CUDA_VISIBLE_DEVICES" not in os.environ


def test_a_graph_that_declares_nothing_touches_nothing(bench, gpus):
    gpus(24000)
    add_model(bench)
    assert devices_seen(bench) == "unset"
    assert not host_folder().exists()


def test_a_declaration_that_is_no_number_is_refused(bench, gpus):
    add_model(bench, expected_vram_mb="8GB")
    with pytest.raises(InputError, match=r"model\.py: expected_vram_mb is '8GB'"):
        devices_seen(bench)
