"""What a graph's reset node asks for: the env, its episodes and its rule of success."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from agentcanvas_flows.nodes import Episode, InputError

from . import goals
from .families import ANY, Family, Rule, describe_rule, family_of, read_rule
from .making import MakeArguments

BENCHMARK, SEEDS = "benchmark", "seeds"
DEFAULT_BENCHMARK_SEED = 0


class Seeds(Sequence[Episode]):
    def __len__(self) -> int:
        return 2**31 - 1

    def __getitem__(self, index: Any) -> Any:
        return Episode(str(range(len(self))[index]))


class Task(NamedTuple):
    recipe: MakeArguments
    # None for an env of no known family, unless the user chose a rule.
    rule: Rule | None = None
    # Set if the episodes are the goals of a Meta-World benchmark.
    benchmark_seed: int | None = None
    # Whether it is played for a run that began before families had rules.
    is_earlier: bool = False

    @classmethod
    def of(cls, config: dict[str, Any], protocol: str, benchmark_seed: int | None) -> Task:
        """Return the task of a reset node, from its config and two of its settings."""
        recipe = MakeArguments.of(config)
        has_goals = recipe.plain_id in goals.BENCHMARK_IDS and protocol == BENCHMARK
        if "seed" in recipe.arguments:
            fix = "episode i gets the seed i. Choose seeds with --start or --indices"
            if has_goals:
                fix = "choose the benchmark's with --set reset.benchmark_seed=N"
            raise InputError(f"The env's arguments cannot hold a seed: {fix}.")
        if benchmark_seed is not None and not has_goals:
            raise InputError(
                "config 'benchmark_seed' is only for the goals of a Meta-World benchmark. Here "
                "episode i gets the seed i, so leave it out."
            )
        if has_goals and benchmark_seed is None:
            benchmark_seed = DEFAULT_BENCHMARK_SEED
        family = family_of(recipe.env_id)
        rule = read_rule(config.get("success")) or (family.rule if family else None)
        return cls(recipe, rule, benchmark_seed)

    def as_of(self, revision: int | None) -> Task:
        """Return the task as that revision of env_gym played it."""
        return Task(self.recipe, is_earlier=True) if revision == 1 else self

    @property
    def family(self) -> Family | None:
        return None if self.is_earlier else family_of(self.recipe.env_id)

    def episodes(self) -> Sequence[Episode]:
        return Seeds() if self.benchmark_seed is None else goals.episodes(self.recipe.plain_id)

    def benchmark(self) -> goals.Benchmark | None:
        if self.benchmark_seed is None:
            return None
        env_id, task = self.recipe.plain_id, self.recipe.arguments.get("env_name")
        # Any other rule needs the steps after the first success.
        return goals.Benchmark(env_id, task, self.benchmark_seed, ends_at_success=self.rule == ANY)

    def conventions(self) -> dict[str, Any]:
        stated = {
            "env": self.recipe.plain_id,
            "env arguments": self.recipe.arguments or None,
            "success": self.rule and describe_rule(self.rule),
            "protocol": None if self.benchmark_seed is None else "the benchmark's own goals",
            "benchmark_seed": self.benchmark_seed,
        }
        return {name: value for name, value in stated.items() if value is not None}
