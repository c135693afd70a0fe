"""The node that ends an episode once the prediction set is settled."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._eqa import LETTERS
from .answering import PRED_PROBS, REL_PROBS
from .exchange import CONTAINER, YES_NO, reply
from .stopping import ALL_OPTIONS, is_settled, narrow
from .votes import BLACK_PRED, BLACK_REL


class StopWhenConfident(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa__stop_when_confident"
    display_name = "Stop when confident"
    description = "Ends the loop when at most one option is left, or when the budget is used up."
    category = "skill"
    input_ports = [PRED_PROBS, REL_PROBS, PortDef("truncated", "BOOL", "From the env's step")]
    output_ports = [PortDef("stop", "BOOL", "Wire it, alone, to iterOut's stop")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("threshold", "number", "Threshold, from agentcanvas calibrate", None, 0, 1)
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        threshold, truncated = self.setting("threshold"), inputs["truncated"]
        if truncated not in (True, False):
            raise InputError(f"input 'truncated' is {truncated!r:.120}; wire the env's flag.")
        if threshold is None:
            return {"stop": bool(truncated)}
        pred = reply(ctx, "pred", inputs, len(LETTERS)) or BLACK_PRED
        rel = reply(ctx, "rel", inputs, len(YES_NO)) or BLACK_REL
        before = ctx.containers[CONTAINER].read("prediction_set")
        options = narrow(before["options"] if before else ALL_OPTIONS, pred, rel, threshold)
        settled = is_settled(options)
        state = {"options": list(options), "stopped_early": settled and not truncated}
        ctx.containers[CONTAINER].write("prediction_set", state)
        self._self_log("prediction_set", [LETTERS[option] for option in options])
        return {"stop": settled or bool(truncated)}
