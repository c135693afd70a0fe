"""Checking that an env nodeset keeps the promises that an evaluation relies on."""

from __future__ import annotations

import dataclasses
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..agents import EnvChoice
from ..engine.toolbox import Toolbox
from ..errors import InputError, describe, suggest
from ..graph.ports import Ports, declared_ports
from ..graph.report import Report
from ..graph.wire_types import (
    RETIRED_WIRE_TYPES,
    WIRE_TYPES,
    canonical_wire_type,
    item_type,
    value_fault,
)
from ..hosting.placement import Placement
from ..nodes.catalog import NodesetEntry
from ..nodes.context import NodeContext, fresh_copy
from ..nodes.declarations import ActionSpec
from ..nodes.env import action_spec_of
from ..nodes.episode import IDENTITY, described
from ..nodes.episode import Episode as ListedEpisode
from ..nodes.loaded import SERVER_URLS, get_env_panel
from ..nodes.seeding import seed_everything
from ..nodes.verbs import TRIGGER, verb_of
from ..paths import using_data
from ..runs.results import Episode
from ..workspace import Workspace
from .beginning import BegunEpisode, EpisodeOrder, begin_episode, end_episode
from .envs import FoundEnv, ask, choose_split, source_of
from .panel_adapter import PanelAdapter, metadata_faults

_STEP_PORTS = {"reward": "ANY", "terminated": "BOOL", "truncated": "BOOL", "info": "ANY"}
_STEPS = 3
# By convention action 0 stops and action 1 moves; "A" answers a question.
_MADE_UP = {"DISCRETE_ACTION": 1, "TEXT": "A"}


async def check_env(
    choice: EnvChoice, workspace: Workspace, split: str | None, data: str | None
) -> Report:
    """Return a report of the env's faults. An unknown nodeset or split raises InputError."""
    name, catalog, config = choice.name, workspace.catalog, choice.reset_config()
    report, entry = Report(name), catalog.nodeset_named(choice.nodeset)
    # A gym: env is checked as an agent would play it, without rendering.
    nodes = [(f"{entry.name}__reset", config)] if config else [(t, {}) for t in entry.tools]
    with using_data(data), tempfile.TemporaryDirectory() as folder:
        env = await _read_declarations(entry, report, {"nodes": nodes} if config else {})
        if env is None:
            return report
        split = choose_split(split, None, env)
        report.name = f"{name} ({split})"
        toolbox = Toolbox(catalog, Placement(workspace.roots, Path(folder) / "host"))
        try:
            _check_ports(env.entry, report)
            await _EpisodeCheck(env, split, toolbox, Path(folder), report).run(nodes)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a user's env; reported
            report.error(f"The check could not go on: {describe(error)}")
        finally:
            await toolbox.close()
    # Every visit meets the same faults.
    report.findings = list(dict.fromkeys(report.findings))
    return report


async def actions_of(choice: EnvChoice, workspace: Workspace) -> ActionSpec | None:
    """Return what the env says of its actions. A gym: env is made, since only then it knows."""
    entry = workspace.catalog.nodeset_named(choice.nodeset)
    if not choice.is_gym:
        return action_spec_of(entry.instance)
    toolbox = Toolbox(workspace.catalog)
    try:
        env = await toolbox.load(entry)
        await env.prepare([(f"{entry.name}__reset", choice.reset_config())])
        return action_spec_of(env.nodeset)
    finally:
        await toolbox.close()


async def _read_declarations(
    entry: NodesetEntry, report: Report, offered: dict[str, Any]
) -> FoundEnv | None:
    try:
        faults = metadata_faults(await ask(entry, "get_eval_metadata") or {})
        env = None if faults else await FoundEnv.of(entry, **offered)
    except InputError as error:
        faults, env = [str(error)], None
    if env is None:
        for fault in faults or metadata_faults(None):
            report.error(fault)
        return None
    if not entry.is_env:
        report.error("It has no `env_panel`, so no episode can be chosen.")
    splits, default = env.declared.splits, env.declared.default_split
    if not splits:
        report.warn("Its metadata has no `splits`, so a misspelt split cannot be refused.")
    elif default and default not in splits:
        report.error(f"Its default_split '{default}' is not one of its splits.")
    return env if report.ok else None


def _check_ports(entry: NodesetEntry, report: Report) -> None:
    for node_type, tool in entry.tools.items():
        ports = _ports_of(tool)
        for port, declared in (*ports.inputs.items(), *ports.outputs.items()):
            kind = canonical_wire_type(declared or "ANY")
            kind = item_type(kind) or kind
            if kind in RETIRED_WIRE_TYPES:
                report.warn(f"Port '{port}' of {node_type} has the retired wire type {kind}.")
            elif kind not in WIRE_TYPES:
                hint = suggest(kind, WIRE_TYPES)
                report.error(f"Port '{port}' of {node_type} has no wire type '{kind}'.{hint}")
    for node_type in _verbs(entry.tools, "step"):
        outputs = _ports_of(entry.tools[node_type]).outputs
        lacking = [f"{p}: {kind}" for p, kind in _STEP_PORTS.items() if outputs.get(p) != kind]
        if lacking:
            report.warn(f"{node_type} lacks a step's usual outputs ({', '.join(lacking)}).")
    for verb in ("reset", "observe", "evaluate"):
        if not _verbs(entry.tools, verb):
            report.warn(f"It has no node {entry.name}__{verb}, so that part was not checked.")


class _EpisodeCheck:
    """Plays the first, second and last episode of a split, in several orders."""

    def __init__(self, env: FoundEnv, split: str, toolbox: Toolbox, folder: Path, report: Report):
        self._env, self._split = env, split
        self._selectors: dict[str, JsonValue] = {"split": split}
        self._toolbox, self._folder, self._report = toolbox, folder, report

    async def run(self, nodes: list[tuple[str, dict[str, Any]]]) -> None:
        """Check the env, once it is prepared for `nodes`."""
        self._nodes = nodes
        trial = await self._load()
        if not self._check_declarations():
            return
        listing = await self._env.listing(self._selectors)
        size = await self._size(listing)
        if size == 0:
            raise InputError(f"There are no episodes for split '{self._split}'.")
        indices = sorted({0, min(1, size - 1), size - 1}) if size else [0, 1]
        if listing is not None:
            await self._env.check_episodes(self._split, indices)
        visits = {0: await trial.visit(self._selectors, 0)}
        repeats = await self._same(trial, 0, visits[0], "when it is played twice in a row")
        for index in indices[1:]:
            visits[index] = await trial.visit(self._selectors, index)
        self._check_identities(visits, listing or ())
        if repeats:
            repeats = await self._same(trial, 0, visits[0], "after other episodes")
        for index in (-1, size) if size else (-1,):
            await self._check_refusal(index)
        if repeats:
            await self._toolbox.unload(self._env.entry.name)
            last = indices[-1]
            await self._same(await self._load(), last, visits[last], "when it is played first")

    async def _load(self) -> _Trial:
        entry = self._env.entry
        self._loaded = await self._toolbox.load(entry)
        await self._loaded.prepare(self._nodes)
        return _Trial(self._toolbox, entry.name, self._folder, self._report)

    def _check_declarations(self) -> bool:
        panel, report = self._loaded.panel, self._report
        fields = {field.name for field in panel.fields}
        if "play" not in {action.name for action in panel.actions}:
            report.error("Its panel declares no action 'play', which commits an episode.")
        if "split" not in fields and len(self._env.declared.splits) > 1:
            report.error("It has several splits, but its panel has no field 'split'.")
        if "episode_index" not in fields:
            report.error("Its panel has no field 'episode_index', so no episode can be chosen.")
        return "episode_index" in fields

    async def _size(self, listing: Sequence[ListedEpisode] | None) -> int | None:
        sources = {
            "list_episodes": None if listing is None else len(listing),
            "episode_counts": self._env.declared.episode_counts.get(self._split),
            "the panel": await source_of(self._loaded, ()).count(self._selectors),
        }
        sizes = {source: size for source, size in sources.items() if size is not None}
        if len(set(sizes.values())) > 1:
            said = ", ".join(f"{source} says {size}" for source, size in sizes.items())
            self._report.error(f"The number of episodes in '{self._split}' is unclear: {said}.")
        if not sizes:
            self._report.warn("It does not say how many episodes it has; give `episode_counts`.")
        return min(sizes.values(), default=None)

    def _check_identities(
        self, visits: dict[int, _Visit], listing: Sequence[ListedEpisode]
    ) -> None:
        report, first = self._report, visits[0]
        if not all(visit.begun.content for visit in visits.values()):
            report.error("Its panel's on_load() gives no `current_episode`.")
            return
        for index, visit in visits.items():
            if not visit.begun.episode.episode_id:
                report.warn("Its `current_episode` has no `episode_id`.")
            for key in IDENTITY if listing else ():
                listed, chosen = (
                    described(listing[index]).get(key),
                    getattr(visit.begun.episode, key),
                )
                if listed not in (None, "") and chosen and str(listed) != chosen:
                    report.error(
                        f"Episode {index} has the {key} '{listed}' in list_episodes, "
                        f"but '{chosen}' in the panel."
                    )
        others = [visit for index, visit in visits.items() if index]
        if any(visit.begun.content == first.begun.content for visit in others):
            report.error("Changing episode_index does not change the panel's `current_episode`.")
        elif others and first.results and all(v.results == first.results for v in others):
            played = ", ".join(map(str, visits))
            report.error(f"Episodes {played} give the same results: 'play' must load the episode.")

    async def _same(self, trial: _Trial, index: int, earlier: _Visit, when: str) -> bool:
        place = earlier.first_difference(await trial.visit(self._selectors, index))
        if place and getattr(self._loaded.nodeset, "nondeterministic", False):
            self._report.warn(
                f"It is declared nondeterministic, and episode {index} differs {when}, at {place}."
            )
        elif place:
            self._report.error(
                f"With the same seed, episode {index} differs {when}, at {place}. Keep no state "
                "past an episode, and seed any generator of your own with the seed that begin() "
                "gets, or with ctx.episode_seed."
            )
        return place is None

    async def _check_refusal(self, index: int) -> None:
        panel = PanelAdapter(self._loaded, [self._loaded])
        try:
            for name, value in (*self._selectors.items(), ("episode_index", index)):
                await panel.set_field(name, value)
            accepted = (await panel.act("play", {})).get("ok")
        except Exception:
            # Raising is a refusal too; taking the host down is not.
            if self._loaded.lost_port is not None:
                raise
            return
        if accepted:
            self._report.error(
                f"Its panel plays episode {index}, which is out of range for '{self._split}'; "
                'answer {"ok": False, "error": ...}.'
            )


@dataclasses.dataclass
class _Visit:
    """A short scripted visit to an episode, recorded so that two can be compared."""

    begun: BegunEpisode
    # What each port gave, by "port 'x' of node_type, after N steps", in order.
    results: dict[str, str]

    def first_difference(self, other: _Visit) -> str | None:
        mine, theirs = self.begun, other.begun
        if (mine.content, mine.step_budget) != (theirs.content, theirs.step_budget):
            return "its content or step_budget"
        places = {**self.results, **other.results}
        return next((p for p in places if self.results.get(p) != other.results.get(p)), None)


def _verbs(tools: Mapping[str, Any], verb: str) -> list[str]:
    return [node_type for node_type in tools if verb_of(node_type) == verb]


def _ports_of(tool: Any) -> Ports:
    return declared_ports(*tool._resolve_ports(dict(tool.default_config or {})))


class _Trial:
    """Fires an env's verbs as a graph would, and reports faulty results. It is `ctx._executor`."""

    get_server_url = staticmethod(SERVER_URLS.get)
    get_env_panel = staticmethod(get_env_panel)

    def __init__(self, toolbox: Toolbox, env: str, folder: Path, report: Report) -> None:
        self._toolbox, self._env = toolbox, toolbox.nodesets[env]
        self._tools = toolbox.catalog.nodesets[env].tools
        self._folder, self._report = folder, report
        self._contexts: dict[str, NodeContext] = {}
        self._results: dict[str, str] = {}
        self._seed = self._step = 0
        # Gymnasium's, if the env's reset gave one. Actions are then drawn from it.
        self._action_space: Any = None

    async def visit(self, selectors: dict[str, JsonValue], index: int) -> _Visit:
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
        return _Visit(begun, self._results)

    async def _walk(self) -> None:
        steps = _verbs(self._tools, "step")
        kind = "DISCRETE_ACTION" if self._action_space is None else "ANY"
        discrete = [t for t in steps if _needs(_ports_of(self._tools[t])) == {kind}]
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
        for node_type in _verbs(self._tools, verb):
            await self._fire(node_type)

    async def _fire(self, node_type: str) -> Mapping[str, Any] | None:
        tool = self._tools[node_type]
        ports = _ports_of(tool)
        drawn = "ANY" in _needs(ports) and self._action_space is not None
        values = {**_MADE_UP, **({"ANY": self._action_space.sample()} if drawn else {})}
        if unknown := _needs(ports) - values.keys():
            self._report.warn(f"{node_type} was not checked: it needs a {min(unknown)} input.")
            return None
        made_up = {port: values[kind] for port, kind in _required(ports)}
        trigger = {TRIGGER: "go"} if TRIGGER in ports.required else {}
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

    def _failed(self, node_type: str, made_up: dict[str, object], cause: str) -> Any:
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
    for port in sorted(ports.required - {TRIGGER}):
        yield port, canonical_wire_type(ports.inputs[port] or "ANY")


def _needs(ports: Ports) -> set[str]:
    return {kind for _, kind in _required(ports)}


def _digest(value: Any) -> str:
    """Return a hash of the value as it is now: the next frame may overwrite the same array."""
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
