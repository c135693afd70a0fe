"""The models that give masks, depth and embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

from .._pretrained import ModelSpec, check_vocabulary, load
from ._model import Answer, Model, Question, pictures_of

METRIC, RELATIVE = "metric", "relative"
_ALWAYS_METRIC = ("zoedepth", "glpn", "depth_pro")


class Segmenter(Model):
    def _load(self) -> None:
        import transformers

        if self.config.model_type != "sam":
            raise self._wrong_kind("a SAM, such as facebook/sam-vit-base")
        self.processor = self._source.read(transformers.AutoProcessor)
        self._load_network(transformers.AutoModelForMaskGeneration)

    def _answer(self, batch: Sequence[Question]) -> list[Answer]:
        inputs = self.processor(images=pictures_of(batch), return_tensors="pt")
        pixels = inputs["pixel_values"].to(self.network.device, self.network.dtype)
        encoded = self.network.get_image_embeddings(pixels)
        resized = inputs["reshaped_input_sizes"][0].tolist()
        return [self._masks(q, encoded[i : i + 1], resized) for i, q in enumerate(batch)]

    def _masks(self, question: Question, encoded: Any, resized: list[int]) -> Answer:
        """Decode one object at a time, since padding its points would change its mask."""
        import torch

        scale = torch.tensor(resized[::-1]) / torch.tensor(question.size[::-1])
        masks, scores = [], []
        for index in range(len(question.boxes or question.points)):
            prompt = {"image_embeddings": encoded}
            if question.boxes:
                prompt["input_boxes"] = torch.tensor([[question.boxes[index]]]) * scale.repeat(2)
            else:
                points = torch.tensor([[question.points[index]]])
                prompt["input_points"] = points[..., :2] * scale
                prompt["input_labels"] = points[..., 2].long()
            # A lone point may mean a part or a whole. SAM then gives three masks, and rates them.
            is_lone = not question.boxes and len(question.points[index]) == 1
            outputs = self._run(prompt, multimask_output=is_lone)
            [whole] = self.processor.post_process_masks(
                outputs.pred_masks, [question.size], [resized]
            )
            score, best = outputs.iou_scores[0, 0].max(0)
            masks.append(whole[0, best].numpy())
            scores.append(float(score))
        return Answer(np.stack(masks), np.array(scores))


class DepthEstimator(Model):
    # METRIC is in metres. RELATIVE is inverse depth, of unknown scale and offset.
    kind: str

    def _load(self) -> None:
        import transformers

        family, backbone = self.config.model_type, getattr(self.config, "backbone_config", None)
        if family == "depth_anything":
            self.kind = self.config.depth_estimation_type
        elif family in _ALWAYS_METRIC:
            self.kind = METRIC
        # On DINOv2, DPT's heads are trained on metres, but no config says so.
        elif family == "dpt" and getattr(backbone, "model_type", "") != "dinov2":
            self.kind = RELATIVE
        else:
            raise self._wrong_kind(
                "a depth model whose unit is known: Depth Anything, ZoeDepth, GLPN, Depth Pro or "
                "MiDaS's DPT"
            )
        self.processor = self._source.read(transformers.AutoImageProcessor)
        # DPT's first fusion layer has nothing to fuse, so MiDaS's files lack that part of it.
        unused = ("neck.fusion_stage.layers.0.residual_layer1.",) if family == "dpt" else ()
        self._load_network(transformers.AutoModelForDepthEstimation, unused)

    def record(self) -> dict[str, Any]:
        return super().record() | {"depth": self.kind}

    def _answer(self, batch: Sequence[Question]) -> list[Answer]:
        outputs = self._run(self.processor(images=pictures_of(batch), return_tensors="pt"))
        # ZoeDepth crops its padding off by the sources' sizes.
        sizes = "source_sizes" if self.config.model_type == "zoedepth" else "target_sizes"
        found = self.processor.post_process_depth_estimation(
            outputs, **{sizes: [question.size for question in batch]}
        )
        return [Answer(each["predicted_depth"].reshape(batch[0].size).numpy()) for each in found]


class Embedder(Model):
    """Gives the vector of an image or a text, as long as the model made it."""

    reads_text = False
    _other_processor: dict[str, str] = {}

    def _load(self) -> None:
        import transformers

        kind = transformers.MODEL_MAPPING.get(type(self.config), None)
        self.reads_text = all(hasattr(kind, f"get_{side}_features") for side in ("text", "image"))
        if self.reads_text:
            self.processor = self._source.read(transformers.AutoProcessor)
            check_vocabulary(self.name, self.processor.tokenizer)
            self._load_network(transformers.AutoModel)
            return
        can_classify = type(self.config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        if not (can_classify or self.config.model_type.startswith("dinov")):
            raise self._wrong_kind("an encoder of images, such as CLIP, SigLIP or DINOv2")
        self.processor = self._source.read(transformers.AutoImageProcessor)
        # ViT's classifiers are saved without the pooler, which its class token does not pass.
        unused = ("pooler.",) if self.config.model_type in ("vit", "deit") else ()
        self._load_network(transformers.AutoModel, unused)

    def use_processor_of(self, name: str) -> None:
        """Prepare images as another model does."""
        import transformers

        self.processor, revision = load(
            ModelSpec(name), lambda s: (s.read(transformers.AutoImageProcessor), s.revision)
        )
        self._other_processor = {"processor_id": name, "processor_revision": revision}

    def record(self) -> dict[str, Any]:
        return super().record() | self._other_processor

    def _answer(self, batch: Sequence[Question]) -> list[Answer]:
        if batch[0].image is None:
            outputs = self._run(self._tokens(batch[0].texts[0]), self.network.get_text_features)
            return [Answer(outputs.pooler_output[0].numpy())] * len(batch)
        inputs = self.image_processor(images=pictures_of(batch), return_tensors="pt")
        outputs = self._run(inputs, self.network.get_image_features if self.reads_text else None)
        if hasattr(getattr(self.network, "embeddings", None), "cls_token"):
            vectors = outputs.last_hidden_state[:, 0]
        else:
            vectors = outputs.pooler_output.flatten(1)
        return [Answer(vector.numpy().copy()) for vector in vectors]

    def _tokens(self, text: str) -> Any:
        # SigLIP was trained on texts that are padded to the full length, and reads the last token.
        most = self.config.text_config.max_position_embeddings
        tokens = self.processor.tokenizer(
            [text], padding="max_length", max_length=most, return_tensors="pt"
        )
        if (count := tokens["input_ids"].shape[1]) > most:
            raise InputError(
                f"{text!r:.80} has {count} tokens, and model {self.name} reads at most {most}."
            )
        return tokens
