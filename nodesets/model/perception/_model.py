"""What every perception model does: load, answer questions in batches, and cache the answers."""

from __future__ import annotations

import base64
import io
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import AgentCanvasError, InputError, ModelCache

from .._pretrained import ModelSpec, Source, check_weights

# Part of every cached answer's key. Raise it when a change moves an answer or its stored form.
METHOD = 1
# A CPU gains little from a batch, and without one its numbers are the same to the last bit.
_AT_ONCE = {"cpu": 1, "cuda": 8}


@dataclass(frozen=True)
class Question:
    """One image or text for a model, with all else that its answer depends on."""

    image: np.ndarray | None = None
    texts: tuple[str, ...] = ()
    boxes: tuple[tuple[float, ...], ...] = ()
    # For each object, its points as (x, y, 1 if on the object else 0).
    points: tuple[tuple[tuple[float, ...], ...], ...] = ()
    threshold: float | None = None
    # If set, a detection's label is the words of the prompt that score above it.
    text_threshold: float | None = None
    image_side: int | None = None

    @property
    def size(self) -> tuple[int, ...]:
        """The image's height and width."""
        return () if self.image is None else self.image.shape[:2]


@dataclass(frozen=True)
class Answer:
    # Boxes, masks, a depth map or a vector.
    values: np.ndarray
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, str))

    def to_text(self) -> str:
        file = io.BytesIO()
        np.savez_compressed(file, **vars(self))
        return base64.b64encode(file.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Answer:
        return cls(**np.load(io.BytesIO(base64.b64decode(text))))


class Model:
    """A loaded network with its processor. A subclass loads one kind, and runs a batch of it."""

    network: Any
    processor: Any

    def __init__(self, spec: ModelSpec, source: Source) -> None:
        import transformers

        self.name, self.revision = spec.name, source.revision
        self.config = source.read(transformers.AutoConfig)
        self._spec, self._source, self._lock = spec, source, threading.Lock()
        self._load()

    def _load(self) -> None:
        """Set `network` and `processor`, or refuse a model of another kind."""
        raise NotImplementedError

    def _answer(self, batch: Sequence[Question]) -> list[Answer]:
        """Answer questions that differ only in their images' pixels."""
        raise NotImplementedError

    @property
    def image_processor(self) -> Any:
        return getattr(self.processor, "image_processor", self.processor)

    def record(self) -> dict[str, Any]:
        """Return what a run records of the model."""
        return {
            "id": self.name,
            "revision": self.revision,
            "device": self.network.device.type,
            "dtype": str(self.network.dtype).removeprefix("torch."),
            # Where torchvision is installed, transformers takes one that resizes differently.
            "processor": type(self.image_processor).__name__,
        }

    def ask(self, questions: Sequence[Question], at_once: int | None) -> list[tuple[Answer, bool]]:
        """Return each question's answer, and whether it came from the cache."""
        import torch

        kept = ModelCache([type(self).__name__, self.record(), METHOD, version("transformers")])
        answers: dict[int, tuple[Answer, bool]] = {}
        # Only like questions share a pass, since padding changes what a model sees.
        alike: dict[tuple[Any, Question], list[int]] = {}
        for index, question in enumerate(questions):
            if (text := kept.get(vars(question))) is not None:
                answers[index] = Answer.from_text(text), True
            else:
                alike.setdefault((question.size, replace(question, image=None)), []).append(index)
        most = at_once or _AT_ONCE[self.network.device.type]
        for batch in (g[i : i + most] for g in alike.values() for i in range(0, len(g), most)):
            with self._lock, torch.inference_mode():
                fresh = self._answer([questions[index] for index in batch])
            for index, answer in zip(batch, fresh, strict=True):
                if not (np.isfinite(answer.values).all() and np.isfinite(answer.scores).all()):
                    raise self._not_finite()
                kept.put(vars(questions[index]), answer.to_text())
                answers[index] = answer, False
        return [answers[index] for index in range(len(questions))]

    def _load_network(self, kind: Any, unused: tuple[str, ...] = (), **further: Any) -> None:
        """Load the weights. Only those whose names begin as in `unused` may be absent."""
        network, report = self._source.read(
            kind, config=self.config, dtype=self._spec.dtype, output_loading_info=True, **further
        )
        check_weights(self.name, (k for k in report["missing_keys"] if not k.startswith(unused)))
        self.network = network.to(self._spec.device).eval()

    def _wrong_kind(self, wanted: str) -> InputError:
        return InputError(
            f"Model {self.name} is of type '{self.config.model_type}'. This node needs {wanted}."
        )

    def _not_finite(self) -> AgentCanvasError:
        return AgentCanvasError(
            f"Model {self.name} gave numbers that are not finite. Set 'dtype' to float32, or "
            "check its weights."
        )

    def _run(self, inputs: Mapping[str, Any], method: Any = None, **further: Any) -> Any:
        """Call the network, and return its outputs in float32 on the CPU."""
        import torch

        device, dtype = self.network.device, self.network.dtype
        given = {
            # Half precision would move a point by whole pixels.
            key: value.to(device, dtype if key == "pixel_values" else None)
            for key, value in inputs.items()
        }
        outputs = (method or self.network)(**given, **further)
        for key, value in list(outputs.items()):
            if torch.is_tensor(value):
                # A NaN passes no threshold, so it would read as "nothing is there".
                if value.isnan().any():
                    raise self._not_finite()
                outputs[key] = (value.float() if value.is_floating_point() else value).cpu()
        return outputs


def pictures_of(batch: Sequence[Question]) -> list[Any]:
    """Return the images as Pillow's, so that no processor has to guess where the channels are."""
    from PIL import Image

    return [Image.fromarray(question.image) for question in batch if question.image is not None]
