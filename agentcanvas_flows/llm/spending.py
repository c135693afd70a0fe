"""What a run's lanes have spent on models, and whether they may go on. Runs on Python 3.8."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

from .chat import DENIED, HELD_BACK, CallError


@dataclass(frozen=True)
class Caps:
    max_cost: float | None = None
    max_tokens: int | None = None
    # Shards cannot hear of each other's calls, so each may use an equal part of the caps.
    shards: int = 1

    def reached(self, usage: Mapping[str, float]) -> str | None:
        """Return a sentence on the cap that this usage has reached, or None."""
        cost = usage.get("cost_usd", 0)
        tokens = usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0)
        if self.max_cost is not None and cost >= self.max_cost / self.shards:
            said = f"Model calls have cost ${cost:.4g}, and --max-cost is {self.max_cost:g}"
        elif self.max_tokens is not None and tokens >= self.max_tokens / self.shards:
            said = f"Model calls took {tokens:,.0f} tokens, and --max-tokens is {self.max_tokens}"
        else:
            return None
        return said + (f", of which a shard may use 1/{self.shards}." if self.shards > 1 else ".")


class Spending:
    """A file to which every lane appends a line for each call, and which each reads before one."""

    def __init__(self, caps: Caps, file: Path | None = None) -> None:
        self.caps, self._file = caps, file
        self._totals: Counter[str] = Counter()
        self._read_bytes = 0

    def add(self, usage: Mapping[str, float]) -> None:
        if self._file is not None and (self.caps != Caps() or DENIED in usage):
            with self._file.open("ab", buffering=0) as file:
                file.write(json.dumps(usage).encode() + b"\n")

    def totals(self) -> Mapping[str, float]:
        if self._file is not None:
            with self._file.open("rb") as file:
                file.seek(self._read_bytes)
                for line in (line for line in file if line.endswith(b"\n")):
                    self._totals.update(json.loads(line))
                    self._read_bytes += len(line)
        return self._totals

    def check(self) -> None:
        """Raise if no further call may be made."""
        totals = self.totals()
        denied = "A provider has denied this run access." if totals.get(DENIED) else None
        if reason := denied or self.caps.reached(totals):
            raise CallError(f"it was not sent. {reason}", {HELD_BACK: 1})


_current = Spending(Caps())


def use_spending(spending: Spending) -> None:
    global _current
    _current = spending


def current_spending() -> Spending:
    return _current
