"""A graph being edited: its history, its revision, and the file that it came from."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import json_bytes, parse_json, read_bounded
from ..graph.model import Graph
from ..graph.storage import parse_graph
from .placing import ShownPositions
from .raw import Inside, Json, exact, level_in
from .saving import graph_path, rewritten, write_graph_file

MAX_UNDO = 200


class Draft:
    def __init__(self, data: Any, path: Path | None = None, as_read: bytes | None = None) -> None:
        self.path, self.as_read = path, as_read
        self._as_saved = exact(data) if path else None
        self._earlier: list[Json] = []
        self._later: list[Json] = []
        self.positions = ShownPositions()
        self._become(data)

    @classmethod
    def open(cls, path: Path) -> Draft:
        content = read_bounded(path)
        return cls(parse_json(content, str(path)), path, content)

    @classmethod
    def resume(cls, data: Json, path: Path, as_read: bytes) -> Draft:
        """Return the draft of a file that held `as_read`. Undo leads back to that."""
        draft = cls(parse_json(as_read, str(path)), path, as_read)
        draft._replace(data)
        with suppress(InputError):
            # It may have been saved just before its process ended.
            if draft.outdated and exact((saved := cls.open(path)).data) == exact(data):
                return saved
        return draft

    def fork(self) -> Draft:
        """Return a draft with the same history, whose edits and saving leave this one alone."""
        other = copy.copy(self)
        other._earlier, other._later = [*self._earlier], [*self._later]
        other.positions = copy.deepcopy(self.positions)
        return other

    @property
    def has_file(self) -> bool:
        return self.path is not None and self.path.is_file()

    @property
    def changed(self) -> bool:
        return exact(self.data) != self._as_saved

    @property
    def outdated(self) -> bool:
        """Whether its file has changed since."""
        return bool(self.path and self.path.is_file() and read_bounded(self.path) != self.as_read)

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier)

    @property
    def can_redo(self) -> bool:
        return bool(self._later)

    @contextmanager
    def editing(self) -> Iterator[Json]:
        """Yield a copy to edit, as one step of the history. A refused edit changes nothing."""
        before, data = self.data, copy.deepcopy(self.data)
        yield data
        if exact(data) != exact(before):
            self._become(data)
            self._earlier, self._later = [*self._earlier[1 - MAX_UNDO :], before], []

    def undo(self) -> None:
        if self._earlier:
            self._later.append(self.data)
            self._become(self._earlier.pop())

    def redo(self) -> None:
        if self._later:
            self._earlier.append(self.data)
            self._become(self._later.pop())

    def revert(self) -> None:
        """Read the file again. Undo brings the unsaved changes back."""
        if self.path is not None:
            fresh = Draft.open(self.path)
            self._replace(fresh.data)
            self.as_read, self._as_saved = fresh.as_read, fresh._as_saved

    def save(self, root: Path, name: str, kind: str = "graph", inside: Inside = ()) -> Path:
        """Write the file, and return it. A composite, or the other kind, is saved as a copy."""
        path, data = graph_path(root, name, kind), level_in(self.data, inside)
        own = not inside and self.path is not None and path.resolve() == self.path.resolve()
        if inside or (not own and data.get("kind", "graph") != kind):
            write_graph_file(path, json_bytes({**data, "kind": kind}), None)
            return path
        content = rewritten(self.as_read, data) if self.as_read else json_bytes(data)
        write_graph_file(path, content, self.as_read if own else None)
        self.path, self.as_read, self._as_saved = path, content, exact(data)
        return path

    def _replace(self, whole: Json) -> None:
        with self.editing() as data:
            data.clear()
            data.update(whole)

    def _become(self, data: Json) -> None:
        self.graph: Graph = parse_graph(data, str(self.path or "the graph"))
        self.data = data
        # Not a count, which a page that outlived the server could match by chance.
        self.revision = uuid.uuid4().hex
