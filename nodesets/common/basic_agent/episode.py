"""What an agent knows of its episode: the instruction, the step and its past actions."""

from __future__ import annotations

import inspect
from typing import Any

from agentcanvas_flows.nodes import (
    ConfigField,
    Context,
    InputError,
    NodeUIConfig,
    PortDef,
    get_env_panels,
    suggest,
)

from .tool import Tool, one_line, text_of

# Each action's name in the history, and its other spellings.
_ACTIONS = {
    "STOP": ("0",),
    "FORWARD": ("1", "MOVE_FORWARD"),
    "LEFT": ("2", "TURN_LEFT"),
    "RIGHT": ("3", "TURN_RIGHT"),
}
_RESPONSE_CHARACTERS = 120


class GetInstruction(Tool):
    node_type = "basic_agent__get_instruction"
    display_name = "Episode: Get Instruction"
    description = "The instruction of the episode that the env is playing."
    input_ports = [PortDef("trigger", "ANY", optional=True)]
    output_ports = [PortDef("instruction", "TEXT")]
    ui_config = NodeUIConfig(
        color="rose",
        config_fields=[ConfigField("env", "text", "Env", "", placeholder="the loaded one")],
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        panels = get_env_panels()
        if not panels:
            return {"instruction": self.stand_in("(Habitat not loaded)", "missing_instructions")}
        name = self._choose(list(panels))
        state: Any = panels[name].on_load()
        state = await state if inspect.isawaitable(state) else state
        episode = (state or {}).get("current_episode") or {}
        instruction = text_of(episode.get("instruction") or episode.get("question"))
        if not instruction:
            raise InputError(f"the panel of '{name}' shows no episode with an instruction.")
        return {"instruction": instruction}

    def _choose(self, loaded: list[str]) -> str:
        name = str(self.setting("env"))
        if not name and len(loaded) > 1:
            raise InputError(f"set config 'env' to one of the loaded envs: {', '.join(loaded)}.")
        if name and name not in loaded:
            raise InputError(
                f"config 'env' is '{name}', which is not loaded.{suggest(name, loaded)}"
            )
        return name or loaded[0]


class GetStepCount(Tool):
    node_type = "basic_agent__get_step_count"
    display_name = "Episode: Get Step Count"
    description = "The number of finished steps, as text."
    input_ports = [PortDef("trigger", "ANY", optional=True)]
    output_ports = [PortDef("count", "TEXT")]
    ui_config = NodeUIConfig(color="rose")

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"count": str(ctx.step)}


class GetHistory(Tool):
    node_type = "basic_agent__get_history"
    display_name = "Episode: Get History"
    description = "Records each action with the reply behind it, and gives the newest as text."
    input_ports = [
        PortDef("action", "ACTION", optional=True),
        PortDef("response", "TEXT", optional=True),
    ]
    output_ports = [PortDef("history", "TEXT")]
    ui_config = NodeUIConfig(
        color="rose",
        config_fields=[ConfigField("max_history", "slider", "Steps shown", 50, 5, 200, 1)],
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        # Both ports are optional, so a reply may arrive in a firing before that of its action.
        if inputs.get("response") is not None:
            ctx.reply = (ctx.step, one_line(str(inputs["response"])))
        lines = ctx.lines or []
        if inputs.get("action") is not None:
            reply = ctx.reply[1] if ctx.reply and ctx.reply[0] == ctx.step else ""
            lines = [*lines, _line(ctx.step, inputs["action"], reply)]
            ctx.lines, ctx.reply = lines[-self.setting("max_history") :], None
        return {"history": "\n".join(ctx.lines or ()) or "(no actions yet)"}


def _line(step: int, action: Any, reply: str) -> str:
    given = str(action).strip().upper()
    name = next((name for name, also in _ACTIONS.items() if given in (name, *also)), "UNKNOWN")
    if len(reply) > _RESPONSE_CHARACTERS:
        reply = reply[:_RESPONSE_CHARACTERS] + "..."
    return f"Step {step}: {name}" + (f" — {reply}" if reply else "")
