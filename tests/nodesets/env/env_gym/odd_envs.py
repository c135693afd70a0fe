"""Gymnasium envs with the habits that real ones have."""

import itertools
import random

import gymnasium
import numpy as np
from gymnasium import spaces


class Plain(gymnasium.Env):
    """It lasts two steps, and rewards the sum of an action."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, size=4, tells="", length=2):
        self.action_space, self._tells, self._length = spaces.Box(-1, 1, (size,)), tells, length

    def draw(self, seed):
        super().reset(seed=seed)
        return self.np_random.random()

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.array([self.draw(seed)], np.float32), {}

    def step(self, action):
        self.steps += 1
        info = {"action": action, **({self._tells: self.steps == 1} if self._tells else {})}
        return (
            np.zeros(1, np.float32),
            float(np.sum(action)),
            self.steps == self._length,
            False,
            info,
        )


class SeededByMake(Plain):
    def __init__(self, seed=0):
        super().__init__()
        self._generator = np.random.default_rng(seed)

    def draw(self, seed):
        return self._generator.random()


class Global(Plain):
    def draw(self, seed):
        return np.random.random()


class Counting(Plain):
    count = itertools.count()

    def draw(self, seed):
        return next(self.count)


class Constant(Plain):
    def draw(self, seed):
        return 0


class Breaking(Plain):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Dict(move=spaces.Box(-1, 1, (1,)), gear=spaces.Discrete(2))

    def step(self, action):
        raise RuntimeError("it broke")


class Visiting(Plain):
    """It is at its goal in the steps from `first` to `last`, of 30."""

    def __init__(self, first=1, last=1, tells="success"):
        super().__init__(length=30)
        self._visit, self._key = range(first, last + 1), tells

    def step(self, action):
        *answer, _ = super().step(action)
        return *answer, {self._key: self.steps in self._visit}


class Noisy(Plain):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.random() + random.random(), *rest


class Answering(Plain):
    """Its reset and step answer as it is told."""

    def __init__(self, reset=None, reward=0, values=5):
        super().__init__()
        self._reset, self._reward, self._values = reset, reward, values

    def reset(self, *, seed=None, options=None):
        answer = super().reset(seed=seed)
        forms = {"array": np.zeros(2), "tuple": (0, 1), "dict": {"a": 0, "b": {}}, "number": 3}
        return forms.get(self._reset, answer)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return (observation, np.array(self._reward), *rest)[: self._values]


_KINDS = (Plain, Breaking, SeededByMake, Global, Counting, Constant, Visiting, Noisy, Answering)
for kind in _KINDS:
    gymnasium.register(f"{kind.__name__}-v0", kind)
gymnasium.register("Unrepeatable-v0", Counting, nondeterministic=True)
# Stand-ins under the ids of families whose packages are not installed.
for name in ("AdroitHandPen", "AdroitHandDoor", "FetchPush", "PointMaze_UMaze"):
    gymnasium.register(f"{name}-v0", Visiting)
