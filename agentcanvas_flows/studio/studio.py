"""The Studio: one interactive run at a time, and everything that its watchers are told."""

from __future__ import annotations

import asyncio
import socket
import tempfile
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from ..errors import InputError
from ..evaluation.single import RunResult, save_result
from ..hosting.channel import Channel, ChannelClosedError
from ..hosting.process import Activity, Child, fixed_hash_seed, module_command, read_activity
from ..runs.error_bus import ErrorBus, ErrorEnvelope, envelope
from .protocol import (
    CODEC,
    IDLE,
    BusyError,
    Command,
    Memory,
    News,
    NotFoundError,
    PlayState,
    ProcessLostError,
    Stamps,
    Unit,
    frame,
    stamps_of,
)
from .worker import ACTIVITY_FILE, Worker

Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")
# A call is named by the Worker's method that answers it, so its arguments and answer are checked.
Call = Callable[[Worker, *Arguments], Awaitable[Answer]]

_SHUTDOWN_S = 5.0
_STATUS_PATIENCE_S = 0.5
_RESET_PATIENCE_S = 3.0
_RECENT_ERRORS = 200
_CODE_CHANGED = "The code has been edited since this run began. Only a new run uses the new code."


class Studio:
    """Live play. It imports no nodeset itself, and starts its process when that is needed."""

    def __init__(self, workspace: str | Path, out: str | Path, data: str | None = None) -> None:
        self.errors: deque[ErrorEnvelope] = deque(maxlen=_RECENT_ERRORS)
        self._workspace = Path(workspace).expanduser().resolve()
        self._out = Path(out).expanduser().resolve()
        self._data = data
        self._state = IDLE.copy()
        # What was loaded and chosen, which outlives the process.
        self._memory: Memory = {"modes": {}, "selections": {}, "chosen_fields": {}}
        self._process: _Process | None = None
        # The files that the process has read: the workspace's, and the modules that it told of.
        self._sources: Stamps = {}
        self._imported: Stamps = {}
        self._run_of_old_code: str | None = None
        self._starting, self._changing = asyncio.Lock(), asyncio.Lock()
        self._listeners: list[Callable[[str], None]] = []

    @property
    def busy(self) -> bool:
        return self._state["status"] in ("running", "paused")

    async def ask(self, call: Call[*Arguments, Answer], *given: *Arguments) -> Answer:
        """Make a call that is allowed during a run."""
        process = await self._ready(refresh=not self.busy and not self._changing.locked())
        return await process.ask(call, *given)

    async def change(self, call: Call[*Arguments, Answer], *given: *Arguments) -> Answer:
        """Make a call that is refused during a run. Such calls take turns."""
        self._refuse_if_busy()
        async with self._changing:
            self._refuse_if_busy()
            return await (await self._ready(refresh=True)).ask(call, *given)

    async def status(self) -> PlayState:
        if self._process is not None and self.busy:
            with suppress(TimeoutError, ProcessLostError):
                await asyncio.wait_for(self._process.ask(Worker.on_status), _STATUS_PATIENCE_S)
        if self._state["execution_id"] not in (None, self._run_of_old_code):
            await self._code_has_changed()
        state = self._state.copy()
        if state["execution_id"] and state["execution_id"] == self._run_of_old_code:
            state |= {"code_changed": True, "warnings": [_CODE_CHANGED, *state["warnings"]]}
        return state

    def set_delay(self, delay_ms: float) -> None:
        """Change the run's speed. With no run, there is nothing to change."""
        if self._process is not None:
            self._process.tell(Worker.on_speed, delay_ms)

    async def control(self, command: Command, unit: Unit = "iteration") -> None:
        """Give the run a command. With no run, there is nothing to pause or stop."""
        if self._process is not None and self.busy:
            self._process.tell(Worker.on_control, command, unit)
        elif command in ("resume", "step"):
            raise InputError(f"There is no run to {command}. Start one, or restore a checkpoint.")

    async def restore(self, step: int) -> None:
        status = (await self.status())["status"]
        if self._process is None or status in ("idle", "running"):
            raise InputError("Only a paused or finished run can go back to a checkpoint.")
        async with self._changing:
            await self._process.ask(Worker.on_restore, step)

    async def reset(self) -> None:
        """Stop and forget the run. A node that will not return costs the process."""
        if (process := self._process) is not None:
            try:
                await asyncio.wait_for(process.ask(Worker.on_forget), _RESET_PATIENCE_S)
            except TimeoutError:
                await self._dismiss(patience_s=0)
                self._record_end("stopped", [])
            except ProcessLostError:
                pass
        self._take_state(IDLE.copy())

    async def close(self) -> None:
        running = self.busy
        await self._dismiss()
        if running:
            self._record_end("stopped", [])

    def report(self, item: ErrorEnvelope) -> None:
        self.errors.append(item)
        self._broadcast("error_event", item.model_dump(mode="json"))

    @contextmanager
    def listening(self, listener: Callable[[str], None]) -> Iterator[None]:
        """Give `listener` the text of every frame during the block. It must return at once."""
        self._listeners.append(listener)
        self._announce_listeners()
        try:
            yield
        finally:
            self._listeners.remove(listener)
            self._announce_listeners()

    def _announce_listeners(self) -> None:
        if self._process is not None:
            self._process.tell(Worker.on_listeners, bool(self._listeners))

    def _refuse_if_busy(self) -> None:
        if self.busy:
            raise BusyError(f"The run {self._state['execution_id']} is in progress. Stop it first.")

    async def _code_has_changed(self) -> bool:
        """Return whether the process's code is out of date. If so, note that its run's is."""
        run, known = self._state["execution_id"], (self._sources, self._imported.copy())
        now = await asyncio.to_thread(
            lambda: (_source_stamps(self._workspace), stamps_of(known[1]))
        )
        if now != known:
            self._run_of_old_code = run
        return now != known

    async def _ready(self, refresh: bool) -> _Process:
        async with self._starting:
            if self._process is not None and not refresh:
                return self._process
            changed = await self._code_has_changed()
            if self._process is not None and (not changed or self.busy):
                return self._process
            await self._dismiss()
            sources = await asyncio.to_thread(_source_stamps, self._workspace)
            log = self._out / "logs" / "studio.log"
            process = self._process = _Process(log, self._hear, self._mourn)
            self._sources, self._imported = sources, {}
            self._announce_listeners()
            try:
                folders = (str(self._workspace), str(self._out), self._data)
                await process.ask(Worker.on_open, *folders, self._memory)
            except InputError:
                await self._dismiss(patience_s=0)
                raise
            return process

    async def _dismiss(self, patience_s: float = _SHUTDOWN_S) -> None:
        process, self._process = self._process, None
        self._state["checkpoints"] = []
        if process is not None:
            await process.close(patience_s)

    def _hear(self, news: News) -> None:
        if news.state is not None:
            self._take_state(news.state)
        if news.imported:
            self._imported = news.imported | self._imported
        if news.memory is not None:
            self._memory = news.memory
        if news.error is not None:
            self.report(ErrorEnvelope.model_validate_json(news.error))
        for text in news.frames or ():
            for listener in self._listeners:
                listener(text)

    def _take_state(self, state: PlayState) -> None:
        before, self._state = self._state, state
        status, step = state["status"], state["step"]
        if status != before["status"] or (status == "paused" and step != before["step"]):
            cause = {"error": state["error"]} if status == "error" else {}
            self._broadcast("nav_status", {"status": status, "step": step, **cause})
            if status == "done":
                self._broadcast("nav_complete", {"step": step, "metrics": state["metrics"]})

    def _mourn(self, cause: str, output: str, doing: Activity) -> None:
        self._process = None
        self._state["checkpoints"] = []
        title = "The nodesets' process died"
        about = {"message": cause, "details": {"traceback": output}}
        item = envelope(source="graph", code="GRAPH_CRASH", title=title, **about)
        if self.busy:
            folder = Path(str(self._state["run_dir"]))
            ErrorBus(folder, folder.name).publish(item)
            self._record_end("error", [cause])
        self.report(item)
        if self.busy:
            self._take_state(self._state | {"status": "error", "error": cause, "loading": False})
            if doing.node_id:
                self._state |= {"failed_node": doing.node_id, "firing_step": doing.step}

    def _record_end(self, status: Any, errors: list[str]) -> None:
        """Write the result of a run whose process could not."""
        folder, steps = self._state["run_dir"], self._state["step"]
        if folder and not (Path(folder) / "result.json").exists():
            result = RunResult(status=status, errors=errors, steps=steps, run_dir=folder)
            with suppress(OSError):
                save_result(Path(folder), result)

    def _broadcast(self, kind: str, data: object) -> None:
        if self._listeners:
            self._hear(News(frames=[frame(kind, data, self._state["execution_id"])]))


class _Process(Child):
    """The studio's process. `hear` gets its news and `mourn` its death, on the event loop."""

    def __init__(
        self, log: Path, hear: Callable[[News], None], mourn: Callable[[str, str, Activity], None]
    ) -> None:
        self._hear, self._mourn, self._loop = hear, mourn, asyncio.get_running_loop()
        self._dismissed = False
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            log.touch()
        except OSError as error:
            raise InputError(f"{log} cannot be written: {error.strerror}. Use --out.") from None
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        ours, theirs = _connected_pair()
        with theirs:
            command = module_command(Worker.__module__, theirs.fileno(), self._scratch.name)
            title = "The process that holds the nodesets"
            super().__init__(title, command, log, fixed_hash_seed(), [theirs.fileno()])
        self._channel = Channel(ours, self, CODEC)

    async def ask(self, call: Call[*Arguments, Answer], *given: *Arguments) -> Answer:
        name = call.__name__.removeprefix("on_")
        try:
            # Sending can block, if a node keeps the other interpreter to itself.
            reply = await asyncio.to_thread(self._channel.request, name, *given)
            with self.watched():
                return await asyncio.wrap_future(reply)
        except ChannelClosedError:
            raise ProcessLostError(self._cause_of_loss()) from None
        except InputError as error:
            if type(error).__name__ == NotFoundError.__name__:
                raise NotFoundError(str(error)) from None
            raise

    def tell(self, call: Callable[[Worker, *Arguments], None], *given: *Arguments) -> None:
        self._channel.notify(call.__name__.removeprefix("on_"), *given)

    async def close(self, patience_s: float) -> None:
        """Let the nodesets shut down for so long, and end the process."""
        self._dismissed = True
        try:
            with suppress(TimeoutError, ProcessLostError):
                await asyncio.wait_for(self.ask(Worker.on_close), patience_s)
        finally:
            await asyncio.to_thread(self.end)
            self._channel.close()
            self._scratch.cleanup()

    def on_news(self, news: News) -> None:
        with suppress(RuntimeError):  # The loop may have ended first.
            self._loop.call_soon_threadsafe(self._pass_on, news)

    def _pass_on(self, news: News) -> None:
        if not self._dismissed:
            self._hear(news)

    def disconnected(self) -> None:
        if not self._dismissed:
            doing = read_activity(Path(self._scratch.name, ACTIVITY_FILE))
            death = (self._cause_of_loss(), self.output_tail(), doing)
            self.end()
            self._scratch.cleanup()
            self._mourn(*death)

    def _cause_of_loss(self) -> str:
        if self._dismissed:
            return f"{self.title} was ended by a reset."
        return f"{self.obituary()}. Its output is in {self.log}."


def _connected_pair() -> tuple[socket.socket, socket.socket]:
    """Return two connected sockets, as socketpair does, but over TCP, which a Channel needs."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.create_connection(listener.getsockname())
        while True:
            theirs, peer = listener.accept()
            if peer == ours.getsockname():
                return ours, theirs
            theirs.close()


def _source_stamps(workspace: Path) -> Stamps:
    # A host reads the profiles once, when it starts.
    patterns = ("*.py", "profiles.json", "nodes/**/*.py", "nodesets/**/*.py")
    return stamps_of(str(path) for pattern in patterns for path in workspace.glob(pattern))
