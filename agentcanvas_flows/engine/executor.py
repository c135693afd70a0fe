"""The GraphExecutor: fires the nodes of a Plan, one at a time, until the run ends."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

from ..errors import ActionRejectedError, InputError, StopExecution, describe
from ..graph.answers import Judging
from ..graph.plan import Loop, Plan, PlanNode
from ..llm.call_record import use_call_record
from ..nodes.containers import StateContainer
from ..nodes.forks import ending_children
from ..nodes.judge import save_answer
from ..nodes.logged import LoggedError
from ..nodes.seeding import seed_everything
from .absent_outputs import AbsentOutputs
from .checkpoints import Checkpoints
from .controls import Controls
from .firing import Firer, FirstError
from .hooks import run_hooks
from .loops import Loops
from .metrics import TABLE, Claim, Tally, claims_of_outputs
from .records import REJECTED, Audience, Observer, Outcome, Peephole, RunSettings
from .scheduler import Scheduler
from .toolbox import Toolbox

_UNCOUNTED_TYPES = ("graphIn", "graphOut", "note")


class GraphExecutor:
    """One run of a Plan whose nodesets are loaded in `toolbox`."""

    def __init__(
        self,
        plan: Plan,
        toolbox: Toolbox,
        settings: RunSettings | None = None,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.plan = plan
        self._toolbox = toolbox
        self._settings = settings or RunSettings()
        self.controls = Controls(self._settings.step_delay_s)
        self._audience = Audience(observers)
        self._firer = Firer(plan, toolbox, self._settings, self._audience)
        absent_outputs = AbsentOutputs(self._firer.fired_at, self._audience)
        self._firer.has_left_out = absent_outputs.has_left_out
        self._scheduler = Scheduler(plan, absent_outputs.note)
        # For errors that are logged, which only an observer hears.
        self.report_logged = self._firer.report_logged
        budgets = {loop: self._budget_of(loop) for loop in plan.loops}
        self._loops = Loops(plan, self._scheduler, budgets, self._firer.fired_at, absent_outputs)
        self._latches = {latch for loop in plan.loops for latch in loop.latches}
        # The last value of each of the graph's own graphOuts.
        self._received: dict[PlanNode, Any] = {}
        self._cycle_firings = 0
        self._started = self._running = False
        self._load_errors: set[LoggedError] = set()
        self.checkpoints = Checkpoints(
            self._scheduler, self._loops, self._firer, toolbox, self._received
        )
        used = toolbox.catalog.used_by({node.type for node in plan.nodes})
        is_asked = any(getattr(entry.instance, "takes_graphs_answer", False) for entry in used)
        judging = Judging(plan) if is_asked else None
        self._answer_input = judging.answer_input() if judging else None
        if judging and self._answer_input:
            self._firer.taps.setdefault(self._answer_input[0], [])
            self._firer.judges.update(judging.judges)
        if self._audience.listeners("attach"):
            self._audience.tell("attach", _peephole(plan, self._firer, toolbox))

    @property
    def step(self) -> int:
        return self._firer.step

    def _budget_of(self, loop: Loop) -> int:
        requested = self._settings.requested_budget
        usual = loop.budget or self._settings.step_budget or self.plan.graph.budget
        if requested and loop is self.plan.root:
            return requested
        steps_env = any(node.index in loop.settles for node in self._firer.env_watch.steps)
        return min(usual, requested) if requested and steps_env else usual

    async def run(self) -> Outcome:
        """Run to the end. After a checkpoint is restored, a second call goes on from there."""
        if not self.step:
            seed_everything(self._settings.episode_seed)
        self._running = True
        try:
            return await self._run()
        finally:
            self._running = False

    def restore(self, step: int) -> None:
        """Go back to the end of root iteration `step`, and drop the later checkpoints."""
        if self._running and not self.controls.standing.is_set():
            raise InputError("Pause the run before restoring a checkpoint.")
        self.checkpoints.restore(step)

    async def _run(self) -> Outcome:
        plan, began = self.plan, perf_counter()
        use_call_record(self._firer.call_record)
        self._audience.tell("graph_start", plan)
        if not self._started:
            self._started = True
            details = {"graph_name": plan.graph.name, "node_count": len(plan.nodes)}
            self._report_load_errors({node.type for node in plan.nodes})
            await run_hooks(plan.hooks, self._firer.report_error, "GraphStart", None, **details)
            self.signal("run_start")

        finished = await self._drain()
        stopped, self.controls.stop_requested = self.controls.stop_requested, False
        if finished:
            self._report_stalls(self._loops.unfinished())
        if plan.root is not None and plan.root not in self._loops.ended:
            # Cut short, the loop still gives its final side, so the after-loop nodes can report.
            self._scheduler.drop_pending()
            await self._end_loop(plan.root, self._loops.carried(plan.root))
            await self._drain()
        self.signal("run_end")
        return await self._conclude(stopped, perf_counter() - began)

    def _report_load_errors(self, node_types: set[str]) -> None:
        for error in self._toolbox.load_errors(node_types):
            if error not in self._load_errors:
                self._load_errors.add(error)
                self.report_logged(None, error)

    def signal(self, name: str, loop: Loop | None = None) -> None:
        """Tell the containers; a loop's step signals reach only those that it paces."""
        containers = self._firer.containers
        for container_id in containers if loop is None else loop.containers:
            containers[container_id]._signal(name)
        if loop is None or loop is self.plan.root:
            for nodeset in self._toolbox.nodesets.values():
                nodeset.signal(name)

    async def _drain(self) -> bool:
        """Fire until nothing is ready. Return False if the run was cut short."""
        scheduler, controls, fire = self._scheduler, self.controls, self._firer.fire
        queue, inboxes, held = scheduler.queue, scheduler.inboxes, scheduler.held
        deliver, interactive = scheduler.deliver, self._settings.interactive
        try:
            while queue or scheduler.waiting:
                if interactive or controls.engaged:
                    await asyncio.sleep(0)
                    await controls.before_firing(self.plan.root is not None)
                    if controls.stop_requested:
                        return False
                if not queue:
                    await self._fire_special(scheduler.wake())
                    continue
                node = queue.popleft()
                if node.special:
                    if not self._defers(node):
                        await self._fire_special(node)
                    continue
                index = node.index
                inputs, inboxes[index], held[index] = inboxes[index], {}, False
                result = await fire(node, inputs)
                if result is not None:
                    deliver(node, result)
        except (StopExecution, FirstError):
            return False
        return True

    def _defers(self, node: PlanNode) -> bool:
        scheduler, loop = self._scheduler, node.loop
        if loop is not None and node is loop.iter_out:
            return scheduler.defers_for_body(loop)
        if node.fan_in or (loop is not None and loop not in self._loops.running):
            return scheduler.defers_for_producers(node, scheduler.missing_producers(node))
        return False

    async def _fire_special(self, node: PlanNode) -> None:
        if node.loop is not None:
            begins = node is node.loop.iter_in
            await (self._begin_iteration if begins else self._close_iteration)(node.loop)
            return
        if node.on_cycle:
            self._guard_cycle(node)
        self._scheduler.held[node.index] = node.in_band
        failures = len(self._firer.failures)
        result = await self._firer.fire(node, self._scheduler.take(node))
        if result is None:
            return
        if node in self.plan.outputs and "value" in result:
            self._received[node] = result["value"]
        if node not in self._latches or len(self._firer.failures) > failures:
            self._scheduler.deliver(node, result)
        elif "value" in result:
            self._loops.latched[node] = result

    def _guard_cycle(self, node: PlanNode) -> None:
        self._cycle_firings += 1
        limit = self._settings.max_cycle_firings
        if self._cycle_firings > limit:
            fix = "Give the cycle a way out, or make it a loop with iterIn and iterOut."
            fault = f"a cycle without pivots fired {limit:,} times and did not end. {fix}"
            self._cycle_firings = 0
            self._firer.record_failure(node, fault, "RUNAWAY_CYCLE")
            raise FirstError

    async def _begin_iteration(self, loop: Loop) -> None:
        if loop.iter_in.on_cycle and loop not in self._loops.running:
            self._guard_cycle(loop.iter_in)
        self.signal("step_start", loop)
        result = await self._firer.fire(loop.iter_in, self._loops.begin_iteration(loop))
        if result is not None:
            self._scheduler.deliver(loop.iter_in, result)
        self._scheduler.release(loop.iter_out)

    async def _close_iteration(self, loop: Loop) -> None:
        firer, loops, is_root = self._firer, self._loops, loop is self.plan.root
        if len(loops.running) > 1:
            stuck = [inner for inner in reversed(loops.running) if inner.parent is loop]
            self._report_stalls(stuck)
            for inner in stuck:
                loops.reset(inner)
        failures = len(firer.failures)
        received = await firer.fire(loop.iter_out, self._scheduler.take(loop.iter_out))
        if received is None or len(firer.failures) > failures:
            return
        try:
            goes_on = loops.close_iteration(loop, received, firer.env_watch.stops)
        except (ValueError, TypeError, RuntimeError) as error:
            fault = f"`stop` is neither true nor false: {describe(error)}"
            firer.record_failure(loop.iter_out, fault, "NODE_EXEC_FAIL")
            return
        if is_root:
            firer.step += 1
            self._cycle_firings = 0
            if self._audience.listeners("step_end"):
                self._audience.tell("step_end", firer.step, self._outputs(), firer.containers)
        self.signal("step_end", loop)
        if not goes_on:
            await self._end_loop(loop, received)
        if is_root and self._settings.interactive:
            self.checkpoints.save()
        if is_root and goes_on and (self.controls.delay_s or self.controls.engaged):
            await self.controls.after_iteration()

    async def _end_loop(self, loop: Loop, values: dict[str, Any]) -> None:
        self._loops.emit_final_side(loop, values)
        for latch in loop.latches:
            if latch in self._scheduler.queue:
                self._scheduler.queue.remove(latch)
                await self._fire_special(latch)
        self._loops.release_latches(loop)

    def _report_stalls(self, loops: list[Loop]) -> None:
        # After a failure, starvation is its effect and not a second fault.
        if loops and not self._firer.failures:
            loop = loops[0]
            pivot = loop.iter_out if loop in self._loops.running else loop.iter_in
            self._firer.record_failure(pivot, self._loops.describe_stall(loop), "STALL")

    def _outputs(self) -> dict[str, Any]:
        return {self.plan.outputs[node]: value for node, value in self._received.items()}

    async def _scores_of_envs(self, metrics: dict[str, Claim]) -> dict[str, dict[str, Any]]:
        """Return each env's own metrics. An Env that the graph did not evaluate is asked now."""
        firer, scores = self._firer, self._firer.env_watch.scores
        tables = {f"the env's node '{node.id}'": table for node, (_, table) in scores.items()}
        unheard = set(map(firer.env_of, self.plan.nodes)) - {env for env, _ in scores.values()}
        for env in filter(None, unheard):
            names = [name for name, metric in metrics.items() if firer.env_of(metric.node) != env]
            if names and self._toolbox.nodesets[env].is_native_env:
                # One whose score needs an answer has none to compare with.
                with suppress(Exception), ending_children():
                    table = await self._toolbox.nodesets[env].ask_env("_score_episode")
                    tables[f"the env '{env}'"] = {name: table.get(name) for name in names}
        return tables

    def _hand_in_answer(self) -> list[Claim]:
        """Save the answer of a graph that did not give it to its env. Return that it answered."""
        if self._answer_input is None or self._firer.env_watch.scores:
            return []
        node, port = self._answer_input
        if port not in (inputs := self._firer.last_inputs.get(node, {})):
            return []
        try:
            text = save_answer(self._settings.episode_dir, inputs[port])
        except ActionRejectedError as error:
            self._firer.record_failure(node, str(error), REJECTED)
            return []
        return [Claim(node, TABLE, {"answered": text is not None})]

    async def _metrics(self, stopped: bool) -> dict[str, Claim]:
        firer, audience = self._firer, self._audience
        is_scored = self._settings.scored or self.plan.graph.eval_graph
        fail = firer.record_failure if is_scored else audience.remark
        tally = Tally(self._settings.rates, fail, audience.doubt, audience.remark)
        claims = claims_of_outputs(
            self.plan, self._received, self._scheduler.offers, firer.fired_at, tally.is_rate
        )
        # After a failure an output is None as its effect, and not as a second fault.
        claims = (claim for claim in claims if claim.value is not None or not firer.failures)
        tally.take([*claims, *firer.verdicts.values(), *self._hand_in_answer()])
        tables = await self._scores_of_envs(tally.metrics)
        tally.check_against(tables, only_warn=self._settings.earlier_rules)
        metrics = tally.metrics
        if self._settings.scored and not (metrics or firer.failures or stopped):
            silent = [node.id for node in self.plan.outputs if node not in self._received]
            cause = f" Nothing reached {', '.join(silent)}." if silent else ""
            fault = (
                f"The episode ended with no metric.{cause} A graphOut after the loop gives them."
            )
            firer.record_failure(None, fault, "NO_METRICS")
        return metrics

    async def _conclude(self, stopped: bool, elapsed_s: float) -> Outcome:
        plan, firer = self.plan, self._firer
        if firer.fired_types:
            self._report_load_errors(set().union(*firer.fired_types.values()))
        metrics = await self._metrics(stopped)
        firer.remark_on_actions()
        if not firer.failures:
            details = {
                "step": self.step,
                "terminated": plan.root in self._loops.ended and not stopped,
            }
            await run_hooks(plan.hooks, firer.report_error, "GraphComplete", None, **details)
        counted = (node for node in plan.nodes if node.type not in _UNCOUNTED_TYPES)
        outcome = Outcome(
            status="error" if firer.failures else "stopped" if stopped else "done",
            outputs=self._outputs(),
            steps=firer.step,
            firings={node.id: firer.counts[node.index] for node in counted} | firer.child_counts,
            failures=list(firer.failures),
            metrics={name: metric.value for name, metric in metrics.items()},
            elapsed_s=elapsed_s,
            scored_by=list(dict.fromkeys(metric.node.id for metric in metrics.values())),
            panel_reads=firer.panel_reads,
            fired_types=firer.fired_types,
            obs_read=sorted(set().union(*(each.keys_read() for each in firer.senses.values()))),
            actions_per_query=max(firer.chunks.in_force.values(), default=None),
        )
        if outcome.failures:
            error = "; ".join(outcome.errors)
            await run_hooks(plan.hooks, self._audience.doubt, "GraphError", None, error=error)
            self._audience.tell("graph_error", outcome)
        else:
            self._audience.tell("graph_complete", outcome)
        return outcome


def _peephole(plan: Plan, firer: Firer, toolbox: Toolbox) -> Peephole:
    def containers() -> dict[str, tuple[str, Any]]:
        owned = {
            name: (nodeset.name, container)
            for nodeset in list(toolbox.nodesets.values())
            for name, container in nodeset.containers.items()
            if isinstance(container, StateContainer)
        }
        return owned | {name: ("graph", c) for name, c in firer.containers.items()}

    return Peephole(plan, lambda: firer.step, firer.fired_at, containers, firer.taps)
