"""Asking a VLM about an image, and choosing frames to show it."""

from __future__ import annotations

import base64
import io
import os
from typing import Any

from agentcanvas_flows.nodes import (
    AgentCanvasError,
    ConfigField,
    Context,
    InputError,
    NodeUIConfig,
    PortDef,
    get_llm_config,
    image_to_base64,
    vlm_complete,
)

from .tool import Tool, text_of

_PROMPT = "Describe this image concisely for a navigation agent."
_MAX_TOKENS = 768


def _read_picture(file: Any) -> Any:
    import numpy as np
    from PIL import Image

    with Image.open(file) as picture:
        return np.array(picture.convert("RGB"))


def _as_png(image: Any) -> str | None:
    """Base64 PNG of an array or of base64 text in any picture format; None if it is neither."""
    if isinstance(image, str):
        encoded = image.partition(",")[2] if image.startswith("data:") else image
        try:
            image = _read_picture(io.BytesIO(base64.b64decode(encoded)))
        except (OSError, ValueError):
            return None
    shape = tuple(getattr(image, "shape", ()))
    drawable = len(shape) in (2, 3) and all(shape) and shape[2:] in ((), (1,), (3,), (4,))
    return image_to_base64(image) if drawable else None


class ImageAnalyze(Tool):
    node_type = "basic_agent__image_analyze"
    display_name = "Vision: Analyze"
    description = "Asks the active profile's model about an image."
    input_ports = [PortDef("image", "IMAGE"), PortDef("prompt", "TEXT", optional=True)]
    output_ports = [PortDef("response", "TEXT")]
    ui_config = NodeUIConfig(
        color="violet",
        config_fields=[
            ConfigField("temperature", "slider", "Temperature", 0.3, 0.0, 1.0, 0.05),
            ConfigField("prompt", "textarea", "Prompt", _PROMPT),
        ],
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"response": await self._ask(inputs.get("image"), text_of(inputs.get("prompt")))}

    async def _ask(self, image: Any, prompt: str) -> str:
        # In an evaluation, asking for an absent profile fails the node whatever it answers.
        profile = get_llm_config()
        if profile is None:
            return self.stand_in("(no LLM profile active — cannot call VLM)", "absent_models")
        if image is None or (isinstance(image, str) and not image.strip()):
            return self.stand_in("(no image provided)", "unusable_images")
        png = _as_png(image)
        if png is None:
            return self.stand_in("(invalid image input)", "unusable_images")
        prompt = prompt.strip() or str(self.setting("prompt")).strip() or _PROMPT
        self._self_log("prompt", prompt)
        temperature = self.setting("temperature")
        try:
            reply = await vlm_complete(
                profile, prompt, [png], max_tokens=_MAX_TOKENS, temperature=temperature
            )
        except AgentCanvasError as error:
            raise AgentCanvasError(f"(VLM error: {error})") from None
        return reply.strip() or self.stand_in("(VLM returned no response)", "empty_replies")


class FrameSample(Tool):
    node_type = "basic_agent__frame_sample"
    display_name = "Vision: Sample Frames"
    description = "Picks at most k frames, and loads those that are given as paths."
    input_ports = [PortDef("frames", "LIST[IMAGE]")]
    output_ports = [PortDef("sampled", "LIST[IMAGE]")]
    ui_config = NodeUIConfig(
        color="violet",
        config_fields=[
            ConfigField("k", "number", "Frames", 8, min=1),
            ConfigField(
                "strategy", "select", "Pick", "uniform", options=["uniform", "first", "last"]
            ),
        ],
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        given = inputs.get("frames")
        frames = [frame for frame in (() if given is None else given) if frame is not None]
        return {"sampled": [_loaded(frame) for frame in self._pick(frames)]}

    def _pick(self, frames: list[Any]) -> list[Any]:
        k, strategy = self.setting("k"), self.setting("strategy")
        if strategy == "last":
            return frames[-k:]
        if strategy == "first" or k == 1 or len(frames) <= k:
            return frames[:k]
        return [frames[round(i * (len(frames) - 1) / (k - 1))] for i in range(k)]


def _loaded(frame: Any) -> Any:
    if not isinstance(frame, (str, os.PathLike)):
        return frame
    try:
        return _read_picture(frame)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not a picture"
        raise InputError(f"the frame {frame!s:.200} cannot be read: {cause}.") from None
