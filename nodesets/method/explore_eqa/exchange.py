"""Checks on what goes to the scoring model and what comes back."""

from __future__ import annotations

from typing import Any

import numpy as np

from agentcanvas_flows.nodes import Context, InputError, PortDef

from ..._eqa import LETTERS

CONTAINER = "explore_eqa_episode"
YES_NO = ("Yes", "No")


def request_ports(name: str) -> list[PortDef]:
    return [
        PortDef(f"image_{name}", "IMAGE", "For a score_tokens node"),
        PortDef(f"prompt_{name}", "TEXT", "For a score_tokens node"),
        PortDef(f"tokens_{name}", "ANY", "The candidates; empty when nothing is to be scored"),
    ]


def request(ctx: Context, name: str, image: Any, prompt: str, tokens: list[str]) -> dict[str, Any]:
    """The outputs for one scoring call, which is noted so that a lost reply can be told."""
    ctx.containers[CONTAINER].write("asked", len(tokens), key=name)
    return {f"image_{name}": image, f"prompt_{name}": prompt, f"tokens_{name}": tokens}


def reply(ctx: Context, name: str, inputs: dict[str, Any], count: int) -> list[float]:
    """The `count` probabilities on input `<name>_probs`; [] if that is empty and none were due."""
    value = inputs[f"{name}_probs"]
    try:
        probs = np.array(value, np.float64)
    except (TypeError, ValueError):
        probs = np.array(np.nan)
    if probs.shape == (0,) and not ctx.containers[CONTAINER].read("asked", key=name):
        return []
    # The slack admits a softmax taken in half precision.
    if probs.shape != (count,) or not ((probs >= 0).all() and abs(probs.sum() - 1) < 0.02):
        raise InputError(
            f"input '{name}_probs' is {value!r:.120}, not {count} probabilities that sum to 1. "
            "Check the scoring node that is wired to it."
        )
    return probs.tolist()


def question_text(inputs: dict[str, Any], port: str = "question") -> str:
    text = inputs[port]
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"input '{port}' is {text!r:.120}; wire the question's text.")
    return text


def choice_texts(inputs: dict[str, Any]) -> list[str]:
    choices = inputs["choices"]
    if not isinstance(choices, list | tuple) or len(choices) != len(LETTERS):
        raise InputError(f"input 'choices' is {choices!r:.120}; wire a list of four options.")
    return [str(choice) for choice in choices]


def true_option(inputs: dict[str, Any]) -> int | None:
    """The index of the letter on input `answer_gt`; None if that is unwired or blank."""
    given = inputs.get("answer_gt")
    letter = "" if given is None else str(given).strip().upper()
    if not letter:
        return None
    # Anything else would equal no vote, and so mark every answer as wrong.
    if letter not in tuple(LETTERS):
        raise InputError(f"input 'answer_gt' is {given!r:.120}; wire the true letter, A to D.")
    return LETTERS.index(letter)
