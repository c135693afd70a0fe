"""Several GPUs for one run, and the RAM of a Slurm job."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from agentcanvas_flows import InputError
from agentcanvas_flows.resources import machine as cgroups
from agentcanvas_flows.resources.demand import Demand, charged, spread
from agentcanvas_flows.resources.machine import MemoryLimit, measure
from agentcanvas_flows.resources.reservations import Reservation, claim_for
from agentcanvas_flows.resources.rules import judge
from tests.resources.test_rules import holder, job, machine

MB = 2**20


def charges(lanes, gpu_count=None, each_mb=7000):
    def demand_of(count):
        return Demand(vram_mb=4000 + each_mb * count)

    return spread(demand_of, lanes, measure(), gpu_count)


def test_lanes_take_as_few_gpus_as_they_fit_on_each_charged_for_its_own(gpus):
    gpus(24000, 24000, 24000)
    assert [each.vram_mb for each in charges(2)] == [18000]
    assert [each.vram_mb for each in charges(3)] == [18000, 11000]
    assert [each.vram_mb for each in charges(2, gpu_count=3)] == [11000, 11000]
    with pytest.raises(InputError, match="needs 53,000 MB"):
        charges(7)
    with pytest.raises(InputError, match="only 3 can be used"):
        charges(4, gpu_count=4)


def test_a_run_holds_all_its_gpus_or_none(gpus):
    gpus(24000, 24000)

    def reservations(demands, at):
        made = Reservation(*[claim_for(each, measure(), f"at {at}", 1, at) for each in demands])
        closing.callback(made.close, [])
        return made

    with ExitStack() as closing:
        first, wide, late = (
            reservations(charges(2), 1),
            reservations(charges(3), 2),
            reservations(charges(1), 3),
        )
        assert first.attempt().reason is None
        first.update(waiting=False)
        assert "in use by at 1" in wide.attempt().reason
        assert not any(claim.holding for claim in wide.claims)
        assert late.attempt().reason == "Waiting behind at 2."
        first.close([])
        assert wide.attempt().reason is None and {gpu.index for gpu in wide.gpus} == {0, 1}


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/slurm/job_7/step_0", "", ("memory.max", "memory.current", "max")),
        (
            "4:memory:/slurm/job_7/step_0",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", str(2**63 - 4096)),
        ),
    ],
)
def test_the_limit_of_an_enclosing_control_group_is_read(
    tmp_path, monkeypatch, line, folder, files
):
    limit, usage, unlimited = files
    (step := tmp_path / folder / "slurm/job_7/step_0").mkdir(parents=True)
    for group, most in ((step, unlimited), (step.parent, str(1000 * MB))):
        (group / limit).write_text(f"{most}\n")
        (group / usage).write_text(f"{900 * MB}\n")
        (group / "memory.stat").write_text(f"anon 5\ninactive_file {500 * MB}\n")
    (tmp_path / "own").write_text(f"2:cpu:/other\n{line}\n")
    monkeypatch.setattr(cgroups, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    measured = measure()
    assert (measured.ram_allowed_mb, measured.ram_limit.free_mb) == (1000, 600)
    with pytest.raises(InputError, match="this job or container may use 1,000"):
        charged(Demand(ram_mb=1001), measured)


def test_only_runs_of_the_same_job_count_against_its_limit():
    limited = replace(machine(), ram_limit=MemoryLimit("job7", 8000, 7000))
    ours = job(0, ram_mb=7200, memory_group="job7")
    assert judge(ours, [holder(0, ram_mb=6000, memory_group="job8")], limited).reason is None
    assert "of RAM" in judge(ours, [holder(0, ram_mb=6000, memory_group="job7")], limited).reason
