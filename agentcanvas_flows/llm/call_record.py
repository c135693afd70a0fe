"""What a firing asked of models and panels, recorded at the call so that it cannot be hidden."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Awaitable, Callable, Iterable, TypedDict, cast

# The keys of log entries that become warnings: in doubt, and not.
DOUBT, NOTICE = "model_doubt", "model_notice"
PRINTED, MAX_PRINTED_CHARACTERS = "printed", 10_000


class LogEntry(TypedDict):
    key: str
    value: Any


class Booked(dict):
    """A log entry that was announced at the call, in case the firing never ends."""


class CallRecord:
    """What the current firing asked of models and panels. The engine empties it after each."""

    def __init__(self, models_required: bool = False, episode_seed: int = 0) -> None:
        # In an evaluation, whatever a node says in place of an absent model must not be scored.
        self.models_required = models_required
        self.episode_seed = episode_seed
        self.calls = 0
        self.entries: list[LogEntry] = []
        self.failure: str | None = None
        self.absent_model: str | None = None
        # Why a model denied this episode a call. It is not asked again.
        self.denials: dict[tuple[str, ...], str] = {}
        # The keys of the episode's content that were read through an env's panel.
        self.panel_reads: set[str] = set()
        self.printed = ""
        self.touched = False
        self.announce: Callable[[list[LogEntry]], None] = lambda entries: None
        # A host has no model client, so it passes calls on to the lane.
        self.forward: Callable[[Any, Any], Awaitable[Any]] | None = None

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

    def take_printed(self) -> list[LogEntry]:
        """Return a log entry, if anything was printed."""
        text, self.printed = self.printed, ""
        if len(text) > MAX_PRINTED_CHARACTERS:
            text = f"{text[:MAX_PRINTED_CHARACTERS]}\n(The rest is in the log of the process.)"
        return [{"key": PRINTED, "value": text.rstrip("\n")}] if text.strip() else []

    def drain(self) -> tuple[list[LogEntry], str | None]:
        """Return the log entries since the last drain, and any reason to fail the firing."""
        entries, failure = self.entries, self.failure
        # A node may ask for one profile and fall back to another that answers.
        if self.absent_model and self.models_required and not entries:
            failure = failure or f"it asked for a model, but {self.absent_model}"
        self.entries, self.failure, self.absent_model, self.touched = [], None, None, False
        return entries + self.take_printed(), failure


_current: ContextVar[CallRecord] = ContextVar("call_ledger")
# For threads that a node starts itself, which inherit no context.
_latest = CallRecord()


def use_call_record(call_record: CallRecord) -> None:
    global _latest
    _latest = call_record
    _current.set(call_record)


def current_call_record() -> CallRecord:
    return _current.get(_latest)
