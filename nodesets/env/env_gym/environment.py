"""The episodes of a Gymnasium env, and the one that is being played."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from agentcanvas_flows.nodes import ActionSpec, Env, Episode, InputError, PortDef

from . import frames
from .actions import Actions, Arm
from .making import EnvFactory, MakeArguments, ResetResult, heeds_reset_seed

logger = logging.getLogger(__name__)

# For an env that states no limit of its own.
DEFAULT_STEP_BUDGET = 10_000


class Seeds(Sequence[Episode]):
    def __len__(self) -> int:
        return 2**31 - 1

    def __getitem__(self, index: Any) -> Any:
        return Episode(str(range(len(self))[index]))


class GymEpisode:
    """One episode."""

    def __init__(self, episode: Episode, world: ResetResult) -> None:
        self.episode = episode
        self.env, self.observation, self.info = world
        self.actions = Actions(self.env)
        self.reward = self.total_reward = 0.0
        self.steps, self.is_over = 0, False
        self.success: bool | None = None
        self._is_minigrid = any(
            kind.__name__ == "MiniGridEnv" for kind in type(self.env.unwrapped).__mro__
        )

    def step(self, action: Any, arm: Arm) -> tuple[float, bool, bool, dict[str, Any]]:
        action = self.actions.read(action, arm)
        try:
            answer = self.env.step(action)
        except Exception as error:
            self.actions.check_after(error, action)
            raise
        self.observation, reward, terminated, truncated, info = answer
        self.reward, self.info, self.is_over = float(reward), info, bool(terminated or truncated)
        self.total_reward += self.reward
        self.steps += 1
        # Each family of envs has its own word for it, and its own rule.
        if "success" in info:
            self.success = self.success or bool(info["success"])
        elif "is_success" in info:
            self.success = bool(info["is_success"])
        elif self._is_minigrid:
            self.success = bool(terminated) and self.reward > 0
        return self.reward, bool(terminated), bool(truncated), info

    def picture(self) -> Any:
        """Return MiniGrid's frame. Another env's `render` may change it, or need a display."""
        return self.env.unwrapped.get_frame() if self._is_minigrid else None

    def step_limit(self) -> int | None:
        limits = [getattr(self.env.spec, "max_episode_steps", None)]
        limits += [self.env.unwrapped.max_steps] if self._is_minigrid else []
        if self.env.has_wrapper_attr("_max_episode_steps"):
            limits.append(self.env.get_wrapper_attr("_max_episode_steps"))
        return min(map(int, filter(None, limits)), default=None)


class Environment(Env):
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
        self._opened_for: object = None
        self._play: GymEpisode | None = None

    def open(self, recipe: MakeArguments, renders: bool) -> dict[str, Any]:
        """Raise what would fail every episode, and return the versions that the run records."""
        if self._maker is None or self._opened_for != (recipe, renders):
            if renders:
                frames.choose_backend()
            maker = EnvFactory(recipe, renders)
            self.action_spec = _try_out(maker, renders)
            self._close_play()
            self._maker, self._opened_for = maker, (recipe, renders)
        return self._maker.versions()

    def episodes(self, split: str) -> Seeds:
        return Seeds()

    def begin(self, episode: Episode, seed: int) -> None:
        if self._maker is None:
            raise InputError("env_gym plays the env that a graph names. Play a graph first.")
        self._close_play()
        play = self._play = GymEpisode(episode, self._maker.begin(int(episode.episode_id)))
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
        told = {} if play.success is None else {"success": float(play.success)}
        return {"return": play.total_reward, "steps": play.steps, **told}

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


def _try_out(maker: EnvFactory, renders: bool) -> ActionSpec:
    """Log an error if the env's episodes do not follow their seeds, and return its actions."""
    from gymnasium.utils.env_checker import data_equivalence

    def first_observation(seed: int, render: bool = False) -> tuple[Any, bool, ActionSpec]:
        env, observation, _ = maker.begin(seed)
        try:
            if render:
                frames.render(env)
            return observation, heeds_reset_seed(env, seed), Actions(env).spec()
        finally:
            env.close()

    name, (first, heeds, spec) = maker.recipe.plain_id, first_observation(0, renders)
    # Logged and not raised, so that --allow-node-errors can play such an env.
    if not data_equivalence(first, first_observation(0)[0], exact=True):
        logger.error(
            "%s begins differently each time that it is given the seed 0, so its episodes cannot "
            "be repeated or compared. Its reset() must call super().reset(seed=seed), and draw "
            "from self.np_random.",
            name,
        )
    elif not heeds and data_equivalence(first, first_observation(1)[0], exact=True):
        logger.error(
            "%s ignores the seed given to reset(), and begins the same with the seeds 0 and 1. "
            "Every episode may be the same world.",
            name,
        )
    return spec
