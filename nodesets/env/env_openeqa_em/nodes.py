"""The node types of env_openeqa_em."""

from __future__ import annotations

import logging
from numbers import Integral, Real
from typing import Any

from agentcanvas_flows.nodes import (
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
    save_answer,
)

from ..._envs.node import EnvNode
from ..._openeqa import read_mark
from .environment import MATCH, NAME, Environment
from .history import STRATEGIES, MissingFrames, sample

logger = logging.getLogger(__name__)

# AgentCanvas's value for a reply that states no mark.
_NO_MARK = -1
_QUESTION = PortDef("question", "TEXT")
_TRUTH = PortDef("answer_gt", "TEXT", "The true answer", ground_truth=True)
_LABELS = [PortDef("category", "TEXT"), PortDef("episode_id", "TEXT", "The question's id")]


def _facts(environment: Environment, ports: list[PortDef]) -> dict[str, Any]:
    """Return the question's values for those of the ports that have one."""
    question = environment.asked.question
    facts = {
        "question": question.question,
        "answer_gt": question.answer,
        "extra_answers": list(question.extra_answers),
        "category": question.category,
        "episode_id": question.question_id,
        "episode_history": question.history,
    }
    return {port.name: facts[port.name] for port in ports if port.name in facts}


class Reset(EnvNode[Environment]):
    node_type = f"{NAME}__reset"
    display_name = "OpenEQA: Reset"
    description = "Give the question, and the paths of its history's frames."
    output_ports = [
        PortDef("frames", "ANY", "A path for each frame; none is decoded"),
        _QUESTION,
        _TRUTH,
        *_LABELS,
        PortDef("num_frames", "ANY"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        facts = _facts(self.environment, self.output_ports)
        try:
            files = list(self.environment.history().files)
        except InputError as error:
            return facts | dict.fromkeys(("frames", "num_frames"), MissingFrames(str(error)))
        return facts | {"frames": files, "num_frames": len(files)}


class EpisodeInfo(EnvNode[Environment]):
    node_type = f"{NAME}__episode_info"
    display_name = "OpenEQA: Episode"
    description = "Give the question and its true answers, without its frames."
    output_ports = [
        _QUESTION,
        _TRUTH,
        PortDef("extra_answers", "ANY", "Further true answers", ground_truth=True),
        *_LABELS,
        PortDef("episode_history", "TEXT", "The history's name"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return _facts(self.environment, self.output_ports)


class OpenHistory(EnvNode[Environment]):
    node_type = f"{NAME}__history"
    display_name = "OpenEQA: History"
    description = "Give the frames as a sequence that decodes each when it is read."
    output_ports = [PortDef("history", "ANY", "Also has sample, depth, pose and intrinsics")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"history": self.environment.history()}


class SampleFrames(NodeSettings, EnvNode[Environment]):
    node_type = f"{NAME}__sample_frames"
    display_name = "OpenEQA: Sample frames"
    description = "Choose frames, and decode only those."
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("k", "number", "Frames", 15, min=1, max=1000),
            ConfigField("strategy", "select", "Pick", "uniform", options=list(STRATEGIES)),
            ConfigField("image_size", "number", "Long side (px); 0 keeps it", 512, min=0, max=4096),
        ]
    )
    input_ports = [PortDef("frames", "ANY", "Paths or RGB arrays")]
    output_ports = [PortDef("sampled", "LIST[IMAGE]"), PortDef("indices", "ANY")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        frames = inputs.get("frames")
        if isinstance(frames, str | dict) or not hasattr(frames, "__len__"):
            raise InputError(f"Input 'frames' is {frames!r:.60}; give a list of frames.")
        images, indices = sample(frames, *map(self.setting, ("k", "strategy", "image_size")))
        return {"sampled": images, "indices": indices}


class ReadGeometry(EnvNode[Environment]):
    node_type = f"{NAME}__read_geometry"
    display_name = "OpenEQA: Depth and poses"
    description = "Give the depth and the camera of some frames. What the history lacks is None."
    input_ports = [PortDef("indices", "ANY", "As sample_frames gives them")]
    output_ports = [
        PortDef("depths", "ANY", "Metres along the view axis, at full size"),
        PortDef("poses", "ANY", "4x4 each, camera (right, down, ahead) to world"),
        PortDef("intrinsics", "ANY", "3x3, of the colour frames at full size"),
        PortDef("depth_intrinsics", "ANY", "3x3"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        history, indices = self.environment.history(), inputs.get("indices")
        if not isinstance(indices, list | tuple) or not all(
            isinstance(index, Integral) and 0 <= int(index) < len(history) for index in indices
        ):
            raise InputError(
                f"Input 'indices' is {indices!r:.60}; give a list of numbers from 0 to "
                f"{len(history) - 1}."
            )
        return {
            "depths": [history.depth(index) for index in indices],
            "poses": [history.pose(index) for index in indices],
            "intrinsics": history.intrinsics(),
            "depth_intrinsics": history.intrinsics("depth"),
        }


class Evaluate(EnvNode[Environment]):
    node_type = f"{NAME}__evaluate"
    display_name = "OpenEQA: Hand in the answer"
    description = "Keep the answer, for the judge to mark."
    input_ports = [PortDef("answer", "TEXT", "None hands in what the step node got, if anything")]
    output_ports = [PortDef("metrics", "METRICS", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        given = inputs.get("answer")
        text = save_answer(ctx.episode_dir, self.environment.answer if given is None else given)
        return {"metrics": {"answered": float(text is not None)}}


class ParseScore(EnvNode[Environment]):
    node_type = f"{NAME}__parse_score"
    display_name = "OpenEQA: Read the mark"
    description = "Read the mark in the reply of a judge inside the graph."
    input_ports = [PortDef("text", "TEXT", "The judge's reply", verdict=True)]
    output_ports = [
        PortDef("score_1to5", "ANY", "-1 if the reply states no single mark"),
        PortDef("parsed", "ANY", "Whether it states one"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        mark = read_mark(str(inputs.get("text")))
        return {"score_1to5": _NO_MARK if mark is None else mark, "parsed": mark is not None}


class EmitMetrics(EnvNode[Environment]):
    node_type = f"{NAME}__emit_metrics"
    display_name = "OpenEQA: Score the mark"
    description = (
        "Turn a mark into metrics. Without a mark there are none: the episode is unscored."
    )
    input_ports = [PortDef("score_1to5", "ANY", verdict=True)]
    output_ports = [PortDef("metrics", "METRICS"), PortDef("llm_match", "ANY", "From 0 to 1")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        given = inputs.get("score_1to5")
        is_number = isinstance(given, Real) and not isinstance(given, bool)
        self.environment.mark = read_mark(str(given)) if is_number or type(given) is str else None
        if self.environment.mark is None:
            logger.warning("The graph's own judge gave no mark from 1 to 5.")
        metrics = self.environment.score()
        return {"metrics": metrics, "llm_match": metrics.get(MATCH)}


NODES = (
    Reset,
    EpisodeInfo,
    OpenHistory,
    SampleFrames,
    ReadGeometry,
    Evaluate,
    ParseScore,
    EmitMetrics,
)
