"""The families of envs that we know, and when an episode of each one succeeds."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

logger = logging.getLogger(__name__)

ANY, LAST = "any", "last"
# ANY, LAST, or the least number of steps at the goal.
Rule = str | int
# Says whether a step is at the goal, from the env, the reward, `terminated` and the info.
GoalTest = Callable[[Any, float, bool, Mapping[str, Any]], bool]


def _ends_with_reward(env: Any, reward: float, terminated: bool, info: Mapping[str, Any]) -> bool:
    return terminated and reward > 0


def _did_all_tasks(env: Any, reward: float, terminated: bool, info: Mapping[str, Any]) -> bool:
    return len(info["episode_task_completions"]) == len(env.unwrapped.goal)


class Family(NamedTuple):
    # The package that registers its ids, and a pattern for them.
    package: str
    ids: str
    rule: Rule
    # For one whose info has neither `success` nor `is_success`.
    goal_test: GoalTest | None = None


_ROBOTICS = "gymnasium_robotics"
_MANISKILL = Family("mani_skill", "", ANY)
_FAMILIES = (
    # `evaluate_success` of the original tasks asks for more than 20 steps, or more than 25.
    Family(_ROBOTICS, r"AdroitHandPen(Sparse)?", 21),
    Family(_ROBOTICS, r"AdroitHand(Door|Hammer|Relocate)(Sparse)?", 26),
    Family(_ROBOTICS, r"Fetch(Reach|Push|Slide|PickAndPlace)(Dense)?", LAST),
    Family(_ROBOTICS, r"HandReach(Dense)?|HandManipulate(Block|Egg|Pen)\w*", LAST),
    Family(_ROBOTICS, r"(Point|Ant)Maze_(UMaze|Open|Medium|Large)\w*", ANY),
    Family(_ROBOTICS, r"FrankaKitchen", ANY, _did_all_tasks),
    Family("metaworld", r"Meta-World/.+", ANY),
    # These end their episodes at the first success.
    Family("minigrid", r"(MiniGrid|BabyAI)-.+", ANY),
    Family("gym_pusht", r"gym_pusht/.+", ANY),
    Family("gym_aloha", r"gym_aloha/.+", ANY),
    Family("gym_xarm", r"gym_xarm/.+", ANY),
    Family("panda_gym", r"Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip)(Joints)?(Dense)?", ANY),
)


def family_of(env_id: str) -> Family | None:
    """Return the family that registers ID or MODULE:ID, or None if we do not know it."""
    module, _, name = env_id.rpartition(":")
    # Its ids have nothing in common.
    if module.partition(".")[0] == _MANISKILL.package:
        return _MANISKILL
    return next((f for f in _FAMILIES if re.fullmatch(rf"(?:{f.ids})(-v\d+)?", name)), None)


def read_rule(value: object) -> Rule | None:
    """Return the rule that the setting `success` names, or None if it is empty."""
    word = "" if value is None else str(value).strip().lower()
    if word.isdecimal() and int(word) > 0:
        return ANY if int(word) == 1 else int(word)
    if word not in ("", ANY, LAST):
        raise InputError(
            f"config 'success' is {value!r}; use any, last, or the least number of steps at the "
            "goal, such as 21."
        )
    return word or None


def describe_rule(rule: Rule) -> str:
    return rule if isinstance(rule, str) else f"at least {rule} steps"


def is_minigrid(env: Any) -> bool:
    return any(kind.__name__ == "MiniGridEnv" for kind in type(env.unwrapped).__mro__)


class GoalCount:
    """An episode's steps at the goal."""

    def __init__(self, env: Any, family: Family | None) -> None:
        self._env, self._steps, self._at_goal = env, 0, False
        self._test = family.goal_test if family else None
        self._fallback = _ends_with_reward if is_minigrid(env) else None
        # The rule for an env of no known family, and its verdict. They follow the info's key.
        self._usual_rule, self._usual_verdict = "", False

    def add(self, reward: float, terminated: bool, info: Mapping[str, Any]) -> None:
        if self._test:
            at_goal, rule = self._test(self._env, reward, terminated, info), LAST
        elif "success" in info:
            at_goal, rule = _flag(info, "success"), ANY
        elif "is_success" in info:
            at_goal, rule = _flag(info, "is_success"), LAST
        elif self._fallback:
            at_goal, rule = self._fallback(self._env, reward, terminated, info), LAST
        else:
            self._at_goal = False
            return
        self._steps += at_goal
        self._at_goal, self._usual_rule = at_goal, rule
        self._usual_verdict = at_goal or (rule == ANY and self._usual_verdict)

    def by_rule(self, rule: Rule, steps_played: int) -> dict[str, float]:
        if steps_played and not self._usual_rule:
            logger.warning("The env's info never had `success` or `is_success`, so success is 0.")
        least = rule if isinstance(rule, int) else 1
        return {"success": float(self._at_goal if rule == LAST else self._steps >= least)}

    def as_usual(self) -> dict[str, float]:
        """Return the success of an env whose rule is not known, if it tells of any."""
        return {"success": float(self._usual_verdict)} if self._usual_rule else {}

    def by_both_rules(self) -> dict[str, float]:
        """Return the success under `any` and `last`. Every episode gives them, for their means."""
        if not self._usual_rule or self._fallback:
            return {}
        if self._steps and not self._at_goal:
            logger.warning(
                "The goal was reached and then left, so success_any and success_last differ. This "
                "env's own rule is not known, and `success` is by `%s`. Choose with "
                "--set reset.success=any, last, or a number of steps.",
                self._usual_rule,
            )
        return {"success_any": float(self._steps > 0), "success_last": float(self._at_goal)}


def _flag(info: Mapping[str, Any], key: str) -> bool:
    try:
        return bool(info[key])
    except (ValueError, RuntimeError):
        shape = tuple(np.shape(info[key]))
        raise InputError(f"The env's info['{key}'] has the shape {shape}; give one flag.") from None
