"""The fast backend: a frame is encoded once, and a question is one pass over its text."""

from __future__ import annotations

import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache

from ._candidates import Tokens
from ._scorer import Likelihoods, Request
from ._torch_model import TorchModel, paths_to, read_likelihoods

_MAX_FRAMES = 32
_MAX_CACHE_BYTES = 1 << 30

# The keys and values of each decoder layer, up to the end of the image.
_Prefix = list[tuple[torch.Tensor, torch.Tensor]]


class _Frame(NamedTuple):
    digest: bytes
    shape: tuple[int, ...]
    side_px: int | None
    opening: str


def can_reuse_prefix(config: Any) -> bool:
    """True where positions count tokens, attention is full and causal, and images are of one size.

    Elsewhere (multimodal rotary positions, sliding windows) reuse would be wrong without failing,
    so architectures are listed rather than guessed at.
    """
    text = config.get_text_config()
    window = getattr(text, "sliding_window", None)
    if window or text.model_type not in ("llama", "mistral", "qwen2"):
        return False
    if config.model_type == "llava":
        return config.vision_config.model_type in ("clip_vision_model", "siglip_vision_model")
    return config.model_type in ("idefics3", "smolvlm")


class PrefixModel(TorchModel):
    def __init__(self, name: str, revision: str, network: Any, processor: Any) -> None:
        super().__init__(name, revision, network, processor)
        self._recent: OrderedDict[_Frame, _Prefix] = OrderedDict()
        self._image_token = str(processor.image_token)
        # transformers renamed this argument during its fifth version.
        self._cache_argument = "cache" if "cache" in self._parameters else "past_key_values"

    @torch.inference_mode()
    def likelihoods(self, requests: Sequence[Request], side_px: int | None) -> list[Likelihoods]:
        frames = [self._frame(request, side_px) for request in requests]
        new: dict[str, dict[_Frame, np.ndarray]] = defaultdict(dict)
        for frame, request in zip(frames, requests, strict=True):
            if frame not in self._recent:
                new[frame.opening][frame] = request.image
        for opening, images in new.items():
            prefixes = self._encode(list(images.values()), opening, side_px)
            self._recent.update(zip(images, prefixes, strict=True))
        try:
            return [self._run(r, frame) for r, frame in zip(requests, frames, strict=True)]
        finally:
            self._forget_oldest()

    def _frame(self, request: Request, side_px: int | None) -> _Frame:
        opening = "".join(request.context.partition(self._image_token)[:2])
        digest = hashlib.sha256(request.image.tobytes()).digest()
        return _Frame(digest, request.image.shape, side_px or self._own_side_px or None, opening)

    def _encode(self, images: list[np.ndarray], opening: str, side_px: int | None) -> list[_Prefix]:
        cache = DynamicCache()
        inputs = self._process([[image] for image in images], opening, side_px)
        self._logits(inputs, 1, use_cache=True, **{self._cache_argument: cache})
        # Cloned, or one remembered frame would keep its whole batch in memory.
        return [
            [(x.keys[row, None].clone(), x.values[row, None].clone()) for x in cache.layers]
            for row in range(len(images))
        ]

    def _run(self, request: Request, frame: _Frame) -> Likelihoods:
        self._recent.move_to_end(frame)
        prefix = self._recent[frame]
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(prefix):
            cache.update(keys, values, layer)
        seen = prefix[0][0].shape[-2]
        text = self._tokenize(request.context)[len(self._tokenize(frame.opening)) :]
        paths = paths_to(request.replies)
        self._check_length(seen + len(text) + len(paths) - 1)
        inputs = _tree_inputs(seen, text, paths[1:], self.network.dtype)
        inputs = {key: value.to(self.network.device) for key, value in inputs.items()}
        rows = self._logits(inputs, len(paths), use_cache=True, **{self._cache_argument: cache})
        logits = dict(zip(paths, rows[0].cpu(), strict=True))
        return read_likelihoods(request.replies, logits, seen + len(text))

    def _forget_oldest(self) -> None:
        # The newest frame always stays: its other prompts are about to come.
        while len(self._recent) > _MAX_FRAMES or (
            len(self._recent) > 1 and self._cached_bytes() > _MAX_CACHE_BYTES
        ):
            self._recent.popitem(last=False)

    def _cached_bytes(self) -> int:
        return sum(k.nbytes + v.nbytes for prefix in self._recent.values() for k, v in prefix)


def _tree_inputs(
    seen: int, text: Tokens, paths: list[Tokens], dtype: torch.dtype
) -> dict[str, torch.Tensor]:
    """The text, then the last token of each path, placed and masked as if that path stood alone."""
    start = seen + len(text)
    visible = torch.ones(len(text) + len(paths), start + len(paths), dtype=torch.bool).tril(seen)
    visible[len(text) :, start:] = False
    index = {path: i for i, path in enumerate(paths)}
    for path, i in index.items():
        ancestors = [start + index[path[: count + 1]] for count in range(len(path))]
        visible[len(text) + i, ancestors] = True
    mask = torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)
    positions = [*range(seen, start), *(start + len(path) - 1 for path in paths)]
    return {
        "input_ids": torch.tensor([[*text, *(path[-1] for path in paths)]]),
        "position_ids": torch.tensor([positions]),
        "attention_mask": mask[None, None],
    }
