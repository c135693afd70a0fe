"""What the nodes on transformers share: a model's settings, and finding it by name or folder."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from agentcanvas_flows.nodes import (
    ConfigField,
    InputError,
    MissingExtraError,
    NodeSettings,
    missing_package,
)

AUTO = "auto"
_FEATURE = "A Hugging Face model"
Model = TypeVar("Model")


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
            raise MissingExtraError(_FEATURE, "vlm") from error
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


@dataclass(frozen=True)
class Source:
    """Where a model's files are, and the commit or hash that they have."""

    place: str
    revision: str
    options: dict[str, Any]

    def read(self, kind: Any, **further: Any) -> Any:
        """Call `from_pretrained` of one of transformers' classes. No repository's code is run."""
        return kind.from_pretrained(self.place, trust_remote_code=False, **self.options, **further)


def model_fields(default_model: str) -> list[ConfigField]:
    """Return the settings that `read_spec` reads."""
    precisions = [{"value": n, "label": n} for n in (AUTO, "float32", "bfloat16", "float16")]
    return [
        ConfigField("model", "text", "Model name or folder", default_model),
        ConfigField("revision", "text", "Branch, tag or commit", ""),
        ConfigField("device", "text", "Device", AUTO),
        ConfigField("dtype", "select", "Precision", AUTO, options=precisions),
    ]


def read_spec(node: type[NodeSettings], config: dict[str, Any], name: str = "") -> ModelSpec:
    """Return the model that a node's config asks for. `name` replaces its setting `model`."""

    def text(key: str) -> str:
        return str(node.read_setting(config, key)).strip()

    device = text("device").lower() or AUTO
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"config 'device' is {device!r}; use auto, cpu, cuda or cuda:N.")
    if not (name or text("model")):
        default = node.read_setting({}, "model")
        raise InputError(f"config 'model' is empty; remove it to use {default}.")
    return ModelSpec(name or text("model"), text("revision") or None, device, text("dtype"))


def read_image(image: Any, port: str = "image") -> np.ndarray:
    """Return an input as the RGB array that a model takes."""
    found = type(image).__name__
    if isinstance(image, np.ndarray):
        found = f"a {image.dtype} array of shape {image.shape}"
        if image.dtype == np.uint8 and image.size and image.shape[2:] in ((3,), (4,)):
            return np.ascontiguousarray(image[..., :3])
    raise InputError(f"Input '{port}' is {found}; it must be a uint8 array, height x width x 3.")


def check_weights(name: str, missing: Iterable[str]) -> None:
    """Refuse a model whose files lacked these weights."""
    if keys := sorted(missing):
        raise InputError(
            f"Model {name} lacks {len(keys)} weights, such as {keys[0]}, which would "
            "be random. Download or save it again."
        )


def check_vocabulary(name: str, tokenizer: Any) -> None:
    """Refuse the empty tokenizer that transformers makes where a model's files have none."""
    if len({tuple(tokenizer.encode(letter)) for letter in "AB"}) < 2:
        raise IncompleteError(
            f"Model {name} has a tokenizer with no vocabulary. Download or save it again."
        )


def load(spec: ModelSpec, build: Callable[[Source], Model]) -> Model:
    """Find a resolved spec's files, and `build` the model. Every failure is an InputError."""
    _import_quietly()
    try:
        folder = Path(spec.name).expanduser()
        if folder.exists() or spec.name.startswith((".", "/", "~")):
            return build(_in_folder(spec, folder))
        return _load_named(spec, build)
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
        raise MissingExtraError(_FEATURE, "vlm") from error
    # The variable is read on import, which another nodeset may have done already.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    huggingface_hub.utils.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def _in_folder(spec: ModelSpec, folder: Path) -> Source:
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
    return Source(str(folder), revision, {"local_files_only": True})


def _content_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith("."):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            digest.update(os.fsencode(path.name) + b"\0" + content)
    return f"sha256:{digest.hexdigest()}"


def _load_named(spec: ModelSpec, build: Callable[[Source], Model]) -> Model:
    from huggingface_hub import hf_hub_download

    def attempt(offline: bool) -> Model:
        config = hf_hub_download(
            spec.name, "config.json", revision=spec.revision, local_files_only=offline
        )
        commit = Path(config).parent.name
        return build(Source(spec.name, commit, {"revision": commit, "local_files_only": offline}))

    # The cache comes first: no network is needed, and an update upstream cannot move a score.
    try:
        return attempt(offline=True)
    except (OSError, ValueError, IncompleteError):  # absent, or a download was cut short
        return attempt(offline=False)


class IncompleteError(InputError):
    """Files are absent, and transformers went on without them."""
