"""A nodeset that is loaded in this process, with its panel and its own containers."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, Callable

from ..errors import InputError, describe
from ..llm.call_record import current_call_record
from .base import BaseCanvasNode, BaseNodeSet
from .containers import StateContainer
from .env import Env
from .forks import ending_children
from .logged import LoggedError, listening_to_logs, note_users_module
from .panel import BaseEnvPanel, WatchedPanel

if TYPE_CHECKING:
    from pydantic import JsonValue

# What `get_env_panel` and `get_services` show to nodesets in this process.
LIVE: dict[str, LoadedNodeset] = {}
SERVER_URLS: dict[str, str] = {}


async def settled(value: Any) -> Any:
    """Return the result of a user's method, whether it was written with `async` or without."""
    return await value if inspect.isawaitable(value) else value


class LoadedNodeset:
    """The engine's handle on a nodeset. A hosted one stands behind the same methods."""

    def __init__(self, nodeset: BaseNodeSet) -> None:
        self.name = nodeset.name
        self.nodeset = nodeset
        self.tools: dict[str, BaseCanvasNode] = {}
        self.containers: dict[str, Any] = {}
        self.panel: Any = None
        # Whether it is an Env, which begins episodes without its panel.
        self.is_native_env = isinstance(nodeset, Env)
        # The errors that it logged while it loaded, and went on from.
        self.load_errors: list[LoggedError] = []
        # It may come from an installed package, whose errors are then not a library's.
        note_users_module(type(nodeset).__module__)

    @property
    def lost_port(self) -> int | None:
        """Where its host was, if it had one and that has gone."""
        return None

    async def open(self) -> None:
        try:
            await self._loading(self.nodeset.initialize)
            self.tools = {tool.node_type: tool for tool in self.nodeset.get_tools()}
            self.containers = self.new_containers()
            if self.nodeset.env_panel is not None:
                self.panel = self.nodeset.env_panel()
                self.panel._context = {"mode": "local", "server_url": None}
                self.panel._context["nodeset_name"] = self.name
                if getattr(self.panel, "nodeset", None) is None:
                    self.panel.nodeset = self.nodeset
        except Exception as error:
            raise InputError(f"Nodeset '{self.name}' cannot load: {describe(error)}") from error
        LIVE[self.name] = self

    def new_containers(self) -> dict[str, StateContainer]:
        return {
            spec.id: StateContainer(
                spec, {kind.state_type: kind for kind in self.nodeset.get_state_types()}
            )
            for spec in self.nodeset.get_containers()
        }

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, JsonValue]:
        if isinstance(self.nodeset, Env):
            self.nodeset._forget_episodes_budget()
            # Its episodes may depend on the graph.
            self.nodeset._listed = None
        try:
            return dict(await self._loading(self.nodeset.prepare, nodes) or {})
        except Exception as error:
            raise InputError(f"Nodeset '{self.name}' cannot load: {describe(error)}") from error

    def parts(self) -> list[Any]:
        """Return the objects in which the nodeset could keep something, its containers aside."""
        return [self.nodeset, self.panel, *self.tools.values()]

    async def _loading(self, method: Callable[..., Any], *arguments: Any) -> Any:
        with listening_to_logs() as logged, ending_children():
            result = await settled(method(*arguments))
        self.load_errors += [error for error in logged.errors if error not in self.load_errors]
        return result

    async def ask_env(self, method: str, *arguments: Any) -> Any:
        """Call one of the methods by which the framework drives an Env."""
        if method not in ("_count_episodes", "_begin_episode", "_score_episode"):
            raise InputError(f"an env has no method {method!r}")
        with ending_children():
            return getattr(self.nodeset, method)(*arguments)

    def announce_episode(self, key: str) -> None:
        """Tell a host which episode is the one to fail, should the host crash."""

    def signal(self, name: str) -> None:
        for container in self.containers.values():
            container._signal(name)

    def evict(self, key: str) -> None:
        for container in self.containers.values():
            container.evict(key)

    def snapshot(self, step: int) -> Any:
        return {name: container._snapshot() for name, container in self.containers.items()}

    def restore(self, snapshot: Any) -> None:
        for name, states in snapshot.items():
            self.containers[name]._restore(states)

    async def close(self) -> None:
        if LIVE.get(self.name) is self:
            del LIVE[self.name]
        with ending_children():
            await settled(self.nodeset.shutdown())


def get_env_panel(name: str) -> Any:
    """Return the panel of a nodeset that is loaded, or None."""
    return WatchedPanel(LIVE[name].panel) if name in LIVE and LIVE[name].panel else None


def get_env_panels() -> dict[str, BaseEnvPanel]:
    """Return the panel of each loaded env, by nodeset, whether the env runs here or in a host."""
    panels = {name: get_env_panel(name) for name, loaded in LIVE.items() if loaded.panel}
    # Only a host passes model calls on. It cannot see the lane's envs, so "none" would be untrue.
    if not panels and current_call_record().forward is not None:
        raise InputError(
            "a node in a host (a separate process) cannot see the env's current episode. Run its "
            "nodeset without --host, --attach or server_python."
        )
    return panels
