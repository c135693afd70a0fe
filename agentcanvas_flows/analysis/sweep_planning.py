"""Turning a sweep into its runs, and keeping them queued until their turn."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..evaluation.job import plan_job
from ..evaluation.request import EvalRequest
from ..evaluation.spending_limits import new_cap_group
from ..graph.model import Graph
from ..nodes.edits import ids_matching
from ..workspace import Source
from .sweeps import Sweep, conclude_sweep

MAX_VARIANTS, MAX_RUNS = 64, 256


@dataclass
class PlannedSweep:
    settings: list[dict[str, Any]]
    # Seed by seed, so that a sweep which ends early has whole comparisons.
    evaluations: list[Evaluation]

    @contextmanager
    def queued(self) -> Iterator[None]:
        """The runs that have not been played when the block ends are cancelled."""
        with ExitStack() as waiting:
            try:
                for evaluation in self.evaluations:
                    waiting.enter_context(evaluation.folder.in_sweep())
                    evaluation.queue("Waiting for its turn in a sweep.")
                yield
            except InputError:
                if not any(evaluation.has_begun for evaluation in self.evaluations):
                    for evaluation in self.evaluations:
                        evaluation.discard()
                raise
            finally:
                for folder in (evaluation.folder for evaluation in self.evaluations):
                    if not folder.is_held():
                        folder.cancel()

    def conclude(self) -> Sweep:
        return conclude_sweep(self.settings, [each.folder for each in self.evaluations])


async def plan_sweep(
    request: EvalRequest, graph: Source | None, values: Mapping[str, Sequence[Any]] | None
) -> PlannedSweep:
    """A fault in the last variant is found before the first gets a folder."""
    settings = [{}] if values is None else settings_to_try(values, request)
    seeds, jobs = request.seeds or [request.seed], []
    if (count := len(settings) * len(seeds)) > MAX_RUNS:
        raise InputError(f"Variants times seeds make {count:,} runs, over the limit of {MAX_RUNS}.")
    cap_group = new_cap_group(request)
    for seed, setting in itertools.product(seeds, settings):
        own = {"overrides": request.overrides | setting, "seed": seed, "seeds": None}
        jobs.append(job := await plan_job(request.model_copy(update=own), graph))
        job.spec.cap_group = cap_group
        check_in_force(job.request.overrides, values or {}, job.subject.opened.graph)
    return PlannedSweep(settings, [Evaluation(job) for job in jobs])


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
