"""Global generators of the env's own, so that neither --seed nor the agent changes its draws."""

from __future__ import annotations

import ctypes
import random
import struct
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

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
    # Gymnasium's own code draws only from `np_random`, but some wrappers call a user's `func`.
    is_known = packages == {"gymnasium"} and not any("func" in vars(each) for each in layers)
    return nullcontext() if is_known else _OwnGenerators()


def _memory_of(generator: random.Random) -> memoryview | None:
    """Return the generator's state in place, or None if this Python does not keep it as expected.

    `getstate` and `setstate` convert 625 numbers each, which would take a third of a step's time.
    """
    *words, position = generator.getstate()[1]
    expected = struct.pack("i624I", position, *words)
    start = object.__basicsize__
    if sys.implementation.name != "cpython" or type(generator).__basicsize__ < start + len(
        expected
    ):
        return None
    memory = memoryview((ctypes.c_char * len(expected)).from_address(id(generator) + start))
    return memory.cast("B") if memory.tobytes() == expected else None


class _OwnGenerators(AbstractContextManager[None]):
    """Inside it, `random`, NumPy and torch go on from where the env's last call left them."""

    def __init__(self) -> None:
        self._random = random.random.__self__  # type: ignore[attr-defined]
        self._memory = _memory_of(self._random)
        self._python: Any = self._python_state()
        # Exchanging NumPy's generator is far quicker than copying its state.
        self._numpy: Any = _np_random.get_bit_generator()
        _np_random.set_bit_generator(_copy_of(self._numpy))
        torch = sys.modules.get("torch")
        self._torch = torch.default_generator if torch else None
        self._torch_state = self._torch.get_state() if self._torch else None

    def _python_state(self) -> tuple[Any, ...]:
        if self._memory is None:
            return random.getstate()
        return self._memory.tobytes(), self._random.gauss_next

    def _exchange(self, *raised: object) -> None:
        python, numpy = self._python_state(), _np_random.get_bit_generator()
        if self._memory is None:
            random.setstate(self._python)
        else:
            self._memory[:], self._random.gauss_next = self._python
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
