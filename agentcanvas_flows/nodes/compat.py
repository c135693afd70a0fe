"""The `app.*` names that AgentCanvas nodesets import, supplied without a package of that name."""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Any, Mapping

from .. import nodes
from ..errors import AgentCanvasError
from ..graph import display, wire_types
from ..llm import calls, profiles
from . import loaded, serialization

ACTION_NAMES = {0: "STOP", 1: "FORWARD", 2: "TURN_LEFT", 3: "TURN_RIGHT"}


def _get_services() -> SimpleNamespace:
    local = {name: handle.nodeset for name, handle in loaded.LIVE.items() if handle.nodeset}
    registry = SimpleNamespace(get_server_url=loaded.SERVER_URLS.get, _live_nodesets=local)
    return SimpleNamespace(workspace_component_registry=registry)


class _ReplayUnsupported:
    """Lets a nodeset with a replay parser import. Episodes are replayed from their logs instead."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AgentCanvasError("Replay parsers and renderers are not run; use the episode's log.")


def _public(*modules: ModuleType) -> dict[str, object]:
    return {k: v for module in modules for k, v in vars(module).items() if not k.startswith("_")}


def _modules() -> dict[str, Mapping[str, object]]:
    authoring = {name: getattr(nodes, name) for name in nodes.__all__}
    llm = {
        "LLMConfig": profiles.LLMConfig,
        "get_llm_config": profiles.get_llm_config,
        "llm_complete": calls.llm_complete,
        "vlm_complete": calls.vlm_complete,
    }
    replay = ("BaseReplayParser", "GenericReplayParser", "ReplayEpisode", "ReplayStep")
    return {
        "app": {},
        "app.components": authoring,
        "app.components.bases": authoring,
        "app.components.env_panel": {**authoring, "get_env_panel": loaded.get_env_panel},
        "app.graph_def": {"ContainerDef": nodes.ContainerDef, "StateDef": nodes.StateDef},
        "app.llm": llm,
        "app.llm.call": llm,
        "app.replay": {},
        "app.replay.interface": {name: type(name, (_ReplayUnsupported,), {}) for name in replay},
        "app.replay.renderer_client": {"ReplayRendererClient": _ReplayUnsupported},
        "app.server": {},
        "app.server._loopback_proxy": {"loopback_httpx_kwargs": lambda: {"trust_env": False}},
        "app.server.batched_inference": authoring,
        "app.server.serialization": _public(serialization),
        "app.standard": {},
        "app.standard.actions": {"ACTION_NAMES": ACTION_NAMES},
        "app.standard.wire_types": {
            **_public(wire_types, display),
            **{name: name for name in (*wire_types.WIRE_TYPES, *wire_types.RETIRED_WIRE_TYPES)},
        },
        "app.state": {"get_services": _get_services},
    }


def install() -> None:
    """Make the names importable. A program's own `app` module keeps all that it has."""
    for name, members in _modules().items():
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            vars(module).update(members, __path__=[])
            parent, _, child = name.rpartition(".")
            if parent:
                vars(sys.modules[parent]).setdefault(child, module)
