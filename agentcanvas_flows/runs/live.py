"""Following an execution through its folder, whichever process plays it.

A reader touches `.watched`. While that mark is fresh, the run's process keeps `live.json` current.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from ..engine.records import Observer, Outcome, Peephole
from ..files import write_atomically
from ..graph.display import serialize_for_display, to_plain, with_class_names
from ..graph.plan import Plan, PlanNode
from ..keys import Masker
from ..llm.call_record import PICTURE, LogEntry
from ..nodes import seeding
from ..nodes.compat import ACTION_NAMES
from ..nodes.verbs import TRIGGER, is_step
from .log_index import Restore

LIVE_FORMAT = 1
WATCH_LASTS_S = 5.0
_FILE, _MARK = "live.json", ".watched"
_RESULT_FILES = ("episode.json", "result.json")
_TICK_S, _SLOWEST_TICK_S, _UNWATCHED_S = 0.25, 0.6, 0.002
# Encoding shares the interpreter with the run, so it rests this many times as long as it worked.
_REST = 60
_MOST_SHOWN = 24
# The wire type that stands in where no graphOut has the name.
_INFERRED = {"rgb": "IMAGE", "depth": "DEPTH", "pose": "POSE", "action": "DISCRETE_ACTION"}
_NAMES = (*_INFERRED, "response", "metrics", "done")
_Views = dict[str, tuple[int, Callable[[], dict[str, JsonValue]]]]


class Sight(NamedTuple):
    """What a run showed at one moment, as references."""

    latest: dict[str, Any]
    views: _Views


def read_live(folder: Path | str) -> dict[str, Any] | None:
    """Return the execution's latest state, or None until there is one. Each call keeps watch."""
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


def read_restores(folder: Path) -> list[Restore]:
    """Return the checkpoints that were restored in this execution, without keeping watch."""
    try:
        return [Restore(*each) for each in json.loads((folder / _FILE).read_bytes())["restores"]]
    except (OSError, ValueError, TypeError, KeyError):
        return []


class LiveWriter(Observer):
    """Keeps live.json current. The run only hands over references, and `write` encodes them."""

    def __init__(self, folder: Path, always: bool = False) -> None:
        self.finished = False
        self.instruction = ""
        # What the env declares. Both are set before `attach`.
        self.action_names: Sequence[str] | None = None
        self.env_picture: Callable[[], Any] | None = None
        self.nav: NavTracker | None = None
        self._next_picture_at = self._unwatched_until = 0.0
        self._restores: list[Restore] = []
        # The firings' clock at the last restore. No firing up to then is the present one.
        self._restored_at = 0
        self._folder, self._always = folder, always
        self._peephole: Peephole | None = None
        self._views: _Views = {}
        self._rendered: dict[str, tuple[object, dict[str, JsonValue]]] = {}
        self._view_count = 0
        self._metrics: dict[str, float] = {}
        self._written: object = None
        self._writing = threading.Lock()

    def attach(self, peephole: Peephole) -> None:
        self.nav = NavTracker(peephole, self.action_names)
        self._peephole, plan = peephole, peephole.plan
        has_camera = any(name == "rgb" and not node.when_read for name, node, _ in _sources(plan))
        if self.env_picture and plan.root and not has_camera:
            ask = partial(self._ask_for_picture, self.env_picture, self.nav)
            peephole.taps.setdefault(plan.root.iter_in, []).append(ask)

    def _ask_for_picture(self, draw: Callable[[], Any], nav: NavTracker, _: object) -> None:
        """Keep the env's picture as a step begins. A run ends the same way, watched or not."""
        if time.monotonic() < self._unwatched_until:
            return
        if not self.watched:
            # Asking costs a system call, which would show in an env with very short steps.
            self._unwatched_until = time.monotonic() + _UNWATCHED_S
            # Or a later viewer would take an old picture for this step's.
            nav.latest.pop("rgb", None)
        elif self._always or time.monotonic() >= self._next_picture_at:
            generators = seeding.capture()
            with suppress(Exception):
                nav.keep("rgb", "rgb", {"rgb": draw().copy()})
            seeding.restore(generators)
            self._next_picture_at = time.monotonic() + _TICK_S

    def sight(self) -> Sight:
        return Sight(self.nav.latest.copy() if self.nav else {}, self._views.copy())

    def go_back(self, sight: Sight, step: int) -> None:
        """Show again what was shown before `step`, whose checkpoint has been restored."""
        log = self._folder / "log.jsonl"
        with self._writing:
            if self.nav is not None:
                self.nav.latest = sight.latest.copy()
            self._views, self._metrics, self.finished = sight.views.copy(), {}, False
            self._restores.append(
                Restore(log.stat().st_size if log.exists() else 0, step, time.time())
            )
            self._written, self._restored_at = (
                None,
                max(self._peephole.fired_at) if self._peephole else 0,
            )
        self.write()

    def graph_start(self, plan: Plan) -> None:
        self.finished = False

    def view(self, node_id: str, step: int, render: Callable[[], dict[str, JsonValue]]) -> None:
        self._views[node_id] = (step, render)
        self._view_count += 1

    def shown(self, node: PlanNode, entries: list[LogEntry]) -> None:
        if self.nav is not None:
            # A new dict, since checkpoints and the writing thread hold the earlier one.
            logged = dict(self.nav.latest.get("logged", {}))
            logged |= {f"{node.id}.{entry['key']}": entry for entry in entries}
            self.nav.keep("logged", "all", {"all": dict(list(logged.items())[-_MOST_SHOWN:])})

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

    def _state(self, peephole: Peephole, nav: NavTracker, finished: bool) -> dict[str, JsonValue]:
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
        latest = max(fired_at)
        return {
            "format": LIVE_FORMAT,
            "step": snapshot["step"],
            "node_id": nodes[fired_at.index(latest)].id if latest > self._restored_at else None,
            "finished": finished,
            "instruction": to_plain(self.instruction),
            "nav_step": encode(snapshot, "JPEG"),
            "viewers": viewers,
            "restores": [[*restore] for restore in self._restores],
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


class NavTracker:
    """Holds what the agent last saw, said and did. Any thread may `encode` a snapshot."""

    def __init__(self, peephole: Peephole, action_names: Sequence[str] | None = None) -> None:
        self.changes = 0
        self._peephole = peephole
        # AgentCanvas's envs declare nothing, and share one set of actions.
        self._names = ACTION_NAMES if action_names is None else dict(enumerate(action_names))
        self.latest: dict[str, Any] = {}
        for name, node, port in _sources(peephole.plan):
            peephole.taps.setdefault(node, []).append(partial(self.keep, name, port))

    def keep(self, name: str, port: str, result: dict[str, Any]) -> None:
        if result.get(port) is not None:
            self.latest[name] = result[port]
            self.changes += 1

    def snapshot(self) -> dict[str, Any]:
        found = {"step": self._peephole.step(), **self.latest}
        if type(action := to_plain(found.get("action"))) in (int, str):
            found["action_name"] = self._names.get(action, str(action))
        for name, (owner, container) in self._peephole.containers().items():
            states = {state: entry.peek() for state, entry in container._states.items()}
            shown = {"label": container.label, "owner": owner, "states": states}
            found.setdefault("containers", {})[name] = shown
        return found


def encode(snapshot: dict[str, Any], image_format: str = "PNG") -> dict[str, JsonValue]:
    plain = to_plain({k: v for k, v in snapshot.items() if k not in ("rgb", "depth", "logged")})
    frame = {"step": plain["step"], "done": plain.get("done") in (True, 1)}
    as_they_are = ("action", "action_name", "metrics", "response", "containers")
    frame |= {key: with_class_names(plain[key]) for key in as_they_are if key in plain}
    for name in ("rgb", "depth"):
        picture = snapshot.get(name)
        if hasattr(picture, "__array_interface__"):
            text = serialize_for_display(_INFERRED[name], picture, image_format)
            frame |= {f"{name}_base64": text} if isinstance(text, str) else {}
    if logged := snapshot.get("logged"):
        frame["logged"] = {
            to_plain(name): {"png_base64": serialize_for_display("IMAGE", entry["value"])}
            if entry["shown"] == PICTURE
            else {"value": entry["value"]}
            for name, entry in logged.items()
        }
    if isinstance(pose := plain.get("pose"), dict):
        frame |= {key: pose[key] for key in ("position", "orientation") if key in pose}
    return frame


@lru_cache(maxsize=8)
def _sources(plan: Plan) -> list[tuple[str, PlanNode, str]]:
    """Return each name of the view, with a node and a port that give it."""
    given = {name for name in plan.outputs.values() if name in _NAMES}
    sources = [(name, node, "value") for node, name in plan.outputs.items() if name in given]
    if "response" not in given:
        sources += [("response", n, "response") for n in plan.nodes if n.type == "llmCall"]
    if "action" not in given and (sent := list(_sent_to_steps(plan))):
        sources, given = sources + sent, given | {"action"}
    offers: dict[str | None, list[tuple[PlanNode, str]]] = {t: [] for t in _INFERRED.values()}
    for node in plan.nodes:
        if node.loop is None and node.type not in ("graphIn", "graphOut"):
            for port, wire_type in node.ports.outputs.items():
                if wire_type in offers:
                    offers[wire_type].append((node, port))
    for name in _INFERRED.keys() - given:
        offered = offers[_INFERRED[name]]
        # Or the picture would flicker between the camera and, say, a map.
        named = [offer for offer in offered if offer[1] == name]
        sources += [(name, node, port) for node, port in named or offered]
    return sources


def _sent_to_steps(plan: Plan) -> Iterator[tuple[str, PlanNode, str]]:
    """Yield the outputs that are wired to the action of an env's step, whatever their type."""
    for node in plan.nodes:
        for output, target, port, *_ in node.routes:
            inputs, outputs = target.ports.inputs, target.ports.outputs
            if (
                target.loop is None
                and "__" in target.type
                and is_step(target.type, inputs, outputs)
            ):
                first = next(name for name in inputs if name != TRIGGER)
                if port == ("action" if "action" in inputs else first):
                    yield "action", node, output
