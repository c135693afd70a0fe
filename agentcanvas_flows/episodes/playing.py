"""Playing an episode that has begun, and what it gave. Every command scores through here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..audit import Audit
from ..engine.records import EngineWarning, Observer, Outcome, RunSettings
from ..engine.runner import LoopRunner
from ..engine.toolbox import Toolbox
from ..graph.plan import Plan
from ..graph.report import Privilege
from ..runs.recording import Recording
from .beginning import BegunEpisode


@dataclass
class Played:
    outcome: Outcome
    warnings: list[str]
    # Those of the warnings that put the result in doubt, and those of these that are errors.
    doubts: list[str]
    node_errors: list[str]
    # What the graph's wiring does not show.
    privileged: list[Privilege]
    # The node types that fire lists fired.
    fired_types: list[str]
    usage: dict[str, int | float]
    served_models: list[str]
    answered_by: dict[str, list[str]]


class Rollout:
    """`settings` holds the command's own choices; the episode's seed and budget are added."""

    def __init__(
        self,
        plan: Plan,
        toolbox: Toolbox,
        begun: BegunEpisode,
        record: Recording,
        settings: RunSettings,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._plan, self._toolbox, self._begun, self._record = plan, toolbox, begun, record
        record.live.instruction = begun.instruction
        settings = replace(
            settings,
            step_budget=begun.default_budget,
            requested_budget=begun.requested_budget,
            earlier_rules=begun.earlier_rules,
            episode_seed=begun.seed,
            episode_dir=record.folder,
            rates=tuple(begun.rates),
        )
        self.runner = LoopRunner(plan, toolbox, settings, [*record.observers, *observers])
        record.bus.on_logged_error = self.runner.executor.report_logged
        for error in begun.errors:
            self.runner.executor.report_logged(None, error)

    async def play(self) -> Played:
        outcome, bus = await self.runner.run(), self._record.bus
        fired = {node_type for types in outcome.fired_types.values() for node_type in types}
        for text in self._begun.warnings:
            bus.warning(EngineWarning("LOG", text, puts_in_doubt=False))
        privileged = []
        if outcome.panel_reads or fired:
            audit = Audit(self._plan, self._toolbox.catalog)
            privileged = audit.of_episode(outcome.panel_reads, outcome.fired_types)
        return Played(
            outcome=outcome,
            warnings=list(bus.warnings),
            doubts=list(bus.doubts),
            node_errors=list(bus.node_errors),
            privileged=privileged,
            fired_types=sorted(fired),
            usage=dict(self._record.usage.totals),
            served_models=sorted(self._record.usage.models),
            answered_by={k: sorted(v) for k, v in self._record.usage.answered_by.items()},
        )
