"""LIBERO's suites, tasks and initial states, and the protocols by which papers play them."""

from __future__ import annotations

import ast
import io
import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import Episode, InputError

from .installation import package_folder

# By suite. Settling does not count.
STEP_LIMITS = {
    "libero_spatial": 220,
    "libero_object": 280,
    "libero_goal": 300,
    "libero_10": 520,
    "libero_90": 400,
}
STATES_PER_TASK = 50


@dataclass(frozen=True)
class Protocol:
    """How an evaluator plays the benchmark."""

    name: str
    seed: int
    # Whether episode k is seeded with `seed + k`. Otherwise a task is seeded once.
    seeds_each_episode: bool = False
    image_size: int = 256
    spatial_limit: int = STEP_LIMITS["libero_spatial"]
    # None plays chunks whole.
    actions_per_query: int | None = None
    # These two are the user's, and no evaluator's.
    max_steps: int | None = None
    absolute_actions: bool = False

    def step_limit(self, suite: str) -> int:
        usual = self.spatial_limit if suite == "libero_spatial" else STEP_LIMITS[suite]
        return self.max_steps or usual


PROTOCOLS = {
    "openpi": Protocol("openpi", 7, actions_per_query=5),
    "openvla": Protocol("openvla", 0, actions_per_query=1),
    "lerobot": Protocol(
        "lerobot", 1000, seeds_each_episode=True, image_size=360, spatial_limit=280
    ),
}


class Task(NamedTuple):
    suite: str
    name: str

    @property
    def instruction(self) -> str:
        """The sentence that evaluators send. The one inside the task's file often differs."""
        return re.sub(r"^[A-Z_]+SCENE\d+_", "", self.name).replace("_", " ")

    @property
    def file(self) -> Path:
        return package_folder() / "bddl_files" / self.suite / f"{self.name}.bddl"

    def initial_states(self) -> np.ndarray:
        """Return a row for each episode. torch saved the file, which holds only a NumPy array."""
        file = package_folder() / "init_files" / self.suite / f"{self.name}.pruned_init"
        try:
            with zipfile.ZipFile(file) as archive:
                name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
                return np.asarray(_ArrayUnpickler(io.BytesIO(archive.read(name))).load())
        except (OSError, StopIteration, zipfile.BadZipFile, pickle.UnpicklingError) as error:
            raise InputError(f"{file} cannot be read ({error}). Reinstall hf-libero.") from error


class _ArrayUnpickler(pickle.Unpickler):
    _ALLOWED = {
        ("numpy._core.multiarray", "_reconstruct"),
        ("numpy", "ndarray"),
        ("numpy", "dtype"),
        ("_codecs", "encode"),
    }

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in self._ALLOWED:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of an array")
        return super().find_class(module, name)


def tasks_of(suite: str) -> list[Task]:
    """Return a suite's tasks in the benchmark's order. Importing that list would need torch."""
    source = (package_folder() / "benchmark" / "libero_suite_task_map.py").read_text()
    return [Task(suite, name) for name in ast.literal_eval(source.partition("=")[2].strip())[suite]]


def episodes_of(suite: str) -> list[Episode]:
    """Return a suite's episodes: number 50 t + k is task t's initial state k."""
    return [
        Episode(
            f"{suite}-{t}-{k}",
            task.name,
            task.instruction,
            {"suite": suite, "task_index": t, "initial_state": k},
        ).labelled(task_id=task.name)
        for t, task in enumerate(tasks_of(suite))
        for k in range(STATES_PER_TASK)
    ]
