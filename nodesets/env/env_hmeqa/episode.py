"""One question, and where it is asked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..._houses import House

LETTERS = ("A", "B", "C", "D")
# HM-EQA pads questions that have fewer than four options with this text.
FILLER = "(Do not choose this option)"


@dataclass(frozen=True)
class Episode:
    index: int
    scene: str
    floor: str
    question: str
    choices: tuple[str, ...]
    answer: str
    label: str
    start_position: tuple[float, float, float]  # Habitat's frame
    start_yaw_rad: float
    house: House | None = None  # None where the scene is a file
    subject: str = ""  # in a generated house, the kind of furniture asked about
    fixed_steps: int | None = None  # None where the budget follows from the scene's area

    @property
    def answer_text(self) -> str:
        return self.choices[LETTERS.index(self.answer)]

    @property
    def chance(self) -> float:
        return 1 / sum(choice != FILLER for choice in self.choices)

    def describe(self) -> dict[str, Any]:
        """Return what defines the episode, beside its labels, as JSON data."""
        description = {
            "episode_id": str(self.index),
            "scene_id": self.scene,
            "floor": self.floor,
            "instruction": self.question,
            "choices": list(self.choices),
            "answer": self.answer,
            "start_position": list(self.start_position),
            "start_yaw_rad": self.start_yaw_rad,
        }
        if self.house is not None:
            description["layout_hash"] = self.house.content_hash()
        if self.fixed_steps is not None:
            description["num_step"] = self.fixed_steps
        return description
