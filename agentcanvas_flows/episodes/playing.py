"""Playing an episode that has begun, and what it gave. Every command scores through here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..audit import Audit
from ..engine.executor import GraphExecutor
from ..engine.records import EngineWarning, Observer, Outcome, RunSettings
from ..engine.toolbox import Toolbox
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..nodes.env import Env
from ..nodes.judge import take_answer
from ..runs.recording import Recording
from ..runs.results import EpisodeOutcome
from .beginning import BegunEpisode

if TYPE_CHECKING:
    from .recorder import StepRecorder


class Rollout:
    """Plays a begun episode. Its seed and budget are added to the command's own `settings`."""

    # What the engine reported of the last `play`.
    ended: Outcome
    _recorder: StepRecorder | None = None

    def __init__(
        self,
        plan: Plan,
        toolbox: Toolbox,
        begun: BegunEpisode,
        record: Recording,
        settings: RunSettings,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._plan, self._toolbox, self.begun, self._record = plan, toolbox, begun, record
        record.live.instruction = begun.episode.instruction
        record.live.action_names = begun.action_names
        env = toolbox.nodesets[begun.env].nodeset if begun.env else None
        if isinstance(env, Env) and type(env).live_picture is not Env.live_picture:
            record.live.env_picture = env.live_picture
        settings = replace(
            settings,
            step_budget=begun.default_budget,
            requested_budget=begun.requested_budget,
            earlier_rules=begun.earlier_rules,
            episode_seed=begun.seed,
            episode_dir=record.folder,
            rates=tuple(begun.rates),
            actions_per_query=begun.actions_per_query,
            continuous_actions=begun.continuous_actions,
        )
        if settings.record and begun.env:
            # Late, so that a lane which records nothing need not load NumPy.
            from . import recorder

            folder, warn = record.folder, record.bus.warning
            self._recorder = recorder.StepRecorder(plan, toolbox, begun.env, folder, warn)
            observers = [*observers, self._recorder]
        self.executor = GraphExecutor(plan, toolbox, settings, [*record.observers, *observers])
        record.bus.on_logged_error = self.executor.report_logged
        for error in begun.errors:
            self.executor.report_logged(None, error)

    async def play(self, strict: bool = False) -> EpisodeOutcome:
        """Play to the end. If `strict`, whatever puts the result in doubt fails the episode."""
        try:
            self.ended = outcome = await self.executor.run()
        finally:
            if self._recorder is not None:
                self._recorder.close()
        bus, usage = self._record.bus, self._record.usage
        fired = {node_type for types in outcome.fired_types.values() for node_type in types}
        for text in self.begun.warnings:
            bus.warning(EngineWarning("LOG", text, puts_in_doubt=False))
        privileged = []
        if outcome.panel_reads or fired:
            audit = Audit(self._plan, self._toolbox.catalog)
            privileged = audit.of_episode(outcome.panel_reads, outcome.fired_types)
        errors = outcome.errors
        if strict and not errors:
            errors = [f"With --strict, this fails the episode: {doubt}" for doubt in bus.doubts]
        return EpisodeOutcome(
            status="completed" if outcome.status == "done" and not errors else "error",
            step_count=outcome.steps,
            metrics=to_plain(outcome.metrics),
            scored_by=outcome.scored_by,
            error=to_plain("\n".join(errors)) or None,
            failed_nodes=outcome.failed,
            rejected=outcome.rejected,
            outputs=outcome.outputs,
            answer=take_answer(self._record.folder),
            warnings=list(bus.warnings),
            node_errors=list(bus.node_errors),
            privileged=privileged,
            obs_read=outcome.obs_read,
            actions_per_query=outcome.actions_per_query,
            fired_types=sorted(fired),
            usage=dict(usage.totals),
            served_models=sorted(usage.models),
            answered_by={asked: sorted(names) for asked, names in usage.answered_by.items()},
        )
