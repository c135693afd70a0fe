"""The exceptions that this package raises on purpose."""

from __future__ import annotations

import difflib
import importlib.util
import re
from typing import Iterable, Sequence

# transformers asks for these only when a model needs one, each time in other words.
_MODEL_PACKAGES = ("torchvision", "num2words", "timm", "einops", "sentencepiece", "accelerate")


class AgentCanvasError(Exception):
    """Base class. The message names the place, the cause and the fix, and needs no traceback."""


class InputError(AgentCanvasError):
    """A graph, file, option or environment was refused before anything was scored."""


class GraphError(InputError):
    """A graph was refused; `faults` holds every reason.

    The message adds the graph's first warnings, which often explain a fault.
    """

    def __init__(self, name: str, faults: Iterable[str], warnings: Sequence[str] = ()) -> None:
        self.name = name
        self.faults = list(faults)
        lines = [*(f"- {fault}" for fault in self.faults), *(f"Warning: {w}" for w in warnings[:5])]
        super().__init__("\n  ".join([f"Graph {name} was refused:", *lines]))


class MissingExtraError(InputError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra. In a clone of agentcanvas-flows, run: "
            f'pip install ".[{extra}]"'
        )


class ActionRejectedError(InputError):
    """An env refused the agent's action or answer. The episode fails, and is not played again."""


class ModelCallError(AgentCanvasError):
    """A call to a language model failed for good."""


class StopExecution(Exception):
    """Raised by a node to end the run early, without an error."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


def describe(error: BaseException) -> str:
    """Return an exception's message. A foreign one keeps its class name, often the cause."""
    if isinstance(error, AgentCanvasError):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def missing_package(error: BaseException | None) -> str | None:
    """Return how to install the package for want of which a model did not load, if any."""
    words: set[str] = set()
    for _ in range(10):
        words.update(re.findall(r"\w+", str(error).lower()))
        error = error and (error.__cause__ or error.__context__)
    names = [n for n in _MODEL_PACKAGES if n in words and importlib.util.find_spec(n) is None]
    if not names:
        return None
    return f"The package {' and '.join(names)} is missing. Run: pip install {' '.join(names)}"


def suggest(name: object, known: Iterable[str]) -> str:
    """Return a sentence, led by a space, that offers the closest known name or lists a few."""
    names = sorted(known)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(str(name).lower()[:200], by_lower_case, n=1)
    if close:
        return f" Did you mean '{by_lower_case[close[0]]}'?"
    return f" Known: {', '.join(names)}." if 0 < len(names) <= 12 else ""
