"""Meta-World's multi-task benchmarks, as `metaworld.evaluation` plays them: 50 goals a task."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from agentcanvas_flows.nodes import Episode, InputError, MissingExtraError

BENCHMARK_IDS = tuple(f"Meta-World/MT{tasks}" for tasks in (1, 10, 25, 50))
GOALS = 50
# These arguments of `make` do not reach a single env.
_NOT_THE_ENVS = ("env_name", "disable_env_checker", "vector_strategy", "autoreset_mode", "num_envs")


def episodes(env_id: str) -> list[Episode]:
    """Return the benchmark's episodes. Number 50 t + k is goal k of task t."""
    if _kind(env_id) == "MT1":
        return [Episode(str(goal)) for goal in range(GOALS)]
    try:
        from metaworld import env_dict
    except ImportError as error:
        raise MissingExtraError(f"The env {env_id}", "gym") from error
    tasks = [task for task in getattr(env_dict, f"{_kind(env_id)}_V3") for _ in range(GOALS)]
    return [Episode(str(number)).labelled(task) for number, task in enumerate(tasks)]


class Benchmark:
    def __init__(self, env_id: str, task: str | None, seed: int, ends_at_success: bool) -> None:
        self._kind, self._seed, self._ends_at_success = _kind(env_id), seed, ends_at_success
        self._task = task
        if (self._kind == "MT1") != isinstance(self._task, str):
            raise InputError(
                "Meta-World/MT1 needs one task, as in --env-arg env_name=reach-v3. The other "
                "benchmarks play all of theirs, and take no env_name."
            )

    def make(self, number: int, arguments: Mapping[str, Any]) -> Any:
        """Return an env that has only this episode's goal."""
        import metaworld

        drawn = _drawn(self._kind, self._task, self._seed)
        goal, tasks = drawn.train_tasks[number], list(drawn.train_classes)
        usual = {
            "terminate_on_success": self._ends_at_success,
            "env_id": tasks.index(goal.env_name),
            "num_tasks": len(tasks),
        }
        own = {name: value for name, value in arguments.items() if name not in _NOT_THE_ENVS}
        # `gymnasium.make` ends in this call, after it has drawn all the goals again.
        env = metaworld._init_each_env(
            drawn.train_classes[goal.env_name], [goal], self._seed, **usual | own
        )
        env.unwrapped.set_task(goal)
        return env


def _kind(env_id: str) -> str:
    return env_id.partition("/")[2]


@lru_cache(maxsize=4)
def _drawn(kind: str, task: str | None, seed: int) -> Any:
    """Return Meta-World's Benchmark object. Drawing its goals takes about a second a task."""
    import metaworld

    return getattr(metaworld, kind)(*filter(None, [task]), seed=seed)
