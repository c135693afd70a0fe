"""Checking that an env nodeset keeps the promises that an evaluation relies on."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..agents import EnvChoice
from ..engine.toolbox import Toolbox
from ..errors import InputError, describe, suggest
from ..graph.report import Report
from ..graph.wire_types import RETIRED_WIRE_TYPES, WIRE_TYPES, canonical_wire_type, item_type
from ..hosting.placement import Placement
from ..nodes.catalog import NodesetEntry
from ..nodes.declarations import ActionSpec
from ..nodes.env import action_spec_of
from ..nodes.episode import IDENTITY, Episode, described
from ..paths import using_data
from ..workspace import Workspace
from .env_trial import Trial, Visit, ports_of, verbs
from .envs import FoundEnv, ask, choose_split, source_of
from .panel_adapter import PanelAdapter, metadata_faults

_STEP_PORTS = {"reward": "ANY", "terminated": "BOOL", "truncated": "BOOL", "info": "ANY"}


async def check_env(
    choice: EnvChoice, workspace: Workspace, split: str | None, data: str | None
) -> Report:
    """Return a report of the env's faults. An unknown nodeset or split raises InputError."""
    name, catalog, config = choice.name, workspace.catalog, choice.reset_config()
    report, entry = Report(name), catalog.nodeset_named(choice.nodeset)
    # A gym: env is checked as an agent would play it, without rendering.
    nodes = [(f"{entry.name}__reset", config)] if config else [(t, {}) for t in entry.tools]
    with using_data(data), tempfile.TemporaryDirectory() as folder:
        env = await _read_declarations(entry, report)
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


async def _read_declarations(entry: NodesetEntry, report: Report) -> FoundEnv | None:
    try:
        faults = metadata_faults(await ask(entry, "get_eval_metadata") or {})
        env = None if faults else await FoundEnv.of(entry)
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
        ports = ports_of(tool)
        for port, declared in (*ports.inputs.items(), *ports.outputs.items()):
            kind = canonical_wire_type(declared or "ANY")
            kind = item_type(kind) or kind
            if kind in RETIRED_WIRE_TYPES:
                report.warn(f"Port '{port}' of {node_type} has the retired wire type {kind}.")
            elif kind not in WIRE_TYPES:
                hint = suggest(kind, WIRE_TYPES)
                report.error(f"Port '{port}' of {node_type} has no wire type '{kind}'.{hint}")
    for node_type in verbs(entry.tools, "step"):
        outputs = ports_of(entry.tools[node_type]).outputs
        lacking = [f"{p}: {kind}" for p, kind in _STEP_PORTS.items() if outputs.get(p) != kind]
        if lacking:
            report.warn(f"{node_type} lacks a step's usual outputs ({', '.join(lacking)}).")
    for verb in ("reset", "observe", "evaluate"):
        if not verbs(entry.tools, verb):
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

    async def _load(self) -> Trial:
        entry = self._env.entry
        self._loaded = await self._toolbox.load(entry)
        await self._loaded.prepare(self._nodes)
        return Trial(self._toolbox, entry.name, self._folder, self._report)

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

    async def _size(self, listing: Sequence[Episode] | None) -> int | None:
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

    def _check_identities(self, visits: dict[int, Visit], listing: Sequence[Episode]) -> None:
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

    async def _same(self, trial: Trial, index: int, earlier: Visit, when: str) -> bool:
        place = earlier.first_difference(await trial.visit(self._selectors, index))
        if place:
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
