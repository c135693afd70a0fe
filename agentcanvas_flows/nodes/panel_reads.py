"""An env's panel as nodes get it. What they read of the episode through it is noted."""

from __future__ import annotations

import inspect
from typing import Any, Iterator

from ..llm.call_record import current_call_record

# None of these tells anything about the episode's content.
_HARMLESS = (
    *("name", "display_name", "fields", "actions", "_context"),
    *("on_action", "get_options"),
)


class _WatchedEpisode(dict):
    def __getitem__(self, key: Any) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        self._note(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[Any]:
        # Overriding this makes dict(episode) and {**episode} go through __getitem__.
        return super().__iter__()

    def items(self) -> Any:
        self._note(*self)
        return super().items()

    def values(self) -> Any:
        self._note(*self)
        return super().values()

    def copy(self) -> _WatchedEpisode:
        return _WatchedEpisode(super().items())

    def __repr__(self) -> str:
        self._note(*self)
        return super().__repr__()

    def _note(self, *keys: Any) -> None:
        current_call_record().note_panel_reads(str(key) for key in keys if key in self)


def _watched(state: Any) -> Any:
    if isinstance(state, dict) and isinstance(state.get("current_episode"), dict):
        return {**state, "current_episode": _WatchedEpisode(state["current_episode"])}
    return state


async def _watched_later(state: Any) -> Any:
    return _watched(await state)


class WatchedPanel:
    def __init__(self, panel: Any) -> None:
        object.__setattr__(self, "_watched_panel", panel)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._watched_panel)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._watched_panel, name)
        if name not in ("on_load", "on_field_change"):
            if name not in _HARMLESS and not name.startswith("__"):
                # Such as `nodeset`, which is the whole simulator.
                current_call_record().note_panel_reads([name])
            return member

        def give_state(*arguments: Any, **keywords: Any) -> Any:
            state = member(*arguments, **keywords)
            return _watched_later(state) if inspect.isawaitable(state) else _watched(state)

        return give_state

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._watched_panel, name, value)
