"""The variants of a sweep, and its result: each variant against the first."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from ..errors import InputError
from ..evaluation.request import EvalRequest
from ..graph.model import Graph
from ..nodes.edits import ids_matching
from ..runs.folder import RunFolder
from ..runs.numerals import number
from ..runs.results import Summary
from ..runs.statistics import headline_of
from .comparison import Comparison, compare_runs
from .stored import StoredRun
from .wording import Row, brief, difference_cells

MAX_VARIANTS = 64


class Variant(BaseModel):
    settings: dict[str, Any]
    summary: Summary
    # With the first variant as A. None for that one, and where the two cannot be compared.
    comparison: Comparison | None = None


class Sweep(BaseModel):
    """`status` is `completed` if every variant is, else `incomplete`."""

    status: str
    variants: list[Variant]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def settings_to_try(
    values: Mapping[str, Sequence[Any]], request: EvalRequest
) -> list[dict[str, Any]]:
    """Every combination, the first of each list first."""
    if request.resume:
        raise InputError("A sweep cannot be resumed as a whole; --resume each of its runs.")
    for target, choices in values.items():
        if isinstance(choices, str) or not isinstance(choices, Sequence) or len(choices) < 2:
            raise InputError(f"--sweep {target}: give two values or more, as in NODE.KEY=a,b,c.")
        if len({json.dumps(c, sort_keys=True, default=str) for c in choices}) < len(choices):
            raise InputError(f"--sweep {target}: a value is given twice.")
        if target in request.overrides:
            raise InputError(f"{target} is given to both --set and --sweep; leave one out.")
    count = math.prod(map(len, values.values()))
    if not 2 <= count <= MAX_VARIANTS:
        raise InputError(f"A sweep has 2 to {MAX_VARIANTS} variants, and this one {count:,}.")
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def check_in_force(overrides: Mapping[str, Any], swept: Mapping[str, Any], graph: Graph) -> None:
    """Through a wildcard one setting can replace another, whose value would still label the run."""
    nodes = dict(graph.walk())
    for target, value in overrides.items():
        pattern, _, key = target.rpartition(".")
        if pattern not in nodes and target not in swept:
            continue  # A sweep may make an exception to a wildcard --set.
        configs = (nodes[name].config for name in ids_matching(pattern, nodes))
        # `in` also finds a NaN, which equals nothing.
        if not any(key in config and config[key] in (value,) for config in configs):
            flag = "--sweep" if target in swept else "--set"
            raise InputError(
                f"{flag} {target} would take no effect: another setting of '{key}' replaces it. "
                "Leave one out, or narrow the wildcard."
            )


def conclude_sweep(settings: list[dict[str, Any]], folders: list[RunFolder]) -> Sweep:
    runs, warnings = [StoredRun(folder) for folder in folders], []
    variants = [Variant(settings=s, summary=r.summary) for s, r in zip(settings, runs, strict=True)]
    for variant, run in zip(variants[1:], runs[1:], strict=True):
        try:
            variant.comparison = compare_runs(runs[0], run)
        except InputError as refusal:
            warnings.append(str(refusal))
    warnings += _comparison_warnings(variants)
    if len(variants) > 2:
        warnings.append(
            f"p is not corrected for making {len(variants) - 1} comparisons. "
            "Confirm the best variant on other episodes."
        )
    whole = all(variant.summary.status == "completed" for variant in variants)
    return Sweep(
        status="completed" if whole else "incomplete",
        variants=variants,
        warnings=list(dict.fromkeys(warnings)),
    )


def _comparison_warnings(variants: list[Variant]) -> Iterator[str]:
    """The table has no A or B, so a warning that holds for only some variants names its run."""
    compared = [(each.summary, each.comparison) for each in variants if each.comparison]
    for summary, comparison in compared:
        for text in comparison.warnings:
            everywhere = all(text in other.warnings for _, other in compared)
            yield text if everywhere else f"With {summary.run_id} as B: {text}"
        if summary.status == "completed" and _outcomes(summary) == _outcomes(variants[0].summary):
            yield (
                f"Run {summary.run_id} has the first variant's metrics and step counts in every "
                "episode. Check that the setting takes effect."
            )


def _outcomes(summary: Summary) -> list[tuple[str, int, dict[str, float]]]:
    return [(each.status, each.step_count, each.metrics) for each in summary.episodes]


def sweep_rows(sweep: Sweep) -> list[Row]:
    """The headline metric of each variant, and its difference from the first."""
    names = [each.comparison.headline for each in sweep.variants if each.comparison]
    names += [name for each in sweep.variants for name in each.summary.metrics]
    name = headline_of(filter(None, names)) or "-"
    rows = []
    for variant in sweep.variants:
        summary, comparison = variant.summary, variant.comparison
        own = summary.metrics.get(name)
        paired = comparison.metrics.get(name) if comparison else None
        # A run that could not load has no score to be behind or ahead with.
        scored = own is not None and name in sweep.variants[0].summary.metrics
        cells = difference_cells(paired).values() if paired and scored else ("", "", "")
        rows.append(
            {target: brief(value, 40) for target, value in variant.settings.items()}
            | {"Run": summary.run_id, name: number(own.mean if own else None)}
            | dict(zip(("Against the first", "95% interval", "p"), cells, strict=True))
            | {"Over": summary.coverage}
        )
    return rows
