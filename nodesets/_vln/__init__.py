"""Vision-and-language navigation: datasets, graphs, metrics and submission formats."""

from .benchmarks import DISCRETE_BENCHMARKS
from .conventions import (
    CONTINUOUS_CONVENTION,
    CONVENTIONS,
    DEFAULT_CONVENTION,
    SUCCESS_DISTANCE_M,
    Convention,
)
from .datasets import DATASETS, Dataset
from .episode import Episode, Goal
from .graph import NavGraph, load_graph
from .metrics import score_continuous, score_discrete, walked_length
from .reading import available_splits, missing_files, read_episodes, read_split
from .submissions import save_trajectory

__all__ = [
    "CONTINUOUS_CONVENTION",
    "CONVENTIONS",
    "DATASETS",
    "DEFAULT_CONVENTION",
    "DISCRETE_BENCHMARKS",
    "SUCCESS_DISTANCE_M",
    "Convention",
    "Dataset",
    "Episode",
    "Goal",
    "NavGraph",
    "available_splits",
    "load_graph",
    "missing_files",
    "read_episodes",
    "read_split",
    "save_trajectory",
    "score_continuous",
    "score_discrete",
    "walked_length",
]
