"""Three or more lanes are forks of one template, and yet behave as new processes do."""

import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from agentcanvas_flows.hosting import process
from tests.evaluation.project import project, values  # noqa: F401
from tests.harness import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lanes are forked only on Linux")
# The lanes wait for each other, so that each plays one of the first three episodes.
MEETING = """
    import ctypes, os, random, signal, sys, time
    from pathlib import Path
    import numpy as np

    def meet():
        Path(f"marks/met-{os.getpid()}").touch()
        while len(list(Path("marks").glob("met-*"))) < 3:
            time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def _meeting_place(project):  # noqa: F811
    project.write("marks/CACHEDIR.TAG", "")


def write_agent(project, body):  # noqa: F811
    project.write("agent.py", MEETING + body)


def test_forks_share_a_template_but_no_random_state_and_score_as_one_lane(project):  # noqa: F811
    write_agent(
        project,
        """
    DRAWN = f"{random.random()} {np.random.rand()}"

    def act(obs, together=True):
        together and meet()
        print("born of", os.getppid(), DRAWN, sys.argv[1:])
        return random.random() + np.random.rand() + hash("text") % 1000
    """,
    )
    forked = project.play(worker_count=3)
    logs = [project.bench.out.glob(f"*/{forked.run_id}/processes/lane-{n}.log") for n in range(3)]
    said = [next(log).read_text().splitlines()[0].split()[2:] for log in logs]
    parents, *draws, arguments = map(set, zip(*said, strict=True))
    assert len(parents) == 1 and parents != {str(os.getpid())} and arguments == {"[]"}
    assert [len(each) for each in draws] == [3, 3]
    assert not psutil.pid_exists(int(*parents))
    assert values(forked) == values(project.play(worker_count=1))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("ctypes.string_at(0)", "The lane was killed by SIGSEGV"),
        ("os._exit(3)", "The lane exited with status 3"),
        ("os.kill(os.getppid(), signal.SIGKILL), os._exit(3)", "The lane has ended"),
    ],
)
def test_a_crash_costs_one_episode(project, fault, cause):  # noqa: F811
    write_agent(
        project,
        f"""
    def act(obs):
        meet()
        if obs["number"] == 0:
            {fault}
        return obs["number"]
    """,
    )
    crashed, *others = project.play(worker_count=3, retries=1).episodes
    assert crashed.error.startswith(cause)
    assert [episode.metrics["value"] for episode in others] == [1, 2, 3]


def test_a_detached_fork_of_a_lane_ends_with_it(project, monkeypatch):  # noqa: F811
    # A new Python, since the suite's own forks do not show their variables.
    monkeypatch.setattr(process, "subprocess", sys.modules["subprocess"])
    write_agent(
        project,
        """
    def act(obs):
        if (pid := os.fork()) == 0:
            os.setsid()
            time.sleep(60)
        while os.getsid(pid) != pid:
            time.sleep(0.01)
        return pid
    """,
    )
    pids = {int(pid) for pid in values(project.play(worker_count=3))}

    def living():
        found = psutil.process_iter(["status"])
        return [p for p in found if p.pid in pids and p.info["status"] != psutil.STATUS_ZOMBIE]

    assert len(pids) == 4
    wait_for(lambda: not living())


@pytest.mark.parametrize("burden", [None, "file", "memory", "process"])
def test_lanes_load_in_turn_unless_the_first_was_light(project, monkeypatch, burden):  # noqa: F811
    if burden == "memory":
        monkeypatch.setattr("agentcanvas_flows.lanes.lane._LIGHT_BYTES", 2**20)
    loading = {"file": "Path('../index').touch()", "process": "cls.helper = os.popen('cat', 'w')"}
    write_agent(
        project,
        f"""
    class Agent:
        @classmethod
        def load(cls):
            {loading.get(burden, "pass")}
            Path(f"marks/loading-{{os.getpid()}}").touch()
            begun = lambda: len(list(Path("marks").glob("loading-*")))
            # The second looks out for the third.
            deadline = time.monotonic() + {0.3 if burden else 20}
            while begun() == 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            cls.begun = begun()

        def act(self, obs):
            meet()
            return self.begun
    """,
    )
    seen = set(values(project.play("agent.py:Agent", worker_count=3)))
    assert seen == ({1, 2, 3} if burden else {1, 3})


def test_the_libraries_of_a_hosted_model_are_imported_before_the_fork(project):  # noqa: F811
    profile = {"provider": "vllm", "model": "any"}
    project.write("workspace/profiles.json", json.dumps({"profiles": {"lab": profile}}))
    write_agent(
        project,
        """
    def act(obs):
        return os.getppid() * ("agentcanvas_flows.llm.providers" in sys.modules)
    """,
    )
    assert set(values(project.play(worker_count=3))).isdisjoint({0, os.getpid()})


def test_lanes_are_new_processes_if_an_import_starts_a_thread(project, monkeypatch):  # noqa: F811
    library = project.write(
        "libraries/threaded.py", "import threading; threading.Timer(60, print).start()"
    )
    monkeypatch.setenv("PYTHONPATH", str(library.parent), prepend=os.pathsep)
    monkeypatch.setattr("agentcanvas_flows.lanes.lane.libraries_for", lambda _: ["threaded"])
    write_agent(project, "\n    def act(obs):\n        return int('threaded' in sys.modules)")
    summary = project.play(worker_count=3)
    assert values(summary) == [0] * 4
    assert "started a thread" in Path(summary.run_dir, "processes/template.log").read_text()
