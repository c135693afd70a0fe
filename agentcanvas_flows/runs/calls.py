"""An execution's model calls, in calls.jsonl: one line for each, written as the call ends.

A request usually repeats an earlier one, so a line holds only what changed in it.
"""

from __future__ import annotations

import base64
import hashlib
import io
import re
import threading
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, Field

from ..errors import InputError
from ..graph.display import to_plain
from ..keys import Masker
from ..llm.call_record import MadeCall
from .archive import ArchiveWriter
from .log_changes import joined, pieces_of

CALLS_FILE, FORMAT = "calls.jsonl", 1
# A node may hold several conversations in turn, so a request may build on any of its last few.
RECENT = 8
_ANCHORS, _ANCHOR_LENGTH, _LEAST_SHORTENED = 16, 48, 512
_DATA_URL = re.compile(r"data:([\w.+/-]*)[^,]{0,100};base64,")
_SUFFIXES = {b"\x89PN": ".png", b"\xff\xd8\xff": ".jpg", b"GIF": ".gif"}


class ModelCall(BaseModel):
    """One call of a model, with the step and the node that made it."""

    number: int
    step: int
    node_id: str
    # In OpenAI's style. A picture is {"type": "picture", "path": ...}, where the path is a name
    # in the episode's frames, or None if the log level kept no pictures.
    messages: list[dict[str, Any]]
    # What else was sent, such as `tools`, `temperature` and `response_format`.
    settings: dict[str, Any] = {}
    model: str = ""
    # A text for each sample, without its reasoning.
    replies: list[str] = []
    reasoning: str = ""
    tool_calls: list[dict[str, Any]] = []
    usage: dict[str, Any] = {}
    cached: bool = False
    error: str | None = None
    duration_ms: float = 0.0
    # The length of log.jsonl at the call. The node's next line there is the call's firing.
    log_offset: int = Field(0, repr=False)

    @property
    def reply(self) -> str:
        return self.replies[0] if self.replies else ""


class _Request(NamedTuple):
    number: int
    text: str


class CallWriter:
    """Appends calls, from any thread. A crash later in the firing loses none of them."""

    def __init__(self, folder: Path, pictures: ArchiveWriter | None, mask: Masker) -> None:
        self._folder, self._pictures, self._mask = folder, pictures, mask
        self._recent: dict[str, deque[_Request]] = defaultdict(lambda: deque(maxlen=RECENT))
        self._paths: dict[tuple[int, int], str | None] = {}
        self._count = 0
        self._writing = threading.Lock()

    def write(self, node_id: str, step: int, call: MadeCall) -> None:
        """Add a call. Raises OSError if it cannot be written."""
        with self._writing:
            sent = {"messages": self._without_data(call.messages), "settings": call.settings}
            request = _Request(self._count, self._masked(sent).decode())
            record: dict[str, Any] = {"format": FORMAT, "number": self._count, "step": step}
            record["node_id"] = node_id
            record["log_offset"] = (self._folder / "log.jsonl").stat().st_size
            record |= {k: v for k, v in vars(call).items() if v and k not in sent}
            stored = _shortened(request.text, self._recent[node_id])
            line = orjson.dumps(orjson.loads(self._masked(record)) | stored) + b"\n"
            with (self._folder / CALLS_FILE).open("ab") as file:
                file.write(line)
            self._recent[node_id].append(request)
            self._count += 1

    def _masked(self, value: Any) -> bytes:
        try:
            return self._mask(orjson.dumps(value, to_plain))
        except TypeError:  # Keys that are no text, or text that is not Unicode.
            return self._mask(orjson.dumps(to_plain(value)))

    def _without_data(self, messages: list[Any]) -> list[Any]:
        return [
            message | {"content": [self._part(part) for part in message["content"]]}
            if isinstance(message, dict) and isinstance(message.get("content"), list | tuple)
            else message
            for message in messages
        ]

    def _part(self, part: Any) -> Any:
        """Return a part of a message, with a path in place of the base64 of a picture."""
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("image_url", "image", "input_image"):
            data = part.get("image_url") or part.get("source") or part.get("image")
            if isinstance(data, dict):
                data = data.get("url") or f"data:;base64,{data.get('data')}"
            if isinstance(data, str) and (found := _DATA_URL.match(data)):
                if (key := (len(data), hash(data))) not in self._paths:
                    self._paths[key] = self._saved(data[found.end() :])
                return {"type": "picture", "path": self._paths[key]}
        return {"type": kind} if kind in ("input_audio", "file", "document") else part

    def _saved(self, encoded: str) -> str | None:
        if self._pictures is None:
            return None
        try:
            content = _viewable(base64.b64decode(encoded))
        except (ValueError, OSError):
            return None
        path = f"assets/sent_{hashlib.sha256(content).hexdigest()[:20]}{_SUFFIXES[content[:3]]}"
        self._pictures.add(path, content)
        return path


def _viewable(content: bytes) -> bytes:
    """Return a picture's file as it is, or as a PNG if the dashboard does not serve its kind."""
    if content[:3] in _SUFFIXES:
        return content
    from PIL import Image

    file = io.BytesIO()
    Image.open(io.BytesIO(content)).convert("RGB").save(file, "PNG")
    return file.getvalue()


def _shortened(text: str, recent: deque[_Request]) -> dict[str, Any]:
    """Return the fields that store a request: itself, or its changes to the most similar one."""
    if recent and len(text) > _LEAST_SHORTENED:
        starts = range(0, len(text) - _ANCHOR_LENGTH, len(text) // _ANCHORS)
        anchors = [text[start : start + _ANCHOR_LENGTH] for start in starts]
        like = max(reversed(recent), key=lambda each: sum(a in each.text for a in anchors))
        pieces = pieces_of(like.text, text)
        if not all(isinstance(piece, str) for piece in pieces):
            return {"changes_to": like.number, "pieces": pieces, "crc32": zlib.crc32(text.encode())}
    return {"request": orjson.loads(text)}


class CallIndex:
    """The calls of one execution. Asking again reads only the lines that are new."""

    def __init__(self, path: Path) -> None:
        self.calls: list[ModelCall] = []
        self.damaged = 0
        self._path, self._read_to = path, 0
        self._recent: dict[str, deque[_Request]] = defaultdict(lambda: deque(maxlen=RECENT))
        # One object for equal messages, or the histories would fill memory.
        self._messages: dict[bytes, dict[str, Any]] = {}
        self._growing = threading.Lock()

    @staticmethod
    def of(folder: Path) -> CallIndex:
        """Return the index for a viewer, who will ask again and changes nothing in it."""
        path = folder / CALLS_FILE
        if not path.exists():
            return CallIndex(path)
        # A new attempt has the same path, but its first line has another duration.
        with path.open("rb") as file:
            return _kept(path, zlib.crc32(file.readline())).grown()

    def grown(self) -> CallIndex:
        with self._growing, suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read_to)
            for line in file:
                if not line.endswith(b"\n"):  # It is being written, or a crash cut it short.
                    break
                try:
                    self.calls.append(self._parsed(orjson.loads(line)))
                except (ValueError, KeyError, TypeError):
                    self.damaged += 1
                self._read_to += len(line)
        return self

    def _parsed(self, record: dict[str, Any]) -> ModelCall:
        if record["format"] > FORMAT:
            raise InputError(f"{self._path} is of a later release. Upgrade agentcanvas-flows.")
        recent = self._recent[record["node_id"]]
        if "request" in record:
            text = orjson.dumps(record["request"]).decode()
        else:
            text = joined(record["pieces"], dict(recent)[record["changes_to"]])
            if zlib.crc32(text.encode()) != record["crc32"]:
                raise ValueError("it builds on a damaged line")
        recent.append(_Request(record["number"], text))
        call = ModelCall.model_validate(record | orjson.loads(text))
        call.messages = [self._messages.setdefault(orjson.dumps(m), m) for m in call.messages]
        return call


@lru_cache(maxsize=4)
def _kept(path: Path, beginning: int) -> CallIndex:
    return CallIndex(path)


def take_calls(waiting: deque[ModelCall], offset: int) -> Iterator[ModelCall]:
    """Yield and remove those of a node's calls that belong to its log line at `offset`."""
    while waiting and waiting[0].log_offset <= offset:
        yield waiting.popleft()
