"""Making a Gymnasium env for one seed, so that the same seed always gives the same world."""

from __future__ import annotations

import hashlib
import importlib
import importlib.metadata
import inspect
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any, NamedTuple

from agentcanvas_flows.nodes import InputError, MissingExtraError

from .families import family_of
from .generators import seed_globals
from .goals import Benchmark

NO_ENV_NAMED = (
    "No Gymnasium env is named. Write gym:ID, or in a graph, set `id` on a node of the type "
    "env_gym__reset."
)
_OF_THE_EXTRA = ("minigrid", "metaworld")
# Their envs can render, but their `make` takes no render_mode.
_RENDER_MODE_IS_SET_LATER = ("Meta-World/goal_observable", "Meta-World/goal_hidden")
_PORT_IT = "Write `import gymnasium as gym` there, and follow Gymnasium's migration guide."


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
    def of(cls, config: dict[str, Any]) -> MakeArguments:
        """Return what the config of a reset node names."""
        recipe = cls(str(config.get("id") or "").strip(), config.get("arguments") or {})
        if not recipe.env_id:
            raise InputError(NO_ENV_NAMED)
        if not isinstance(recipe.arguments, dict):
            raise InputError("config 'arguments' must be an object, such as {\"size\": 8}.")
        return recipe

    @property
    def plain_id(self) -> str:
        return self.env_id.rpartition(":")[2]


class ResetResult(NamedTuple):
    env: Any
    observation: Any
    info: dict[str, Any]


class EnvFactory:
    """Each episode gets a new env, since wrappers and envs keep state that `reset` leaves."""

    def __init__(
        self, recipe: MakeArguments, renders: bool, benchmark: Benchmark | None = None
    ) -> None:
        self.recipe, self._gymnasium, self._benchmark = recipe, import_gymnasium(), benchmark
        # The checker would repeat its advice for the env's author at every episode.
        usual = {"disable_env_checker": True, **({"render_mode": "rgb_array"} if renders else {})}
        self._arguments = {**usual, **recipe.arguments}
        self._creator = self._find_creator()
        parameter = _seed_parameter(self._creator)
        self._takes_seed = parameter is not None and not benchmark
        # A default such as 0 may choose a layout, which is then the same for every episode.
        self._seeds_make = parameter is not None and parameter.default in (None, parameter.empty)

    def begin(self, seed: int) -> ResetResult:
        # Some envs draw from the global generators, which the run's own seed must not reach.
        seed_globals(seed)
        try:
            env = self._make(seed)
        except Exception as error:
            raise self._cannot_make(error) from error
        world = self._reset(env, seed)
        if self._takes_seed and not self._seeds_make and not heeds_reset_seed(env, seed):
            self._seeds_make = True
            env.close()
            return self.begin(seed)
        return world

    def _make(self, seed: int) -> Any:
        if self._benchmark:
            return self._benchmark.make(seed, self._arguments)
        arguments = {**self._arguments, **({"seed": seed} if self._seeds_make else {})}
        is_set_later = self.recipe.plain_id in _RENDER_MODE_IS_SET_LATER
        render_mode = arguments.pop("render_mode", None) if is_set_later else None
        env = self._gymnasium.make(self.recipe.env_id, **arguments)
        if render_mode:
            env.unwrapped.render_mode = render_mode
        return env

    def _reset(self, env: Any, seed: int) -> ResetResult:
        answer = env.reset(seed=seed)
        is_pair = isinstance(answer, tuple | list) and len(answer) == 2
        if not is_pair or not isinstance(answer[1], Mapping | None):
            env.close()
            raise InputError(
                f"reset() of {self.recipe.plain_id} returned {answer!r:.80}. It must return "
                "(observation, info), where info is a dict."
            )
        return ResetResult(env, *answer)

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
        family = family_of(name)
        try:
            if stated:
                importlib.import_module(stated)
            namespace, stem, version = registration.parse_env_id(name)
            if registration.find_highest_version(namespace, stem) is None and (
                name not in registration.registry
            ):
                # By custom, a namespace is named after the package that registers it.
                is_package = namespace and namespace.isidentifier() and find_spec(namespace)
                if package := family.package if family else is_package and namespace:
                    importlib.import_module(package)
            newest = registration.find_highest_version(namespace, stem)
            known = registration.get_env_id(namespace, stem, newest if version is None else version)
            spec = self._gymnasium.spec(known)
            entry = spec.entry_point or (self._benchmark and spec.vector_entry_point)
            if entry is None:
                raise InputError(f"{name} is a vector env. Name one that plays a single episode.")
            return entry if callable(entry) else registration.load_env_creator(entry)
        except InputError:
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name in _OF_THE_EXTRA:
                raise MissingExtraError(f"The env {name}", "gym") from error
            raise self._cannot_make(error) from error

    def _cannot_make(self, error: Exception) -> InputError:
        module, fix = self.recipe.env_id.rpartition(":")[0], ""
        if isinstance(error, self._gymnasium.error.UnregisteredEnv):
            if _is_in_old_gym(self.recipe.plain_id):
                return InputError(
                    f"{module or 'Your code'} registers {self.recipe.plain_id} with the old "
                    f"package `gym`, not with Gymnasium. {_PORT_IT}"
                )
            fix = " If a module registers it, write gym:MODULE:ID."
            if module:
                fix = f" Importing {module} did not register it: check its gymnasium.register()."
        elif isinstance(error, ModuleNotFoundError) and error.name == "gym":
            fix = f" Its module imports the old package `gym`, not Gymnasium. {_PORT_IT}"
        elif isinstance(error, TypeError):
            fix = " Its arguments are given with --env-arg KEY=VALUE."
            if "gym.core.Env" in str(error) or "must inherit from" in str(error):
                fix = " Its class must inherit from gymnasium.Env, not from the old `gym`'s."
        cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
        return InputError(f"Gymnasium cannot make {self.recipe.env_id} ({cause}).{fix}")


def _is_in_old_gym(name: str) -> bool:
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    # Before gym 0.24, the registry was an object around the dict.
    ids = getattr(registry, "env_specs", registry)
    return any(name in (known, known.rpartition("-v")[0]) for known in ids)


def heeds_reset_seed(env: Any, seed: int) -> bool:
    return bool(env.unwrapped.np_random_seed == seed)


def _seed_parameter(creator: Any) -> inspect.Parameter | None:
    try:
        return inspect.signature(creator).parameters.get("seed")
    except ValueError:  # It is compiled code.
        return None


class _Finder(ModuleFinder):
    """Also follows imports into folders without __init__.py, on which ModuleFinder crashes."""

    def import_module(self, partname: str, fqname: str, parent: Any) -> Any:
        path = parent.__path__ if parent else self.path
        if path and fqname not in self.modules:
            spec = PathFinder.find_spec(partname, path)
            if spec and spec.origin is None:
                folder: Any = self.add_module(fqname)
                folder.__path__ = [str(Path(each, partname)) for each in path]
        return super().import_module(partname, fqname, parent)


def _hash_with_imports(module_name: str, file: Path) -> str:
    """Of a module, and of those that it imports from its own project."""
    files = {file} if file.is_file() else set()
    with suppress(ImportError, SyntaxError, IndexError):
        root = file.parents[module_name.count(".") + (file.name == "__init__.py")]
        finder = _Finder([str(root)])
        try:
            finder.import_hook(module_name)
        finally:
            named = (vars(each).get("__file__") for each in finder.modules.values())
            files |= set(map(Path, filter(None, named)))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()[:16]
