"""The eval request: one validated object that every front end builds."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError

from ..agents import EnvChoice, with_absolute_file
from ..episodes.selection import parse_shard
from ..errors import InputError, suggest
from ..graph.storage import field_faults
from ..keys import refuse_keys
from ..llm.spending import Caps
from ..paths import out_folder, workspace_folder
from ..runs.options import OF_TASKS, changing
from ..runs.results import Labels, Request


class EvalRequest(Request):
    """What a user asks of `eval` or `run`. Its fields are declared in `runs/options.py`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @property
    def env_choice(self) -> EnvChoice | None:
        return EnvChoice.of(self.env, self.env_args)

    @property
    def caps(self) -> Caps:
        return self.caps_of(self.max_cost, self.max_tokens)

    def caps_of(self, max_cost: float | None, max_tokens: int | None) -> Caps:
        """Return these caps, of which a shard may use its share."""
        if max_cost is None and max_tokens is None:
            return Caps()
        return Caps(max_cost, max_tokens, parse_shard(self.shard or "0/1")[1])

    @property
    def chosen_dataset(self) -> object:
        return self.selectors.get("dataset", self.dataset)

    def unedited(self) -> EvalRequest:
        """Return the request for a stored graph, which has the overrides and swaps in it."""
        return self.without(*changing("graph", "env") - {"graph_name"})

    @classmethod
    def checked(cls, fields: Mapping[str, object]) -> EvalRequest:
        """Return a request of exactly these fields, or raise InputError."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError("\n".join(field_faults(error, fields))) from None

    @classmethod
    def build(cls, **fields: Any) -> EvalRequest:
        """Return a request with absolute folders, or raise InputError. None means unset."""
        given = {name: value for name, value in fields.items() if value is not None}
        for name in given.keys() - cls.model_fields.keys():
            raise InputError(f"There is no option '{name}'.{suggest(name, cls.model_fields)}")
        refuse_keys(given, "The option")
        _check_sweep(given)
        _gather_tasks(given)
        given["out"] = out_folder(given.get("out"))
        if not given.get("resume"):
            given["workspace"] = workspace_folder(given.get("workspace"))
            given["data"] = given.get("data") or os.environ.get("AGENTCANVAS_DATA") or None
        for name in ("workspace", "active_workspace_dir", "out", "data"):
            if given.get(name):
                given[name] = str(Path(given[name]).expanduser().resolve())
        request = cls.checked(given)
        if request.graph_name:
            request.graph_name = with_absolute_file(request.graph_name)
        for variant in (v for v in request.variants if isinstance(v.get("graph_name"), str)):
            variant["graph_name"] = with_absolute_file(variant["graph_name"])
        if request.shard is not None:
            request.shard = "{}/{}".format(*parse_shard(request.shard))
        Labels().changed(request.name, request.tags)
        _check_seeds(request)
        _check_sample(request)
        return request


class SearchRequest(EvalRequest):
    """What a user asks of `search`, which draws samples by `sample_seed` even without `sample`."""


def _check_sample(request: EvalRequest) -> None:
    if request.sample is None:
        if request.sample_seed and not (request.resume or isinstance(request, SearchRequest)):
            raise InputError("--sample-seed draws a sample, so give --sample too.")
    elif request.episode_count is not None or request.start_episode_index:
        raise InputError("--sample chooses the episodes, so leave --episodes and --start out.")
    elif request.episode_selectors is not None:
        raise InputError("--sample chooses the episodes, so leave episode_selectors out.")


def _check_seeds(request: EvalRequest) -> None:
    if (seeds := request.seeds) is None:
        return
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError("--seeds: give one or more different seeds, such as 0,1,2.")
    if request.seed:
        raise InputError("Give --seed or --seeds, not both.")


def _check_sweep(given: Mapping[str, Any]) -> None:
    sweep = given.get("sweep")
    for target, choices in sweep.items() if isinstance(sweep, Mapping) else ():
        if isinstance(choices, str) or not isinstance(choices, Sequence) or len(choices) < 2:
            raise InputError(f"--sweep {target}: give two values or more, as in NODE.KEY=a,b,c.")
        if len({json.dumps(c, sort_keys=True, default=str) for c in choices}) < len(choices):
            raise InputError(f"--sweep {target}: a value is given twice.")


def _gather_tasks(given: dict[str, Any]) -> None:
    """Replace lists of envs, datasets and splits with `tasks`: one for each combination."""
    lists = {n: given.pop(n) for n in OF_TASKS if isinstance(given.get(n), list | tuple)}
    given |= {name: values[0] for name, values in lists.items() if len(values) == 1}
    if several := {name: values for name, values in lists.items() if len(values) > 1}:
        if given.get("tasks"):
            raise InputError(f"Give `tasks` or several values of {', '.join(several)}, not both.")
        combinations = itertools.product(*several.values())
        given["tasks"] = [dict(zip(several, each, strict=True)) for each in combinations]
