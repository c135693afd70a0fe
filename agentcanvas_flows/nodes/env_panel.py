"""The panel that every Env has, with which a person chooses an episode."""

from __future__ import annotations

from itertools import islice
from typing import Any, Sequence

from ..errors import InputError, suggest
from .env_contract import EnvContract
from .episode import described
from .panel import BaseEnvPanel, EnvPanelAction, EnvPanelField

_DATASET = EnvPanelField("dataset", "select", "Dataset")
_SPLIT = EnvPanelField("split", "select", "Split")
_INDEX = EnvPanelField("episode_index", "select", "Episode")
_ANY_INDEX = EnvPanelField("episode_index", "number", "Episode", min=0, step=1)


class EnvPanel(BaseEnvPanel):
    actions = [EnvPanelAction("play", "Play", side_effect="run_start")]
    nodeset: EnvContract

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.nodeset.name

    @property
    def fields(self) -> list[EnvPanelField]:  # type: ignore[override]
        index = _ANY_INDEX if self.nodeset.default_episode_count else _INDEX
        return [_DATASET, _SPLIT, index] if self.nodeset.datasets else [_SPLIT, index]

    async def on_load(self) -> dict[str, Any]:
        env = self.nodeset
        try:
            count, episode = len(env._chosen_split()), described(env._chosen_episode())
        except InputError as error:
            # The panel must open without data, so that other data can be chosen.
            return {**self._values(), "available": False, "message": str(error)}
        state = {"available": True, "episode_count": count, "current_episode": episode}
        # Before `begin`, the instance's budget is that of another episode.
        if budget := (env if env._begun else type(env)).step_budget:
            state["step_budget"] = budget
        return {**self._values(), **state}

    async def on_field_change(self, name: str, value: Any) -> dict[str, Any]:
        env, choice = self.nodeset, self.nodeset._chosen()
        if name not in (known := self._values()):
            raise InputError(f"{self.name} has no selector {name!r}.{suggest(name, known)}")
        if name == _DATASET.name:
            env.dataset_named(str(value))
            env._choose(env._default_choice(str(value)))
        elif name == _SPLIT.name:
            if env.splits and value not in env.splits:
                raise InputError(f"{self.name} has no split {value!r}.{suggest(value, env.splits)}")
            env._choose(choice._replace(split=str(value), episode_index=0))
        elif str(value).strip().isdecimal():
            env._choose(choice._replace(episode_index=int(value)))
        else:
            raise InputError(f"episode_index is {value!r}; use a whole number from 0 on.")
        # Not the whole state, which would read a split that is only passed through.
        return self._values()

    async def on_action(self, name: str, params: dict[str, Any]) -> dict[str, Any]:
        if name != "play":
            return await super().on_action(name, params)
        try:
            self.nodeset._begin_chosen(0)
        except InputError as error:
            return {"ok": False, "side_effect": "none", "error": str(error)}
        return {"ok": True, "side_effect": "run_start"}

    async def get_options(self, field: str) -> list[dict[str, Any]]:
        env = self.nodeset
        if field == _INDEX.name:
            episodes = islice(env._chosen_split(), env.default_episode_count)
            texts = (str(e.instruction or e.episode_id)[:80] for e in episodes)
            return [{"value": i, "label": f"{i}: {text}"} for i, text in enumerate(texts)]
        names: Sequence[str] = env.datasets if field == _DATASET.name else ()
        if field == _SPLIT.name:
            names = env.splits_of(env.dataset_named(env._chosen().dataset) if env.datasets else "")
        return [{"value": name, "label": name} for name in names]

    def _values(self) -> dict[str, Any]:
        choice = self.nodeset._chosen()
        return {field.name: getattr(choice, field.name) for field in self.fields}
