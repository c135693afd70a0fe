"""The global generators of `random`, NumPy and torch: seeding them, and moving their state."""

from __future__ import annotations

import hashlib
import random
import struct
import sys
from importlib.util import find_spec
from typing import Any

_WORDS = struct.Struct("625I")
# For a library that is not imported yet: the seed or state that it gets when it is.
_pending: dict[str, Any] = {}


def derive_seed(run_seed: int, episode_id: str) -> int:
    """Return an episode's seed: 32 bits, which every generator takes."""
    return int.from_bytes(hashlib.sha256(f"{run_seed}/{episode_id}".encode()).digest()[:4], "big")


def seed_everything(seed: int) -> None:
    random.seed(seed)
    _set("numpy.random", seed)
    _set("torch", seed)


def capture() -> dict[str, Any]:
    """Return the state of all three, as plain data for `restore` in another process."""
    import numpy as np

    version, words, gauss = random.getstate()
    name, keys, *rest = np.random.get_state()
    torch = sys.modules.get("torch")
    return {
        "random": (version, _WORDS.pack(*words), gauss),
        "numpy.random": (name, keys.tobytes(), *rest),  # type: ignore[attr-defined]
        "torch": torch.get_rng_state().numpy().tobytes() if torch else _pending.get("torch"),
    }


def restore(state: dict[str, Any]) -> None:
    version, words, gauss = state["random"]
    random.setstate((version, _WORDS.unpack(words), gauss))
    name, keys, *rest = state["numpy.random"]
    _set("numpy.random", (name, memoryview(keys).cast("I").tolist(), *rest))
    if state["torch"] is not None:
        _set("torch", state["torch"])


def _set(library: str, value: Any) -> None:
    module: Any = sys.modules.get(library)
    if module is None:
        _pending[library] = value
        if _SeedOnImport not in sys.meta_path:
            sys.meta_path.insert(0, _SeedOnImport)
    elif library == "numpy.random":
        (module.seed if isinstance(value, int) else module.set_state)(value)
    elif isinstance(value, int):
        module.manual_seed(value)
    else:
        module.set_rng_state(module.ByteTensor(list(value)))


class _SeedOnImport:
    """Seeds a library that a node imports mid-episode; else a lane's first episode would differ."""

    _searching = False

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _pending or cls._searching:
            return None
        cls._searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            cls._searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                # Importing may draw numbers, which later episodes in this process would not.
                before = random.getstate()
                execute(module)
                random.setstate(before)
                if name in _pending:
                    _set(name, _pending.pop(name))

            spec.loader.exec_module = execute_and_seed
        return spec
