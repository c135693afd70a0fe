"""The nodes: ports, settings and logging around a model."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from agentcanvas_flows.nodes import (
    OUTPUTS_KEY,
    SAMPLES_KEY,
    BaseCanvasNode,
    BaseNodeSet,
    ConfigField,
    Context,
    DisplayField,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from .._pretrained import ModelSpec, load, model_fields, read_spec
from ._detector import Detector, plain
from ._drawing import draw_boxes, draw_depth, draw_masks
from ._estimators import METRIC, RELATIVE, DepthEstimator, Embedder, Segmenter
from ._inputs import read_boxes, read_picture, read_pictures, read_points, read_texts
from ._model import Answer, Model, Question

CLIP = "openai/clip-vit-base-patch32"
AT_ONCE = ConfigField("images_at_once", "number", "Images in one pass", min=1, max=256, step=1)
# As the labels, it asks for all those of a closed set.
_ALL = "*"
_IMAGE = PortDef("image", "IMAGE", "RGB, uint8")


def looks(fields: list[ConfigField], picture: str = "") -> NodeUIConfig:
    """Return a node's settings, and the name of the logged picture that its card shows."""
    shown = [DisplayField(picture, "image_viewer")] if picture else []
    return NodeUIConfig(config_fields=[*fields, AT_ONCE], display_fields=shown)


def settings(default_model: str, *further: ConfigField, picture: str = "") -> NodeUIConfig:
    model, *loading = model_fields(default_model)
    return looks([model, *further, *loading], picture)


@dataclass(frozen=True)
class Result:
    """What one call gives, and what its log shows."""

    outputs: dict[str, Any]
    # In words, as the reply of the model's call.
    reply: str
    pictures: dict[str, np.ndarray] = field(default_factory=dict)


class ModelNodeSet(BaseNodeSet):
    """Loads each model that its nodes name once, and has the run record it."""

    parallelism = "shared"
    default_per_step_budget_sec = 120.0
    node_classes: ClassVar[tuple[type[ModelNode], ...]]

    def __init__(self) -> None:
        self._models: dict[Any, Any] = {}
        self._loading = threading.Lock()

    def get_tools(self) -> list[BaseCanvasNode]:
        return [node(self) for node in self.node_classes]

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        classes, records = {node.node_type: node for node in self.node_classes}, []
        for node_type, config in nodes:
            model = await asyncio.to_thread(self.model_of, classes[node_type], config)
            if (record := model.record() | classes[node_type].noted(config)) not in records:
                records.append(record)
        return {"models": records}

    async def shutdown(self) -> None:
        self._models.clear()

    def model_of(self, node: type[ModelNode], config: dict[str, Any]) -> Any:
        """Return the model of a node with this config, checked against its settings."""
        with self._loading:
            spec, processor = node.model_spec(config).resolved(), node.other_processor(config)
            if (key := (node.model_class, spec, processor)) not in self._models:
                model: Any = load(spec, partial(node.model_class, spec))
                if processor:
                    model.use_processor_of(processor)
                self._models[key] = model
            node.check_model(self._models[key], config)
            return self._models[key]


class ModelNode(NodeSettings, BaseCanvasNode):
    """Turns each call into questions for its model, and their answers into outputs."""

    category = "model"
    batched = True
    model_class: ClassVar[type[Model]]

    def __init__(self, nodeset: ModelNodeSet) -> None:
        super().__init__()
        self._nodeset = nodeset

    def questions(self, inputs: dict[str, Any], model: Any) -> list[Question]:
        raise NotImplementedError

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        raise NotImplementedError

    @classmethod
    def model_spec(cls, config: dict[str, Any]) -> ModelSpec:
        return read_spec(cls, config)

    @classmethod
    def other_processor(cls, config: dict[str, Any]) -> str:
        """Return the model whose image processor replaces the model's own, if any."""
        return ""

    @classmethod
    def noted(cls, config: dict[str, Any]) -> dict[str, str]:
        """Return what the run records beside the model."""
        return {}

    @classmethod
    def check_model(cls, model: Any, config: dict[str, Any]) -> None:
        """Raise InputError if the model does not suit the node or its settings."""

    @classmethod
    def check_settings(cls, config: dict[str, Any]) -> None:
        """Raise InputError for a fault that shows without the model."""
        cls.model_spec(config)

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        faults = super().check_config(config)
        try:
            cls.check_settings(config)
        except InputError as error:
            faults.append(str(error))
        return list(dict.fromkeys(faults))

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        # In a thread, so that timeouts and a host's other callers are served meanwhile.
        outputs = await asyncio.to_thread(self._serve, inputs.get(SAMPLES_KEY, [inputs]))
        if SAMPLES_KEY in inputs:
            return {OUTPUTS_KEY: outputs}
        for entry in outputs[0].pop("_log"):
            (ctx.log if "shown" in entry else self._self_log)(entry["key"], entry["value"])
        return outputs[0]

    def _serve(self, samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
        model = self._nodeset.model_of(type(self), self.config)
        asked = [self.questions(sample, model) for sample in samples]
        every = [question for questions in asked for question in questions]
        answered = iter(model.ask(every, self.setting(AT_ONCE.name)))
        outputs = []
        for sample, questions in zip(samples, asked, strict=True):
            own = [next(answered) for _ in questions]
            result = self.result(sample, questions, [answer for answer, _ in own], model)
            log: list[dict[str, Any]] = [
                {"key": name, "value": picture, "shown": "picture"}
                for name, picture in result.pictures.items()
            ]
            if own:
                prompt = ", ".join(text for question in questions for text in question.texts)
                call = {"model": model.name, "prompt": prompt, "reply": result.reply}
                usage = Counter("cache_hits" if was_kept else "model_calls" for _, was_kept in own)
                log += [{"key": "model_call", "value": call}, {"key": "usage", "value": {**usage}}]
            outputs.append({**result.outputs, "_log": log})
        return outputs


def detections(outputs: dict[str, Any], asked: Question, found: Answer) -> Result:
    """Return a detector's result, drawn on the image."""
    told = ", ".join(f"{n} {s:.2f}" for n, s in zip(found.labels[:20], found.scores, strict=False))
    pictures = {} if asked.image is None else {"detections": draw_boxes(asked.image, found)}
    return Result(outputs, told or "nothing", pictures)


def segments(outputs: dict[str, Any], asked: list[Question], masks: np.ndarray) -> Result:
    """Return a segmenter's result, drawn on the image."""
    told = ", ".join(f"{area} pixels" for area in masks[:20].sum((1, 2)))
    image = asked[0].image if asked else None
    pictures = {} if image is None else {"segments": draw_masks(image, asked[0], masks)}
    return Result(outputs, told, pictures)


def unit_rows(answers: list[Answer]) -> np.ndarray:
    """Return the answers' vectors as rows of length 1."""
    if not answers:
        return np.zeros((0, 0), np.float32)
    rows = np.stack([answer.values for answer in answers])
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def vectors(outputs: dict[str, Any], rows: np.ndarray) -> Result:
    return Result(outputs, "{} x {} numbers".format(*rows.shape))


class Detect(ModelNode):
    node_type = "perception__detect"
    display_name = "Detect objects"
    description = "Finds objects in an image by name, and gives their boxes, the best first."
    model_class = Detector
    batch_dim = "image"
    input_ports = [_IMAGE, PortDef("labels", "ANY", "What to find: a list, or text with commas")]
    output_ports = [
        PortDef("boxes", "ANY", "A list of [x1, y1, x2, y2], in pixels from the top left"),
        PortDef("scores", "ANY", "Each box's score, from 0 to 1"),
        PortDef("labels", "ANY", "Each box's label, spelt as it was asked for"),
    ]
    ui_config = settings(
        "google/owlvit-base-patch32",
        ConfigField("labels", "text", "Labels, in place of the input", ""),
        ConfigField("synonyms", "text", "The model's words, as in sofa=couch", ""),
        ConfigField("threshold", "number", "Least score", min=0.0, max=1.0, step=0.05),
        ConfigField("image_side", "number", "Shorter side (px)", min=32, max=4096, step=1),
        picture="detections",
    )

    @classmethod
    def _resolve_ports(cls, config: dict[str, Any]) -> tuple[list[PortDef], list[PortDef]]:
        # Not an optional input: the node would not wait for labels that come after the image.
        return [_IMAGE] if config.get("labels") else cls.input_ports, cls.output_ports

    @classmethod
    def _labels(cls, config: dict[str, Any], given: Any = None) -> tuple[str, ...]:
        if given is None:
            return read_texts(cls.read_setting(config, "labels"), "config 'labels'")
        return read_texts(given, "Input 'labels'")

    @classmethod
    def _wanted(cls, config: dict[str, Any], given: Any = None) -> dict[str, str]:
        """Return each label as it was asked for, by the model's word for it. "*" gives none."""
        synonyms = {}
        for pair in read_texts(cls.read_setting(config, "synonyms"), "config 'synonyms'"):
            label, _, word = map(plain, pair.partition("="))
            if not (label and word):
                raise InputError(f"config 'synonyms' has {pair!r:.40}; write it as 'sofa=couch'.")
            synonyms[label] = word
        labels = cls._labels(config, given)
        wanted: dict[str, str] = {}
        for label in () if labels == (_ALL,) else labels:
            word = synonyms.get(plain(label), plain(label))
            if plain(wanted.setdefault(word, label)) != plain(label):
                raise InputError(f"{wanted[word]!r} and {label!r} both mean {word!r}. Ask for one.")
        return wanted

    @classmethod
    def check_settings(cls, config: dict[str, Any]) -> None:
        cls.model_spec(config)
        cls._wanted(config)

    @classmethod
    def check_model(cls, model: Detector, config: dict[str, Any]) -> None:
        _check_labels(model, cls._labels(config), tuple(cls._wanted(config)))
        model.resizing(cls.read_setting(config, "image_side"))

    def questions(self, inputs: dict[str, Any], model: Detector) -> list[Question]:
        image = read_picture(inputs.get("image"), "image")
        words = tuple(self._wanted(self.config, inputs.get("labels")))
        if not (labels := self._labels(self.config, inputs.get("labels"))):
            raise InputError("There is nothing to look for. Give 'labels', such as 'chair, bed'.")
        _check_labels(model, labels, words)
        # A closed set finds the same whatever is asked, so one cached answer serves all labels.
        texts = words if model.known is None else ()
        limits = {name: self.setting(name) for name in ("threshold", "image_side")}
        return [Question(image, texts, **limits)]

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        [found], wanted = answers, self._wanted(self.config, inputs.get("labels"))
        names = np.array([wanted.get(plain(n), "") if wanted else n for n in found.labels], str)
        kept = names != ""
        found = Answer(found.values[kept], found.scores[kept], names[kept])
        outputs = {"boxes": found.values, "scores": found.scores, "labels": found.labels}
        return detections(
            {port: array.tolist() for port, array in outputs.items()}, asked[0], found
        )


def _check_labels(model: Detector, labels: tuple[str, ...], words: tuple[str, ...]) -> None:
    if model.known is None and _ALL in labels:
        raise InputError(f"Model {model.name} has no fixed labels for '*'. Name what to find.")
    model.check_labels(words)


class SegmentBoxes(ModelNode):
    node_type = "perception__segment_boxes"
    display_name = "Segment from boxes"
    description = "Gives the pixels of the object in each box."
    model_class = Segmenter
    batch_dim = "image"
    input_ports = [_IMAGE, PortDef("boxes", "ANY", "A list of [x1, y1, x2, y2], in pixels")]
    output_ports = [
        PortDef("masks", "ANY", "Booleans, objects x height x width"),
        PortDef("scores", "ANY", "The model's estimate of each mask's IoU"),
        PortDef("mask", "ANY", "Booleans, height x width: the pixels of any of the objects"),
    ]
    ui_config = settings("facebook/sam-vit-base", picture="segments")

    def questions(self, inputs: dict[str, Any], model: Segmenter) -> list[Question]:
        image = read_picture(inputs.get("image"), "image")
        boxes = read_boxes(inputs.get("boxes"))
        return [Question(image, boxes=boxes)] if boxes else []

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        size = read_picture(inputs["image"], "image").shape[:2]
        [found] = answers or [Answer(np.zeros((0, *size), bool))]
        masks = found.values
        outputs = {"masks": masks, "scores": found.scores.tolist(), "mask": masks.any(0)}
        return segments(outputs, asked, masks)


class SegmentPoints(SegmentBoxes):
    node_type = "perception__segment_points"
    display_name = "Segment from points"
    description = "Gives the pixels of each object that one or more points mark."
    input_ports = [_IMAGE, PortDef("points", "ANY", "For each object, [x, y] or a list of those")]

    def questions(self, inputs: dict[str, Any], model: Segmenter) -> list[Question]:
        image = read_picture(inputs.get("image"), "image")
        points = read_points(inputs.get("points"), image.shape)
        return [Question(image, points=points)] if points else []


class MetricDepth(ModelNode):
    node_type = "perception__depth"
    display_name = "Estimate depth"
    description = "Estimates each pixel's depth in metres, from colour alone."
    model_class = DepthEstimator
    batch_dim = "image"
    depth_kind = METRIC
    input_ports = [_IMAGE]
    output_ports = [PortDef("depth", "DEPTH", "Metres, height x width")]
    ui_config = settings(
        "depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf", picture="depth_map"
    )

    @classmethod
    def check_model(cls, model: DepthEstimator, config: dict[str, Any]) -> None:
        if model.kind != cls.depth_kind:
            other = MetricDepth if model.kind == METRIC else RelativeDepth
            raise InputError(
                f"Model {model.name} gives {model.kind} depth, and {cls.node_type} needs "
                f"{cls.depth_kind} depth. Use {other.node_type}, or a model such as "
                f"{cls.read_setting({}, 'model')}."
            )

    def questions(self, inputs: dict[str, Any], model: DepthEstimator) -> list[Question]:
        return [Question(read_picture(inputs.get("image"), "image"))]

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        port, depth = self.output_ports[0].name, answers[0].values
        told = f"{model.kind} depth, from {depth.min():.3g} to {depth.max():.3g}"
        return Result({port: depth}, told, {"depth_map": draw_depth(depth, model.kind == METRIC)})


class RelativeDepth(MetricDepth):
    node_type = "perception__relative_depth"
    display_name = "Estimate relative depth"
    description = "Estimates which pixels are nearer than others, from colour alone. Not metres."
    depth_kind = RELATIVE
    # Not of the type DEPTH, which nodes read as a distance.
    output_ports = [PortDef("nearness", "ANY", "Height x width. Larger is nearer; it has no unit")]
    ui_config = settings("depth-anything/Depth-Anything-V2-Small-hf", picture="depth_map")


class EmbedImages(ModelNode):
    node_type = "perception__embed_images"
    display_name = "Embed images"
    description = "Gives each image a vector of length 1. Like images get like vectors."
    model_class = Embedder
    batch_dim = "images"
    input_ports = [PortDef("images", "ANY", "An image, or a list of images or of views")]
    output_ports = [PortDef("embeddings", "ANY", "float32, with a row for each")]
    ui_config = settings(CLIP)

    def questions(self, inputs: dict[str, Any], model: Embedder) -> list[Question]:
        port = self.input_ports[0].name
        return [Question(image) for image in read_pictures(inputs.get(port), port)]

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        rows = unit_rows(answers)
        return vectors({"embeddings": rows}, rows)


class EmbedTexts(EmbedImages):
    node_type = "perception__embed_texts"
    display_name = "Embed texts"
    description = "Gives each text a vector of length 1, to compare with those of images."
    batch_dim = "texts"
    input_ports = [PortDef("texts", "ANY", "A text, or a list of texts")]

    @classmethod
    def check_model(cls, model: Embedder, config: dict[str, Any]) -> None:
        if not model.reads_text:
            raise InputError(f"Model {model.name} reads no text. Use one such as {CLIP}.")

    def questions(self, inputs: dict[str, Any], model: Embedder) -> list[Question]:
        texts = read_texts(inputs.get("texts"), "Input 'texts'", separator=None)
        return [Question(texts=(text,)) for text in texts]
