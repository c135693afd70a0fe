"""Loads an image-text chat model, and refuses one that would give false scores."""

from __future__ import annotations

from functools import partial

from agentcanvas_flows.nodes import InputError

from .._pretrained import IncompleteError, ModelSpec, Source, check_vocabulary, check_weights, load
from ._scorer import Model


def load_model(spec: ModelSpec) -> Model:
    """`spec` has been resolved. Every failure is an InputError."""
    return load(spec, partial(_load, spec))


def _load(spec: ModelSpec, source: Source) -> Model:
    import transformers

    from ._prefix_model import PrefixModel, can_reuse_prefix
    from ._torch_model import TorchModel

    config = source.read(transformers.AutoConfig)
    known = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if not known or config.is_encoder_decoder:
        raise InputError(
            f"Model {spec.name} is of type '{config.model_type}', which is not an image-text chat "
            "model. Choose one that takes an image and a prompt, such as SmolVLM or LLaVA."
        )
    processor = source.read(transformers.AutoProcessor)
    if not (hasattr(processor, "image_processor") and processor.chat_template):
        raise IncompleteError(
            f"Model {spec.name} lacks an image processor or a chat template. Choose an "
            "instruction-tuned model, and save its processor beside its weights."
        )
    check_vocabulary(spec.name, processor.tokenizer)
    network, report = source.read(
        transformers.AutoModelForImageTextToText, dtype=spec.dtype, output_loading_info=True
    )
    check_weights(spec.name, report["missing_keys"])
    kind = PrefixModel if can_reuse_prefix(config) else TorchModel
    return kind(spec.name, source.revision, network.to(spec.device).eval(), processor)
