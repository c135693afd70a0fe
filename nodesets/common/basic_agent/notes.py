"""Scratch pads: an agent's notes by key, kept for one episode."""

from __future__ import annotations

import json
from typing import Any

from agentcanvas_flows.nodes import (
    ConfigField,
    ContainerDef,
    Context,
    NodeUIConfig,
    PortDef,
    StateDef,
)

from .tool import Tool, text_of


def _container_id(nodeset: str) -> str:
    return f"{nodeset}_pads"


def pads_container(nodeset: str) -> ContainerDef:
    # Emptied at the start, since a run that is cut off never signals its end.
    pads = StateDef(lifetime="custom", reset_on=["run_start", "episode_reset"])
    return ContainerDef(_container_id(nodeset), "Scratch pads", states={"pads": pads})


class _PadTool(Tool):
    ui_config = NodeUIConfig(
        color="amber", config_fields=[ConfigField("pad_id", "text", "Pad", "default")]
    )

    def notes(self, ctx: Context) -> dict[str, str]:
        return (self._container(ctx).read("pads") or {}).get(self._pad_id(), {})

    def keep(self, ctx: Context, notes: dict[str, str]) -> None:
        container = self._container(ctx)
        container.write("pads", {**(container.read("pads") or {}), self._pad_id(): notes})

    def _container(self, ctx: Context) -> Any:
        return ctx.containers[_container_id(self.node_type.partition("__")[0])]

    def _pad_id(self) -> str:
        return str(self.setting("pad_id")).strip() or "default"


class NoteWrite(_PadTool):
    node_type = "basic_agent__note_write"
    display_name = "Scratch Pad: Write"
    description = "Keeps a note under a key until the episode ends."
    input_ports = [PortDef("key", "TEXT"), PortDef("content", "TEXT")]
    output_ports = [PortDef("ok", "BOOL", "False for an empty key")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        key = text_of(inputs.get("key")).strip()
        if key:
            self.keep(ctx, {**self.notes(ctx), key: text_of(inputs.get("content"))})
        return {"ok": bool(key)}


class NoteRead(_PadTool):
    node_type = "basic_agent__note_read"
    display_name = "Scratch Pad: Read"
    description = "Gives the note under a key, or empty text."
    input_ports = [PortDef("key", "TEXT")]
    output_ports = [PortDef("content", "TEXT")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"content": self.notes(ctx).get(text_of(inputs.get("key")).strip(), "")}


class NoteList(_PadTool):
    node_type = "basic_agent__note_list"
    display_name = "Scratch Pad: List"
    description = "Gives a pad's keys as a JSON list, oldest first."
    input_ports = [PortDef("trigger", "ANY", optional=True)]
    output_ports = [PortDef("keys", "TEXT")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"keys": json.dumps(list(self.notes(ctx)), ensure_ascii=False)}
