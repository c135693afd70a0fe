"""The backend for any architecture: whole forward passes, with nothing kept between them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image

from agentcanvas_flows.nodes import InputError

from ._candidates import Tokens
from ._scorer import Likelihoods, OpenQuestion, Reply, Request

# These take a square of any size, and spend fewer tokens on a smaller one.
_FREE_SIDE_TYPES = ("idefics3", "smolvlm")
_SPLITTING_SWITCHES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
# Of the output layer. A float32 copy of a large model's whole layer would take gigabytes.
_ROWS_AT_ONCE = 8192


class TorchModel:
    """Not thread-safe: its Scorer makes one call at a time."""

    def __init__(self, name: str, revision: str, network: Any, processor: Any) -> None:
        self.name = name
        self.revision = revision
        # The kind of device, not its number: which of two GPUs is free changes no score.
        self.device = network.device.type
        self.dtype = str(network.dtype).removeprefix("torch.")
        self.network = network
        if network.dtype != torch.float32:
            head = network.get_output_embeddings()
            if not isinstance(head, torch.nn.Linear):
                raise InputError(f"Model {name} has no linear output layer. Use dtype float32.")
            head.forward = partial(_in_float32, head)
        self.processor = processor
        self._tokenizer = processor.tokenizer
        self._parameters = inspect.signature(network.forward).parameters
        added = self._tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]
        for switch in _SPLITTING_SWITCHES:
            if hasattr(processor.image_processor, switch):
                setattr(processor.image_processor, switch, False)
        # InternVL's processor passes its own default for this, which wins over the attribute.
        tiles = hasattr(processor.image_processor, "crop_to_patches")
        self.untiled = {"crop_to_patches": False} if tiles else {}
        self._px_per_token = self._own_side_px = 0
        config = network.config
        if config.model_type in _FREE_SIDE_TYPES:
            self._px_per_token = config.vision_config.patch_size * config.scale_factor
            self._own_side_px = processor.image_processor.max_image_size["longest_edge"]

    def check_side(self, side_px: int | None) -> None:
        step = self._px_per_token
        if side_px and step and (side_px % step or side_px > self._own_side_px):
            raise InputError(
                f"config 'image_side' is {side_px}; {self.name} takes a multiple of {step}, "
                f"up to {self._own_side_px}."
            )

    def chat(self, prompt: str, image_count: int = 1) -> str:
        self._check_plain(prompt)
        images = [{"type": "image"} for _ in range(image_count)]
        turn = {"role": "user", "content": [*images, {"type": "text", "text": prompt}]}
        return self.processor.apply_chat_template(
            [turn], add_generation_prompt=True, tokenize=False
        )

    def tokens_after(self, context: str, texts: Sequence[str]) -> list[Tokens]:
        before = self._tokenize(context)
        found = []
        for text in texts:
            self._check_plain(text)
            joined = self._tokenize(context + text)
            # A text that fuses with the context's last token can follow it only as its own tokens.
            intact = joined[: len(before)] == before
            found.append(joined[len(before) :] if intact else self._tokenize(text))
            if text and not found[-1]:
                raise InputError(f"Model {self.name} has no tokens for {text!r}; reword it.")
        return found

    @torch.inference_mode()
    def likelihoods(self, requests: Sequence[Request], side_px: int | None) -> list[Likelihoods]:
        return [self._run_plainly(request, side_px) for request in requests]

    @torch.inference_mode()
    def generate(self, asked: OpenQuestion, side_px: int | None) -> Reply:
        inputs = self._process([asked.images], self.chat(asked.prompt, len(asked.images)), side_px)
        length = inputs["input_ids"].shape[1]
        self._check_length(length + asked.max_tokens)
        greedy = {"do_sample": False, "num_beams": 1, "max_new_tokens": asked.max_tokens}
        tokens = self.network.generate(**inputs, **greedy)[0, length:]
        text = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return Reply(text.strip(), length, len(tokens))

    def _run_plainly(self, request: Request, side_px: int | None) -> Likelihoods:
        inputs = self._process([[request.image]], request.context, side_px)
        length = inputs["input_ids"].shape[1]
        logits: dict[Tokens, torch.Tensor] = {}
        # Longest first: a pass also gives the logits after every start of its path.
        for path in sorted(paths_to(request.replies), key=len, reverse=True):
            if path in logits:
                continue
            self._check_length(length + len(path))
            rows = self._logits(_extended(inputs, path), len(path) + 1, use_cache=False)[0]
            logits.update({path[:count]: row for count, row in enumerate(rows)})
        return read_likelihoods(request.replies, logits, length)

    def _logits(self, inputs: Mapping[str, Any], last: int, **options: Any) -> torch.Tensor:
        if "logits_to_keep" in self._parameters:
            options["logits_to_keep"] = last
        return self.network(**inputs, **options).logits[:, -last:]

    def _process(self, rows: Sequence[Sequence[np.ndarray]], text: str, side_px: int | None) -> Any:
        """Return a batch that holds the text once with each row of images."""
        pictures = [[Image.fromarray(image) for image in row] for row in rows]
        if self._px_per_token:
            side_px = side_px or self._own_side_px
            # Set in place, since some versions of the processor ignore these as arguments.
            self.processor.image_processor.max_image_size = {"longest_edge": side_px}
            self.processor.image_seq_len = (side_px // self._px_per_token) ** 2
        elif side_px:
            for picture in chain.from_iterable(pictures):
                picture.thumbnail((side_px, side_px), Image.Resampling.LANCZOS)
        bos = self._tokenizer.bos_token
        inputs = self.processor(
            text=[text] * len(pictures),
            images=pictures,
            add_special_tokens=not (bos and text.startswith(bos)),
            return_tensors="pt",
            **self.untiled,
        )
        return inputs.to(device=self.network.device, dtype=self.network.dtype)

    def _tokenize(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False))

    def _check_plain(self, text: str) -> None:
        for token in self._control_tokens:
            if token in text:
                raise InputError(
                    f"The text {text[:80]!r} holds {token}, which {self.name} would read as a "
                    "control token. Remove it: the node applies the chat template itself."
                )

    def _check_length(self, tokens: int) -> None:
        most = getattr(self.network.config.get_text_config(), "max_position_embeddings", None)
        if most and tokens > most:
            raise InputError(
                f"The image, prompt and reply take {tokens} tokens; {self.name} reads at "
                f"most {most}. Shorten them."
            )


def _in_float32(head: torch.nn.Linear, hidden: torch.Tensor) -> torch.Tensor:
    """Return the output layer's logits. In bfloat16, those near 20 would lie 0.125 apart."""
    hidden = hidden.float()
    logits = torch.cat([hidden @ rows.float().T for rows in head.weight.split(_ROWS_AT_ONCE)], -1)
    return logits if head.bias is None else logits + head.bias.float()


def paths_to(replies: Sequence[Tokens]) -> list[Tokens]:
    """Every start of a reply after which a token is scored, the empty one first."""
    return sorted({reply[:count] for reply in replies for count in range(len(reply))})


def read_likelihoods(
    replies: Sequence[Tokens], logits: Mapping[Tokens, torch.Tensor], context_tokens: int
) -> Likelihoods:
    # In float64, because the likelihood of a longer reply is taken away from that of its start.
    totals = {path: row.double().logsumexp(-1).item() for path, row in logits.items()}
    by_reply = {
        reply: [
            logits[reply[:i]][token].item() - totals[reply[:i]] for i, token in enumerate(reply)
        ]
        for reply in replies
    }
    return Likelihoods(by_reply, context_tokens)


def _extended(inputs: Mapping[str, Any], path: Tokens) -> dict[str, Any]:
    """The inputs with `path` appended; masks and token types go on as for the last text token."""
    ids = inputs["input_ids"]
    extended = {**inputs, "input_ids": torch.cat([ids, ids.new_tensor([path])], dim=1)}
    for key, value in inputs.items():
        if key in ("attention_mask", "cross_attention_mask") or key.endswith("token_type_ids"):
            extended[key] = torch.cat([value, *[value[:, -1:]] * len(path)], dim=1)
    return extended
