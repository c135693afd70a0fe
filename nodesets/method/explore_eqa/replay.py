"""What `agentcanvas calibrate` needs: the stopping rule, replayed on a finished run's logs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentcanvas_flows.nodes import InputError, Replay

from ..._eqa import LETTERS
from . import stopping
from .answering import Vote
from .confidence import StopWhenConfident
from .exchange import true_option
from .votes import Rows


@dataclass(frozen=True)
class History:
    preds: Rows
    rels: Rows
    truth: int
    stopped_early: bool = False
    full_steps: int = 0

    @property
    def steps(self) -> int:
        return len(self.preds)

    def replay(self, threshold: float) -> Replay:
        stop = stopping.find_stop(self.preds, self.rels, threshold)
        votes = stopping.votes_after(self.preds, self.rels, stop.steps)
        answer = stopping.answer_from(stop.options, votes)
        return Replay(
            steps=stop.steps,
            answer=LETTERS[answer],
            success=answer == self.truth,
            truth_in_set=self.truth in stop.options,
            set_size=len(stop.options),
        )

    def success_after(self, steps: int) -> dict[str, bool]:
        votes = stopping.votes_after(self.preds, self.rels, steps)
        return {name: votes.get(name) == self.truth for name in ("weighted", "max")}


class ConformalStopping:
    node_type = StopWhenConfident.node_type
    usual_node_id = "stop"
    scores_from = Vote.node_type

    def read(self, firing: dict[str, Any], metrics: Mapping[str, float]) -> History:
        logged = {item["key"]: item["value"] for item in firing.get("inner_log", ())}
        if "history" not in logged:
            raise InputError("its log holds no scores. Evaluate with --log-level values or full.")
        truth = true_option(firing["inputs"])
        if truth is None:
            raise InputError(
                f"node '{firing['node_id']}' got no true letter. Wire its input 'answer_gt'."
            )
        scores, early = logged["history"], bool(firing["outputs"].get("stopped_early"))
        # HM-EQA's name for an episode's budget.
        full_steps = int(metrics.get("num_steps", 0))
        return History(scores["preds"], scores["rels"], truth, early, full_steps)

    def episodes_needed(self, error_rate: float) -> int:
        return stopping.episodes_needed(error_rate)

    def thresholds(self, histories: Sequence[History], error_rates: Iterable[float]) -> list[float]:
        scores = [stopping.nonconformity(h.preds, h.rels, h.truth) for h in histories]
        return [stopping.threshold_for(scores, error_rate) for error_rate in error_rates]
