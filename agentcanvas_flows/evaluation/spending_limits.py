"""When a run must begin no further episode: at a spending cap, or when a provider denies it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ..llm.chat import DENIED, HELD_BACK
from ..llm.spending import Caps, Spending
from ..runs.results import EpisodeResult


class SpendingLimits:
    """Lanes hold the caps call by call, through `file`. Those on Ray cannot read it."""

    def __init__(self, caps: Caps, spent: Mapping[str, float], file: Path, run_id: str) -> None:
        self.file = file
        self._caps, self._resume = caps, f"agentcanvas eval --resume {run_id}"
        self._spent = Counter({name: n for name, n in spent.items() if name != DENIED})
        self._denial: str | None = None
        file.write_text(json.dumps(self._spent) + "\n")
        self._calls = Spending(caps, file)

    def hear(self, result: EpisodeResult) -> None:
        self._spent.update(result.usage)
        if DENIED in result.usage:
            self._denial = self._denial or (result.error or "").partition("\n")[0]

    @staticmethod
    def interrupted(result: EpisodeResult) -> bool:
        """Whether it was only held back, which is no failure of the episode."""
        return HELD_BACK in result.usage and DENIED not in result.usage

    def why_ended(self) -> str | None:
        calls = self._calls.totals()
        if self._denial or calls.get(DENIED):
            cause = self._denial or "A provider denied access."
            return f"No model call can succeed. {cause} Mend that, then: {self._resume}"
        if reached := self._caps.reached(self._spent) or self._caps.reached(calls):
            return f"{reached} To go on, give a higher cap to: {self._resume}"
        return None
