"""Unsaved graphs on disk, in the workspace's .drafts/, where they outlast the dashboard."""

from __future__ import annotations

import json
import uuid
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ..errors import InputError
from ..files import locked, write_atomically
from ..graph.storage import field_faults, graphs_in
from ..paths import BUNDLED
from .draft import Draft
from .raw import Json
from .saving import ConflictError

FORMAT = 1
_BUNDLED_GRAPHS = BUNDLED / "graphs"
_Stamp = tuple[int, int, int]


class _Origin(BaseModel):
    """The file that a draft began from. Its path is relative, so that a workspace can move."""

    folder: Literal["workspace", "bundled"]
    path: str
    # As it was read, which tells later whether it has changed.
    text: str


class _Record(BaseModel):
    format: int
    revision: str
    origin: _Origin | None
    graph: Json


class StoredDrafts:
    """One file a graph. Dashboards on the same workspace share them, as tabs do."""

    def __init__(self, root: Path) -> None:
        self._root, self.folder = root, root / ".drafts"
        # Each file as this process last read or wrote it.
        self._seen: dict[str, _Stamp | None] = {}

    def names(self) -> list[str]:
        return list(graphs_in(self.folder))

    def has_news(self, name: str) -> bool:
        """Return whether another process has written or removed this draft since we did."""
        return self._stamp(name) != self._seen.get(name)

    def read(self, name: str) -> Draft | None:
        """Return a graph's draft, if any. Move an unreadable one aside, and raise InputError."""
        stamp = self._seen[name] = self._stamp(name)
        if stamp is None:
            return None
        file = self._file(name)
        try:
            return self._draft(json.loads(file.read_bytes()))
        except (OSError, ValueError, RecursionError, InputError) as error:
            aside = file.with_name(f"{file.name}.{uuid.uuid4().hex[:8]}.unreadable")
            try:
                file.rename(aside)
                self._seen[name] = None
            except OSError:
                aside = file
            why = str(error).rstrip(".")
            raise InputError(
                f"The unsaved changes to '{name}' cannot be read: {why}. They are kept in {aside}."
            ) from None

    def write(self, name: str, draft: Draft | None) -> None:
        """Store a draft, or with None remove it. Raise ConflictError if there is a newer one."""
        if draft is None and self._stamp(name) is None:
            self._seen[name] = None
            return
        file = self._file(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / ".lock"):
            if self.has_news(name):
                raise ConflictError(f"Another dashboard has just changed '{name}'. Try again.")
            if not (ignore := self.folder / ".gitignore").exists():
                ignore.write_text("*\n")
            if draft is None:
                file.unlink(missing_ok=True)
            else:
                write_atomically(file, self._content(draft), durable=True)
            self._seen[name] = self._stamp(name)

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _stamp(self, name: str) -> _Stamp | None:
        if name not in self.names():
            return None
        try:
            found = self._file(name).stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def _content(self, draft: Draft) -> bytes:
        origin = None
        if draft.path is not None and draft.as_read is not None:
            bundled = draft.path.is_relative_to(_BUNDLED_GRAPHS)
            origin = _Origin.model_construct(
                folder="bundled" if bundled else "workspace",
                path=draft.path.relative_to(_BUNDLED_GRAPHS if bundled else self._root).as_posix(),
                text=draft.as_read.decode(errors="surrogateescape"),
            )
        record = _Record(format=FORMAT, revision=draft.revision, origin=origin, graph=draft.data)
        # Not pydantic's JSON, which would lose NaN and text that UTF-8 cannot hold.
        return json.dumps(record, default=dict).encode()

    def _draft(self, stated: object) -> Draft:
        if isinstance(stated, dict) and stated.get("format", FORMAT) != FORMAT:
            raise InputError("a later release stored them. Upgrade agentcanvas-flows.")
        try:
            record = _Record.model_validate(stated)
        except ValidationError as error:
            raise InputError(field_faults(error, stated)[0]) from None
        if (origin := record.origin) is None:
            draft = Draft(record.graph)
        elif Path(origin.path).is_absolute() or ".." in Path(origin.path).parts:
            raise InputError(f"{origin.path} is outside the workspace.")
        else:
            folder = _BUNDLED_GRAPHS if origin.folder == "bundled" else self._root
            as_read = origin.text.encode(errors="surrogateescape")
            draft = Draft.resume(record.graph, folder / origin.path, as_read)
        # So a page that stayed open meanwhile can go on editing.
        draft.revision = record.revision
        return draft
