"""The handle on a child process, and the file locks that processes share."""

import asyncio
import os
import socket
import sys

import pytest

from agentcanvas_flows.files import is_locked, locked
from agentcanvas_flows.hosting.process import Child

LEAVES_A_FORK = "import os, time; os.fork() and os._exit(3); time.sleep(600)"


def test_a_death_is_noticed_although_a_fork_keeps_the_socket_open(tmp_path):
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", LEAVES_A_FORK]
        child = Child("The child", command, tmp_path / "child.log", {}, [theirs.fileno()])

    async def answer():
        ours.setblocking(False)
        with ours, child.watched():
            return await asyncio.get_running_loop().sock_recv(ours, 1)

    assert asyncio.run(answer()) == b""
    assert child.obituary() == "The child exited with status 3"


def test_a_lock_keeps_others_out_until_its_block_ends(tmp_path):
    path = tmp_path / "lock"
    assert not is_locked(path) and not path.exists()
    path.write_text("kept")
    with locked(path) as first, locked(path, wait_s=0.1) as second:
        assert first and second is None
        assert is_locked(path)
    assert not is_locked(path) and path.read_text() == "kept"


@pytest.mark.filterwarnings("ignore:This process.*fork:DeprecationWarning")
def test_a_fork_neither_ends_its_parents_lock_nor_keeps_it_on(tmp_path):
    path, (reading, writing) = tmp_path / "lock", os.pipe()
    with locked(path):
        if (staying := os.fork()) == 0:
            os.read(reading, 1)
            os._exit(0)
    try:
        assert not is_locked(path)
    finally:
        os.write(writing, b"x")
        os.waitpid(staying, 0)

    with locked(path):
        if leaving := os.fork():
            os.waitpid(leaving, 0)
            assert is_locked(path)
    if not leaving:
        os._exit(0)
