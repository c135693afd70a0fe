"""Detection, segmentation, depth and embeddings, with models that transformers can load."""

from __future__ import annotations

from ._agentcanvas import (
    ClipNodeSet,
    DepthAnythingNodeSet,
    DinoNodeSet,
    GroundingDinoNodeSet,
    OwlNodeSet,
    SamNodeSet,
)
from ._nodes import (
    Detect,
    EmbedImages,
    EmbedTexts,
    MetricDepth,
    ModelNodeSet,
    RelativeDepth,
    SegmentBoxes,
    SegmentPoints,
)

# Discovery finds a package's nodesets here.
__all__ = [
    "ClipNodeSet",
    "DepthAnythingNodeSet",
    "DinoNodeSet",
    "GroundingDinoNodeSet",
    "OwlNodeSet",
    "PerceptionNodeSet",
    "SamNodeSet",
]


class PerceptionNodeSet(ModelNodeSet):
    name = "perception"
    description = "Detection, segmentation, depth and embeddings, with Hugging Face models."
    stateless = True
    # The peak with the default detector and segmenter in float32; larger models need more.
    expected_ram_mb = 3500
    node_classes = (
        Detect,
        SegmentBoxes,
        SegmentPoints,
        MetricDepth,
        RelativeDepth,
        EmbedImages,
        EmbedTexts,
    )
