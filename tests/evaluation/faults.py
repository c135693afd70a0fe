"""An agent that goes wrong on demand, and a record of what it did that outlives any crash."""

import os
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest

from agentcanvas_flows.runs.log import read_lines
from tests.harness import wait_for

MARKER = "FAULT_TEST_NOTES"
STEPS, TOKENS = 3, 10

SHAKY = """
import asyncio, ctypes, os, signal, subprocess, sys, time
from pathlib import Path
from app.components import BaseCanvasNode, BaseNodeSet, PortDef

def notes():
    return Path(os.environ["FAULT_TEST_NOTES"])

def note(name, text):
    with open(notes() / name, "a") as file:
        file.write(f"{text}\\n")

async def until(name):
    while not (notes() / name).exists():
        await asyncio.sleep(0.01)

async def go_wrong(fault, folder):
    print("last words before", fault, file=sys.stderr)
    if fault in ("company", "long company"):
        await asyncio.sleep(2 if fault == "long company" else 0)
        note("company", "here")
        # It never wakes, so the host's last turn is the other call's.
        await asyncio.Event().wait()
    if fault.endswith(" in company"):
        await until("company")
    if fault == "fill the disk":
        with open(folder.parents[3] / "filler", "wb", buffering=0) as file:
            try:
                while file.write(bytes(4096)):
                    pass
            except OSError:
                return None
    if fault == "memory":
        bytearray(2**60)
    if fault.startswith("cuda memory"):
        # As torch raises it, and as a library then wraps it.
        kind = type("OutOfMemoryError", (RuntimeError,), {})
        raise ValueError("no answer") from kind("CUDA out of memory. Tried to allocate 2.00 GiB")
    if fault == "raise":
        raise ValueError("no answer")
    # As a simulator would, it has a process of its own.
    subprocess.Popen(["sleep", "600"])
    note("struck", os.getpid())
    if fault.startswith("segfault"):
        ctypes.string_at(0)
    if fault == "exit":
        os._exit(7)
    if fault == "await":
        await asyncio.Event().wait()
    if fault == "tear":
        for name in ("log", "errors", "usage"):
            with open(folder / f"{name}.jsonl", "a") as file:
                file.write('{"prompt_tok')
        os.kill(os.getpid(), signal.SIGKILL)
    # In C, holding the interpreter's lock.
    ctypes.PyDLL(None).sleep(600)
    ctypes.PyDLL(None).sleep(600)

class Turn(BaseCanvasNode):
    node_type = "shaky__turn"
    input_ports = [PortDef("instruction", "TEXT"), PortDef("pose", "POSE")]
    output_ports = [PortDef("action", "DISCRETE_ACTION")]

    async def forward(self, inputs, ctx):
        folder = Path(ctx.episode_dir)
        index = int("".join(filter(str.isdigit, folder.name)))
        ctx.turns = (ctx.turns or 0) + 1
        order = notes() / f"fault-{index}"
        if ctx.turns == 1:
            note("played", index)
        if ctx.turns == 2 and order.exists():
            fault = order.read_text()
            order.unlink()
            await go_wrong(fault, folder)
        self._self_log("usage", {"prompt_tokens": 10})
        return {"action": 2}

class Shaky(BaseNodeSet):
    name = "shaky"

    def get_tools(self):
        return [Turn()]

    async def initialize(self):
        note("loads", os.getpid())
        order = notes() / f"fault-load-{len((notes() / 'loads').read_text().split())}"
        if order.exists():
            ctypes.string_at(0)
"""


class Rig:
    def __init__(self, bench, notes):
        self.bench, self.notes = bench, notes

    def plant(self, place, fault):
        """It strikes once: at the second step of the episode of this index, or at "load-N"."""
        (self.notes / f"fault-{place}").write_text(fault)

    def noted(self, name):
        path = self.notes / name
        return [int(word) for word in path.read_text().split()] if path.exists() else []

    def struck(self, count=1):
        """The id of the process in which that many-th fault has begun."""
        return wait_for(lambda: self.noted("struck")[count - 1 :], 90)[0]

    def kill_when_struck(self):
        os.kill(self.struck(), signal.SIGKILL)

    @property
    def plays(self):
        """How often each of the four episodes was begun."""
        counts = Counter(self.noted("played"))
        return [counts[index] for index in range(4)]

    def evaluate(self, **options):
        return self.bench.evaluate("shaky", episode_count=4, step_budget=STEPS, **options)

    def start(self, *options):
        return self.bench.start("eval", "shaky", "--episodes", 4, "--step-budget", STEPS, *options)

    @property
    def run_id(self):
        (folder,) = (self.bench.out / "eval_runs").iterdir()
        return folder.name

    def processes(self):
        """Those that this test started, however far they have strayed from their parent."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(MARKER) == str(self.notes)
        ]

    def assert_no_process_is_left(self):
        wait_for(lambda: not self.processes(), 10)


@pytest.fixture
def rig(bench, tmp_path, monkeypatch):
    rig = Rig(bench, tmp_path / "notes")
    rig.notes.mkdir()
    monkeypatch.setenv(MARKER, str(rig.notes))
    bench.write("nodesets/shaky.py", SHAKY)
    text = (bench.workspace / "graphs/my_env_graph.json").read_text()
    bench.write("graphs/shaky.json", text.replace("my_env__greedy_policy", "shaky__turn"))
    yield rig
    try:
        rig.assert_no_process_is_left()
    finally:
        for process in rig.processes():
            process.kill()


def only_failure(summary, index):
    """The error of this episode, which alone has failed."""
    failed = {e.episode_index: e.error for e in summary.episodes if e.status == "error"}
    assert (list(failed), summary.completed, summary.status) == ([index], 3, "incomplete"), failed
    return failed[index]


def reports(summary, index):
    """The entries of an episode's errors.jsonl."""
    folder = Path(summary.run_dir, "episodes", summary.episodes[index].key)
    return list(read_lines(folder / "errors.jsonl"))
