"""Chat models that run in this process, through transformers."""

from __future__ import annotations

import asyncio
import hashlib
import os
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import ModelCallError
from ..graph.display import base64_to_image
from .chat import ChatReply, ChatRequest, ends_inside_reasoning
from .profiles import LLMConfig

_DEFAULT_MAX_TOKENS = 256
_SETTINGS = {"max_tokens", "temperature", "stop"}
_one_at_a_time = threading.Lock()


def load(config: LLMConfig) -> _LocalModel:
    return _load(config.model, config.options.get("revision"), config.options.get("device"))


async def call(config: LLMConfig, request: ChatRequest) -> ChatReply:
    def work() -> ChatReply:
        import torch

        # Its own seed, so that a reply does not depend on which earlier ones came from the cache.
        with _one_at_a_time, torch.random.fork_rng():
            torch.manual_seed(request.seed or 0)
            return load(config).reply(_with_params(config, request))

    return await asyncio.to_thread(work)


def _with_params(config: LLMConfig, request: ChatRequest) -> ChatRequest:
    if unknown := sorted(config.params.keys() - _SETTINGS):
        raise ModelCallError(f"a local model takes no '{unknown[0]}'. Remove it from the profile.")
    omitted: dict[str, Any] = dict.fromkeys(_SETTINGS.intersection(config.omitted))
    return replace(request, **config.params | omitted)


@cache
def _load(name: str, revision: str | None, device: str | None) -> _LocalModel:
    # Idle threads would otherwise spin, and starve the other lanes.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import torch

    # Building a model draws numbers, which only a lane's first episode would then lack.
    with torch.random.fork_rng(devices=[]):
        return _LocalModel(
            name, revision, device or ("cuda" if torch.cuda.is_available() else "cpu")
        )


class _LocalModel:
    def __init__(self, name: str, revision: str | None, device: str) -> None:
        import transformers as hf

        hf.logging.disable_progress_bar()
        settings = hf.AutoConfig.from_pretrained(name, revision=revision)
        self._sees = hasattr(settings, "vision_config")
        reader = hf.AutoProcessor if self._sees else hf.AutoTokenizer
        # Such as Flan-T5, which reads plain text, and writes its reply apart from the prompt.
        self._is_text_to_text = settings.is_encoder_decoder and not self._sees
        writer = hf.AutoModelForSeq2SeqLM if self._is_text_to_text else hf.AutoModelForCausalLM
        model = hf.AutoModelForImageTextToText if self._sees else writer
        dtype = "float32" if device == "cpu" else "auto"
        self._reader = reader.from_pretrained(name, revision=revision)
        self._tokenizer = getattr(self._reader, "tokenizer", self._reader)
        # Split into tiles, one frame costs a small model thirteen times as much.
        images: Any = getattr(self._reader, "image_processor", None)
        if hasattr(images, "do_image_splitting"):
            images.do_image_splitting = False
        # InternVL's processor passes its own default for this, which wins over an attribute.
        self._untiled = {"crop_to_patches": False} if hasattr(images, "crop_to_patches") else {}
        self._model = model.from_pretrained(name, revision=revision, dtype=dtype).to(device).eval()
        self._context = getattr(settings.get_text_config(), "max_position_embeddings", None)
        self.served_as = f"{name}@{_version(name, revision)}"
        self.runs_on = {
            "device": self._model.device.type,
            "dtype": str(self._model.dtype).removeprefix("torch."),
        }
        self.identity = f"{self.served_as} {self._model.dtype} {device} {hf.__version__}"
        self.identity += " untiled" if self._untiled else ""

    def reply(self, request: ChatRequest) -> ChatReply:
        if request.response_format:
            raise ModelCallError("local models do not support response_format. Leave it out.")
        if request.tools:
            raise ModelCallError(
                "local models cannot call tools. Serve the model, with vLLM or llama.cpp for "
                'example, and use the provider "vllm" or "custom".'
            )
        inputs = self._inputs(request).to(self._model.device)
        length, room = inputs["input_ids"].shape[1], request.max_tokens or _DEFAULT_MAX_TOKENS
        if self._context and length + room > self._context:
            raise ModelCallError(
                f"the prompt ({length} tokens) and the reply (up to {room}) exceed its context of "
                f"{self._context}. Shorten the prompt, or lower max_tokens."
            )
        options: dict[str, Any] = {"max_new_tokens": room, "do_sample": bool(request.temperature)}
        options |= {"temperature": float(request.temperature)} if request.temperature else {}
        options |= (
            {"stop_strings": request.stop, "tokenizer": self._tokenizer} if request.stop else {}
        )
        start = 1 if self._is_text_to_text else length
        samples = [self._model.generate(**inputs, **options)[0, start:] for _ in range(request.n)]
        texts = self._tokenizer.batch_decode(samples, skip_special_tokens=True)
        for stop in request.stop or ():
            texts = [text.partition(stop)[0] for text in texts]
        if ends_inside_reasoning(self._tokenizer.decode(inputs["input_ids"][0, -8:])):
            texts = [f"<think>{text}" for text in texts]
        usage = {"prompt_tokens": length, "completion_tokens": sum(map(len, samples))}
        cut = [position for position, sample in enumerate(samples) if len(sample) == room]
        return ChatReply([text.strip() for text in texts], self.served_as, usage, cut)

    def _inputs(self, request: ChatRequest) -> Any:
        turns = [{**turn, "content": self._content(turn["content"])} for turn in request.messages]
        if self._is_text_to_text:
            return self._reader("\n\n".join(turn["content"] for turn in turns), return_tensors="pt")
        return self._reader.apply_chat_template(
            turns,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **({"processor_kwargs": self._untiled} if self._untiled else {}),
        )

    def _content(self, content: Any) -> Any:
        parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if self._sees:
            return [p if p["type"] == "text" else _image(p["image_url"]["url"]) for p in parts]
        if any(part["type"] != "text" for part in parts):
            raise ModelCallError("it was sent an image, but reads only text")
        return "\n".join(part["text"] for part in parts)


def _version(name: str, revision: str | None) -> str:
    """Return the hub's commit, or for a folder a hash that changes when a file is rewritten."""
    if Path(name).is_dir():
        files = sorted((f.name, f.stat().st_size, f.stat().st_mtime) for f in Path(name).iterdir())
        return hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    from huggingface_hub import hf_hub_download

    kept = hf_hub_download(name, "config.json", revision=revision, local_files_only=True)
    return Path(kept).parent.name


def _image(url: str) -> dict[str, Any]:
    """Return a data address as an image part. Given any other, transformers would fetch it."""
    from PIL import Image

    pixels = base64_to_image(url.partition("base64,")[2])
    return {"type": "image", "image": Image.fromarray(pixels)}
