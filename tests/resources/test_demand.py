import pytest

from agentcanvas_flows.errors import InputError
from agentcanvas_flows.resources.demand import Demand, charged, declared, store_peak
from agentcanvas_flows.resources.machine import Gpu, Machine, host_folder
from agentcanvas_flows.workspace import open_workspace
from tests.engine.graphs import graph
from tests.resources.gpus import add_model

MACHINE = Machine([Gpu(0, "g0", "", 24000, 24000)], 64000, 64000)
pytestmark = pytest.mark.usefixtures("gpus")


def demand_of(bench, copies=1, **config):
    workspace = open_workspace(bench.workspace, None)
    opened = workspace.open(graph({"ask": ("model__ask", config)}, ""), {}, {})
    return declared([(opened.catalog.nodesets["model"], copies)], workspace.compile(opened).nodes)


def test_a_declaration_counts_for_each_copy_and_not_on_the_cpu(bench):
    add_model(bench, expected_vram_mb=3000, expected_ram_mb=100)
    assert (demand_of(bench, 3).vram_mb, demand_of(bench, 3).ram_mb) == (9000, 300)
    assert not demand_of(bench, device="cpu").wants_gpu


def test_peaks_are_shared_by_runs_of_one_model_and_worker_count(bench):
    add_model(bench)
    key = demand_of(bench, model="a").key
    assert demand_of(bench, model="a", temperature=2).key == key
    assert key not in (demand_of(bench, model="b").key, demand_of(bench, 2, model="a").key)


def test_a_peak_with_its_margin_replaces_every_declaration():
    asked = Demand("k", vram_mb=30000, ram_mb=99999).asking(25000, False)
    store_peak("k", 10000, 1000)
    store_peak("k", 2000, 500)
    assert (charged(asked, MACHINE).vram_mb, charged(asked, MACHINE).ram_mb) == (11000, 1100)


def test_the_margin_never_shuts_out_a_job_that_has_run():
    store_peak("k", 23000, 63000)
    assert charged(Demand("k"), MACHINE).vram_mb == 23000


def test_the_declaration_stands_where_nvml_cannot_tell_processes_apart():
    store_peak("k", 0, 1000)
    assert charged(Demand("k", vram_mb=8000), MACHINE).vram_mb == 8000


@pytest.mark.parametrize("text", ["", "[1]", '{"format": 2, "runs": [{"vram_mb":1,"ram_mb":1}]}'])
def test_an_unreadable_peak_is_measured_again(text):
    store_peak("k", 5, 5)
    (host_folder() / "peaks" / "k.json").write_text(text)
    assert charged(Demand("k", vram_mb=8000), MACHINE).vram_mb == 8000


@pytest.mark.parametrize(
    ("demand", "words"),
    [
        (Demand(vram_mb=24001), "24,001 MB of GPU memory"),
        (Demand(ram_mb=64001), "64,001 MB of RAM"),
        (Demand(prefers_gpu=True, device_number=1), "cuda:1"),
    ],
)
def test_what_can_never_fit_is_refused(demand, words):
    with pytest.raises(InputError, match=words):
        charged(demand, MACHINE)


def test_without_a_gpu_only_a_request_for_one_is_refused(gpus):
    gpus()
    bare = Machine([], 64000, 64000)
    assert not charged(Demand(vram_mb=8000), bare).wants_gpu
    with pytest.raises(InputError, match="asks for a GPU"):
        charged(Demand().asking(0, True), bare)
