"""The env panel: the form that chooses an episode, and what nodes may read through it."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, ClassVar, Iterator

from ..llm.call_record import current_call_record

# None of these tells anything about the episode's content.
_HARMLESS = (
    *("name", "display_name", "fields", "actions", "_context"),
    *("on_action", "get_options"),
)


@dataclass
class EnvPanelField:
    """A control of kind select, number, text or slider."""

    name: str
    kind: str
    label: str
    options: list[Any] | None = None
    min: float | None = None
    max: float | None = None
    step: float | None = None
    placeholder: str | None = None


@dataclass
class EnvPanelAction:
    """A button. Evaluations press the one named "play" to commit the chosen episode."""

    name: str
    label: str
    side_effect: str = "none"
    enabled_when: str = "always"


class BaseEnvPanel:
    """An env's form. It is built without arguments beside the simulator, and given `nodeset`."""

    name: ClassVar[str] = ""
    display_name: ClassVar[str] = ""
    fields: ClassVar[list[EnvPanelField]] = []
    actions: ClassVar[list[EnvPanelAction]] = []

    nodeset: Any = None
    _context: dict[str, str | None] = {}

    async def on_load(self) -> dict[str, Any]:
        """Return the panel's state, with `current_episode` and, if it varies, `step_budget`."""
        raise NotImplementedError(f"{type(self).__name__} does not define on_load()")

    async def on_field_change(self, name: str, value: Any) -> dict[str, Any]:
        """Take a field's new value, and return the state."""
        return await self.on_load()

    async def on_action(self, name: str, params: dict[str, Any]) -> dict[str, Any]:
        """Carry out an action, and return {ok, side_effect, error?}."""
        return {"ok": False, "side_effect": "none", "error": f"no action named {name!r}"}

    async def get_options(self, field: str) -> list[dict[str, Any]]:
        """Return the choices of a select field, as [{value, label}]."""
        return []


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
    """A panel as nodes get it. What they read of the episode through it is noted."""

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
