"""The episodes of a Gymnasium env, and the one that is being played."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import ActionSpec, Env, Episode, InputError, PortDef

from . import frames
from .actions import Actions, Arm
from .families import GoalCount, is_minigrid
from .generators import generators_for
from .making import EnvFactory, ResetResult, heeds_reset_seed
from .task import Seeds, Task

logger = logging.getLogger(__name__)

# For an env that states no limit of its own.
DEFAULT_STEP_BUDGET = 10_000


class GymEpisode:
    """One episode."""

    def __init__(self, episode: Episode, world: ResetResult, task: Task) -> None:
        self.episode, self._task = episode, task
        self.env, self.observation, self.info = world
        self.actions = Actions(self.env, shortens_moves=not task.is_earlier)
        self.reward = self.total_reward = 0.0
        self.steps, self.is_over = 0, False
        self._max_reward = -np.inf
        self._goal, self._is_minigrid = GoalCount(self.env, task.family), is_minigrid(self.env)
        self._generators = nullcontext() if task.is_earlier else generators_for(self.env)

    def step(self, action: Any, arm: Arm) -> tuple[float, bool, bool, dict[str, Any]]:
        action = self.actions.read(action, arm)
        try:
            with self._generators:
                self.observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception as error:
            # A wrapper may be the first to unpack the answer.
            if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                raise InputError(
                    "The env's step() returned four values, as in the old `gym`. It must return "
                    "(observation, reward, terminated, truncated, info)."
                ) from error
            self.actions.check_after(error, action)
            raise
        try:
            self.reward = reward = float(reward)
        except (TypeError, ValueError):
            self.reward = reward = _one_number(reward)
        terminated, truncated = bool(terminated), bool(truncated)
        self.info, self.is_over = info, terminated or truncated
        self.total_reward += reward
        self.steps += 1
        if reward > self._max_reward:
            self._max_reward = reward
        self._goal.add(reward, terminated, info)
        return reward, terminated, truncated, info

    def metrics(self) -> dict[str, float]:
        metrics, rule = {"return": self.total_reward, "steps": self.steps}, self._task.rule
        if self._task.is_earlier:
            return metrics | self._goal.as_usual()
        if rule is None:
            metrics |= self._goal.as_usual() | self._goal.by_both_rules()
        else:
            metrics |= self._goal.by_rule(rule, self.steps)
        metrics["max_reward"] = self._max_reward if self.steps else 0.0
        if self.actions.shortened is not None:
            metrics["shortened_moves"] = self.actions.shortened
        return metrics

    def render(self) -> np.ndarray:
        with self._generators:
            return frames.render(self.env)

    def picture(self) -> Any:
        """Return MiniGrid's frame. Another env's `render` may change it, or need a display."""
        return self.env.unwrapped.get_frame() if self._is_minigrid else None

    def step_limit(self) -> int | None:
        limits = [getattr(self.env.spec, "max_episode_steps", None)]
        limits += [self.env.unwrapped.max_steps] if self._is_minigrid else []
        if self.env.has_wrapper_attr("_max_episode_steps"):
            limits.append(self.env.get_wrapper_attr("_max_episode_steps"))
        return min(map(int, filter(None, limits)), default=None)


def _one_number(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InputError(f"The env's reward is {reward!r:.80}; it must be one number.") from None


class Environment(Env):
    # 2 brought the families' rules, Meta-World's goals, `max_reward`, moves that keep their
    # direction, and global generators of the env's own.
    rules_revision = 2
    splits = ("seeds",)
    default_episode_count = 100
    observation_ports = [
        PortDef("observation", "ANY", "As Gymnasium gave it"),
        PortDef("reward", "ANY", "Of the latest step; 0 at the start"),
        PortDef("info", "ANY", "Of the latest step, or of the reset"),
    ]
    action_port = PortDef("action", "ANY", "A member of the action space, a name, or a CONTROL")
    action_spec = ActionSpec(note="those of the env played; see `agentcanvas nodesets gym:ID`")

    def __init__(self) -> None:
        self._maker: EnvFactory | None = None
        self._task: Task | None = None
        self._renders = False
        self._play: GymEpisode | None = None

    def open(self, task: Task, renders: bool, tries_frame: bool = True) -> dict[str, Any]:
        """Raise what would fail every episode, and return the versions that the run records."""
        if self._maker is None or (self._task, self._renders) != (task, renders):
            if renders:
                frames.choose_backend()
            frames.choose_gpu()
            maker = EnvFactory(task.recipe, renders, task.benchmark())
            self.action_spec, self.nondeterministic = _try_out(maker, task, renders and tries_frame)
            self._close_play()
            self._maker, self._task, self._renders = maker, task, renders
        return self._maker.versions()

    def episodes(self, split: str) -> Sequence[Episode]:
        return self._task.as_of(self.rules_revision).episodes() if self._task else Seeds()

    def begin(self, episode: Episode, seed: int) -> None:
        if self._task and (task := self._task.as_of(self.rules_revision)) != self._task:
            self.open(task, self._renders, tries_frame=False)
        if self._maker is None or self._task is None:
            raise InputError("env_gym plays the env that a graph names. Play a graph first.")
        self._close_play()
        world = self._maker.begin(int(episode.episode_id))
        play = self._play = GymEpisode(episode, world, self._task)
        # It is the agent that draws from it, so it follows the run's seed.
        play.env.action_space.seed(seed)
        self.step_budget = play.step_limit() or DEFAULT_STEP_BUDGET
        mission = play.observation.get("mission") if isinstance(play.observation, Mapping) else None
        episode.instruction = mission if isinstance(mission, str) else ""

    def observe(self) -> dict[str, Any]:
        play = self.play
        return {"observation": play.observation, "reward": play.reward, "info": play.info}

    def step(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        return self.play.step(action, Arm())

    def live_picture(self) -> Any:
        return self.play.picture()

    def score(self) -> dict[str, float]:
        play = self.play
        if not play.is_over and play.steps == DEFAULT_STEP_BUDGET and not play.step_limit():
            logger.warning(
                "The env states no time limit, so the episode was cut off after %d steps. For "
                "more, use --step-budget.",
                play.steps,
            )
        return play.metrics()

    @property
    def play(self) -> GymEpisode:
        while self._play is None:
            self.restart()
        return self._play

    async def shutdown(self) -> None:
        self._close_play()

    def _close_play(self) -> None:
        play, self._play = self._play, None
        if play is not None:
            play.env.close()


def _try_out(maker: EnvFactory, task: Task, renders: bool) -> tuple[ActionSpec, bool]:
    """Log an error if the env's episodes do not follow their seeds.

    Return its actions, and whether it is registered as nondeterministic.
    """
    from gymnasium.utils.env_checker import data_equivalence

    def first_observation(seed: int) -> Any:
        env, observation, _ = maker.begin(seed)
        env.close()
        return observation

    name, (env, first, _) = maker.recipe.plain_id, maker.begin(0)
    try:
        if renders:
            frames.render(env)
        # A benchmark's episodes differ in their goals, whatever the seed.
        heeds = task.benchmark_seed is not None or heeds_reset_seed(env, 0)
        spec = Actions(env).spec()
        is_declared = bool(getattr(env.unwrapped.spec, "nondeterministic", False))
    finally:
        env.close()
    repeats = data_equivalence(first, first_observation(0), exact=True)
    if not repeats and is_declared:
        logger.warning(
            "%s is registered as nondeterministic, so an episode may differ when it is played "
            "again.",
            name,
        )
    elif not repeats:
        # Logged and not raised, so that --allow-node-errors can play such an env.
        logger.error(
            "%s begins differently each time that it is given the seed 0, so its episodes cannot "
            "be repeated or compared. Its reset() must call super().reset(seed=seed), and draw "
            "from self.np_random. If it cannot, register it with nondeterministic=True.",
            name,
        )
    elif not heeds and data_equivalence(first, first_observation(1), exact=True):
        logger.error(
            "%s ignores the seed given to reset(), and begins the same with the seeds 0 and 1. "
            "Every episode may be the same world.",
            name,
        )
    return spec, is_declared
