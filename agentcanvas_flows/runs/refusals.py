"""Deployments' runs that have no run folder, as they were refused or still wait."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field

from ..files import write_json
from ..keys import masked
from .results import FORMAT

MAX_KEPT = 20
MAX_SHOWN = 3


class Refusal(BaseModel):
    format: int = Field(default=FORMAT, le=FORMAT)
    refused_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    graph_name: str
    cause: str
    flow_run_url: str

    def __str__(self) -> str:
        when = f"{self.refused_at.astimezone():%Y-%m-%d %H:%M:%S}"
        return f"A run of {self.graph_name} did not start at {when}.\n{self.cause}"


class WaitingRun(BaseModel):
    """A run that Prefect holds for a worker."""

    name: str
    graph_name: str
    # In Prefect's words, such as Scheduled or Late.
    state: str
    flow_run_url: str


def record_refusal(out: Path, flow_run_id: str, refusal: Refusal) -> None:
    """Store it in a file of its own, as refusals race. `out` may be what was refused."""
    refusal.cause = masked(refusal.cause)
    with suppress(OSError):
        (out / "refusals").mkdir(parents=True, exist_ok=True)
        write_json(out / "refusals" / f"{flow_run_id}.json", refusal.model_dump(mode="json"))
        for path in list(_stored(out))[MAX_KEPT:]:
            path.unlink(missing_ok=True)


def recent_refusals(out: Path) -> list[Refusal]:
    """Return the last few refusals, newest first."""
    return list(_stored(out).values())[:MAX_SHOWN]


def dismiss_refusal(out: Path, dismissed: Refusal) -> None:
    _forget(out, lambda refusal: refusal == dismissed)


def forget_refusals(out: Path, graph_name: str) -> None:
    _forget(out, lambda refusal: refusal.graph_name == graph_name)


def _forget(out: Path, matches: Callable[[Refusal], bool]) -> None:
    for path, refusal in _stored(out).items():
        if matches(refusal):
            with suppress(OSError):
                path.unlink()


def _stored(out: Path) -> dict[Path, Refusal]:
    """Return the refusals, newest first, without files that are damaged or of a newer format."""
    found = {}
    for path in out.glob("refusals/*.json"):
        with suppress(OSError, ValueError):
            found[path] = Refusal.model_validate_json(path.read_bytes())
    return dict(sorted(found.items(), key=lambda pair: pair[1].refused_at, reverse=True))
