"""Admission on a real Prefect server, with a simulated GPU of 24,000 MB."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from prefect import get_client

import agentcanvas_flows as acf
from agentcanvas_flows.flows import admission
from agentcanvas_flows.flows.connecting import Address
from agentcanvas_flows.paths import host_name
from agentcanvas_flows.resources.demand import declared
from agentcanvas_flows.resources.machine import measure
from agentcanvas_flows.resources.reservations import claim_for
from tests.harness import TESTS, Bench, make_workspace, wait_for
from tests.resources.gpus import add_model, occupy, simulate

pytestmark = pytest.mark.slow


class Lab:
    """Processes that run jobs on one host. Those of one user share their reservations."""

    def __init__(self, folder, url, stack):
        self.folder, self.url, self._stack = folder, url, stack
        self.bench = Bench(make_workspace(folder / "workspace"), folder / "outputs")
        self._gpus, self._events = simulate(folder / "gpus", 24000), folder / "events"
        self._events.touch()
        self._owners = {}

    def variables(self, user):
        cache = str(self.folder / user)
        return {"PREFECT_API_URL": self.url, "AGENTCANVAS_CACHE": cache, **self._gpus}

    def process(self, user):
        command = [sys.executable, "-m", "tests.flows.admission_jobs", str(self._events)]
        env = self.bench.environment(**self.variables(user), CUDA_VISIBLE_DEVICES="0")
        started = subprocess.Popen(command, env=env, cwd=TESTS.parent, stdin=subprocess.PIPE)
        return self._stack.enter_context(started)

    def tell(self, verb, name, **options):
        self._owners[name].stdin.write(json.dumps([verb, name, options]).encode() + b"\n")
        self._owners[name].stdin.flush()

    def start(self, process, name, vram_mb, **options):
        """Returns once it is admitted, Queued or refused."""
        self._owners[name] = process
        self.tell("start", name, marginal_vram_mb=vram_mb, **options)
        self.wait(name, "began")
        wait_for(lambda: self.events("admitted", name) or self.state(name)["name"] != "Running")

    def finish(self, *names):
        for name in names:
            self.wait(name, "admitted")
            self.tell("finish", name)
            assert self.wait(name, "ended")["state"] == "Completed"

    def events(self, kind=None, name=None):
        rows = map(json.loads, self._events.read_text().split("\n")[:-1])
        return [row for row in rows if kind in (None, row["event"]) and name in (None, row["name"])]

    def wait(self, name, kind, timeout_s=45):
        return wait_for(lambda: self.events(kind, name), timeout_s)[0]

    def get(self, path):
        return httpx.get(f"{self.url}/{path}", timeout=30, trust_env=False).json()

    def state(self, name):
        return self.get(f"flow_runs/{self.wait(name, 'began')['id']}")["state"]

    def waiting(self, name):
        return json.loads(Path(self.wait(name, "began")["folder"], "state.json").read_text())[
            "waiting"
        ]

    def slots(self):
        return self.get(f"v2/concurrency_limits/vram-mb-{host_name()}-GPU-0f0e")["active_slots"]


@pytest.fixture(scope="module")
def lab(prefect_url, tmp_path_factory):
    with ExitStack() as stack:
        lab = Lab(tmp_path_factory.mktemp("lab"), prefect_url, stack)
        lab.ann, lab.bob, lab.doomed = lab.process("ann"), lab.process("bob"), lab.process("ann")
        yield lab


@pytest.mark.glossary("marginal_vram_mb")
def test_a_dozen_mixed_jobs_of_two_users_never_overfill_the_gpu_or_overtake(lab):
    sizes = [8000, 8000, 20000, 8000, 8000, 2000, 12000, 8000, 24000, 4000, 8000, 8000]
    names = [f"mixed{number}" for number in range(len(sizes))]
    for number, (name, size) in enumerate(zip(names, sizes, strict=True)):
        lab.start(lab.bob if number % 3 == 1 else lab.ann, name, size)
    assert lab.slots() == 16000
    assert lab.state("mixed2")["name"] == "Queued"
    assert "Waiting for 20,000 MB of GPU memory" in lab.state("mixed2")["message"]
    assert "Waiting for 20,000 MB of GPU memory" in lab.waiting("mixed2")
    lab.finish(*names)
    changes = [e for e in lab.events() if "vram_mb" in e and e["name"] in names]
    assert max(accumulate(event["vram_mb"] for event in changes)) == 24000
    assert [event["name"] for event in changes if event["event"] == "admitted"][:4] == names[:4]
    assert lab.wait("mixed2", "admitted")["CUDA_VISIBLE_DEVICES"] == "0"
    assert (lab.slots(), lab.waiting("mixed2")) == (0, None)


def test_priority_cancel_and_other_programs(lab):
    foreign = occupy(20000, folder=lab.folder / "gpus")
    lab.start(lab.ann, "cancelled", 16000, priority="high")
    lab.start(lab.ann, "low", 16000, priority="low")
    lab.start(lab.bob, "high", 16000, priority="high", exclusive_gpu=True)
    assert "other programs" in lab.state("cancelled")["message"]
    lab.start(lab.ann, "no gpu", 0)
    lab.finish("no gpu")
    lab.tell("cancel", "cancelled")
    lab.wait("cancelled", "ended")
    foreign.unlink()
    lab.wait("high", "admitted")
    assert (lab.slots(), lab.state("high")["name"]) == (24000, "Running")
    lab.finish("high", "low")
    assert not lab.events("admitted", "cancelled")


def test_a_job_that_can_never_fit_is_refused_at_once(lab):
    lab.start(lab.ann, "huge", 24001)
    assert "the largest GPU here has 24,000" in lab.wait("huge", "ended")["message"]


def test_a_killed_holder_and_a_killed_waiter_block_nobody(lab):
    lab.start(lab.doomed, "killed holder", 20000)
    lab.start(lab.doomed, "killed waiter", 20000)
    lab.start(lab.ann, "heir", 8000)
    assert lab.state("heir")["name"] == "Queued"
    lab.doomed.kill()
    lab.wait("heir", "admitted")
    assert lab.slots() == 8000
    lab.finish("heir")


@pytest.mark.glossary("parallelism")
def test_lanes_get_the_gpu_and_the_next_run_is_charged_their_peak(lab):
    add_model(lab.bench, expected_vram_mb=13000, parallelism="replicated")
    graph = json.loads((lab.bench.workspace / "graphs" / "my_env_graph.json").read_text())
    graph["nodes"].append({"id": "ask", "type": "model__ask", "config": {"takes_mb": 3000}})
    lab.bench.write("graphs/hungry.json", graph)
    run = ("eval", "hungry", "--episodes", 2, "--workers", 2)
    variables = {**lab.variables("ann"), "CUDA_VISIBLE_DEVICES": "0"}
    refused = lab.bench.command(*run, **variables)
    assert refused.returncode == 2
    assert "26,000" in refused.stderr
    assert lab.bench.json(*run, "--vram", 9000, **variables)["completed"] == 2
    [peaks] = (lab.folder / "ann").glob("admission/*/peaks/*.json")
    [peak] = json.loads(peaks.read_text())["runs"]
    assert peak["vram_mb"] in (3000, 6000)
    assert peak["ram_mb"] > 0
    assert lab.bench.json(*run, **variables)["completed"] == 2


def test_workers_that_fit_no_one_gpu_are_spread_and_each_gpu_is_measured(lab, tmp_path):
    bench = Bench(make_workspace(tmp_path / "workspace"), tmp_path / "outputs")
    add_model(bench, expected_vram_mb=11000, parallelism="replicated")
    graph = acf.load_graph("my_env_graph", workspace=bench.workspace)
    graph.add("ask", "model__ask", takes_mb=3000, lanes=3).out("devices") >> graph.graph_out(
        "devices"
    )
    bench.write("graphs/hungry.json", graph)
    variables = lab.variables("cleo") | simulate(tmp_path / "gpus", 24000, 24000)
    episodes = bench.json("eval", "hungry", "--episodes", 6, "--workers", 3, **variables)[
        "episodes"
    ]
    places = {episode["worker_id"]: episode["outputs"]["devices"] for episode in episodes}
    assert places[0] == places[2] != places[1] and set(places.values()) == {"0", "1"}
    peaks = (json.loads(path.read_text()) for path in (lab.folder / "cleo").rglob("peaks/*.json"))
    assert sorted(each["runs"][0]["vram_mb"] for each in peaks) == [3000, 6000]


def test_every_queued_run_is_seen_beyond_the_servers_first_page(prefect_url):
    claim = claim_for(declared([], []), measure(), "waiting", 1, 0.0)

    async def queue_and_read():
        async with get_client() as client:
            flow_id = str(await client.create_flow_from_name("crowd"))
            body = {"flow_id": flow_id, "state": {"type": "RUNNING", "name": "Queued"}}
            try:
                for _ in range(201):
                    labels = admission._labels_of(claim)
                    await client.request("POST", "/flow_runs/", json=body | {"labels": labels})
                return await admission._queued_claims(client)
            finally:
                await client.delete_flow(flow_id)

    with Address(prefect_url).in_use():
        assert [each.pid for each in asyncio.run(queue_and_read())].count(claim.pid) == 201


def test_a_server_that_stops_letting_a_waiting_run_in_ends_the_wait():
    async def refused():
        request = httpx.Request("POST", "http://127.0.0.1/api")
        httpx.Response(401, request=request).raise_for_status()

    reservation = SimpleNamespace(claims=[], take_orphaned_leases=list)
    turn = admission._Turn(None, reservation, None, None)
    turn._take_slots = refused
    with pytest.raises(acf.InputError, match="wants authentication"):
        asyncio.run(turn._ask_server())


@pytest.mark.soak
def test_slots_outlast_an_outage_and_return_after_a_restart_and_a_sigkill(tmp_path, monkeypatch):
    from agentcanvas_flows.flows.server import dedicated_server

    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    log = tmp_path / "server.log"
    with ExitStack() as stack:
        with dedicated_server(log, 0) as url:
            lab = Lab(tmp_path, url, stack)
            ann, bob = lab.process("ann"), lab.process("bob")
            lab.start(ann, "survivor", 8000)
            lab.start(bob, "killed", 12000)
            lab.start(ann, "heir", 20000)
        bob.kill()
        killed_at = time.time()
        time.sleep(30)
        with dedicated_server(log, httpx.URL(url).port):
            print(f"The outage lasted {time.time() - killed_at:.0f} s.")
            # The killed job was another user's, so only the end of its lease frees its slots.
            wait_for(lambda: lab.slots() == 8000)
            print(f"The slots returned {time.time() - killed_at:.0f} s after the kill.")
            lab.finish("survivor", "heir")
            assert lab.slots() == 0
