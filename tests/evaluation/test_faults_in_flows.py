"""A run that is killed, cancelled or out of disk keeps what it finished, and can be resumed."""

import json
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

import agentcanvas_flows as acf
from tests.evaluation.faults import STEPS, TOKENS, rig  # noqa: F401
from tests.harness import COMMAND, wait_for

# ruff: noqa: F811


def stored(rig):
    return acf.open_run(rig.run_id, out=rig.bench.out).summary


def seconds_in_unfinished_attempts(summary):
    return summary.episode_sec - sum(episode.elapsed_sec for episode in summary.episodes)


def is_marked_done(rig):
    return (rig.bench.out / "eval_runs" / rig.run_id / "_DONE").exists()


def kill(process, rig):
    process.kill()
    process.communicate()
    rig.assert_no_process_is_left()


def test_a_killed_run_and_its_killed_resume_are_finished_by_one_of_two_resumes(on_server, rig):
    for index in (1, 2):
        rig.plant(index, "block")
    first = rig.start("--host", "shaky")
    rig.struck()
    assert stored(rig).status == "running"
    # The blocked episode writes nothing, but its time must count all the same.
    wait_for(lambda: seconds_in_unfinished_attempts(stored(rig)) > 1)
    kill(first, rig)
    assert not is_marked_done(rig)
    shown = stored(rig)
    assert (shown.status, shown.completed, shown.errors) == ("interrupted", 1, 0)
    assert seconds_in_unfinished_attempts(shown) > 1

    resumes = [rig.bench.start("eval", "--resume", rig.run_id) for _ in range(2)]
    rig.struck(2)
    refused = wait_for(lambda: [process for process in resumes if process.poll() is not None])[0]
    assert "being run by another process" in refused.communicate()[1] and refused.returncode == 2
    resumes.remove(refused)
    kill(resumes[0], rig)
    assert (stored(rig).status, stored(rig).completed) == ("interrupted", 2)

    final = rig.bench.json("eval", "--resume", rig.run_id)
    assert final["status"] == "completed" and rig.plays == [1, 2, 2, 1] and is_marked_done(rig)
    assert final["usage"] == {"prompt_tokens": (4 * STEPS + 2) * TOKENS}
    assert final["episode_sec"] > sum(e["elapsed_sec"] for e in final["episodes"]) + 0.9
    assert final["elapsed_sec"] > shown.elapsed_sec > 0


def assert_cancelled_and_resumed(rig, process, completed, errors, plays):
    stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 1 and "Traceback" not in stderr, stderr
    printed = json.loads(stdout)
    assert (printed["status"], printed["completed"], printed["errors"]) == (
        "cancelled",
        completed,
        errors,
    )
    assert stored(rig).status == "cancelled" and is_marked_done(rig)
    rig.assert_no_process_is_left()
    resumed = rig.bench.evaluate(resume=rig.run_id)
    assert resumed.status == "completed" and rig.plays == plays


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_stopped_run_is_cancelled_and_resumes(on_server, rig, stop):
    rig.plant(2, "block")
    process = rig.start("--json")
    rig.struck()
    process.send_signal(stop)
    assert_cancelled_and_resumed(rig, process, completed=2, errors=0, plays=[1, 1, 2, 1])


@pytest.mark.slow
@pytest.mark.parametrize("server_dies", [False, True], ids=["server stays", "server dies"])
def test_sigterm_to_every_process_cancels_the_run_and_fails_no_episode(rig, server_dies):
    rig.plant(0, "raise")
    rig.plant(2, "await")
    process = rig.start("--json", *([] if server_dies else ["--host", "shaky"]))
    rig.struck()
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            is_server = "embedded" in child.cmdline()
            child.send_signal(signal.SIGKILL if server_dies and is_server else signal.SIGTERM)
    # The worst order: the flow has seen its lane die before its own signal comes.
    time.sleep(0.5)
    process.terminate()
    assert_cancelled_and_resumed(rig, process, completed=1, errors=1, plays=[2, 1, 2, 1])


# The small disk exists only inside the namespace, so the run is copied out before it goes.
ON_A_SMALL_DISK = """
mount -t tmpfs -o size=2m small "$1" || exit
"$0" eval shaky --episodes 4 --step-budget 3 --log-level "$2" --json --out "$1"
echo $? > status
"$0" eval --resume "$(ls "$1/eval_runs")" --json --out "$1" > again.json
cp -r "$1/eval_runs" "$AGENTCANVAS_OUT"
"""


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(on_server, rig, tmp_path):
    small, private = tmp_path / "small", ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    for folder in (small, rig.bench.out):
        folder.mkdir()
    probe = [*private, 'mount -t tmpfs small "$0"', small]
    if not shutil.which("unshare") or subprocess.run(probe, check=False).returncode:
        pytest.skip("this system allows no private mount")
    rig.plant(2, "fill the disk")
    done = subprocess.run(
        [*private, ON_A_SMALL_DISK, COMMAND, small, "timing"],
        env=rig.bench.environment(),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (tmp_path / "status").read_text() == "1\n"
    printed = json.loads(done.stdout)
    assert printed["status"] == "incomplete" and printed["errors"] == 0
    assert "No space left on device" in printed["error"] and "--resume" in printed["error"]
    assert "No space left on device" in (tmp_path / "again.json").read_text() + done.stderr
    shown = stored(rig)
    assert shown.status == "incomplete" and "No space left on device" in shown.error
    assert shown.completed == printed["completed"] >= 2
    before = rig.plays
    assert rig.bench.evaluate(resume=rig.run_id).status == "completed"
    finished = shown.completed
    assert rig.plays == [1] * finished + [count + 1 for count in before[finished:]]
