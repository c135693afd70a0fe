"""The nodes: ports, settings, input checks and logging around a Scorer."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import (
    OUTPUTS_KEY,
    SAMPLES_KEY,
    BaseCanvasNode,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from .._pretrained import ModelSpec, model_fields, read_image, read_spec
from ._recall import generate_or_recall, score_or_recall
from ._scorer import AUTO, OpenQuestion, Question, Reply, Score, Scorer

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TINY_SHARE = 0.01
MAX_CANDIDATES = 256
MAX_IMAGES = 64
_IMAGE_SIDE = ConfigField("image_side", "number", "Image side (px)", min=16, max=4096, step=1)


class ModelNode(NodeSettings, BaseCanvasNode):
    """Nodes with the same model settings share one loaded model."""

    category = "model"

    def __init__(self, get_scorer: Callable[[ModelSpec], Scorer]) -> None:
        super().__init__()
        self._get_scorer = get_scorer

    @classmethod
    def model_spec(cls, config: dict[str, Any]) -> ModelSpec:
        return read_spec(cls, config)

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        faults = super().check_config(config)
        try:
            cls.model_spec(config)
        except InputError as error:
            if str(error) not in faults:
                faults.append(str(error))
        return faults


class ScoreTokensNode(ModelNode):
    node_type = "vlm_hf__score_tokens"
    display_name = "VLM: score tokens"
    description = "How likely each candidate is as the start of the model's reply."
    batched = True
    batch_dim = "image"
    input_ports = [
        PortDef("image", "IMAGE", "RGB, uint8"),
        PortDef("prompt", "TEXT", "The user's turn"),
        PortDef("tokens", "ANY", "Candidate replies, a list of texts"),
    ]
    output_ports = [PortDef("probs", "ANY", "A probability for each candidate; they sum to 1")]
    ui_config = NodeUIConfig(
        config_fields=[
            *model_fields(DEFAULT_MODEL),
            ConfigField("temperature", "number", "Temperature", 1.0, min=0.001),
            _IMAGE_SIDE,
            ConfigField("reply_prefix", "text", "Start of the reply", AUTO),
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if SAMPLES_KEY in inputs:
            return {OUTPUTS_KEY: await self._answer(inputs[SAMPLES_KEY], ctx)}
        [outputs] = await self._answer([inputs], ctx)
        for entry in outputs.pop("_log"):
            self._self_log(entry["key"], entry["value"])
        return outputs

    async def _answer(self, samples: list[dict[str, Any]], ctx: Context) -> list[dict[str, Any]]:
        questions = {i: q for i, sample in enumerate(samples) if (q := self._question(sample))}
        outputs: list[dict[str, Any]] = [{"probs": [], "_log": []} for _ in samples]
        if not questions:
            return outputs
        # In a thread, so that timeouts and a host's other callers are served meanwhile.
        scores = await asyncio.to_thread(self._score, list(questions.values()))
        for index, (score, was_kept) in zip(questions, scores, strict=True):
            self._warn_if_tiny(score, ctx)
            spent = {"model_calls": 1, "prompt_tokens": score.prompt_tokens}
            asked, probs = questions[index], score.probs(self.setting("temperature"))
            reply = ", ".join(f"{t}: {p:.3g}" for t, p in zip(asked.candidates, probs, strict=True))
            log = {
                "model_call": {
                    "model": self.setting("model"),
                    "prompt": asked.prompt,
                    "reply": reply,
                },
                "candidate_share": score.share,
                "reply_prefix": score.reply_prefix,
                "usage": {"cache_hits": 1} if was_kept else spent,
            }
            outputs[index] = {
                "probs": probs,
                "_log": [{"key": key, "value": value} for key, value in log.items()],
            }
        return outputs

    def _score(self, questions: list[Question]) -> list[tuple[Score, bool]]:
        spec = self.model_spec(self.config)
        return score_or_recall(self._get_scorer(spec), spec, questions, self.setting("image_side"))

    def _question(self, inputs: dict[str, Any]) -> Question | None:
        candidates = _read_candidates(inputs.get("tokens"))
        if not candidates:
            return None
        prompt, image = _read_prompt(inputs), read_image(inputs.get("image"))
        return Question(image, prompt, candidates, str(self.setting("reply_prefix")))

    def _warn_if_tiny(self, score: Score, ctx: Context) -> None:
        if score.share >= TINY_SHARE or ctx.warned:
            return
        ctx.warned = True
        # Always the same words, so that a run's summary counts the episodes in one line.
        logger.warning(
            "%s: at some steps the candidates hold under %g%% of the model's probability, so those "
            "scores may be noise; see candidate_share in the log. If that is usual, reword the "
            "prompt, set 'reply_prefix' or use a larger model.",
            self.node_id or self.node_type,
            100 * TINY_SHARE,
        )


class GenerateNode(ModelNode):
    node_type = "vlm_hf__generate"
    display_name = "VLM: generate"
    description = "The model's reply to a prompt about one or more images, decoded greedily."
    input_ports = [
        PortDef("images", "ANY", "An RGB uint8 image, or a list of them"),
        PortDef("prompt", "TEXT", "The user's turn"),
    ]
    output_ports = [PortDef("text", "TEXT", "The reply")]
    ui_config = NodeUIConfig(
        config_fields=[
            *model_fields(DEFAULT_MODEL),
            ConfigField("max_tokens", "number", "Longest reply (tokens)", 64, min=1, max=8192),
            _IMAGE_SIDE,
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        images = _read_images(inputs.get("images"))
        asked = OpenQuestion(images, _read_prompt(inputs), self.setting("max_tokens"))
        reply, was_kept = await asyncio.to_thread(self._generate, asked)
        call = {"model": self.setting("model"), "prompt": asked.prompt, "reply": reply.text}
        spent = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
        self._self_log("model_call", call)
        self._self_log("usage", {"cache_hits": 1} if was_kept else {"model_calls": 1, **spent})
        return {"text": reply.text}

    def _generate(self, asked: OpenQuestion) -> tuple[Reply, bool]:
        spec = self.model_spec(self.config)
        return generate_or_recall(self._get_scorer(spec), spec, asked, self.setting("image_side"))


def _read_prompt(inputs: dict[str, Any]) -> str:
    prompt = inputs.get("prompt")
    if not isinstance(prompt, str):
        raise InputError(f"Input 'prompt' is {type(prompt).__name__}; it must be text.")
    return prompt


def _read_images(given: Any) -> tuple[np.ndarray, ...]:
    images = given if isinstance(given, list | tuple) or np.ndim(given) == 4 else [given]
    if not 1 <= len(images) <= MAX_IMAGES:
        raise InputError(f"Input 'images' has {len(images)} images; give 1 to {MAX_IMAGES}.")
    return tuple(read_image(image, "images") for image in images)


def _read_candidates(tokens: Any) -> tuple[str, ...]:
    if isinstance(tokens, np.ndarray):
        tokens = tokens.tolist()
    if not isinstance(tokens, list | tuple):
        raise InputError(
            f"Input 'tokens' is {type(tokens).__name__}; it must be a list such as ['Yes', 'No']."
        )
    if len(tokens) > MAX_CANDIDATES:
        raise InputError(f"Input 'tokens' has {len(tokens)} items; the most is {MAX_CANDIDATES}.")
    for index, token in enumerate(tokens):
        if not isinstance(token, str | Real) or not str(token).strip():
            raise InputError(f"Input 'tokens' has {token!r} at {index}; each must be some text.")
    return tuple(str(token).strip() for token in tokens)
