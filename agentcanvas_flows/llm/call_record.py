"""What a firing asked of models and panels, recorded at the call so that it cannot be hidden."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Awaitable, Callable, Iterable, TypedDict, cast

# The keys of log entries that become warnings: in doubt, and not.
DOUBT, NOTICE = "model_doubt", "model_notice"
PRINTED, MAX_PRINTED_CHARACTERS = "printed", 10_000
# The key of a log entry by which a node tells of a call to a model of its own.
MODEL_CALL = "model_call"
PICTURE = "picture"


class _Entry(TypedDict):
    key: str
    value: Any


class LogEntry(_Entry, total=False):
    # Of an entry of `ctx.log`, whose key has no meaning to the engine: PICTURE or "data".
    shown: str
    # Of a map: the values that black and white stand for.
    range: list[float]


@dataclass
class MadeCall:
    """What was sent to a model, and what came of it."""

    messages: list[Any] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    replies: list[str] = field(default_factory=list)
    reasoning: str = ""
    tool_calls: list[Any] = field(default_factory=list)
    usage: dict[str, float] = field(default_factory=dict)
    cached: bool = False
    error: str | None = None
    duration_ms: float = 0.0


class Booked(dict):
    """A log entry that was announced at the call, in case the firing never ends."""


class CallRecord:
    """What the current firing asked of models and panels. The engine empties it after each."""

    def __init__(self, models_required: bool = False, episode_seed: int = 0) -> None:
        # In an evaluation, whatever a node says in place of an absent model must not be scored.
        self.models_required = models_required
        self.episode_seed = episode_seed
        self.calls = 0
        # In place of the process's own, for a caller that has a cache of its own.
        self.cache_mode: str | None = None
        self.entries: list[LogEntry] = []
        self.failure: str | None = None
        self.absent_model: str | None = None
        # Why a model denied this episode a call. It is not asked again.
        self.denials: dict[tuple[str, ...], str] = {}
        # The keys of the episode's content that were read through an env's panel.
        self.panel_reads: set[str] = set()
        self.printed = ""
        self.shown: list[LogEntry] = []
        self.touched = False
        self.keep_call: Callable[[MadeCall], None] = lambda call: None
        self.announce: Callable[[list[LogEntry]], None] = lambda entries: None
        # A host has no model client, so it passes calls on to the lane.
        self.forward: Callable[[Any, Any], Awaitable[Any]] | None = None
        # The engine's way to make a model's tool of a node.
        self.node_tool: Callable[[Any], Awaitable[Any]] | None = None
        # A function agent's way to fire a node that it uses.
        self.call_node: Callable[[str, dict[str, Any]], dict[str, Any]] | None = None

    def log(self, key: str, value: Any) -> None:
        self.entries.append(cast(LogEntry, Booked(key=key, value=value)))
        self.announce(self.entries[-1:])
        self.touched = True

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.touched = True

    def note_absent_model(self, reason: str) -> None:
        self.absent_model = reason
        self.touched = True

    def note_panel_reads(self, keys: Iterable[str]) -> None:
        self.panel_reads.update(keys)
        self.touched = self.touched or bool(self.panel_reads)

    def note_printed(self, text: str) -> None:
        if len(self.printed) <= MAX_PRINTED_CHARACTERS:
            self.printed += text[: MAX_PRINTED_CHARACTERS + 1]
            self.touched = True

    def note_shown(self, entry: LogEntry) -> None:
        self.shown.append(entry)
        self.touched = True

    def take_notes(self) -> list[LogEntry]:
        """Return the log entries of what was given to `ctx.log`, and of what was printed."""
        text, notes, self.printed, self.shown = self.printed, self.shown, "", []
        if len(text) > MAX_PRINTED_CHARACTERS:
            text = f"{text[:MAX_PRINTED_CHARACTERS]}\n(The rest is in the log of the process.)"
        if text.strip():
            notes.append({"key": PRINTED, "value": text.rstrip("\n")})
        return notes

    def drain(self) -> tuple[list[LogEntry], str | None]:
        """Return the log entries since the last drain, and any reason to fail the firing."""
        entries, failure = self.entries, self.failure
        # A node may ask for one profile and fall back to another that answers.
        if self.absent_model and self.models_required and not entries:
            failure = failure or f"it asked for a model, but {self.absent_model}"
        self.entries, self.failure, self.absent_model, self.touched = [], None, None, False
        return entries + self.take_notes(), failure


_current: ContextVar[CallRecord] = ContextVar("call_ledger")
# For threads that a node starts itself, which inherit no context.
_latest = CallRecord()


def use_call_record(call_record: CallRecord) -> None:
    global _latest
    _latest = call_record
    _current.set(call_record)


def current_call_record() -> CallRecord:
    return _current.get(_latest)
