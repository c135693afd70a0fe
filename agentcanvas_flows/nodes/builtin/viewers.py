"""Nodes that show what they receive. They encode nothing unless somebody is watching."""

from __future__ import annotations

import json
import logging
from functools import partial
from typing import Any

from ...errors import describe
from ...graph.display import serialize_for_display, to_plain
from ..base import BaseCanvasNode
from ..context import Context
from ..declarations import ConfigField, DisplayField, NodeUIConfig, PortDef, configured_ports

logger = logging.getLogger(__name__)


class Viewer(BaseCanvasNode):
    category = "viewer"

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if ctx._executor.watched:
            received = {port: value for port, value in inputs.items() if value is not None}
            if received:
                try:
                    render = partial(self._render, self.keep(received, ctx))
                except Exception as error:  # noqa: BLE001 - a run ends the same way, watched or not
                    render = partial(self._fault, describe(error))
                ctx._executor.publish_view(self.node_id, render)
        return {}

    def _render(self, kept: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.fields(kept)
        except Exception as error:  # noqa: BLE001 - as above
            return self._fault(describe(error))

    def _fault(self, cause: str) -> dict[str, Any]:
        logger.warning("Viewer '%s' cannot show its input: %s", self.node_id, cause)
        return {"error": cause}

    def keep(self, received: dict[str, Any], ctx: Context) -> dict[str, Any]:
        """What `fields` needs. This runs at every firing, so it must be cheap."""
        return received

    def fields(self, kept: dict[str, Any]) -> dict[str, Any]:
        """The `fields` of a viewer_data event. This may run later, on another thread."""
        return to_plain(kept)


class _ScrollingViewer(Viewer):
    def keep(self, received: dict[str, Any], ctx: Context) -> dict[str, Any]:
        # A history only grows, so its length stands for a copy of it.
        shown = ctx.shown = ctx.shown or []
        shown.extend(map(to_plain, received.values()))
        return {"shown": shown, "length": len(shown)}

    def fields(self, kept: dict[str, Any]) -> dict[str, Any]:
        return {self.input_ports[0].name: kept["shown"][: kept["length"]]}


def _displays(port: str, display_type: str, accumulate: bool = False) -> NodeUIConfig:
    shown = DisplayField(port, display_type, data_key=port, accumulate=accumulate)
    return NodeUIConfig(layout="viewer", display_fields=[shown])


class TextViewer(Viewer):
    node_type = "textViewer"
    description = "Shows the latest text."
    input_ports = [PortDef("text", "TEXT", optional=True)]
    ui_config = _displays("text", "text_viewer")


class TextScroll(_ScrollingViewer):
    node_type = "textScroll"
    description = "Shows all texts so far."
    input_ports = [PortDef("text", "TEXT", optional=True)]
    ui_config = _displays("text", "log_list", accumulate=True)


class ActionLog(_ScrollingViewer):
    node_type = "actionLog"
    description = "Shows all actions so far."
    input_ports = [PortDef("action", "ANY", optional=True)]
    ui_config = _displays("action", "log_list", accumulate=True)


class MetricsViewer(Viewer):
    node_type = "metrics"
    description = "Shows a dict of numbers. It has no part in scoring."
    input_ports = [PortDef("metrics", "ANY", optional=True)]
    ui_config = _displays("metrics", "metric_table")

    def fields(self, kept: dict[str, Any]) -> dict[str, Any]:
        try:
            return to_plain({"metrics": json.loads(kept["metrics"])})
        except (KeyError, TypeError, ValueError):
            return to_plain(kept)


class ImageViewer(Viewer):
    node_type = "imageViewer"
    description = "Shows images and depth in a grid."
    ui_config = NodeUIConfig(
        layout="imageGrid",
        config_fields=[
            ConfigField("rows", "number", "Rows", 1, min=1),
            ConfigField("cols", "number", "Columns", 1, min=1),
            ConfigField("ports", "port_list", "Inputs"),
        ],
    )

    @classmethod
    def _resolve_ports(cls, config: dict[str, Any]) -> tuple[list[PortDef], list[PortDef]]:
        return configured_ports(config, "IMAGE"), []

    def fields(self, kept: dict[str, Any]) -> dict[str, Any]:
        types = {port.name: port.wire_type for port in self._resolve_ports(self.config)[0]}
        return {
            port: serialize_for_display(types.get(port, "IMAGE"), value, "JPEG")
            for port, value in kept.items()
        }
