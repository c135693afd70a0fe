"""Detectors: those with a fixed set of labels, such as DETR, and those that read any text."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

from .._pretrained import check_vocabulary
from ._model import Answer, Model, Question, pictures_of

OWL = ("owlvit", "owlv2")
GROUNDING_DINO = ("grounding-dino", "mm-grounding-dino")
# COCO numbers these classes but has no example of them, so a model that names them finds none.
_NOT_IN_COCO = {12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate"}
_NOT_IN_COCO |= {66: "mirror", 68: "window", 69: "desk", 71: "door", 83: "blender"}
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_MOST_LISTED = 100


def plain(label: str) -> str:
    """Return a label as it is compared, and as a model reads it: `TV_monitor` is `tv monitor`."""
    return " ".join(label.replace("_", " ").lower().split())


class Detector(Model):
    # The labels of a closed set by number, and None for an open vocabulary.
    known: dict[int, str] | None = None

    def _load(self) -> None:
        import transformers

        if self.config.model_type in (*OWL, *GROUNDING_DINO):
            self.processor = self._source.read(transformers.AutoProcessor)
            check_vocabulary(self.name, self.processor.tokenizer)
            self._load_network(transformers.AutoModelForZeroShotObjectDetection)
        elif type(self.config) in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            self.processor = self._source.read(transformers.AutoImageProcessor)
            renamed = _without_timm(self.config)
            self._load_network(transformers.AutoModelForObjectDetection, key_mapping=renamed)
            names = self.config.id2label
            is_coco = _NOT_IN_COCO.items() <= names.items()
            self.known = {
                number: name
                for number, name in names.items()
                if name != "N/A" and not (is_coco and number in _NOT_IN_COCO)
            }
        else:
            raise self._wrong_kind("a detector, such as OWL-ViT, OWLv2, Grounding DINO or DETR")

    def check_labels(self, labels: Sequence[str]) -> None:
        """Refuse a label that the model could never find."""
        if self.known is None:
            return self._check_length(labels)
        known = sorted({plain(name) for name in self.known.values()})
        for label in (label for label in labels if label not in known):
            near = [name for name in known if set(name.split()) & set(label.split())][:3]
            near = near or difflib.get_close_matches(label, known, cutoff=0.75)
            listed = ", ".join(near or known[:_MOST_LISTED])
            raise InputError(
                f"Model {self.name} was not trained to find {label!r:.80}. "
                f"{'The nearest of its labels are' if near else 'Its labels include'}: {listed}. "
                "Name one in 'synonyms', as in 'sofa=couch', or use an open-vocabulary model."
            )

    def _check_length(self, labels: Sequence[str]) -> None:
        if self.config.model_type in OWL:
            texts, most = list(labels), self.config.text_config.max_position_embeddings
        else:
            texts, most = [_prompt(labels)], self.config.max_text_len
        for text in texts:
            if (count := len(self.processor.tokenizer.encode(text))) > most:
                raise InputError(
                    f"{text!r:.80} has {count} tokens, and model {self.name} reads at most {most}."
                )

    def resizing(self, side_px: int | None) -> dict[str, Any]:
        """Return the processor's arguments for an image whose shorter side is `side_px`."""
        if side_px is None:
            return {}
        own = self.image_processor.size
        if not (own.get("shortest_edge") and own.get("longest_edge")):
            raise InputError(f"Model {self.name} takes one size of image. Remove 'image_side'.")
        longest = round(side_px * own["longest_edge"] / own["shortest_edge"])
        return {"size": {"shortest_edge": side_px, "longest_edge": longest}}

    def _answer(self, batch: Sequence[Question]) -> list[Answer]:
        first = batch[0]
        given = {"images": pictures_of(batch), "return_tensors": "pt"}
        given |= self.resizing(first.image_side)
        kept: dict[str, Any] = {"target_sizes": [first.size] * len(batch)}
        # Without one, each family has the threshold that transformers gives it.
        kept |= {} if first.threshold is None else {"threshold": first.threshold}
        if self.known is not None:
            outputs = self._run(self.processor(**given))
            found = self.processor.post_process_object_detection(outputs, **kept)
            labels = [[self.known.get(n, "") for n in each["labels"].tolist()] for each in found]
        elif self.config.model_type in OWL:
            given["max_length"] = self.config.text_config.max_position_embeddings
            texts = [list(first.texts)] * len(batch)
            outputs = self._run(self.processor(text=texts, padding="max_length", **given))
            found = self.processor.post_process_grounded_object_detection(outputs, **kept)
            labels = [[first.texts[n] for n in each["labels"].tolist()] for each in found]
        else:
            found, labels = self._ground(first, given, kept)
        return [_best_first(*pair, first.size) for pair in zip(found, labels, strict=True)]

    def _ground(
        self, question: Question, given: dict[str, Any], kept: dict[str, Any]
    ) -> tuple[list[Any], list[list[str]]]:
        """Run Grounding DINO, which scores each token of one prompt."""
        inputs = self.processor(text=[_prompt(question.texts)] * len(given["images"]), **given)
        outputs = self._run(inputs)
        read = self.processor.post_process_grounded_object_detection
        if question.text_threshold is not None:
            found = read(outputs, text_threshold=question.text_threshold, **kept)
            # With no box, transformers still gives one empty phrase.
            return found, [each["text_labels"][: len(each["scores"])] for each in found]
        # Its phrases may join two labels or cut one, so each box gets the label of its best token.
        tokenizer = self.processor.tokenizer
        owners: list[str | None] = [None]
        for text in question.texts:
            owners += [*[text] * len(tokenizer.tokenize(text.rstrip("."))), None]
        is_word = [i < len(owners) and bool(owners[i]) for i in range(outputs.logits.shape[-1])]
        outputs.logits[..., ~np.array(is_word)] = -np.inf
        found, labels = read(outputs, **kept), []
        for each, logits in zip(found, outputs.logits, strict=True):
            scores, tokens = logits.sigmoid().max(-1)
            least = each["scores"].min() if len(each["scores"]) else np.inf
            labels.append([str(owners[token]) for token in tokens[scores >= least].tolist()])
        return found, labels


def _prompt(labels: Sequence[str]) -> str:
    return " ".join(f"{label.rstrip('.')}." for label in labels)


def _best_first(found: dict[str, Any], labels: list[str], size: tuple[int, ...]) -> Answer:
    scores = found["scores"].numpy()
    order = np.argsort(-scores, kind="stable")
    boxes = found["boxes"].numpy().clip(0, np.array(size[::-1] * 2, np.float32))
    return Answer(boxes[order], scores[order], np.array(labels, str)[order])


def _without_timm(config: Any) -> dict[str, str] | None:
    """Give DETR transformers' own ResNet, and return how its weights are renamed for that.

    Its checkpoints ask for the same network from timm, which needs torchvision.
    """
    import transformers

    backbone = getattr(config, "backbone_config", None)
    depths = _RESNET_DEPTHS.get(getattr(backbone, "backbone", ""))
    if config.model_type != "detr" or depths is None or getattr(backbone, "output_stride", None):
        return None
    config.backbone_config = transformers.ResNetConfig(depths=depths, out_indices=[1, 2, 3, 4])
    renamed = {
        r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
        r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    }
    parts = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
    for n in range(3):
        parts |= {
            f"conv{n + 1}": f"layer.{n}.convolution",
            f"bn{n + 1}": f"layer.{n}.normalization",
        }
    for stage in range(4):
        for old, new in parts.items():
            target = rf".model.encoder.stages.{stage}.layers.\1.{new}."
            renamed[rf"\.model\.layer{stage + 1}\.(\d+)\.{old}\."] = target
    return renamed
