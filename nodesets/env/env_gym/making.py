"""Making a Gymnasium env for one seed, so that the same seed always gives the same world."""

from __future__ import annotations

import hashlib
import importlib
import importlib.metadata
import inspect
import os
import random
import sys
from collections.abc import Sequence
from contextlib import suppress
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError, MissingExtraError

# The packages that register ids which begin so, for an id that names no module.
_PACKAGES = {"BabyAI-": "minigrid", "MiniGrid-": "minigrid", "Meta-World/": "metaworld"}


def import_gymnasium() -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        import gymnasium
    except ImportError as error:
        raise MissingExtraError("A Gymnasium env", "gym") from error
    return gymnasium


class MakeArguments(NamedTuple):
    """What `gymnasium.make` is given."""

    env_id: str
    arguments: dict[str, Any]

    @classmethod
    def of(cls, configs: Sequence[dict[str, Any]]) -> MakeArguments:
        """From the configs of a graph's reset nodes."""
        recipes = [cls(str(c.get("id") or "").strip(), c.get("arguments") or {}) for c in configs]
        if not recipes or not recipes[0].env_id:
            raise InputError(
                "No Gymnasium env is named. Write gym:ID, or in a graph, set `id` on a node of "
                "the type env_gym__reset."
            )
        if any(recipe != recipes[0] for recipe in recipes):
            raise InputError("The graph's env_gym__reset nodes name different envs. Name one.")
        if not isinstance(recipes[0].arguments, dict):
            raise InputError("config 'arguments' must be an object, such as {\"size\": 8}.")
        if "seed" in recipes[0].arguments:
            raise InputError(
                "The env's arguments cannot hold a seed: episode i gets the seed i. Choose seeds "
                "with --start or --indices."
            )
        return recipes[0]

    @property
    def plain_id(self) -> str:
        return self.env_id.rpartition(":")[2]

    def conventions(self) -> dict[str, Any]:
        return {
            "env": self.plain_id,
            **({"env arguments": self.arguments} if self.arguments else {}),
        }


class ResetResult(NamedTuple):
    env: Any
    observation: Any
    info: dict[str, Any]


class EnvFactory:
    """Each episode gets a new env, since wrappers and envs keep state that `reset` leaves."""

    def __init__(self, recipe: MakeArguments, renders: bool) -> None:
        self.recipe, self._gymnasium = recipe, import_gymnasium()
        # The checker would repeat its advice for the env's author at every episode.
        usual = {"disable_env_checker": True, **({"render_mode": "rgb_array"} if renders else {})}
        self._arguments = {**usual, **recipe.arguments}
        self._creator = self._find_creator()
        parameter = _seed_parameter(self._creator)
        self._takes_seed = parameter is not None
        # A default such as 0 may choose a layout, which is then the same for every episode.
        self._seeds_make = parameter is not None and parameter.default in (None, parameter.empty)

    def begin(self, seed: int) -> ResetResult:
        # Some envs draw from the global generators, which the run's own seed must not reach.
        random.seed(seed)
        np.random.seed(seed)
        arguments = {**self._arguments, **({"seed": seed} if self._seeds_make else {})}
        try:
            env = self._gymnasium.make(self.recipe.env_id, **arguments)
        except Exception as error:
            raise self._cannot_make(error) from error
        world = ResetResult(env, *env.reset(seed=seed))
        if self._takes_seed and not self._seeds_make and not heeds_reset_seed(env, seed):
            self._seeds_make = True
            env.close()
            return self.begin(seed)
        return world

    def versions(self) -> dict[str, str]:
        """Of Gymnasium and of the env's own code. A resume must find the same."""
        module = sys.modules[self._creator.__module__]
        package = module.__name__.partition(".")[0]
        found = {"gymnasium": self._gymnasium.__version__}
        file = Path(getattr(module, "__file__", None) or "")
        # An editable install keeps its version while its code changes.
        if "site-packages" in file.parts or not file.is_file():
            with suppress(importlib.metadata.PackageNotFoundError):
                return {**found, package: importlib.metadata.version(package)}
        return {**found, module.__name__: _hash_with_imports(module.__name__, file)}

    def _find_creator(self) -> Any:
        from gymnasium.envs import registration

        stated, name = self.recipe.env_id.rpartition(":")[0], self.recipe.plain_id
        usual = next((p for start, p in _PACKAGES.items() if name.startswith(start)), "")
        try:
            if stated or usual:
                importlib.import_module(stated or usual)
            namespace, stem, version = registration.parse_env_id(name)
            newest = registration.find_highest_version(namespace, stem)
            known = registration.get_env_id(namespace, stem, newest if version is None else version)
            entry = self._gymnasium.spec(known).entry_point
            if entry is None:
                raise InputError(f"{name} is a vector env. Name one that plays a single episode.")
            return entry if callable(entry) else registration.load_env_creator(entry)
        except InputError:
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name in _PACKAGES.values():
                raise MissingExtraError(f"The env {name}", "gym") from error
            raise self._cannot_make(error) from error

    def _cannot_make(self, error: Exception) -> InputError:
        unknown = isinstance(error, self._gymnasium.error.UnregisteredEnv)
        fix = " If a module registers it, write gym:MODULE:ID." if unknown else ""
        if isinstance(error, TypeError):
            fix = " Its arguments are given with --env-arg KEY=VALUE."
        cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
        return InputError(f"Gymnasium cannot make {self.recipe.env_id} ({cause}).{fix}")


def heeds_reset_seed(env: Any, seed: int) -> bool:
    return bool(env.unwrapped.np_random_seed == seed)


def _seed_parameter(creator: Any) -> inspect.Parameter | None:
    try:
        return inspect.signature(creator).parameters.get("seed")
    except ValueError:  # It is compiled code.
        return None


def _hash_with_imports(module_name: str, file: Path) -> str:
    """Of a module, and of those that it imports from its own project."""
    files = {file} if file.is_file() else set()
    with suppress(ImportError, SyntaxError, IndexError):
        root = file.parents[module_name.count(".") + (file.name == "__init__.py")]
        finder = ModuleFinder([str(root)])
        try:
            finder.import_hook(module_name)
        finally:
            named = (vars(each).get("__file__") for each in finder.modules.values())
            files |= set(map(Path, filter(None, named)))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()[:16]
