"""A short scripted visit to an episode, recorded so that two visits can be compared."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..engine.toolbox import Toolbox
from ..errors import describe
from ..graph.ports import Ports, declared_ports
from ..graph.report import Report
from ..graph.wire_types import canonical_wire_type, value_fault
from ..nodes.context import NodeContext, fresh_copy
from ..nodes.loaded import SERVER_URLS, get_env_panel
from ..nodes.seeding import seed_everything
from ..runs.results import Episode
from .beginning import BegunEpisode, EpisodeOrder, begin_episode, end_episode

_STEPS = 3
# By convention action 0 stops and action 1 moves; "A" answers a question.
_MADE_UP = {"DISCRETE_ACTION": 1, "TEXT": "A"}


@dataclass
class Visit:
    begun: BegunEpisode
    # What each port gave, by "port 'x' of node_type, after N steps", in order.
    results: dict[str, str]

    def first_difference(self, other: Visit) -> str | None:
        if (self.begun.content, self.begun.step_budget) != (
            other.begun.content,
            other.begun.step_budget,
        ):
            return "its content or step_budget"
        places = {**self.results, **other.results}
        return next((p for p in places if self.results.get(p) != other.results.get(p)), None)


def verbs(tools: Mapping[str, Any], verb: str) -> list[str]:
    """The node types named `<nodeset>__<verb>` or `<nodeset>__<verb>_*`."""
    return [t for t in tools if f"{t.partition('__')[2]}_".startswith(f"{verb}_")]


def ports_of(tool: Any) -> Ports:
    return declared_ports(*tool._resolve_ports(dict(tool.default_config or {})))


class Trial:
    """Fires an env's verbs as a graph would, and reports faulty results. It is `ctx._executor`."""

    get_server_url = staticmethod(SERVER_URLS.get)
    get_env_panel = staticmethod(get_env_panel)

    def __init__(self, toolbox: Toolbox, env: str, folder: Path, report: Report) -> None:
        self._toolbox, self._env = toolbox, toolbox.nodesets[env]
        self._tools, self._folder, self._report = (
            toolbox.catalog.nodesets[env].tools,
            folder,
            report,
        )
        self._contexts: dict[str, NodeContext] = {}
        self._results: dict[str, str] = {}
        self._seed = self._step = 0
        # Gymnasium's, if the env's reset gave one. Actions are then drawn from it.
        self._action_space: Any = None

    async def visit(self, selectors: dict[str, Any], index: int) -> Visit:
        episode = Episode(key="", episode_index=index, selectors=selectors)
        order = EpisodeOrder(env=self._env.name, episode=episode)
        begun = await begin_episode(self._toolbox, order, None)
        for error in (*self._toolbox.load_errors(set(self._tools)), *begun.errors):
            self._report.warn(error.text)
        self._contexts, self._results, self._step, self._seed = {}, {}, 0, begun.seed
        seed_everything(self._seed)
        self._env.signal("run_start")
        self._action_space = None
        await self._fire_all("reset")
        await self._walk()
        await self._fire_all("evaluate")
        self._env.signal("run_end")
        end_episode(self._toolbox, begun)
        return Visit(begun, self._results)

    async def _walk(self) -> None:
        steps = verbs(self._tools, "step")
        kind = "DISCRETE_ACTION" if self._action_space is None else "ANY"
        discrete = [t for t in steps if _needs(ports_of(self._tools[t])) == {kind}]
        if not discrete:
            self._report.warn(
                "No step node takes just a DISCRETE_ACTION, so the env was checked without moving."
            )
        await self._fire_all("observe")
        while discrete and self._step < _STEPS:
            self._env.signal("step_start")
            result = await self._fire(discrete[0])
            self._env.signal("step_end")
            self._step += 1
            if result is None or result.get("terminated") or result.get("truncated"):
                return
            await self._fire_all("observe")

    async def _fire_all(self, verb: str) -> None:
        for node_type in verbs(self._tools, verb):
            await self._fire(node_type)

    async def _fire(self, node_type: str) -> Mapping[str, Any] | None:
        tool = self._tools[node_type]
        ports = ports_of(tool)
        drawn = "ANY" in _needs(ports) and self._action_space is not None
        values = {**_MADE_UP, **({"ANY": self._action_space.sample()} if drawn else {})}
        if unknown := _needs(ports) - values.keys():
            self._report.warn(f"{node_type} was not checked: it needs a {min(unknown)} input.")
            return None
        made_up = {port: values[kind] for port, kind in _required(ports)}
        trigger = {"trigger": "go"} if "trigger" in ports.required else {}
        fresh = NodeContext(self, dict(self._env.containers), self._seed, self._folder)
        ctx = self._contexts.setdefault(node_type, fresh)
        ctx.step = self._step
        node = fresh_copy(self._env.tools[node_type], node_type, dict(tool.default_config or {}))
        try:
            result = await node.forward(made_up | trigger, ctx)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a user's node; reported
            return self._failed(node_type, made_up, describe(error))
        result = {} if result is None else result
        if not isinstance(result, Mapping):
            self._report.error(f"{node_type} returned {type(result).__name__}, not a dict.")
            return None
        if "error" in result and "error" not in ports.outputs:
            return self._failed(node_type, made_up, str(result["error"]))
        if hasattr(result.get("action_space"), "sample"):
            self._action_space = result["action_space"]
        for port, value in result.items():
            self._check_value(node_type, ports, port, value)
            place = f"port '{port}' of {node_type}, after {self._step} steps"
            self._results[place] = _digest(value)
        for port in sorted(ports.outputs.keys() - result.keys()):
            self._report.warn(f"{node_type} gave nothing on its port '{port}'.")
        return result

    def _failed(self, node_type: str, made_up: dict[str, Any], cause: str) -> Any:
        if made_up and self._env.lost_port is None:
            self._report.warn(f"{node_type} was not checked: given {made_up}, it failed: {cause}")
        else:
            self._report.error(f"{node_type} failed: {cause}")

    def _check_value(self, node_type: str, ports: Ports, port: str, value: Any) -> None:
        if port not in ports.outputs:
            self._report.error(f"{node_type} returned '{port}', which is not in its output_ports.")
        elif fault := value_fault(ports.outputs[port], value):
            self._report.error(f"Port '{port}' of {node_type}: {fault}.")


def _required(ports: Ports) -> Iterator[tuple[str, str]]:
    for port in sorted(ports.required - {"trigger"}):
        yield port, canonical_wire_type(ports.inputs[port] or "ANY")


def _needs(ports: Ports) -> set[str]:
    return {kind for _, kind in _required(ports)}


def _digest(value: Any) -> str:
    """Taken at once, since a simulator may write its next frame into the same array."""
    return hashlib.sha256(repr(_comparable(value)).encode()).hexdigest()


def _comparable(value: Any) -> Any:
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Mapping):
        return sorted((repr(key), _digest(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_digest, value))
    if dataclasses.is_dataclass(value):
        return [_comparable(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(value, "tobytes") and getattr(value, "dtype", None) != "object":
        return getattr(value, "shape", None), hashlib.sha256(value.tobytes()).hexdigest()
    # Any other object, such as a simulator's handle, has no content that can be compared.
    return _comparable(value.tolist()) if hasattr(value, "tolist") else type(value).__name__
