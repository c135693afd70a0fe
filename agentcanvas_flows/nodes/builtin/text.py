"""Nodes that pick a value out of a model's reply, and keep a history for its next prompt."""

from __future__ import annotations

import json
import re
from typing import Any

from ..base import BaseCanvasNode
from ..context import Context
from ..declarations import ConfigField, NodeUIConfig, PortDef
from ..settings import NodeSettings
from .choices import Mention, last_line, mentions

_PATTERN_FLAGS = re.IGNORECASE | re.DOTALL
_HISTORY_TEMPLATE = "Step {step}: {entry}"


class TextParse(NodeSettings, BaseCanvasNode):
    node_type = "textParse"
    description = "Finds a choice, a pattern or a JSON field in text."
    category = "processing"
    input_ports = [PortDef("text", "TEXT")]
    output_ports = [PortDef("value", "TEXT"), PortDef("index", "ACTION"), PortDef("rest", "TEXT")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField(
                "mode", "select", "Mode", "choice", options=["choice", "regex", "json_field"]
            ),
            ConfigField("choices", "text", "Choices, with commas", ""),
            ConfigField(
                "scan",
                "select",
                "Scan",
                "last_line_first",
                options=["last_line_first", "full_text"],
            ),
            ConfigField("pattern", "text", "Pattern", ""),
            ConfigField("json_key", "text", "JSON path", ""),
            ConfigField("default", "text", "Value when nothing is found", ""),
        ]
    )

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        faults = super().check_config(config)
        if config.get("mode") == "regex":
            try:
                re.compile(str(config.get("pattern") or ""), _PATTERN_FLAGS)
            except re.error as error:
                faults.append(f"config 'pattern' is not a regular expression: {error}.")
        return faults

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        text = "" if inputs.get("text") is None else str(inputs["text"])
        mode = self.setting("mode")
        find = {"choice": self._choice, "regex": self._regex, "json_field": self._json_field}[mode]
        # Each gives the value and the rest of the text.
        found = find(text)
        value, rest = found or (str(self.setting("default")), text)
        if found is None:
            # The default is not the model's answer, so each use is counted in the run's totals.
            self._self_log("usage", {"unparsed_replies": 1})
            self._self_log("fallback", "It found nothing, and gave its default.")
        choices = self._choices() if mode == "choice" else []
        index = choices.index(value) if value in choices else -1
        return {"value": value, "index": index, "rest": rest}

    def _choices(self) -> list[str]:
        listed = self.setting("choices")
        choices = listed if isinstance(listed, list) else str(listed).split(",")
        return [str(choice).strip() for choice in choices if str(choice).strip()]

    def _choice(self, text: str) -> tuple[str, str] | None:
        choices = self._choices()
        anywhere = mentions(text, choices)
        last = last_line(text, choices) if self.setting("scan") == "last_line_first" else ""
        named = list(dict.fromkeys(one.choice for one in mentions(last, choices) or anywhere))
        if not named:
            return None
        if len(named) > 1:
            self._self_log("usage", {"ambiguous_replies": 1})
        first = next((one for one in anywhere if one.choice == named[0]), Mention("", 0, 0))
        return named[0], (text[: first.start] + text[first.end :]).strip()

    def _regex(self, text: str) -> tuple[str, str] | None:
        pattern = str(self.setting("pattern"))
        match = re.search(pattern, text, _PATTERN_FLAGS) if pattern else None
        if match is None:
            return None
        rest = (text[: match.start()] + text[match.end() :]).strip()
        return match.group(1 if match.groups() else 0) or "", rest

    def _json_field(self, text: str) -> tuple[str, str] | None:
        field = None
        for candidate in (text, text[max(text.find("{"), 0) : text.rfind("}") + 1]):
            try:
                field = json.loads(candidate)
                break
            except (ValueError, RecursionError):
                continue
        for key in filter(None, str(self.setting("json_key")).split(".")):
            field = field.get(key) if isinstance(field, dict) else None
        return None if field is None else (str(field), text)


class HistoryLog(NodeSettings, BaseCanvasNode):
    node_type = "historyLog"
    description = "Keeps one entry a step, and gives the newest as text."
    category = "processing"
    input_ports = [PortDef("entry", "TEXT", optional=True)]
    output_ports = [PortDef("history", "TEXT")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("max_entries", "number", "Entries shown", 20, min=1),
            ConfigField("template", "text", "Line", _HISTORY_TEMPLATE),
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        entries = ctx.entries = ctx.entries or []
        entry = "" if inputs.get("entry") is None else str(inputs["entry"]).strip()
        if entry:
            entries.append((ctx.step, entry))
        shown = entries[-self.setting("max_entries") :]
        lines = [self._line(step, text) for step, text in shown]
        if len(entries) > len(shown):
            lines.insert(0, f"(...{len(entries) - len(shown)} earlier steps omitted)")
        return {"history": "\n".join(lines) or "(no history yet)"}

    def _line(self, step: int, entry: str) -> str:
        try:
            return str(self.setting("template") or _HISTORY_TEMPLATE).format(step=step, entry=entry)
        except (LookupError, ValueError, AttributeError, TypeError):
            return _HISTORY_TEMPLATE.format(step=step, entry=entry)
