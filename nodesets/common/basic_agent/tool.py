"""What the nodes of basic_agent share."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode, NodeSettings


class Tool(NodeSettings, BaseCanvasNode):
    category = "tool"

    def stand_in(self, text: str, counted_as: str) -> str:
        """A text in place of a result. It reaches a prompt, so it is warned of and counted."""
        self._self_log("usage", {counted_as: 1})
        self._self_log("fallback", f"It answered {text}")
        return text


def text_of(value: Any) -> str:
    return "" if value is None else str(value)


def one_line(text: str) -> str:
    return " ".join(text.split())
