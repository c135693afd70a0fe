"""A function agent's `obs`: a dict that notes what is read, and makes costly entries only then."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

from ...errors import AgentCanvasError, InputError, describe, suggest
from ...graph.ports import Ports
from ..verbs import TRIGGER
from .engine_thread import EngineThread
from .python_code import Code


class Source(NamedTuple):
    """The output behind a costly entry."""

    node_id: str
    port: str


class Senses:
    """One agent's link to the engine, for an episode."""

    def __init__(
        self,
        keys: Collection[str],
        sources: Mapping[str, Source],
        fire: Callable[[str], Coroutine[Any, Any, dict[str, Any]]],
        fail: Callable[[str], None],
        warn: Callable[[str], None],
        called: Mapping[str, Ports],
        call: Callable[[str, dict[str, Any]], Coroutine[Any, Any, dict[str, Any]]],
    ) -> None:
        self.sources, self.fire, self.fail, self.warn = sources, fire, fail, warn
        # The nodes that the agent may call, by id.
        self.called, self.call = called, call
        self._keys = keys
        # The keys whose values the agent has taken.
        self.read: set[str] = set()
        self.unmade = dict.fromkeys(sources, _UNMADE)
        self.pid = os.getpid()
        self.thread = EngineThread()
        if sources or called:
            self.thread.listen()

    def keys_read(self) -> set[str]:
        """Return the env's entries among those read, since an agent may add its own to `obs`."""
        return self.read.intersection(self._keys)


class _UnavailableError(AgentCanvasError):
    """A costly entry cannot be given: the env lacks what it takes, or its step is over."""


class _NotObservedError(AgentCanvasError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class _Absent:
    """Stands for an entry that has no value, so that only using it fails, and not passing it on."""

    def __init__(self, reason: str, shown: str = "<not available>") -> None:
        self._reason, self._shown = reason, shown

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise AgentCanvasError(self._reason)

    __array__ = __bool__ = __format__ = __getitem__ = __iter__ = __len__ = __str__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else self._reason)

    def __repr__(self) -> str:
        return self._shown


# Only compiled code that bypasses the methods of `obs` ever meets it.
_UNMADE = _Absent("This entry of obs is not made yet. Pass on dict(obs).", "<made when read>")
_UNSENT = object()


class Moment:
    """The time in which the agent decides one action. Each costly node fires in it at most once."""

    def __init__(self, senses: Senses, code: Code, step: int) -> None:
        self.senses, self.code, self._step = senses, code, step
        self.is_over = False
        # By node id.
        self._made: dict[str, dict[str, Any] | Exception] = {}

    def observations(self, inputs: dict[str, Any]) -> Observations:
        obs = Observations(inputs)
        obs.update(self.senses.unmade)
        dict.pop(obs, TRIGGER, None)
        obs._moment, obs._read = self, self.senses.read
        return obs

    def end(self) -> None:
        """Refuse further firings, even one that another thread has already asked for."""
        self.is_over = True

    def call(self, name: str, inputs: dict[str, Any]) -> dict[str, Any]:
        """Fire a node that the agent `uses`, and return its outputs."""
        fix = "Call it in the agent's own process, before its step returns."
        results: list[dict[str, Any] | Exception] = []

        async def fire() -> None:
            try:
                results.extend([] if self.is_over else [await self.senses.call(name, inputs)])
            except Exception as error:  # noqa: BLE001 - raised in the caller's thread
                results.append(error)

        try:
            self._check_call(name, inputs)
            if os.getpid() == self.senses.pid and not self.is_over:
                self.senses.thread.run(fire, f"The node {name!r}", fix)
            if not results:
                raise AgentCanvasError(f"The node {name!r} cannot be called from here. {fix}")
            if isinstance(results[0], Exception):
                raise results[0]
        except AgentCanvasError as error:
            # An agent that catches this must not be scored as if the node had found nothing.
            self.senses.fail(str(error))
            raise
        return results[0]

    def _check_call(self, name: str, inputs: dict[str, Any]) -> None:
        if (ports := self.senses.called.get(name)) is None:
            raise InputError(
                f"The agent uses no node {name!r}.{suggest(name, self.senses.called)} Put "
                f'@acf.uses("{name}", NODE_TYPE) above it.'
            )
        for port in (port for port in inputs if port not in ports.inputs):
            takes = ", ".join(ports.inputs) or "nothing"
            raise InputError(f"The node {name!r} has no input {port!r}. It takes: {takes}.")
        for port in sorted(ports.required - inputs.keys()):
            raise InputError(f"The node {name!r} needs the input {port!r}.")

    def was_not_sent(self, key: str) -> bool:
        node_id, port = self.senses.sources[key]
        return isinstance(made := self._made.get(node_id), dict) and port not in made

    def make(self, key: str) -> Any:
        """Return a costly entry, or _UNSENT if its node left it out."""
        node_id, port = self.senses.sources[key]
        fix = f'Read it earlier in its step, or put @acf.observes("{key}") above the agent.'
        if node_id not in self._made and os.getpid() != self.senses.pid:
            raise AgentCanvasError(f"obs[{key!r}] cannot be made in a forked process. {fix}")
        if node_id not in self._made and not self.is_over:
            self.senses.thread.run(partial(self._fire, node_id), f"obs[{key!r}]", fix)
        if node_id not in self._made:
            raise _UnavailableError(
                f"obs[{key!r}] of step {self._step} was first read after that step, when it can "
                f"no longer be made. {fix}"
            )
        if isinstance(made := self._made[node_id], Exception):
            kind = _UnavailableError if isinstance(made.__cause__, InputError) else AgentCanvasError
            raise kind(f"obs[{key!r}] cannot be made: {describe(made)}") from made
        return made.get(port, _UNSENT)

    async def _fire(self, node_id: str) -> None:
        # While this waited for its turn, the node may have fired or the step ended.
        if node_id not in self._made and not self.is_over:
            try:
                self._made[node_id] = await self.senses.fire(node_id)
            except Exception as error:  # noqa: BLE001 - raised at each read
                self._made[node_id] = error


class Observations(dict[str, Any]):
    """A function agent's `obs`. It lists every entry, and taking a value counts as reading it."""

    # A library that rebuilds it with `type(obs)(...)` gets one without a moment.
    _moment: Moment | None = None
    _read: set[str] | None = None
    # Its keys were asked for, so a value may be taken only to be passed on, as by `dict(obs)`.
    _listed = False

    def __getitem__(self, key: str) -> Any:
        value = dict.__getitem__(self, key)
        if value is _UNMADE and (value := self._make(key, self._listed)) is _UNSENT:
            return None if self._listed else self.__missing__(key)
        if self._read is not None and type(value) is not _Absent:
            self._read.add(key)
        return value

    def _make(self, key: str, in_passing: bool) -> Any:
        if (moment := self._moment) is None:
            return _UNMADE
        try:
            value = moment.make(key)
        except AgentCanvasError as error:
            if in_passing and isinstance(error, _UnavailableError):
                if not moment.is_over:
                    moment.senses.warn(f"It passed on the whole of obs, but {error}")
                return _Absent(str(error))
            # An agent that catches this must not be scored as if it had seen.
            moment.senses.fail(str(error))
            raise
        if value is not _UNSENT:
            self[key] = value
        return value

    def __missing__(self, key: Any) -> NoReturn:
        if self._moment is None:
            raise KeyError(key)
        code, ask = self._moment.code, f'Put @acf.observes("{key}") above the agent'
        if key in code.ground_truth:
            fix = f" It is ground truth. {ask}, and the run will be marked as privileged."
        elif key in code.on_request:
            fix = " The graph was saved without it. Save it again with agent_graph."
        elif any(port.name == key for port in code.inputs):
            fix = " The env did not send it at this step. Use obs.get()."
        else:
            keys = list(dict.keys(self))
            hint = suggest(key, [*keys, *code.on_request]).partition(" Known:")[0]
            fix = f"{hint} It has: {', '.join(map(str, keys))}."
        raise _NotObservedError(f"obs has no {key!r}.{fix}")

    def __contains__(self, key: Any) -> bool:
        if (moment := self._moment) is not None:
            # A graph of format 1 may lack a camera, and its agent must not be scored blind.
            if key in moment.code.on_request and key not in moment.code.ground_truth:
                self.__missing__(key)
            if dict.get(self, key) is _UNMADE:
                return not moment.was_not_sent(key)
        return dict.__contains__(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        if dict.get(self, key) is _UNMADE:
            self._make(key, in_passing=False)
        return self[key] if key in self else default  # noqa: SIM401 - this is `get`

    def pop(self, key: str, *default: Any) -> Any:
        value = self.get(key, *default) if default else self[key]
        dict.pop(self, key, None)
        return value

    def popitem(self) -> tuple[str, Any]:
        key = next(reversed(self), None)
        return dict.popitem(self) if key is None else (key, self.pop(key, None))

    def setdefault(self, key: str, default: Any = None) -> Any:
        value = self[key] = self.get(key, default)
        return value

    # With an __iter__ of its own, `dict(obs)` and `**obs` take each value through __getitem__.
    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> Any:
        self._listed = True
        return dict.keys(self)

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Mapping) and dict(self) == dict(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = None

    def __repr__(self) -> str:
        """Show what is there, which counts as read since the text may go into a prompt."""
        if self._read is not None:
            self._read.update(k for k, value in dict.items(self) if value is not _UNMADE)
        return dict.__repr__(self)

    def copy(self) -> Observations:
        """Return a copy whose costly entries are still made only when they are read."""
        twin = Observations(dict.items(self))
        twin._moment, twin._read = self._moment, self._read
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Observations:
        """Return a snapshot. After its step, as for a checkpoint, nothing more is made."""
        twin = memo[id(self)] = self.copy()
        for key, value in list(dict.items(twin)):
            if value is _UNMADE and self._moment is not None and not self._moment.is_over:
                twin._make(key, in_passing=True)
            if (held := dict.__getitem__(twin, key)) is not _UNMADE:
                twin[key] = copy.deepcopy(held, memo)
        return twin

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Pickle as a plain dict, since another process cannot reach the env."""
        return dict, (dict(self),)
