"""The Studio: one interactive run at a time, and everything that its watchers are told."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..evaluation.single import RunResult
from ..files import write_json
from ..runs.error_bus import ErrorBus, ErrorEnvelope, envelope
from .process import StudioProcess
from .protocol import IDLE, BusyError, Memory, PlayState, ProcessLostError, frame

_STATUS_PATIENCE_S = 0.5
_RESET_PATIENCE_S = 3.0
_RECENT_ERRORS = 200


class Studio:
    """It imports no nodeset itself. Its process starts when it is first needed."""

    def __init__(self, workspace: str | Path, out: str | Path, data: str | None = None) -> None:
        self.errors: deque[ErrorEnvelope] = deque(maxlen=_RECENT_ERRORS)
        self._workspace = Path(workspace).expanduser().resolve()
        self._out = Path(out).expanduser().resolve()
        self._data = data
        self._state = IDLE.copy()
        # What was loaded and chosen, which outlives the process.
        self._memory: Memory = {"modes": {}, "selections": {}, "chosen_fields": {}}
        self._process: StudioProcess | None = None
        self._sources: object = None
        self._starting, self._changing = asyncio.Lock(), asyncio.Lock()
        self._listeners: list[Callable[[str], None]] = []

    @property
    def busy(self) -> bool:
        return self._state["status"] in ("running", "paused")

    async def ask(self, name: str, *arguments: Any) -> Any:
        """A request that may be made during a run."""
        process = await self._ready(refresh=not self.busy and not self._changing.locked())
        return await process.ask(name, *arguments)

    async def change(self, name: str, *arguments: Any) -> Any:
        """A request that is refused during a run. These take turns."""
        self._refuse_if_busy()
        async with self._changing:
            self._refuse_if_busy()
            return await (await self._ready(refresh=True)).ask(name, *arguments)

    async def status(self) -> dict[str, Any]:
        if self._process is not None and self.busy:
            with suppress(TimeoutError, ProcessLostError):
                await asyncio.wait_for(self._process.ask("status"), _STATUS_PATIENCE_S)
        return dict(self._state)

    async def control(self, command: str, *arguments: Any) -> None:
        """pause, resume, step or stop. With no run, there is nothing to pause or stop."""
        if self._process is not None and self.busy:
            self._process.tell("control", command, *arguments)
        elif command in ("resume", "step"):
            raise InputError(f"There is no run to {command}. Start one, or restore a checkpoint.")

    async def restore(self, step: int) -> None:
        status = (await self.status())["status"]
        if self._process is None or status in ("idle", "running"):
            raise InputError("Only a paused or finished run can go back to a checkpoint.")
        async with self._changing:
            await self._process.ask("restore", step)

    async def reset(self) -> None:
        """Stop and forget the run. A node that will not return costs the process."""
        if (process := self._process) is not None:
            try:
                await asyncio.wait_for(process.ask("forget"), _RESET_PATIENCE_S)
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
        """`listener` gets the text of every frame, and must return at once."""
        self._listeners.append(listener)
        self._announce_listeners()
        try:
            yield
        finally:
            self._listeners.remove(listener)
            self._announce_listeners()

    def _announce_listeners(self) -> None:
        if self._process is not None:
            self._process.tell("listeners", bool(self._listeners))

    def _refuse_if_busy(self) -> None:
        if self.busy:
            raise BusyError(f"The run {self._state['execution_id']} is in progress. Stop it first.")

    async def _ready(self, refresh: bool) -> StudioProcess:
        async with self._starting:
            if self._process is not None and not refresh:
                return self._process
            sources = await asyncio.to_thread(_source_stamps, self._workspace)
            if self._process is not None and (sources == self._sources or self.busy):
                return self._process
            await self._dismiss()
            process = self._process = StudioProcess(self._out / "logs" / "studio.log", self._hear)
            self._sources = sources
            self._announce_listeners()
            try:
                folders = (str(self._workspace), str(self._out), self._data)
                await process.ask("open", *folders, self._memory)
            except InputError:
                await self._dismiss(patience_s=0)
                raise
            return process

    async def _dismiss(self, **patience: float) -> None:
        process, self._process = self._process, None
        self._state["checkpoints"] = []
        if process is not None:
            await process.close(**patience)

    def _hear(self, name: str, value: Any) -> None:
        if name == "state":
            self._take_state(value)
        elif name == "memory":
            self._memory = value
        elif name == "error":
            self.report(ErrorEnvelope.model_validate_json(value))
        elif name == "death":
            self._mourn(*value)
        else:
            for text in value:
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

    def _mourn(self, cause: str, output: str) -> None:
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

    def _record_end(self, status: Any, errors: list[str]) -> None:
        """The result of a run whose process could not write it."""
        folder, steps = self._state["run_dir"], self._state["step"]
        if folder and not (Path(folder) / "result.json").exists():
            result = RunResult(status=status, errors=errors, steps=steps, run_dir=folder)
            with suppress(OSError):
                write_json(Path(folder) / "result.json", result.to_dict())

    def _broadcast(self, kind: str, data: Any) -> None:
        if self._listeners:
            self._hear("frames", [frame(kind, data, self._state["execution_id"])])


def _source_stamps(workspace: Path) -> dict[Path, tuple[int, int]]:
    # A host reads the profiles once, when it starts.
    patterns = ("*.py", "profiles.json", "nodes/**/*.py", "nodesets/**/*.py")
    stamps = {}
    for path in (path for pattern in patterns for path in workspace.glob(pattern)):
        with suppress(OSError):
            stamps[path] = (path.stat().st_mtime_ns, path.stat().st_size)
    return stamps
