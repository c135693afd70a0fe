"""The name and the tags that a user gives a run. They can change, and no result depends on them."""

from __future__ import annotations

from collections.abc import Iterable

from pydantic import BaseModel

from ..errors import InputError
from .results import FORMAT

MAX_LENGTH, MAX_TAGS = 100, 50


class Labels(BaseModel):
    format: int = FORMAT
    # Several runs may share one, as the seeds or the shards of an experiment do.
    name: str | None = None
    tags: list[str] = []

    def changed(self, name: str | None, add: Iterable[str], remove: Iterable[str] = ()) -> Labels:
        """A `name` of None keeps the old one, and an empty one takes it away."""
        tags = sorted({*self.tags, *map(checked_label, add)} - set(remove))
        if len(tags) > MAX_TAGS:
            raise InputError(f"A run has at most {MAX_TAGS} tags.")
        return Labels(name=self.name if name is None else name and checked_label(name), tags=tags)

    def model_post_init(self, _: object) -> None:
        self.name = self.name or None

    def __bool__(self) -> bool:
        return bool(self.name or self.tags)


def checked_label(text: str) -> str:
    """A comma separates runs on the command line, and a slash would read as a folder."""
    if not 0 < len(text.strip()) <= MAX_LENGTH or not text.isprintable() or {*text} & {*",/"}:
        raise InputError(
            f"{text[:MAX_LENGTH]!r} cannot be a run's name or tag. Use 1 to {MAX_LENGTH} "
            "characters, with no comma or slash."
        )
    return text.strip()
