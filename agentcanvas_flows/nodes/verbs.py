"""What an env's node does, as its name tells: `env__step_pose` is a step."""

from __future__ import annotations

from typing import Collection

TRIGGER = "trigger"
ENV_VERBS = ("reset", "observe", "step", "evaluate")
# The outputs by which a step says that the episode is over. Older envs have `done`.
ENDINGS = ("terminated", "truncated", "done")


def verb_of(node_type: str) -> str:
    return node_type.partition("__")[2].partition("_")[0]


def is_step(node_type: str, inputs: Collection[str], outputs: Collection[str]) -> bool:
    """Return whether a node of an env takes an action."""
    named = verb_of(node_type) == "step" or "terminated" in outputs or "truncated" in outputs
    return named and any(port != TRIGGER for port in inputs)
