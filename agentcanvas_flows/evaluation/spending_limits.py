"""When a run must begin no further episode: at a spending cap, or when a provider denies it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ..errors import InputError
from ..llm.chat import DENIED, HELD_BACK
from ..llm.spending import Caps, Spending
from ..runs.folder import RunFolder, read_record, write_record
from ..runs.results import FORMAT, EpisodeResult, Summary
from .request import EvalRequest

_CAPPED = ("cost_usd", "prompt_tokens", "completion_tokens")
# Any of these shows that the agent's calls pass through us, even if they are free.
_COUNTED = (*_CAPPED, "model_calls", "cache_hits")
# How many episodes may end without such a call. One that failed may not have got that far.
_UNCOUNTED_COMPLETED, _UNCOUNTED_PLAYED = 3, 10


class _Spent(BaseModel):
    """What one run has spent of the caps that it shares."""

    format: int = FORMAT
    usage: dict[str, float]


def _share_file(folder: RunFolder) -> Path | None:
    """Return the file of what a run has spent of shared caps, or None if it shares none."""
    # Outside the run folders, so that deleting a run does not give its spending back.
    group = folder.spec.cap_group
    return folder.path.parents[1] / "caps" / group / f"{folder.run_id}.json" if group else None


def join_cap_group(folder: RunFolder, group: str, usage: Mapping[str, float]) -> None:
    """Have a stored run, which has used this much, share the caps of a group."""
    folder.write_spec(folder.spec.model_copy(update={"cap_group": group}))
    if share := _share_file(folder):
        share.parent.mkdir(parents=True, exist_ok=True)
        write_record(share, _Spent(usage={name: usage.get(name, 0) for name in _CAPPED}))


class SpendingLimits:
    """Lanes hold the caps call by call, through `file`. Those on Ray cannot read it."""

    def __init__(
        self, request: EvalRequest, folder: RunFolder, so_far: Summary, file: Path
    ) -> None:
        self._caps, self._resume = request.caps, folder.resume_command
        self._spent = Counter({name: n for name, n in so_far.usage.items() if name != DENIED})
        self._denial: str | None = None
        file.write_text(json.dumps(self._spent) + "\n")
        self._calls = Spending(self._caps, file)
        self._needs_calls = self._caps != Caps() and not request.force
        # A resume tries failed episodes afresh.
        self._completed = self._played = so_far.completed
        self._share = _share_file(folder)
        self._shared: dict[str, float] = {}
        self._others: Counter[str] = Counter()
        self.exchange()

    def hear(self, result: EpisodeResult) -> None:
        self._spent.update(result.usage)
        self._played += 1
        self._completed += result.status == "completed"
        if DENIED in result.usage:
            self._denial = self._denial or (result.error or "").partition("\n")[0]
        with suppress(OSError, InputError):  # The episode's result is yet to be stored.
            self.exchange()

    def exchange(self) -> None:
        """Note what this run has spent of shared caps, and tell its lanes what the others have."""
        if self._share is None:
            return
        calls = self._calls.totals()
        own = {n: max(self._spent[n], calls.get(n, 0) - self._others[n]) for n in _CAPPED}
        if own != self._shared and any(own.values()):
            self._share.parent.mkdir(parents=True, exist_ok=True)
            write_record(self._share, _Spent(usage=own))
            self._shared = own
        # It notes its own spending all the same, since a resume may bring a cap.
        if self._caps == Caps():
            return
        others: Counter[str] = Counter()
        for file in set(self._share.parent.glob("[!.]*.json")) - {self._share}:
            others.update(read_record(file, _Spent).usage)
        if news := others - self._others:
            self._calls.add(news)
            self._others += news

    @staticmethod
    def interrupted(result: EpisodeResult) -> bool:
        """Return whether it was only held back, which is no failure of the episode."""
        return HELD_BACK in result.usage and DENIED not in result.usage

    def why_ended(self) -> str | None:
        calls = self._calls.totals()
        if self._denial or calls.get(DENIED):
            cause = self._denial or "A provider denied access."
            return f"No model call can succeed. {cause} Mend that, then: {self._resume}"
        if reached := self._caps.reached(self._spent + self._others) or self._caps.reached(calls):
            whole = " The cap covers all the runs of its experiment." if self._share else ""
            return f"{reached}{whole} To go on, give a higher cap to: {self._resume}"
        if self._needs_calls and self._has_only_uncounted_episodes():
            flag = "--max-tokens" if self._caps.max_cost is None else "--max-cost"
            return (
                f"{flag} cannot be enforced: the first {self._played} episodes made no model call "
                "that can be counted. If the agent uses a provider's own library, call the model "
                "through llm_complete or vlm_complete instead. If it needs no cap, leave the cap "
                f"out of a new run, or add --force to: {self._resume}"
            )
        return None

    def _has_only_uncounted_episodes(self) -> bool:
        if self._completed < _UNCOUNTED_COMPLETED and self._played < _UNCOUNTED_PLAYED:
            return False
        # An episode that is still being played may have made a call.
        calls = self._calls.totals()
        return not any(self._spent[n] or calls.get(n, 0) > self._others[n] + 1e-9 for n in _COUNTED)
