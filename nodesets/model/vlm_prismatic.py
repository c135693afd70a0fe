"""Scores candidate replies with a Prismatic VLM (Karamcheti et al. 2024)."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from typing import Any, Callable

import numpy as np

from agentcanvas_flows.nodes import (
    AgentCanvasError,
    BaseCanvasNode,
    BaseNodeSet,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

VARIABLE = "AGENTCANVAS_PRISMATIC_PYTHON"
_SWAP = "--swap vlm_prismatic=vlm_hf"
_ROWS_AT_ONCE = 4096


class Model:
    def __init__(self, name: str, device: str) -> None:
        try:
            from prismatic import load
        except ImportError as error:
            raise InputError(
                f"vlm_prismatic needs the package 'prismatic', which {sys.executable} cannot "
                f"import ({error}). Add {_SWAP} to use another model, or install "
                f"https://github.com/TRI-ML/prismatic-vlms and name its Python in {VARIABLE}."
            ) from error
        try:
            self._vlm = load(name)
            self.dtype = "float32"
            if device != "cpu":
                half = self._vlm.llm_backbone.half_precision_dtype
                self._vlm.to(device, dtype=half)
                self.dtype = str(half).rpartition(".")[2]
                head = self._vlm.llm_backbone.llm.get_output_embeddings()
                head.register_forward_hook(_last_logits_in_float32)
        except Exception as error:  # The package, the hub and torch raise all kinds.
            raise InputError(
                f"prismatic cannot load {name!r} on {device!r} ({type(error).__name__}: {error}). "
                f"Check the settings 'model' and 'device', or add {_SWAP}."
            ) from error
        self._busy = threading.Lock()

    def probabilities(self, image: np.ndarray, prompt: str, tokens: list[str]) -> np.ndarray:
        """Of each token as the first of the reply, normalised over these tokens."""
        from PIL import Image

        vlm = self._vlm
        if unknown := [token for token in tokens if token not in vlm.string2idx]:
            raise InputError(
                f"Input 'tokens' has {unknown!r:.200}; prismatic scores only "
                f"{', '.join(vlm.string2idx)}. For other replies, add {_SWAP}."
            )
        chat = vlm.get_prompt_builder()
        chat.add_turn(role="human", message=prompt)
        pixels = vlm.vision_backbone.image_transform(Image.fromarray(image))
        # A fused vision backbone takes one tensor for each of its towers.
        batch = (
            {k: v[None] for k, v in pixels.items()} if isinstance(pixels, dict) else pixels[None]
        )
        with self._busy:
            (probs,) = vlm.generate_batch(
                batch,
                [chat.get_prompt()],
                return_string_probabilities=tokens,
                do_sample=False,
                max_new_tokens=1,
            )
        if not (np.isfinite(probs).all() and sum(probs) > 0):
            raise AgentCanvasError(f"The model gave {tokens} the probabilities {probs}.")
        return np.array(probs, float)


def _last_logits_in_float32(head: Any, inputs: tuple[Any, ...], rounded: Any) -> Any:
    """Compute the next token's logits again, since half precision ties close options."""
    hidden, logits = inputs[0][:, -1:].float(), rounded.float()
    for start in range(0, len(head.weight), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        # Not a matrix product, which the package's autocast would round.
        logits[:, -1, rows] = (hidden * head.weight[rows].float()).sum(-1)
    if head.bias is not None:
        logits[:, -1] += head.bias.float()
    return logits


class ScoreTokensNode(NodeSettings, BaseCanvasNode):
    node_type = "vlm_prismatic__score_tokens"
    display_name = "Prismatic: score tokens"
    description = "How likely each token is as the start of the model's reply."
    category = "model"
    input_ports = [
        PortDef("image", "IMAGE", "RGB, uint8"),
        PortDef("prompt", "TEXT", "The user's turn"),
        PortDef("tokens", "ANY", "A list out of A to Z, Yes, No, True and False"),
    ]
    output_ports = [PortDef("probs", "ANY", "A probability for each token; they sum to 1")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("model", "text", "Model name or run folder", "prism-dinosiglip+7b"),
            ConfigField("device", "text", "Device", "cuda"),
            ConfigField("temperature", "number", "Temperature", 1.0, min=0.001),
        ]
    )

    def __init__(self, get_model: Callable[[dict[str, Any]], Model]) -> None:
        super().__init__()
        self._get_model = get_model

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        image, prompt, tokens = (inputs.get(name) for name in ("image", "prompt", "tokens"))
        if not isinstance(tokens, (list, tuple, np.ndarray)):
            raise InputError(f"Input 'tokens' is {tokens!r:.60}; send a list like ['Yes', 'No'].")
        if len(tokens) == 0:
            return {"probs": []}
        if not isinstance(prompt, str):
            raise InputError(f"Input 'prompt' is {type(prompt).__name__}; it must be text.")
        pixels = image if isinstance(image, np.ndarray) else np.empty(0)
        if pixels.dtype != np.uint8 or not pixels.size or pixels.shape[2:] not in ((3,), (4,)):
            raise InputError("Input 'image' must be a uint8 array, height x width x 3.")
        rgb, texts = pixels[..., :3], [str(token).strip() for token in tokens]
        # In a thread, so that timeouts and a host's other callers are served meanwhile.
        probs = await asyncio.get_running_loop().run_in_executor(
            None, lambda: self._get_model(self.config).probabilities(rgb, prompt, texts)
        )
        self._self_log("usage", {"model_calls": 1})
        tempered = (probs / probs.max()) ** (1 / self.setting("temperature"))
        shares = (tempered / tempered.sum()).tolist()
        reply = ", ".join(f"{text}: {share:.3g}" for text, share in zip(texts, shares))
        told = {"model": self.setting("model"), "prompt": prompt, "reply": reply}
        self._self_log("model_call", told)
        return {"probs": shares}


class VlmPrismaticNodeSet(BaseNodeSet):
    name = "vlm_prismatic"
    description = "A Prismatic VLM, as a scorer of one-token replies. Needs the prismatic package."
    parallelism = "shared"
    stateless = True
    default_per_step_budget_sec = 120.0

    def __init__(self) -> None:
        self._models: dict[tuple[str, str], Model] = {}
        self._loading = threading.Lock()

    @property
    def server_python(self) -> str | None:  # type: ignore[override]
        """The package pins releases of torch and transformers that ours exclude."""
        return os.environ.get(VARIABLE) or None

    def get_tools(self) -> list[BaseCanvasNode]:
        return [ScoreTokensNode(self._model)]

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        if os.environ.get("AGENTCANVAS_MODEL_CACHE", "").strip().lower() == "replay":
            raise InputError("vlm_prismatic keeps no calls to replay. Run without --cache replay.")
        for _, config in nodes:
            await asyncio.get_running_loop().run_in_executor(None, self._model, config)
        # The package does not tell which commit of the weights it loads.
        return {
            "models": [
                {
                    "id": name,
                    "revision": None,
                    "device": device.partition(":")[0],
                    "dtype": model.dtype,
                }
                for (name, device), model in sorted(self._models.items())
            ]
        }

    async def shutdown(self) -> None:
        self._models.clear()

    def _model(self, config: dict[str, Any]) -> Model:
        key = _text(config, "model"), _text(config, "device").lower()
        with self._loading:
            if key not in self._models:
                self._models[key] = Model(*key)
            return self._models[key]


def _text(config: dict[str, Any], name: str) -> str:
    return str(ScoreTokensNode.read_setting(config, name)).strip()
