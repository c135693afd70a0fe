"""Each attempt at an episode as a Prefect task on Ray."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from typing import Any
from uuid import UUID

import ray
from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import TaskRunFilter
from prefect.context import FlowRunContext
from prefect.states import Failed
from prefect_ray import RayTaskRunner
from prefect_ray.context import remote_options
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .lane_actor import Attempt

_DELIVERY_S = 15.0
_DELIVERY_AFTER_CANCEL_S = 3.0
_WATCHED_TASKS = 200


def _episode(name: str, actor: Any, attempt: Attempt) -> Any:
    try:
        result = ray.get(actor.play.remote(attempt))
    except ray.exceptions.RayTaskError as error:
        return Failed(message=str(error.cause))
    except ray.exceptions.RayError:
        return Failed(message="Its lane on Ray was lost, or the run was cancelled.")
    return result.metrics if result.status == "completed" else Failed(message=result.error)


def _stand_in() -> None:
    """Stand in for the flow, which Prefect sends with each task, and which holds the whole run."""


class RayTasks:
    """Tasks run on the driver's node, where the Prefect server answers even on loopback.

    So a lost node leaves a failed task with its cause, and none that stays Running.
    """

    def __init__(self, runner: RayTaskRunner[Any], graph_name: str) -> None:
        context = FlowRunContext.get()
        if context is None or context.flow is None:
            raise RuntimeError("Episodes can be played on Ray only inside a flow.")
        self.count = 0
        self._runner, self._graph_name = runner, graph_name
        stand_in = flow(name=context.flow.name, persist_result=False)(_stand_in)
        self._context, self._slimming = context, {"flow": stand_in, "parameters": {}}
        self._task: Any = task(
            name="episode", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False
        )(_episode)
        self._here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
        self._latest: deque[UUID] = deque(maxlen=_WATCHED_TASKS)

    async def run(self, actor: Any, attempt: Attempt) -> None:
        """Play an attempt as a task. One that crashes raises nothing, as Prefect is only a view."""
        name = f"{self._graph_name} {attempt.episode.key}"
        with (
            self._context.model_copy(update=self._slimming),
            remote_options(num_cpus=0, max_retries=0, scheduling_strategy=self._here),
        ):
            parameters = {"name": name, "actor": actor, "attempt": attempt}
            future = self._runner.submit(self._task, parameters)
        self._latest.append(future.task_run_id)
        try:
            await future.wrapped_future
        except ray.exceptions.RayError:
            self._latest = deque(set(self._latest) - {future.task_run_id}, _WATCHED_TASKS)
        else:
            self.count += 1

    async def deliver(self, cancelled: bool) -> None:
        """Wait until the tasks' states are stored, since leaving the cluster ends its workers."""
        finished = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}
        wanted = TaskRunFilter.model_validate({"id": {"any_": [*self._latest]}, "state": finished})
        with contextlib.suppress(Exception):
            async with (
                asyncio.timeout(_DELIVERY_AFTER_CANCEL_S if cancelled else _DELIVERY_S),
                get_client() as client,
            ):
                while len(await client.read_task_runs(task_run_filter=wanted)) < len(self._latest):
                    await asyncio.sleep(0.25)
