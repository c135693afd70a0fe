"""An env's panel, as the form in which the canvas offers a choice of episode."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, JsonValue

from agentcanvas_flows.errors import InputError

from . import client
from .playing import Playable


class FormField(BaseModel):
    name: str
    label: str
    kind: str
    value: JsonValue
    # Each value that a select offers, with its label.
    choices: list[tuple[JsonValue, str]]


class EpisodeForm(BaseModel):
    env: str
    fields: list[FormField]
    # The label of each button, by its action's name.
    actions: dict[str, str]
    instruction: str
    message: str


class FormChange(BaseModel):
    """A field's new value, or a button that was pressed."""

    env: str
    field: str = ""
    value: JsonValue = None
    action: str = ""


def open_form(graph: Playable) -> EpisodeForm:
    """Load the graph's nodesets, and return the form of its env."""
    env = client.post("/navigate/prepare", **graph.request)["env"]
    if env is None:
        raise InputError("This graph has no env, so it has no episodes to choose from.")
    return _form_of(env)


def change_form(change: FormChange) -> EpisodeForm:
    if change.action:
        reply = client.post(_route(change.env, "action", change.action))
        if reply.get("error"):
            raise InputError(str(reply["error"]))
    else:
        client.post(_route(change.env, "field", change.field), value=change.value)
    return _form_of(change.env)


def _form_of(env: str) -> EpisodeForm:
    state = client.get(_route(env, "state"))
    panel = next(each for each in client.get("/env-panels") if each["name"] == env)
    episode = state.get("current_episode")
    return EpisodeForm(
        env=env,
        fields=[_field(env, field, state.get(field["name"])) for field in panel["fields"]],
        # Playing, pausing and stopping are the canvas's own buttons.
        actions={
            action["name"]: action["label"]
            for action in panel["actions"]
            if not action["side_effect"].startswith("run_")
        },
        instruction=str(episode.get("instruction") or "") if isinstance(episode, dict) else "",
        message=str(state.get("message") or ""),
    )


def _field(env: str, declared: dict[str, Any], value: JsonValue) -> FormField:
    name, kind, options = declared["name"], declared["kind"], ()
    if kind == "select":
        try:
            options = client.get(_route(env, "options", name)) or declared["options"] or ()
        except InputError:  # As when a split's files are missing, which the state's message says.
            options = declared["options"] or ()
    choices = list(map(_value_and_label, options))
    return FormField(name=name, label=declared["label"], kind=kind, value=value, choices=choices)


def _value_and_label(option: Any) -> tuple[JsonValue, str]:
    if isinstance(option, dict):
        return option.get("value"), str(option.get("label", option.get("value")))
    return option, str(option)


def _route(*parts: str) -> str:
    return "/env-panels/" + "/".join(quote(part, safe="") for part in parts)
