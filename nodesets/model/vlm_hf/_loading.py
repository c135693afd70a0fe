"""Finds a model by name or folder, loads it, and refuses one that would give false scores."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import InputError, MissingExtraError, missing_package

from ._scorer import AUTO, Model


@dataclass(frozen=True)
class ModelSpec:
    name: str
    revision: str | None = None
    device: str = AUTO
    dtype: str = AUTO

    def resolved(self) -> ModelSpec:
        """With defaults spelt out, so that two ways to ask for one model load it once."""
        # Read as torch loads. Threads that spin while they wait starve each other when a simulator
        # wants the same cores.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        try:
            import torch
        except ImportError as error:
            raise MissingExtraError("vlm_hf", "vlm") from error
        gpus = torch.cuda.device_count() if self.device != "cpu" else 0
        device = {AUTO: "cuda:0" if gpus else "cpu", "cuda": "cuda:0"}.get(self.device, self.device)
        if device != "cpu" and int(device.partition(":")[2]) >= gpus:
            raise InputError(
                f"config 'device' is {self.device!r}, but torch {torch.__version__} finds {gpus} "
                "CUDA devices. Use cpu or auto, or install a CUDA build of torch."
            )
        dtype = "float32" if (self.dtype, device) == (AUTO, "cpu") else self.dtype
        revision = None if self.revision == "main" else self.revision
        return replace(self, revision=revision, device=device, dtype=dtype)


def load_model(spec: ModelSpec) -> Model:
    """`spec` has been resolved. Every failure is an InputError."""
    _import_quietly()
    try:
        folder = Path(spec.name).expanduser()
        if folder.exists() or spec.name.startswith((".", "/", "~")):
            return _load_folder(spec, folder)
        return _load_named(spec)
    except InputError:
        raise
    except Exception as error:  # transformers and the hub raise dozens of unrelated types
        if lack := missing_package(error):
            raise InputError(f"{lack}\nModel {spec.name} cannot be loaded without it.") from None
        cause = " ".join(str(error).split())[:400]
        raise InputError(
            f"Model {spec.name} cannot be loaded. Check 'model' and 'revision'; a model that is "
            f"not cached needs the network. {type(error).__name__}: {cause}"
        ) from error


def _import_quietly() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        import huggingface_hub.constants
        import huggingface_hub.utils.logging
        import transformers
    except ImportError as error:
        raise MissingExtraError("vlm_hf", "vlm") from error
    # The variable is read on import, which another nodeset may have done already.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    huggingface_hub.utils.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def _load_folder(spec: ModelSpec, folder: Path) -> Model:
    if not (folder / "config.json").is_file():
        found = "has no config.json" if folder.is_dir() else "is not a folder"
        raise InputError(
            f"Model {spec.name} {found}. Give a folder written by save_pretrained(), or a name "
            "on the Hugging Face hub."
        )
    revision = _content_hash(folder)
    if spec.revision not in (None, revision):
        raise InputError(
            f"config 'revision' is {spec.revision!r}, but folder {spec.name} holds {revision}. "
            "Remove 'revision', or restore the files."
        )
    return _load(spec, str(folder), revision, {"local_files_only": True})


def _content_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith("."):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            digest.update(os.fsencode(path.name) + b"\0" + content)
    return f"sha256:{digest.hexdigest()}"


def _load_named(spec: ModelSpec) -> Model:
    from huggingface_hub import hf_hub_download

    def attempt(offline: bool) -> Model:
        config = hf_hub_download(
            spec.name, "config.json", revision=spec.revision, local_files_only=offline
        )
        commit = Path(config).parent.name
        return _load(spec, spec.name, commit, {"revision": commit, "local_files_only": offline})

    # The cache comes first: no network is needed, and an update upstream cannot move a score.
    try:
        return attempt(offline=True)
    except (OSError, ValueError, _IncompleteError):  # absent, or a download was cut short
        return attempt(offline=False)


class _IncompleteError(InputError):
    """Files are absent, and transformers went on without them."""


def _load(spec: ModelSpec, source: str, revision: str, options: dict[str, Any]) -> Model:
    import transformers

    from ._prefix_model import PrefixModel, can_reuse_prefix
    from ._torch_model import TorchModel

    options = {**options, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(source, **options)
    known = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if not known or config.is_encoder_decoder:
        raise InputError(
            f"Model {spec.name} is of type '{config.model_type}', which is not an image-text chat "
            "model. Choose one that takes an image and a prompt, such as SmolVLM or LLaVA."
        )
    processor = transformers.AutoProcessor.from_pretrained(source, **options)
    if not (hasattr(processor, "image_processor") and processor.chat_template):
        raise _IncompleteError(
            f"Model {spec.name} lacks an image processor or a chat template. Choose an "
            "instruction-tuned model, and save its processor beside its weights."
        )
    if len({tuple(processor.tokenizer.encode(letter)) for letter in "AB"}) < 2:
        raise _IncompleteError(
            f"Model {spec.name} has a tokenizer with no vocabulary. Download or save it again."
        )
    network, report = transformers.AutoModelForImageTextToText.from_pretrained(
        source, dtype=spec.dtype, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"Model {spec.name} lacks {len(missing)} weights, such as {missing[0]}, which would "
            "be random. Download or save it again."
        )
    kind = PrefixModel if can_reuse_prefix(config) else TorchModel
    return kind(spec.name, revision, network.to(spec.device).eval(), processor)
