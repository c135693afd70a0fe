"""The adapter for AgentCanvas's envs, which describe themselves in dicts and have only a panel."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from ..errors import InputError, suggest
from ..graph.display import to_plain
from ..nodes.env import EnvDescription
from ..nodes.episode import TASK, DescribedEpisode, Episode, as_budget
from ..nodes.loaded import LoadedNodeset, settled
from ..nodes.scoring import Metric, declared_metrics
from ..nodes.seeding import derive_seed, seed_everything


def read_metadata(metadata: Mapping[str, Any], known: EnvDescription) -> EnvDescription:
    """Return `known` with all that a nodeset's `get_eval_metadata` states."""
    counts = metadata.get("episode_counts")
    usual_count = metadata.get("default_episode_count", known.default_episode_count)
    metrics = declared_metrics(metadata.get("metrics"), metadata.get("rates") or ())
    return replace(
        known,
        splits=[str(split) for split in metadata.get("splits") or known.splits],
        default_split=str(metadata.get("default_split") or known.default_split),
        episode_counts=counts if isinstance(counts, dict) else {},
        default_episode_count=as_budget(usual_count),
        step_budget=as_budget(metadata.get("step_budget")) or known.step_budget,
        metrics=declared_metrics([*known.metrics, *metrics]),
        revision=known.revision,
        conventions=known.conventions | dict(metadata.get("conventions") or {}),
    )


def metadata_faults(metadata: object) -> list[str]:
    """Return a sentence for each entry that is malformed, even if `read_metadata` lets it pass."""
    if not isinstance(metadata, dict):
        return ["It is not an env: get_eval_metadata() must give a dict with `splits`."]
    faults = []
    for key, kinds in (("splits", str), ("metrics", (str, Metric)), ("rates", str)):
        names = metadata.get(key) or []
        if not isinstance(names, list | tuple) or not all(isinstance(n, kinds) for n in names):
            faults.append(f"Its metadata's `{key}` must be a list of names, but is {names!r:.60}.")
    counts = metadata.get("episode_counts") or {}
    if not isinstance(counts, dict) or not all(type(n) is int for n in counts.values()):
        faults.append("Its metadata's `episode_counts` must give a whole number for each split.")
    return faults


def read_listing(rows: Sequence[Any] | None) -> Sequence[Episode] | None:
    """Return the episodes that `list_episodes` gave. One without an id goes by its index."""
    if not rows or isinstance(rows[0], Episode):
        return rows
    return [
        replace(DescribedEpisode.of(row), episode_id=str(row.get("episode_id", index)))
        for index, row in enumerate(rows)
    ]


class PanelAdapter:
    """Chooses an episode as a person would: it fills in the panel's form, and presses Play."""

    def __init__(self, env: LoadedNodeset, listeners: Iterable[LoadedNodeset]) -> None:
        self._name, self._panel = env.name, env.panel
        self._listeners = listeners

    async def count(self, selectors: dict[str, JsonValue]) -> int | None:
        """Check each selector against the panel's options, and return the number of episodes."""
        fields = {field.name: field for field in self._panel.fields}
        for name, value in selectors.items():
            if name in fields:
                await self._check_option(fields[name], value)
            elif name not in ("split", TASK):
                hint = suggest(name, fields.keys() - {"episode_index"})
                raise InputError(f"The env '{self._name}' has no selector '{name}'.{hint}")
            await self.set_field(name, value)
        state = await self.state()
        self._check_kept(selectors, state)
        count = to_plain(state.get("episode_count"))
        if isinstance(count, int):
            return count
        return len(await settled(self._panel.get_options("episode_index")) or ()) or None

    async def begin(
        self, selectors: dict[str, JsonValue], index: int, run_seed: int, seed_name: str
    ) -> DescribedEpisode:
        # The episode's id, and so its seed, is not known yet, but a panel may draw numbers too.
        seed_everything(derive_seed(run_seed, json.dumps([selectors, index])))
        for name, value in (*selectors.items(), ("episode_index", index)):
            await self.set_field(name, value)
        reply = await self.act("play", {})
        if not reply.get("ok"):
            cause = reply.get("error") or "it gave no reason"
            raise InputError(f"The env '{self._name}' refused episode {index}: {cause}")
        state = await self.state()
        if str(state.get("episode_index", index)) != str(index):
            chosen = state["episode_index"]
            raise InputError(f"The env '{self._name}' chose episode {chosen}, not {index}.")
        self._check_kept(selectors, state)
        episode = to_plain(state.get("current_episode") or {})
        budgets = (state.get("step_budget"), state.get("max_steps_default"))
        return DescribedEpisode(
            episode_id=_first(episode, "episode_id", "instr_id"),
            scene_id=_first(episode, "scene_id", "scan"),
            instruction=_first(episode, "instruction", "question"),
            content=episode,
            step_budget=next(filter(None, map(as_budget, budgets)), None),
        )

    async def state(self) -> dict[str, Any]:
        return dict(await settled(self._panel.on_load()) or {})

    async def set_field(self, name: str, value: Any) -> dict[str, Any]:
        return self._relay(await settled(self._panel.on_field_change(name, value)))

    async def act(self, name: str, params: dict[str, JsonValue]) -> dict[str, Any]:
        return self._relay(await settled(self._panel.on_action(name, params)))

    def _relay(self, reply: Any) -> dict[str, Any]:
        reply = reply if isinstance(reply, dict) else {}
        if reply.get("side_effect") == "signal" and reply.get("signal_name"):
            for nodeset in self._listeners:
                nodeset.signal(reply["signal_name"])
        return reply

    def _check_kept(self, selectors: dict[str, JsonValue], state: dict[str, Any]) -> None:
        """Refuse a panel that ended on another choice, which would have other episodes scored."""
        names = [field.name for field in self._panel.fields]
        for name in (field.name for field in self._panel.fields if field.kind == "select"):
            if name in selectors and name in state and str(state[name]) != str(selectors[name]):
                chose = (
                    f"The env '{self._name}' chose {name} '{state[name]}', not '{selectors[name]}'."
                )
                # Setting a field may reset those that follow it in the panel.
                later = list(selectors)[list(selectors).index(name) + 1 :]
                if set(later) & set(names[: names.index(name)]):
                    raise InputError(
                        f"{chose} Setting a field can reset those after it, so give the selectors "
                        f"in its panel's order: {', '.join(names)}."
                    )
                said = state.get("error") or state.get("message")
                told = f" It said: {said}" if said else ""
                raise InputError(
                    f"{chose} It may have fallen back because the data of '{selectors[name]}' is "
                    f"missing. Check where it looks for its files.{told}"
                )

    async def _check_option(self, field: Any, value: Any) -> None:
        if field.kind != "select":
            return
        options = await settled(self._panel.get_options(field.name)) or field.options or ()
        known = [str(o.get("value") if isinstance(o, dict) else o) for o in options]
        if known and str(value) not in known:
            hint = suggest(value, known)
            raise InputError(f"The env '{self._name}' has no {field.name} '{value}'.{hint}")


def _first(episode: dict[str, JsonValue], *keys: str) -> str:
    return next((str(episode[key]) for key in keys if episode.get(key) is not None), "")
