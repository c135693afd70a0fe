"""How a request names an agent, as FILE.py:NAME, and its env."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from ..errors import InputError

_GYM_PREFIX, _GYM_NODESET = "gym:", "env_gym"


class EnvChoice(NamedTuple):
    """A nodeset's name or gym:ID, with --env-arg."""

    name: str
    arguments: Mapping[str, Any] = {}

    @classmethod
    def of(cls, name: str | None, arguments: Mapping[str, Any] | None) -> EnvChoice | None:
        if not name and arguments:
            raise InputError("--env-arg needs --env.")
        return cls(name.strip(), arguments or {}) if name else None

    @property
    def is_gym(self) -> bool:
        return self.name.lower().startswith(_GYM_PREFIX)

    @property
    def nodeset(self) -> str:
        return _GYM_NODESET if self.is_gym else self.name

    def reset_config(self) -> dict[str, JsonValue]:
        """Return the config of the env's reset node."""
        if not self.is_gym:
            if self.arguments:
                raise InputError(
                    f"--env-arg is for a gym: env. For '{self.name}', use --set NODE.KEY=VALUE."
                )
            return {}
        try:
            arguments = json.loads(json.dumps(dict(self.arguments), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(f"The env's arguments must be JSON data: {error}.") from None
        return {"id": self.name[len(_GYM_PREFIX) :], "arguments": arguments}


def is_agent_name(text: str) -> bool:
    return text.lower().endswith(".py") or text.rpartition(":")[0].lower().endswith(".py")


def with_absolute_file(text: str) -> str:
    """Return an agent's name with its file's whole path, which a worker finds from anywhere."""
    file, _, name = text.rpartition(":")
    path = Path(file).expanduser()
    return f"{path.resolve()}:{name}" if is_agent_name(text) and path.is_file() else text


def split_agent_name(text: str, workspaces: Sequence[Path]) -> tuple[Path, str]:
    if text.lower().endswith(".py"):
        raise InputError(f"Name the agent in that file too, as in {text}:act.")
    file, _, name = text.rpartition(":")
    for folder in (Path(), *workspaces):
        if (path := folder / Path(file).expanduser()).is_file():
            return path.resolve(), name
    raise InputError(f"There is no file {file}, here or in {workspaces[-1]}.")
