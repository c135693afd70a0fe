"""Starting lanes and commands by forking a process that has imported the framework already.

Most of the suite's time would go to imports. A forked process is as real as a new one: it has its
own variables, folder and streams, and it can crash or be killed. `Bench.start` and the commands
that are given Python's own variables start a new Python, as do the lanes and servers of those.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

# Not torch, which is seeded on import. Prefect is imported only by a second server, for `eval`.
PRELOADED = """
    agentcanvas_flows.cli agentcanvas_flows.public agentcanvas_flows.hosting.remote
    aiosqlite alembic.command any_llm any_llm.providers.openai beartype docket fastapi griffe httpx
    jinja2 openai.resources.chat PIL.Image psutil pydantic_settings rich.table scipy.special
    sqlalchemy.orm sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite uvicorn
""".split()  # noqa: SIM905
_STARTED_WITH = set(os.environ)
_OURS = [sys.executable, "-P", "-m"]
# The address of the server that has imported Prefect (True), and of the one that has not.
_addresses = {}


class Forked:
    """As much of `subprocess.Popen` as our code uses."""

    def __init__(self, module, arguments, env, cwd, descriptors, with_prefect=False):
        """`descriptors` maps each number that the process is to have open to one of ours."""
        self.returncode = None
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.connect(_server(with_prefect))
        order = [module, arguments, dict(env), str(cwd or Path.cwd()), list(descriptors)]
        socket.send_fds(self._socket, [json.dumps(order).encode()], list(descriptors.values()))
        self.pid = int(self._socket.recv(32))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._socket], [], [], timeout)[0]:
            self.returncode = int(self._socket.recv(32))
            self._socket.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("a forked process", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def _popen(command, **options):
    env = options.get("env", {})
    # These take effect only as Python starts.
    is_usual = env.get("PYTHONHASHSEED", "0") == "0" and "PYTHONPROFILEIMPORTTIME" not in env
    if list(command[:3]) != _OURS or not command[3].startswith("agentcanvas_flows") or not is_usual:
        return subprocess.Popen(command, **options)
    log = options["stdout"].fileno()
    descriptors = {1: log, 2: log, **{number: number for number in options["pass_fds"]}}
    return Forked(command[3], command[4:], env, options.get("cwd"), descriptors)


def fork_children():
    """Have this process fork the lanes and the servers that it starts."""
    from agentcanvas_flows.hosting import process

    process.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": _popen})


def run_command(arguments, env, cwd):
    """Run `agentcanvas` to its end."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        streams = {1: stdout.fileno(), 2: stderr.fileno()}
        is_flow = (
            arguments[0] in ("eval", "rerun")
            and env["PREFECT_HOME"] == _ENVIRONMENT()["PREFECT_HOME"]
        )
        process = Forked("agentcanvas_flows", arguments, env, cwd, streams, is_flow)
        try:
            status = process.wait()
        finally:
            process.send_signal(signal.SIGKILL)
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


_ENVIRONMENT = functools.cache(
    lambda: os.environ | {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
)


def prepare():
    """Note the variables for the server, before any test has changed them."""
    _ENVIRONMENT()
    fork_children()


def _server(with_prefect):
    if with_prefect not in _addresses:
        folder = tempfile.TemporaryDirectory()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address := f"{folder.name}/socket")
            listener.listen(64)
            command = [sys.executable, "-P", __file__, str(listener.fileno())]
            command += [_server(False)] if with_prefect else []
            options = {"env": _ENVIRONMENT(), "pass_fds": [listener.fileno()], "cwd": "/"}
            server = subprocess.Popen(command, stdin=-1, stdout=-1, **options)
        server.stdout.readline()
        atexit.register(lambda: (server.communicate(), folder.cleanup()))
        _addresses[with_prefect] = address
    return _addresses[with_prefect]


def _serve(listener):
    """Fork for each connection, until our standard input closes. It returns only in a fork."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork():
            connection.close()
            continue
        listener.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        order, descriptors, *_ = socket.recv_fds(connection, 2**18, 16)
        # This fork stays behind, to tell the exit status of the next.
        if pid := os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(OSError):
                connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        os.setsid()
        connection.send(b"%d" % os.getpid())
        connection.close()
        return *json.loads(order), descriptors
    os._exit(0)


def _become(module, arguments, env, cwd, numbers, descriptors):
    import fcntl

    spare = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, 512) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    for number, descriptor in zip(numbers, spare, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    # Those that our own modules have set on import stay.
    ours = {k: v for k, v in os.environ.items() if k not in _STARTED_WITH}
    os.environ.clear()
    os.environ.update(ours | env)
    os.chdir(cwd)
    tempfile.tempdir = None
    folders = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    sys.argv[1:] = arguments
    sys.modules["numpy.random"].seed()
    if context := sys.modules.get("prefect.context"):
        # Prefect read its settings when it was imported.
        context.GLOBAL_SETTINGS_CONTEXT = context.root_settings_context()
    if module != "agentcanvas_flows":
        sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    _listener = socket.socket(fileno=int(sys.argv[1]))
    _addresses[False] = sys.argv[2] if sys.argv[2:] else _listener.getsockname()
    PRELOADED += ["agentcanvas_flows.flows.local", "prefect.flow_engine"] if sys.argv[2:] else []
    with warnings.catch_warnings():
        for _name in (*PRELOADED, "numpy.random", "agentcanvas_flows.lanes.main"):
            importlib.import_module(_name)
    importlib.import_module("agentcanvas_flows.nodes.catalog").Catalog.discover()
    fork_children()
    gc.freeze()
    print(flush=True)
    _become(*_serve(_listener))
