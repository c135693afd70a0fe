"""Global generators of the env's own, so that neither --seed nor the agent changes its draws."""

from __future__ import annotations

import random
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

# Once they are reset, their envs and wrappers draw only from `np_random`.
_SELF_CONTAINED = {"gymnasium", "gymnasium_robotics", "metaworld", "minigrid"}

# NumPy's stubs lack get_bit_generator and set_bit_generator.
_np_random: Any = np.random


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def generators_for(env: Any) -> AbstractContextManager[None]:
    """Return the context in which to call an env that has just been reset."""
    layers = [env]
    while layers[-1] is not env.unwrapped:
        layers.append(layers[-1].env)
    packages = {type(layer).__module__.partition(".")[0] for layer in layers}
    # A wrapper such as TransformReward calls a function of the user's.
    is_known = packages <= _SELF_CONTAINED and not any("func" in vars(each) for each in layers)
    return nullcontext() if is_known else _OwnGenerators()


class _OwnGenerators(AbstractContextManager[None]):
    """Inside it, `random`, NumPy and torch go on from where the env's last call left them."""

    def __init__(self) -> None:
        self._python = random.getstate()
        # Exchanging NumPy's generator is far quicker than copying its state.
        self._numpy: Any = _np_random.get_bit_generator()
        _np_random.set_bit_generator(_copy_of(self._numpy))
        torch = sys.modules.get("torch")
        self._torch = torch.default_generator if torch else None
        self._torch_state = self._torch.get_state() if self._torch else None

    def _exchange(self, *raised: object) -> None:
        python, numpy = random.getstate(), _np_random.get_bit_generator()
        random.setstate(self._python)
        _np_random.set_bit_generator(self._numpy)
        self._python, self._numpy = python, numpy
        if self._torch:
            state = self._torch.get_state()
            self._torch.set_state(self._torch_state)
            self._torch_state = state

    __enter__ = __exit__ = _exchange


def _copy_of(generator: Any) -> Any:
    twin = type(generator)(0)
    twin.state = generator.state
    return twin
