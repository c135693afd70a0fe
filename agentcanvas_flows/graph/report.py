"""What validation found, with the nodes that each finding is about."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel

from ..errors import suggest

_MAX_HINTS = 30


@dataclass(frozen=True)
class Finding:
    severity: str
    message: str
    node_ids: tuple[str, ...]


class Privilege(BaseModel):
    """One way by which ground truth reaches an action or an answer."""

    source: str
    target: str
    # From the source to the target: ports as "node.port", and containers.
    path: list[str]

    def __str__(self) -> str:
        return f"Ground truth reaches {self.target}: {' -> '.join(self.path)}."


@dataclass
class Report:
    """Errors refuse a graph; warnings do not."""

    name: str = ""
    findings: list[Finding] = field(default_factory=list)
    privileged: list[Privilege] = field(default_factory=list)

    def error(self, message: str, *node_ids: str) -> None:
        self.findings.append(Finding("error", message, node_ids))

    def warn(self, message: str, *node_ids: str) -> None:
        self.findings.append(Finding("warning", message, node_ids))

    def hint(self, name: object, known: Iterable[str]) -> str:
        """Suggest the closest known name. Matching is slow, so only the first findings get one."""
        return suggest(name, known) if len(self.findings) < _MAX_HINTS else ""

    @property
    def errors(self) -> list[str]:
        return [f.message for f in self.findings if f.severity == "error"]

    @property
    def warnings(self) -> list[str]:
        return [f.message for f in self.findings if f.severity == "warning"]

    @property
    def ok(self) -> bool:
        return not self.errors
