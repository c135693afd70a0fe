"""An experiment's runs on a real server: overlapping, sharing their memory, and being stopped."""

import json
import signal

import psutil
import pytest

from agentcanvas_flows.runs.folder import RunFolder
from tests.evaluation.project import ENV
from tests.harness import wait_for

pytestmark = pytest.mark.slow
AGENT = """
    import json, os, time
    from pathlib import Path
    from agentcanvas_flows.resources.machine import host_folder

    HERE = Path(__file__).parent

    class Agent:
        @classmethod
        def load(cls):
            (HERE / f"loaded-{os.getpid()}").touch()

        def act(self, obs, number=0, together=2):
            (HERE / f"playing-{number}").touch()
            while len(list(HERE.glob("playing-*"))) < together:
                time.sleep(0.02)
            files = (host_folder() / "reservations").glob("*.json")
            print(json.dumps([file.stem for file in files]))
            return number
"""


@pytest.fixture
def arguments(bench, on_server, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "cache"))
    bench.write("nodesets/echo.py", ENV.replace("step_budget", "expected_ram_mb = 9; step_budget"))
    agent = f"{bench.write('agent/agent.py', AGENT)}:Agent"
    yield ["eval", agent, "--env", "echo", "--episodes", "1", "--workers", "2"]
    pids = [int(file.name.partition("-")[2]) for file in bench.workspace.glob("agent/loaded-*")]
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))
    assert not list(tmp_path.glob("cache/**/reservations/*.json"))


def test_two_runs_overlap_and_hand_their_lanes_and_memory_on(bench, arguments):
    variants = bench.json(*arguments, "--sweep", "agent.number=0,1,2,3")["variants"]
    assert [variant["metrics"]["value"]["mean"] for variant in variants] == [0, 1, 2, 3]
    logs = bench.out.glob("eval_runs/*/processes/lane-0.log")
    reserved = {frozenset(json.loads(log.read_text().splitlines()[-1])) for log in logs}
    assert [len(claims) for claims in reserved] == [2]


@pytest.mark.parametrize("by_signal", [False, True])
def test_stopping_ends_both_runs_and_begins_no_other(bench, arguments, by_signal):
    sweep = bench.start(*arguments, "--sweep", "agent.number=0,1,2", "--set", "agent.together=3")
    wait_for(lambda: len(list(bench.workspace.glob("agent/playing-*"))) == 2)
    folders = sorted(RunFolder.all_in(bench.out), key=lambda folder: folder.run_id)
    if by_signal:
        sweep.send_signal(signal.SIGTERM)
    else:
        folders[0].cancel()
    _, stderr = sweep.communicate()
    assert sweep.returncode == 1 and "Traceback" not in stderr
    assert [folder.state().status for folder in folders] == ["cancelled"] * 3
    assert not (bench.workspace / "agent/playing-2").exists()
