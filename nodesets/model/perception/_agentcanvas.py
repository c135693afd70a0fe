"""AgentCanvas's perception nodesets, with its ports and formats, so that its saved graphs run.

Each is a nodeset of its own, so that a workspace's nodeset of that name replaces just that one.
"""

from __future__ import annotations

import base64
import json
import re
from pathlib import PureWindowsPath
from typing import Any, ClassVar

import numpy as np

from agentcanvas_flows.nodes import (
    ConfigField,
    InputError,
    NodeUIConfig,
    PortDef,
    image_to_base64,
)

from .._pretrained import ModelSpec, model_fields, read_spec
from ._detector import GROUNDING_DINO, OWL, Detector
from ._drawing import draw_depth
from ._estimators import METRIC, DepthEstimator, Embedder, Segmenter
from ._inputs import read_boxes, read_picture, read_pictures, read_texts
from ._model import Answer, Question
from ._nodes import (
    CLIP,
    EmbedImages,
    EmbedTexts,
    ModelNode,
    ModelNodeSet,
    Result,
    detections,
    looks,
    segments,
    unit_rows,
    vectors,
)


def _settings(picture: str, /, **defaults: str | float) -> NodeUIConfig:
    """Return AgentCanvas's settings, then ours for loading. Its numbers are all thresholds."""
    own = [
        ConfigField(name, "text", name, default)
        if isinstance(default, str)
        else ConfigField(name, "number", name, default, min=0.0, max=1.0, step=0.05)
        for name, default in defaults.items()
    ]
    return looks([*own, *model_fields("")[1:]], picture)


def _packed(array: np.ndarray, **further: Any) -> str:
    raw = base64.b64encode(array.tobytes()).decode()
    return json.dumps({"shape": array.shape, "dtype": str(array.dtype), "b64": raw, **further})


class _ByModelId(ModelNode):
    @classmethod
    def model_spec(cls, config: dict[str, Any]) -> ModelSpec:
        name = str(cls.read_setting(config, "model_id")).strip()
        return read_spec(cls, config, name or cls.read_setting({}, "model_id"))


class _ByCheckpoint(ModelNode):
    """A node whose `variant` and `ckpt` may name the original code's weights."""

    variants: ClassVar[tuple[str, ...]]
    # transformers' conversion of each published file, and under "" the model for no `ckpt`.
    conversions: ClassVar[dict[str, str]]

    @classmethod
    def model_spec(cls, config: dict[str, Any]) -> ModelSpec:
        variant, ckpt = (str(cls.read_setting(config, k)).strip() for k in ("variant", "ckpt"))
        if variant and variant not in cls.variants:
            raise InputError(
                f"config 'variant' is {variant!r}, and the bundled node has only "
                f"{' and '.join(cls.variants)}. Put AgentCanvas's nodeset into your workspace."
            )
        file = PureWindowsPath(ckpt).name
        if ckpt and not file.lower().endswith((".pth", ".pt", ".ckpt", ".bin", ".safetensors")):
            return read_spec(cls, config, ckpt)
        if file not in cls.conversions:
            raise InputError(
                f"config 'ckpt' is {ckpt!r}, and transformers has no known copy of that file. Give "
                f"a model's name or folder, such as {cls.conversions['']}, or put AgentCanvas's "
                "nodeset into your workspace."
            )
        return read_spec(cls, config, cls.conversions[file])

    @classmethod
    def noted(cls, config: dict[str, Any]) -> dict[str, str]:
        ckpt = str(cls.read_setting(config, "ckpt")).strip()
        is_converted = ckpt and ckpt != cls.model_spec(config).name
        return {"in_place_of": PureWindowsPath(ckpt).name} if is_converted else {}


def _check_family(model: Detector, family: tuple[str, ...], node_type: str) -> None:
    if model.config.model_type not in family:
        raise InputError(
            f"Model {model.name} is of type '{model.config.model_type}', and {node_type} needs "
            f"{' or '.join(family)}. Use perception__detect for other detectors."
        )


def _boxes_as_json(asked: Question, found: Answer, **further: Any) -> Result:
    corners = found.values.round().astype(int).tolist()
    boxes = [
        {"xyxy": box, "score": score, "phrase": phrase}
        for box, score, phrase in zip(
            corners, found.scores.tolist(), found.labels.tolist(), strict=True
        )
    ]
    size = {"image_w": asked.size[1], "image_h": asked.size[0]}
    text = json.dumps({"boxes": boxes, "count": len(boxes), **size, **further})
    return detections({"result": text}, asked, found)


class GroundingDinoDetect(_ByCheckpoint):
    node_type = "model_grounding_dino__detect"
    description = "Finds what a prompt names, with Grounding DINO."
    model_class = Detector
    batch_dim = "image_b64"
    variants = ("native", "hf_tiny")
    conversions = {
        "": "IDEA-Research/grounding-dino-tiny",
        "groundingdino_swint_ogc.pth": "IDEA-Research/grounding-dino-tiny",
        "groundingdino_swinb_cogcoor.pth": "IDEA-Research/grounding-dino-base",
    }
    input_ports = [PortDef("image_b64", "TEXT"), PortDef("text_prompt", "TEXT", optional=True)]
    output_ports = [PortDef("result", "TEXT", "JSON: boxes, count, image_w, image_h, text_prompt")]
    ui_config = _settings(
        "detections",
        variant="native",
        ckpt="",
        text_prompt="ground",
        box_threshold=0.4,
        text_threshold=0.4,
    )

    @classmethod
    def check_model(cls, model: Detector, config: dict[str, Any]) -> None:
        _check_family(model, GROUNDING_DINO, cls.node_type)

    def _prompt(self, inputs: dict[str, Any]) -> str:
        prompt = inputs.get("text_prompt") or self.setting("text_prompt")
        if not isinstance(prompt, str) or not prompt.strip(" .\n"):
            raise InputError(f"'text_prompt' is {prompt!r:.40}. Give a text, such as 'a chair'.")
        return prompt

    def questions(self, inputs: dict[str, Any], model: Detector) -> list[Question]:
        texts = (self._prompt(inputs).lower().strip(),)
        model.check_labels(texts)
        image = read_picture(inputs.get("image_b64"), "image_b64")
        of_box, of_text = self.setting("box_threshold"), self.setting("text_threshold")
        return [Question(image, texts, threshold=of_box, text_threshold=of_text)]

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        return _boxes_as_json(asked[0], answers[0], text_prompt=self._prompt(inputs))


class OwlDetect(_ByModelId):
    node_type = "model_owlv2__detect"
    description = "Finds what each query names, with OWLv2."
    model_class = Detector
    batch_dim = "image_b64"
    input_ports = [PortDef("image_b64", "TEXT"), PortDef("queries", "ANY", optional=True)]
    output_ports = [PortDef("result", "TEXT", "JSON: boxes, count, image_w, image_h, queries")]
    ui_config = _settings(
        "detections",
        model_id="google/owlv2-base-patch16-ensemble",
        queries="chair, door, table",
        threshold=0.1,
    )

    @classmethod
    def check_model(cls, model: Detector, config: dict[str, Any]) -> None:
        _check_family(model, OWL, cls.node_type)

    def questions(self, inputs: dict[str, Any], model: Detector) -> list[Question]:
        given = inputs.get("queries")
        texts = () if given is None else read_texts(given, "Input 'queries'")
        if not (texts := texts or read_texts(self.setting("queries"), "config 'queries'")):
            raise InputError("There is nothing to look for. Give 'queries', such as 'chair, bed'.")
        model.check_labels(texts)
        image = read_picture(inputs.get("image_b64"), "image_b64")
        return [Question(image, texts, threshold=self.setting("threshold"))]

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        return _boxes_as_json(asked[0], answers[0], queries=asked[0].texts)


class SamSegmentBox(_ByCheckpoint):
    node_type = "model_sam__segment_box"
    description = "Gives a mask for each box, with SAM."
    model_class = Segmenter
    batch_dim = "image"
    variants = ("sam1",)
    conversions = {
        "": "facebook/sam-vit-base",
        "sam_vit_b_01ec64.pth": "facebook/sam-vit-base",
        "sam_vit_l_0b3195.pth": "facebook/sam-vit-large",
        "sam_vit_h_4b8939.pth": "facebook/sam-vit-huge",
    }
    input_ports = [PortDef("image", "TEXT"), PortDef("boxes", "TEXT")]
    output_ports = [
        PortDef("masks", "TEXT", "JSON: masks, count, image_w, image_h"),
        PortDef("image_embedding", "TEXT", "Always empty"),
    ]
    ui_config = _settings("segments", variant="sam1", ckpt="")

    def questions(self, inputs: dict[str, Any], model: Segmenter) -> list[Question]:
        image, boxes = read_picture(inputs.get("image"), "image"), read_boxes(inputs.get("boxes"))
        return [Question(image, boxes=boxes)] if boxes else []

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        height, width, _ = read_picture(inputs["image"], "image").shape
        [found] = answers or [Answer(np.zeros((0, height, width), bool))]
        masks = []
        for index, (mask, score) in enumerate(zip(found.values, found.scores, strict=True)):
            ys, xs = mask.nonzero()
            corners = [xs.min(), ys.min(), xs.max(), ys.max()] if len(xs) else [0] * 4
            masks.append(
                {
                    "mask_index": index,
                    "mask_b64": image_to_base64(mask * np.uint8(255)),
                    "bbox_xyxy": [int(corner) for corner in corners],
                    "iou_score": float(score),
                    "area": len(xs),
                    "low_res_logits_b64": "",
                }
            )
        text = json.dumps(
            {"masks": masks, "count": len(masks), "image_w": width, "image_h": height}
        )
        return segments({"masks": text, "image_embedding": ""}, asked, found.values)


class DinoFeatures(EmbedImages):
    node_type = "model_dinov2__extract_features"
    display_name = ""
    description = "Gives each view's class token, with DINOv2."
    batch_dim = "views"
    input_ports = [PortDef("views", "ANY", "A list of {rgb_base64}")]
    output_ports = [PortDef("features", "TEXT", "JSON: shape, dtype, b64")]
    ui_config = _settings(
        "",
        backend="hub",
        hub_model="dinov2_vits14_reg",
        processor_id="facebook/dinov2-small",
        hf_model="facebook/dinov2-with-registers-small",
    )

    @classmethod
    def _text(cls, config: dict[str, Any], key: str) -> str:
        return str(cls.read_setting(config, key)).strip() or cls.read_setting({}, key)

    @classmethod
    def model_spec(cls, config: dict[str, Any]) -> ModelSpec:
        backend, name = cls._text(config, "backend"), cls._text(config, "hub_model")
        if backend == "hf":
            return read_spec(cls, config, cls._text(config, "hf_model"))
        if backend != "hub":
            raise InputError(f"config 'backend' is {backend!r}; use hub or hf.")
        if not (parts := re.fullmatch(r"dinov2_vit([sblg])14(_reg)?", name)):
            raise InputError(
                f"config 'hub_model' is {name!r}, and transformers has no known copy of it. Set "
                "'backend' to hf, and give 'hf_model'."
            )
        size = {"s": "small", "b": "base", "l": "large", "g": "giant"}[parts[1]]
        registers = "with-registers-" if parts[2] else ""
        return read_spec(cls, config, f"facebook/dinov2-{registers}{size}")

    @classmethod
    def other_processor(cls, config: dict[str, Any]) -> str:
        return cls._text(config, "processor_id")

    @classmethod
    def noted(cls, config: dict[str, Any]) -> dict[str, str]:
        is_converted = cls._text(config, "backend") == "hub"
        return {"in_place_of": cls._text(config, "hub_model")} if is_converted else {}

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        rows = np.stack([answer.values for answer in answers]) if answers else unit_rows([])
        return vectors({"features": _packed(rows)}, rows)


class _ClipNode(_ByModelId):
    display_name = ""
    output_ports = [PortDef("embeddings", "TEXT", "JSON: shape, dtype, b64, model_id, normalized")]
    ui_config = _settings("", model_id=CLIP)

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        rows = unit_rows(answers)
        return vectors({"embeddings": _packed(rows, model_id=model.name, normalized=True)}, rows)


class ClipEncodeImage(_ClipNode, EmbedImages):
    node_type = "model_clip__encode_image"


class ClipEncodeText(_ClipNode, EmbedTexts):
    node_type = "model_clip__encode_text"


class ClipClassify(_ByModelId):
    node_type = "model_clip__classify"
    description = "Gives each image a probability for each label, with CLIP."
    model_class = Embedder
    batch_dim = "images"
    input_ports = [PortDef("images", "ANY"), PortDef("labels", "ANY")]
    output_ports = [PortDef("scores", "TEXT", "JSON: labels, probs, logits, top, model_id")]
    ui_config = _settings("", model_id=CLIP)

    @classmethod
    def check_model(cls, model: Embedder, config: dict[str, Any]) -> None:
        # SigLIP's logits have a bias, and are not meant for a softmax.
        if model.config.model_type != "clip":
            raise InputError(f"Model {model.name} is no CLIP. Use one such as {CLIP}.")

    def questions(self, inputs: dict[str, Any], model: Embedder) -> list[Question]:
        images = read_pictures(inputs.get("images"), "images")
        labels = read_texts(inputs.get("labels"), "Input 'labels'")
        if not (images and labels):
            raise InputError("It needs at least one image and one label.")
        return [*map(Question, images), *(Question(texts=(label,)) for label in labels)]

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        from scipy.special import softmax

        labels, rows = [text for each in asked for text in each.texts], unit_rows(answers)
        scale = np.exp(model.network.logit_scale.item())
        logits = scale * rows[: -len(labels)] @ rows[-len(labels) :].T
        probs = softmax(logits, axis=1)
        top = [{"label": labels[row.argmax()], "prob": float(row.max())} for row in probs]
        scores = {"labels": labels, "probs": probs.tolist(), "logits": logits.tolist(), "top": top}
        told = ", ".join(f"{best['label']} {best['prob']:.2f}" for best in top)
        return Result({"scores": json.dumps(scores | {"model_id": model.name})}, told)


class DepthAnythingEstimate(_ByModelId):
    node_type = "model_depth_anything__estimate_depth"
    description = "Estimates each image's depth. `depth_type` says whether it is in metres."
    model_class = DepthEstimator
    batch_dim = "images"
    input_ports = [PortDef("images", "ANY")]
    output_ports = [PortDef("depth", "TEXT", "JSON: shape, dtype, b64, model_id, depth_type")]
    ui_config = _settings(
        "depth_map", model_id="depth-anything/Depth-Anything-V2-Small-hf", depth_type=""
    )

    @classmethod
    def check_model(cls, model: DepthEstimator, config: dict[str, Any]) -> None:
        if (stated := str(cls.read_setting(config, "depth_type")).strip()) not in ("", model.kind):
            raise InputError(
                f"config 'depth_type' is {stated!r}, but model {model.name} gives {model.kind} "
                "depth. Remove the setting, or choose another model."
            )

    def questions(self, inputs: dict[str, Any], model: DepthEstimator) -> list[Question]:
        images = read_pictures(inputs.get("images"), "images")
        if len({image.shape for image in images}) != 1:
            raise InputError("Input 'images' must hold one or more images, all of one size.")
        return [Question(image) for image in images]

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        maps = np.stack([answer.values for answer in answers])
        text = _packed(maps, model_id=model.name, depth_type=model.kind)
        drawn = draw_depth(np.hstack(list(maps[:4])), model.kind == METRIC)
        return Result({"depth": text}, f"{model.kind} depth", {"depth_map": drawn})


class GroundingDinoNodeSet(ModelNodeSet):
    name = "model_grounding_dino"
    description = "Grounding DINO, for graphs saved in AgentCanvas. New graphs use `perception`."
    stateless = True
    expected_ram_mb = 2500
    node_classes = (GroundingDinoDetect,)


class OwlNodeSet(ModelNodeSet):
    name = "model_owlv2"
    description = "OWLv2, for graphs saved in AgentCanvas. New graphs use `perception`."
    stateless = True
    expected_ram_mb = 2000
    node_classes = (OwlDetect,)


class SamNodeSet(ModelNodeSet):
    name = "model_sam"
    description = "SAM, for graphs saved in AgentCanvas. New graphs use `perception`."
    stateless = True
    # Those graphs name the largest SAM, whose weights alone take 2,500.
    expected_ram_mb = 6000
    node_classes = (SamSegmentBox,)


class DinoNodeSet(ModelNodeSet):
    name = "model_dinov2"
    description = "DINOv2, for graphs saved in AgentCanvas. New graphs use `perception`."
    stateless = True
    expected_ram_mb = 700
    node_classes = (DinoFeatures,)


class ClipNodeSet(ModelNodeSet):
    name = "model_clip"
    description = "CLIP, for graphs saved in AgentCanvas. New graphs use `perception`."
    stateless = True
    expected_ram_mb = 1200
    node_classes = (ClipEncodeImage, ClipEncodeText, ClipClassify)


class DepthAnythingNodeSet(ModelNodeSet):
    name = "model_depth_anything"
    description = "Depth Anything, for graphs saved in AgentCanvas. New graphs use `perception`."
    stateless = True
    expected_ram_mb = 1000
    node_classes = (DepthAnythingEstimate,)
