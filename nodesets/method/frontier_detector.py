"""The frontier agent's recogniser that uses a detector: `perception__detect`, with its ports.

It is a nodeset of its own, so that the lanes share one model while each keeps its own map.
"""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import ConfigField

from ..model.perception._model import Answer, Question
from ..model.perception._nodes import Detect, ModelNodeSet, Result, settings
from .frontier_agent.recognisers import RECOGNISER_INPUTS, mask_of_boxes
from .frontier_agent.values import MASK

DETR = "facebook/detr-resnet-50"
_FOR_DETR = {"threshold": 0.9, "image_side": 320}
_COCOS_WORDS = "sofa=couch, plant=potted plant, tv_monitor=tv"


class RecogniseByDetector(Detect):
    node_type = "frontier_detector__recognise"
    display_name = "Recognise: detector"
    description = "Asks an object detector for the object's boxes, in each new view."
    batch_dim = "rgb"
    input_ports = RECOGNISER_INPUTS
    output_ports = [MASK]
    ui_config = settings(
        DETR,
        ConfigField("synonyms", "text", "The model's words, as in sofa=couch", _COCOS_WORDS),
        *(field for field in Detect.ui_config.config_fields if field.name in _FOR_DETR),
    )

    @classmethod
    def read_setting(cls, config: dict[str, Any], name: str) -> Any:
        value = super().read_setting(config, name)
        # Other families score on other scales, and may take only one size of picture.
        if value is None and super().read_setting(config, "model") == DETR:
            return _FOR_DETR.get(name)
        return value

    @classmethod
    def _labels(cls, config: dict[str, Any], given: Any = None) -> tuple[str, ...]:
        return tuple(given or ())

    def questions(self, inputs: dict[str, Any], model: Any) -> list[Question]:
        return super().questions(_for_detect(inputs), model) if inputs["is_new_view"] else []

    def result(
        self, inputs: dict[str, Any], asked: list[Question], answers: list[Answer], model: Any
    ) -> Result:
        if not asked:
            return Result({"mask": None}, "")
        found = super().result(_for_detect(inputs), asked, answers, model)
        mask = mask_of_boxes(found.outputs["boxes"], inputs["rgb"].shape[:2])
        return Result({"mask": mask}, found.reply, {} if mask is None else found.pictures)


def _for_detect(inputs: dict[str, Any]) -> dict[str, Any]:
    return {"image": inputs["rgb"], "labels": [inputs["category"]]}


class FrontierDetector(ModelNodeSet):
    name = "frontier_detector"
    description = "The frontier agent's recogniser that uses a Hugging Face object detector."
    stateless = True
    expected_ram_mb = 1200
    node_classes = (RecogniseByDetector,)
