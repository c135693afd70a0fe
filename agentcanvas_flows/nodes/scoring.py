"""Metrics, and what a nodeset offers to `calibrate`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Iterable, Literal, Mapping, Protocol, Sequence

from ..errors import InputError


@dataclass(frozen=True)
class Metric:
    """What a metric's numbers mean: `Metric("collisions", bounds=(0, 50), better="lower")`.

    An episode that failed counts as `on_failure`, which is the worse bound unless you give it.
    A metric with neither has no mean once an episode has failed.
    """

    name: str
    # None is an open end.
    bounds: tuple[float | None, float | None] = (None, None)
    better: Literal["higher", "lower"] | None = None
    on_failure: float | None = None
    # For tables and plots, such as "NE (m)".
    display_name: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        try:
            low, high = (
                None if end is None or math.isinf(end) else float(end) for end in self.bounds
            )
            failure = None if self.on_failure is None else float(self.on_failure)
        except (TypeError, ValueError):
            raise self._fault(
                "`bounds` is (low, high) and `on_failure` a number, or None"
            ) from None
        worst = {1: low, -1: high}.get(self.sign)
        object.__setattr__(self, "bounds", (low, high))
        object.__setattr__(self, "on_failure", worst if failure is None else failure)
        if self.better not in ("higher", "lower", None):
            raise self._fault(f"`better` is {self.better!r}; use 'higher', 'lower' or None")
        if not self._ends[0] < self._ends[1]:
            raise self._fault(f"`bounds` is {self.bounds}; give the lower end first")
        if failure is not None and not (self.sign and math.isfinite(failure)):
            raise self._fault("`on_failure` must be finite, and needs `better`")
        if worst is not None and self.on_failure != worst:
            raise self._fault(f"a failure must not raise a score, so `on_failure` is {worst:g}")

    def _fault(self, text: str) -> InputError:
        return InputError(f"Metric {self.name!r}: {text}.")

    @classmethod
    def rate(cls, name: str, display_name: str = "") -> Metric:
        """Return a metric from 0 to 1 of which higher is better, as `rates` and `--rate` do."""
        return cls(name, (0, 1), "higher", display_name=display_name)

    @property
    def is_rate(self) -> bool:
        return self.bounds == (0, 1)

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and otherwise 0."""
        return 1 if self.better == "higher" else -1 if self.better == "lower" else 0

    @property
    def best(self) -> float | None:
        return self.bounds[self.sign > 0] if self.sign else None

    @property
    def _ends(self) -> tuple[float, float]:
        low, high = self.bounds
        return -math.inf if low is None else low, math.inf if high is None else high

    def allows(self, value: float) -> bool:
        """Say whether the value is within the bounds and no worse than a failure, in float32."""
        (low, high), slack = self._ends, 1e-6 * max(1.0, abs(value))
        margin = 0.0 if self.on_failure is None else self.sign * (value - self.on_failure)
        return low - slack <= value <= high + slack and margin >= -slack

    def clipped(self, low: float, high: float) -> tuple[float, float]:
        """Return the part of an interval that is within the bounds."""
        return max(low, self._ends[0]), min(high, self._ends[1])

    def counted(self, value: float | None) -> float | None:
        """Return what an episode counts as. Its value is None if it failed, or gave none."""
        return self.on_failure if value is None else value


# The defaults for envs that declare nothing, by lower-case name. The best-known come first.
KNOWN = {
    metric.name: metric
    for metric in (
        Metric.rate("success", "Success"),
        *(Metric.rate(name, name.upper()) for name in ("sr", "osr", "spl")),
        Metric.rate("ndtw", "nDTW"),
        *(Metric.rate(name, name.upper()) for name in ("sdtw", "cls", "rgs", "rgspl")),
        Metric.rate("llm_match", "LLM-Match"),
        Metric("return", better="higher", display_name="Return"),
        Metric("gp", better="higher", display_name="GP (m)"),
        Metric("ne", better="lower", display_name="NE (m)"),
        Metric("dtw", better="lower", display_name="DTW"),
        Metric("oracle_error", better="lower"),
        Metric("distance_to_goal", better="lower"),
        Metric("tl", display_name="TL (m)"),
        Metric("steps", display_name="Steps"),
    )
}
KNOWN_RATES = tuple(name for name, metric in KNOWN.items() if metric.is_rate)


def declared_metrics(metrics: object, rates: Iterable[str] = ()) -> list[Metric]:
    """Return the declarations of both forms. AgentCanvas's `metrics`, mere names, declare none."""
    given = metrics.values() if isinstance(metrics, Mapping) else metrics
    found = [
        m for m in (given if isinstance(given, Iterable) else [given]) if isinstance(m, Metric)
    ]
    by_name: dict[str, Metric] = {}
    for metric in (*found, *(Metric.rate(str(name)) for name in rates)):
        if by_name.setdefault(metric.name, metric) != metric:
            raise InputError(f"The metric {metric.name!r} is declared in two ways. Keep one.")
    return list(by_name.values())


@dataclass
class Replay:
    """How an episode would have ended under a stopping threshold."""

    steps: int
    answer: str
    success: bool
    truth_in_set: bool
    set_size: int


class ScoreHistory(Protocol):
    """One episode's scores at every step."""

    @property
    def steps(self) -> int: ...

    @property
    def full_steps(self) -> int:
        """The steps that the env allowed this episode; 0 if it does not say."""

    @property
    def stopped_early(self) -> bool: ...

    def replay(self, threshold: float) -> Replay: ...

    def success_after(self, steps: int) -> dict[str, bool]:
        """Return the success under each way of voting, had the episode ended there."""


class StoppingRule(Protocol):
    """A rule for stopping early, whose threshold is derived from a finished run."""

    # The node that takes the `threshold`, its usual id, and the node that logs the scores.
    node_type: str
    usual_node_id: str
    scores_from: str

    def read(self, firing: dict[str, Any], metrics: Mapping[str, float]) -> ScoreHistory:
        """Return the history in the last firing of `scores_from` and the episode's metrics."""

    def episodes_needed(self, error_rate: float) -> int: ...

    def thresholds(self, histories: Sequence[Any], error_rates: Iterable[float]) -> list[float]: ...
