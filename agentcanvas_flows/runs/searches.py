"""The record of a search: its episodes, its variants, and every decision that it has made.

A decision is stored before it is played, so a search that is killed goes on to the same result.
It lies in an experiment's folder. That experiment lists only the held-out runs of the baseline and
the latest winner, so no view of experiments can show a score by which a variant was chosen.
"""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel

from .experiments import VariantSpec

FORMAT = 1


class Range(BaseModel):
    """The numbers from which a setting is drawn."""

    low: float
    high: float
    whole: bool = False
    log: bool = False


class Space(BaseModel):
    """What variants are made of: an agent, a value of each list, and a number of each range."""

    agents: list[VariantSpec] = []
    values: dict[str, list[Any]] = {}
    ranges: dict[str, Range] = {}


class Task(BaseModel):
    """What all the variants must share for their scores to be comparable."""

    env_hash: str
    # Of the episodes that the search may use.
    episodes_hash: str
    conventions: dict[str, Any]


class Part(BaseModel):
    """The episodes from which the samples of one side of the search are drawn."""

    split: str
    indices: list[int]
    scenes: list[str]


class Candidate(BaseModel):
    """A variant. Its number is its place in the search, and number 0 is the baseline."""

    spec: VariantSpec
    agent: str
    # Of its graph and code, by which a variant that is given twice is known.
    hash: str
    drawn: bool = False
    # The ids of its runs.
    run: str | None = None
    held_out_run: str | None = None
    # Why it cannot win.
    barred: str | None = None
    # Its code has changed, so it competes with the episodes that it has.
    frozen: bool = False


class StoredRound(BaseModel):
    """These variants play a sample of this size. A round of one variant names the winner."""

    variants: list[int]
    size: int


class Look(BaseModel):
    """A winner and the baseline were played on a sample of the held-out episodes."""

    winner: int
    size: int


class SearchRecord(BaseModel):
    """The content of search.json. Scores are not in it: they come from the runs."""

    format: int = FORMAT
    budget: int
    metric: str | None = None
    better: Literal["higher", "lower"] | None = None
    # Whether a run has shown that those two can be used. If they were not given, it supplied them.
    knows_metric: bool = False
    space: Space = Space()
    task: Task
    selection: Part
    held_out: Part
    variants: list[Candidate] = []
    # The draws that gave no new variant. They count, or a resume would draw again.
    repeated_draws: int = 0
    rounds: list[StoredRound] = []
    looks: list[Look] = []
    # Whether the last look is of the last round's winner.
    has_looked: bool = False
    # Why the last start ended early.
    error: str | None = None
