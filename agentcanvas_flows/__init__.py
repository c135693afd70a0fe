"""Evaluate AgentCanvas graphs over simulator episodes, as Prefect flows.

The names in `__all__`, and those of `agentcanvas_flows.nodes`, are the public API.
"""

from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

if TYPE_CHECKING:
    from .public import *  # noqa: F403

__all__ = [  # noqa: F405
    "AgentCanvasError",
    "Chunk",
    "Comparison",
    "Drawing",
    "Experiment",
    "Graph",
    "GraphError",
    "InputError",
    "RecordedSteps",
    "Run",
    "RunResult",
    "Search",
    "StoredEpisode",
    "Summary",
    "Sweep",
    "agent_graph",
    "call",
    "check_env",
    "compare",
    "draw",
    "evaluate",
    "load_graph",
    "merge",
    "node",
    "observes",
    "open_experiment",
    "open_run",
    "read_recording",
    "rerun",
    "rescore",
    "run",
    "save_graph",
    "search",
    "sweep",
    "uses",
    "validate",
]


def __getattr__(name: str) -> Any:
    # Lazy, because hosts import this package on Python 3.8 with NumPy alone.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # An agent's file imports these in every lane, which needs none of the rest.
    if name in ("Chunk", "call", "node", "observes", "uses"):
        from . import nodes

        return getattr(nodes, name)
    from . import public

    return getattr(public, name)


def __dir__() -> "list[str]":
    return [*__all__, "__version__", "nodes"]
