"""Scores or writes replies to images and a prompt with a Hugging Face image-text model."""

from __future__ import annotations

import asyncio
import threading
from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet

from ._loading import ModelSpec, load_model
from ._node import GenerateNode, ScoreTokensNode
from ._scorer import Scorer

_NODES = {node.node_type: node for node in (ScoreTokensNode, GenerateNode)}


class VlmHfNodeSet(BaseNodeSet):
    name = "vlm_hf"
    description = "Any Hugging Face image-text model, to score candidate replies or to write one."
    parallelism = "shared"
    stateless = True
    default_per_step_budget_sec = 120.0
    # The peak with the default model in float32; a larger model needs more.
    expected_ram_mb = 2100

    def __init__(self) -> None:
        self._scorers: dict[ModelSpec, Scorer] = {}
        self._loading = threading.Lock()

    def get_tools(self) -> list[BaseCanvasNode]:
        return [node(self._scorer) for node in _NODES.values()]

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        models = []
        for node_type, config in nodes:
            if (node := _NODES.get(node_type)) is None:
                continue
            scorer = await asyncio.to_thread(self._scorer, node.model_spec(config))
            scorer.model.check_side(node.read_setting(config, "image_side"))
            model = scorer.model
            record = {"id": model.name, "revision": model.revision}
            record |= {"device": model.device, "dtype": model.dtype}
            if record not in models:
                models.append(record)
        return {"models": models}

    async def shutdown(self) -> None:
        self._scorers.clear()

    def _scorer(self, spec: ModelSpec) -> Scorer:
        with self._loading:
            spec = spec.resolved()
            if spec not in self._scorers:
                self._scorers[spec] = Scorer(load_model(spec))
            return self._scorers[spec]
