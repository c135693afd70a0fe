"""Nodes that put the question to each frame, keep the scores, and vote."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import (
    AgentCanvasError,
    BaseCanvasNode,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._eqa import BLACK_PIXEL_RATIO, LETTERS, as_frame, is_black
from .exchange import (
    CONTAINER,
    YES_NO,
    choice_texts,
    question_text,
    reply,
    request,
    request_ports,
    true_option,
)
from .stopping import answer_from, votes_after
from .votes import BLACK_PRED, BLACK_REL, deciding_step, was_scored

HISTORY = "explore_eqa_mem"

_BY_LETTER = "{}\nAnswer with the option's letter from the given choices directly."
RELEVANCE = (
    "\nConsider the question: '{}'. Are you confident about answering the question with the "
    "current view? Answer with Yes or No."
)

QUESTION = PortDef("question", "TEXT", "The question, without its options")
CHOICES = PortDef("choices", "ANY", "The four options' texts")
PRED_PROBS = PortDef("pred_probs", "ANY", "The probability of each option")
REL_PROBS = PortDef("rel_probs", "ANY", "P(Yes) and P(No) that this view settles the question")
_EPISODE = PortDef("episode_id", "TEXT", "Only awaited: the history is the episode's own")


class BuildQuestion(BaseCanvasNode):
    node_type = "explore_eqa__build_question"
    display_name = "Letter the options"
    description = "Puts the options under the question, lettered A to D."
    category = "skill"
    input_ports = [QUESTION, CHOICES]
    output_ports = [PortDef("vlm_question", "TEXT", "The question with its lettered options")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        options = zip(LETTERS, choice_texts(inputs), strict=True)
        lines = [question_text(inputs), *(f"{letter}. {text}" for letter, text in options)]
        return {"vlm_question": "\n".join(lines)}


class AskAnswer(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa__vlm_score_pre"
    display_name = "Ask for answer and relevance"
    description = "Builds the answer prompt and the relevance prompt for a frame."
    category = "skill"
    input_ports = [
        PortDef("rgb", "IMAGE", "The frame"),
        PortDef("vlm_question", "TEXT", "The question with its lettered options"),
        QUESTION,
        PortDef("choices", "ANY", "The options' texts, for answer_by 'text'", optional=True),
    ]
    output_ports = [*request_ports("pred"), *request_ports("rel")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("answer_by", "select", "Score by", "letter", options=["letter", "text"]),
            ConfigField("blank_image", "toggle", "Send a grey frame, for a blind baseline", False),
            BLACK_PIXEL_RATIO,
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        frame, question = as_frame(inputs["rgb"]), question_text(inputs)
        if self.setting("answer_by") == "text":
            prompt, options = _by_text(question, inputs)
        else:
            prompt = _BY_LETTER.format(question_text(inputs, "vlm_question"))
            options = list(LETTERS)
        if self.setting("blank_image"):
            frame = np.full_like(frame, 128)
        black = is_black(frame, self.setting("black_pixel_ratio"))
        return {
            **request(ctx, "pred", frame, prompt, [] if black else options),
            **request(ctx, "rel", frame, RELEVANCE.format(question), [] if black else [*YES_NO]),
        }


class RecordScores(BaseCanvasNode):
    node_type = "explore_eqa__vlm_score_post"
    display_name = "Record the scores"
    description = f"Appends this step's probabilities to the container '{HISTORY}'."
    category = "skill"
    input_ports = [PRED_PROBS, REL_PROBS, _EPISODE]
    output_ports = [PRED_PROBS, REL_PROBS]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        pred = reply(ctx, "pred", inputs, len(LETTERS))
        rel = reply(ctx, "rel", inputs, len(YES_NO))
        if bool(pred) != bool(rel):
            raise InputError(
                f"input '{'rel' if pred else 'pred'}_probs' is empty though the frame was scored. "
                "Check the scoring node that is wired to it."
            )
        pred, rel = pred or list(BLACK_PRED), rel or list(BLACK_REL)
        _history(ctx).write("preds", pred)
        _history(ctx).write("rels", rel)
        return {"pred_probs": pred, "rel_probs": rel}


class Vote(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa__aggregate_answer"
    display_name = "Vote"
    description = "Chooses the answer from the scores of all steps."
    category = "skill"
    input_ports = [
        _EPISODE,
        CHOICES,
        PortDef(
            "answer_gt",
            "TEXT",
            "The true letter, to mark both votes",
            optional=True,
            scoring_only=True,
        ),
    ]
    output_ports = [
        PortDef("pred_letter", "TEXT", "The chosen letter"),
        PortDef("pred_text", "TEXT", "The chosen option's text"),
        PortDef("success_weighted", "BOOL", "Sent only with the true letter", ground_truth=True),
        PortDef("success_max", "BOOL", "Sent only with the true letter", ground_truth=True),
        PortDef("num_steps_scored", "ANY", "Steps whose frame was not black"),
        PortDef("stopped_early", "BOOL", "Sent only under a stopping threshold"),
        PortDef("set_size", "ANY", "Options left; sent only under a stopping threshold"),
        PortDef(
            "truth_in_set",
            "BOOL",
            "Sent only under a threshold, with the true letter",
            ground_truth=True,
        ),
        PortDef("metrics", "METRICS", "The flags and counts above", ground_truth=True),
    ]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("vote", "select", "Vote", "weighted", options=["weighted", "max"])
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        preds, rels = _history(ctx).read("preds"), _history(ctx).read("rels")
        self._log_history(preds, rels)
        scored = sum(was_scored(*step) for step in zip(preds, rels, strict=True))
        if not scored:
            cause = f"all {len(preds)} frames were black" if preds else "no step was scored"
            raise AgentCanvasError(f"there is no answer to give: {cause}.")
        if 2 * scored < len(preds):
            logging.getLogger(__name__).warning(
                "Only %d of %d frames were scored; the rest were black.", scored, len(preds)
            )
        votes, truth = votes_after(preds, rels, len(preds)), true_option(inputs)
        results: dict[str, Any] = {"num_steps_scored": scored}
        if truth is not None:
            results |= {f"success_{name}": pick == truth for name, pick in votes.items()}
        chosen = votes[self.setting("vote")]
        if left := ctx.containers[CONTAINER].read("prediction_set"):
            chosen = answer_from(left["options"], votes)
            results |= {"stopped_early": left["stopped_early"], "set_size": len(left["options"])}
            if truth is not None:
                results["truth_in_set"] = truth in left["options"]
        vote = self.setting("vote") if chosen == votes[self.setting("vote")] else "weighted"
        self._self_log("deciding_step", deciding_step(preds, rels, vote, chosen))
        return {
            "pred_letter": LETTERS[chosen],
            "pred_text": choice_texts(inputs)[chosen],
            **results,
            "metrics": {name: float(value) for name, value in results.items()},
        }

    def _log_history(self, preds: Any, rels: Any) -> None:
        if not isinstance(preds, list) or not isinstance(rels, list):
            raise InputError(f"states 'preds' and 'rels' of '{HISTORY}' must be accumulators.")
        self._self_log("history", {"preds": list(preds), "rels": list(rels)})


def _by_text(question: str, inputs: dict[str, Any]) -> tuple[str, list[str]]:
    if inputs.get("choices") is None:
        raise InputError(
            "config 'answer_by' is 'text', but input 'choices' has no value. Wire the options "
            "from the node that sends 'question', or set 'answer_by' to 'letter'."
        )
    options = choice_texts(inputs)
    one_word = all(len(option.split()) == 1 for option in options)
    return f"{question} Answer {'with one word' if one_word else 'briefly'}.", options


def _history(ctx: Context) -> Any:
    if HISTORY not in ctx.containers:
        raise InputError(
            f"needs an access grant to a container '{HISTORY}' with the accumulators "
            "'preds' and 'rels'; the graph explore_eqa_demo shows one."
        )
    return ctx.containers[HISTORY]
