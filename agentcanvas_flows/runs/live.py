"""Following an execution through its folder, whichever process plays it.

A reader touches `.watched`. While that mark is fresh, the run's process keeps `live.json` current.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..engine.records import Observer, Outcome, Peephole
from ..files import write_atomically
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..keys import Masker
from .nav_step import NavTracker, encode

LIVE_FORMAT = 1
WATCH_LASTS_S = 5.0
_FILE, _MARK = "live.json", ".watched"
_RESULT_FILES = ("episode.json", "result.json")
_TICK_S, _SLOWEST_TICK_S = 0.25, 0.6
# Encoding shares the interpreter with the run, so it rests this many times as long as it worked.
_REST = 60


def read_live(folder: Path | str) -> dict[str, Any] | None:
    """The execution's latest state, or None until there is one. Call it again to keep watching."""
    folder = Path(folder)
    # A process that was killed could not say that it had finished.
    ended = any((folder / name).exists() for name in _RESULT_FILES)
    if not ended:
        with suppress(OSError):
            (folder / _MARK).touch()
    try:
        state = json.loads((folder / _FILE).read_bytes())
        return {**state, "finished": ended or state["finished"]}
    except (OSError, ValueError, TypeError, KeyError):
        return None


class LiveWriter(Observer):
    """The run only hands over references; all encoding is done by `write`."""

    def __init__(self, folder: Path, always: bool = False) -> None:
        self.finished = False
        self.instruction = ""
        self.nav: NavTracker | None = None
        self._folder, self._always = folder, always
        self._peephole: Peephole | None = None
        self._views: dict[str, tuple[int, Callable[[], dict[str, Any]]]] = {}
        self._rendered: dict[str, tuple[object, dict[str, Any]]] = {}
        self._view_count = 0
        self._metrics: dict[str, float] = {}
        self._written: object = None
        self._writing = threading.Lock()

    def attach(self, peephole: Peephole) -> None:
        self.nav = NavTracker(peephole)
        self._peephole = peephole

    def graph_start(self, plan: Plan) -> None:
        self.finished = False

    def view(self, node_id: str, step: int, render: Callable[[], dict[str, Any]]) -> None:
        self._views[node_id] = (step, render)
        self._view_count += 1

    def graph_complete(self, outcome: Outcome) -> None:
        self._metrics, self.finished = outcome.metrics, True

    graph_error = graph_complete

    @property
    def watched(self) -> bool:
        try:
            return self._always or (
                time.time() - (self._folder / _MARK).stat().st_mtime < WATCH_LASTS_S
            )
        except OSError:
            return False

    @contextmanager
    def publishing(self) -> Iterator[None]:
        _PUBLISHER.add(self)
        try:
            yield
        finally:
            _PUBLISHER.writers.discard(self)
            self.finished = True
            if self._written or self.watched:
                self.write()

    def write(self) -> None:
        """Bring the file up to date. A fault here, such as a value that changes while it is
        read, must not reach the run; the next call tries again."""
        if self._peephole is None or self.nav is None:
            return
        with self._writing, suppress(Exception):
            clock, step = max(self._peephole.fired_at), self._peephole.step()
            version = (clock, step, self.nav.changes, self._view_count, self.finished)
            if version != self._written:
                state = self._state(self._peephole, self.nav, self.finished)
                write_atomically(self._folder / _FILE, Masker()(json.dumps(state).encode()))
                self._written = version

    def _state(self, peephole: Peephole, nav: NavTracker, finished: bool) -> dict[str, Any]:
        nodes, fired_at, snapshot = peephole.plan.nodes, list(peephole.fired_at), nav.snapshot()
        if finished:
            snapshot |= {"done": True} | ({"metrics": self._metrics} if self._metrics else {})
        views, viewers = self._views.copy(), {}
        for node in (node for node in nodes if node.id in views):
            step, render = views[node.id]
            if self._rendered.get(node.id, (None,))[0] is not render:
                self._rendered[node.id] = (render, render())
            about = {"label": to_plain(node.label or node.id), "node_type": node.type, "step": step}
            viewers[node.id] = {**about, "fields": self._rendered[node.id][1]}
        return {
            "format": LIVE_FORMAT,
            "step": snapshot["step"],
            "node_id": nodes[fired_at.index(max(fired_at))].id if any(fired_at) else None,
            "finished": finished,
            "instruction": to_plain(self.instruction),
            "nav_step": encode(snapshot, "JPEG"),
            "viewers": viewers,
        }


class _Publisher:
    """One thread for the process, since starting one for each short episode would show."""

    def __init__(self) -> None:
        self.writers: set[LiveWriter] = set()
        self._thread: threading.Thread | None = None
        self._changing = threading.Lock()

    def add(self, writer: LiveWriter) -> None:
        with self._changing:
            self.writers.add(writer)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._publish, name="live", daemon=True)
                self._thread.start()

    def _publish(self) -> None:
        worked_s = 0.0
        while True:
            time.sleep(min(max(_TICK_S, worked_s * _REST), _SLOWEST_TICK_S))
            with self._changing:
                if not self.writers:
                    self._thread = None
                    return
            began = time.thread_time()
            for writer in self.writers.copy():
                if writer.watched:
                    writer.write()
            worked_s = time.thread_time() - began


_PUBLISHER = _Publisher()
