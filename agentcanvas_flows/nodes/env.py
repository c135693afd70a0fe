"""Env: a simulator in five methods, and the nodes and the panel that are made from it."""

from __future__ import annotations

import copy
import inspect
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Mapping, NamedTuple, Sequence

from ..errors import ActionRejectedError, AgentCanvasError, InputError, describe, suggest
from ..graph.display import to_plain
from . import seeding
from .actions import ACTIONS_PER_QUERY, plain_action, unwrapped_action
from .base import BaseCanvasNode, BaseNodeSet
from .context import Context
from .declarations import ActionSpec, PortDef
from .episode import TASK, DescribedEpisode, Episode, as_budget, described, episode_seed, world_seed
from .judge import Judge
from .panel import BaseEnvPanel, EnvPanelAction, EnvPanelField
from .scoring import Metric, declared_metrics
from .verbs import TRIGGER

if TYPE_CHECKING:
    from pydantic import JsonValue


@dataclass
class EnvDescription:
    """What an env declares. None of it needs the simulator."""

    splits: Sequence[str] = ()
    default_split: str = ""
    # By split. An env that lists its episodes need not count them.
    episode_counts: Mapping[str, int] = field(default_factory=dict)
    # Set if its episodes have no end.
    default_episode_count: int | None = None
    # For an episode that has none of its own.
    step_budget: int | None = None
    metrics: list[Metric] = field(default_factory=list)
    conventions: dict[str, JsonValue] = field(default_factory=dict)
    revision: int = 1
    # The key of `content` in which episodes that are nearly the same agree.
    alike_by: str = ""


def action_spec_of(nodeset: BaseNodeSet) -> ActionSpec | None:
    """Return an env's ActionSpec, and not what else has that name, such as dm_env's method."""
    spec = getattr(nodeset, "action_spec", None)
    return spec if isinstance(spec, ActionSpec) else None


def usual_split(splits: Sequence[str]) -> str:
    """Return the split to play where neither the user nor the env names one."""
    return "val_unseen" if "val_unseen" in splits or not splits else splits[0]


class Choice(NamedTuple):
    # As it was spelt. Empty for an env without datasets.
    dataset: str
    split: str
    episode_index: int


class EnvPanel(BaseEnvPanel):
    """The form in which a person chooses an episode of an Env."""

    actions = [EnvPanelAction("play", "Play", side_effect="run_start")]
    nodeset: Env

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.nodeset.name

    @property
    def fields(self) -> list[EnvPanelField]:  # type: ignore[override]
        dataset = [EnvPanelField("dataset", "select", "Dataset")] if self.nodeset.datasets else []
        index = EnvPanelField("episode_index", "select", "Episode")
        if self.nodeset.default_episode_count:
            index = EnvPanelField("episode_index", "number", "Episode", min=0, step=1)
        return [*dataset, EnvPanelField("split", "select", "Split"), index]

    async def on_load(self) -> dict[str, object]:
        env = self.nodeset
        try:
            count, episode = len(env._chosen_split()), described(env._chosen_episode())
        except InputError as error:
            # The panel must open without data, so that other data can be chosen.
            return {**self._values(), "available": False, "message": str(error)}
        state = {"available": True, "episode_count": count, "current_episode": episode}
        # Before `begin`, the instance's budget is that of another episode.
        if budget := (env if env._begun else type(env)).step_budget:
            state["step_budget"] = budget
        return {**self._values(), **state}

    async def on_field_change(self, name: str, value: Any) -> dict[str, object]:
        env, choice = self.nodeset, self.nodeset._chosen()
        if name not in (known := self._values()):
            raise InputError(f"{self.name} has no selector {name!r}.{suggest(name, known)}")
        if name == "dataset":
            env.dataset_named(str(value))
            env._choose(env._default_choice(str(value)))
        elif name == "split":
            env._check_split(value)
            env._choose(choice._replace(split=str(value), episode_index=0))
        elif str(value).strip().isdecimal():
            env._choose(choice._replace(episode_index=int(value)))
        else:
            raise InputError(f"episode_index is {value!r}; use a whole number from 0 on.")
        # Not the whole state, which would read a split that is only passed through.
        return self._values()

    async def on_action(self, name: str, params: dict[str, JsonValue]) -> dict[str, object]:
        if name != "play":
            return await super().on_action(name, params)
        try:
            self.nodeset._begin_chosen(0)
        except InputError as error:
            return {"ok": False, "side_effect": "none", "error": str(error)}
        return {"ok": True, "side_effect": "run_start"}

    async def get_options(self, field: str) -> list[dict[str, int | str]]:
        env = self.nodeset
        if field == "episode_index":
            episodes = islice(env._chosen_split(), env.default_episode_count)
            texts = (str(e.instruction or e.episode_id)[:80] for e in episodes)
            return [{"value": i, "label": f"{i}: {text}"} for i, text in enumerate(texts)]
        names: Sequence[str] = env.datasets if field == "dataset" else ()
        if field == "split":
            names = env._splits_in(env._chosen().dataset)
        return [{"value": name, "label": name} for name in names]

    def _values(self) -> dict[str, object]:
        choice = self.nodeset._chosen()
        return {field.name: getattr(choice, field.name) for field in self.fields}


class Env(BaseNodeSet):
    """Give it a `name`, and define `episodes`, `begin`, `observe`, `step` and `score`.

    It is a nodeset with the nodes `<name>__reset`, `__observe`, `__step` and `__evaluate`.
    """

    env_panel = EnvPanel
    parallelism = "replicated"
    splits: ClassVar[Sequence[str]] = ("val",)
    default_split: ClassVar[str] = ""
    # The first is the default. An env that has any gets `dataset` as a keyword of `episodes`.
    datasets: ClassVar[Sequence[str]] = ()
    observation_ports: ClassVar[Sequence[PortDef]] = ()
    action_port: ClassVar[PortDef] = PortDef("action", "DISCRETE_ACTION")
    # What `step` takes. An env whose actions depend on the graph sets it in `prepare`.
    action_spec: ActionSpec | None = None
    # What the numbers of `score` mean. Well-known names need no declaration.
    metrics: ClassVar[Sequence[Metric]] = ()
    # The short way to declare metrics from 0 to 1 of which higher is better.
    rates: ClassVar[Sequence[str]] = ()
    # For an env whose episodes have no end: how many are played unless a number is asked for.
    # Its `episodes` gives a Sequence that makes each one on demand.
    default_episode_count: ClassVar[int | None] = None
    # The key of `content` in which episodes that are nearly the same agree, such as the path that
    # several instructions describe. A sample takes one of each before it takes a second.
    alike_by: ClassVar[str] = ""
    # `begin` may set it for each episode.
    step_budget: int | None = None
    # How many actions of a Chunk are played, unless the agent's setting says. None plays them all.
    # `prepare` or `begin` may set it, as for a protocol.
    actions_per_query: int | None = None
    # Raise it when the env comes to play or score in another way. For a resumed run, the instance
    # has the number that the run began with.
    rules_revision: int = 1
    # Whether the same seed may give another episode, so that `check-env` only warns of that.
    nondeterministic: bool = False
    # For open answers: a graph that does not evaluate is taken to answer with what its own judge
    # or its graphOut `answer` got. That is saved for the env's judge, with the metric `answered`.
    takes_graphs_answer: ClassVar[bool] = False

    # These have values on the class, since a subclass's __init__ need not call ours.
    _choice: Choice | None = None
    _listed: tuple[tuple[str, str], Sequence[Episode]] | None = None
    # The episode that was begun, and the seed of its world.
    _begun: tuple[Episode, int] | None = None
    # The episode as `begin` got it: a copy, which the env may change.
    _played: Episode
    # What the instance had for `step_budget` before `begin` could set an episode's own.
    _usual_budget: dict[str, int | None] | None = None
    # Whether the world is still as `begin` left it for the graph.
    _untouched = False

    def episodes(self, split: str) -> Sequence[Episode]:
        """Return every episode of a split, in a fixed order, without loading a scene."""
        raise NotImplementedError

    def begin(self, episode: Any, seed: int) -> None:
        """Set the world up for one of the objects that `episodes` gave, from these two alone."""
        raise NotImplementedError

    def observe(self) -> Mapping[str, Any]:
        """Return a value for each of the `observation_ports`."""
        raise NotImplementedError

    def step(self, action: Any) -> tuple[Any, bool, bool, Any]:
        """Act, and return reward, terminated, truncated and info."""
        raise NotImplementedError

    def score(self) -> Mapping[str, Any]:
        """Return the episode's metrics, each a number."""
        raise NotImplementedError

    def live_picture(self) -> Any:
        """Return an RGB array for people who watch a graph without images, changing nothing."""
        return None

    def floor_plan(self) -> Sequence[Sequence[Sequence[float]]]:
        """Return the begun episode's floor as polygons of [x, y, z], for the figure of its path."""
        return ()

    def splits_of(self, dataset: str) -> Sequence[str]:
        """Return the splits. Where they vary, define this and leave `splits` empty."""
        return self.splits

    def dataset_named(self, name: str) -> str:
        """Return the entry of `datasets` that a user means: 'R2R-CE' and 'r2r_ce' are one name."""
        for dataset in self.datasets:
            if _plain(dataset) == _plain(name):
                return dataset
        raise InputError(f"{self.name} has no dataset {name!r}.{suggest(name, self.datasets)}")

    def get_conventions(self) -> Mapping[str, JsonValue]:
        """Return the rules by which all its episodes are played and scored, for runs to record."""
        return {}

    def get_judge(self, split: str = "", dataset: str = "") -> Judge | None:
        """Return how a model marks the answers that `save_answer` kept, if they are open ones."""
        return None

    def idle_settings(
        self, nodes: Sequence[tuple[str, dict[str, Any]]], dataset: str = ""
    ) -> Sequence[str]:
        """Return the settings that only repeat this dataset's rules, and so are no conventions."""
        return ()

    def own_nodes(self) -> list[BaseCanvasNode]:
        """Return further nodes. One with the type of a standard node takes its place."""
        return []

    def restart(self) -> Episode:
        """Begin the present episode again, and return it. An env's own reset node calls this."""
        # The agent's draws go on where they were.
        generators = seeding.capture()
        try:
            if self._begun is None:
                return self._begin_chosen(0)
            return self._begin(*self._begun)
        finally:
            self._untouched = False
            seeding.restore(generators)

    def get_tools(self) -> list[BaseCanvasNode]:
        for name in ("episodes", "begin", "observe", "step", "score"):
            method = getattr(type(self), name)
            if method is getattr(Env, name):
                raise InputError(f"The env '{self.name}' must define {name}().")
            if inspect.iscoroutinefunction(method):
                raise InputError(f"{name}() of the env '{self.name}' must not be async.")
        nodes = (*_standard_nodes(self), *self.own_nodes())
        return list({node.node_type: node for node in nodes}.values())

    def get_env_description(self) -> EnvDescription:
        usual = self._default_choice()
        # An env may also keep its episode's values as `metrics`, so only Metrics count.
        places = [type(self).metrics]
        with suppress(Exception):  # A property that gives the values fails before any episode.
            places.append(self.metrics)
        metrics = [metric for place in places for metric in declared_metrics(place)]
        per_query = as_budget(type(self).actions_per_query)
        stated: dict[str, JsonValue] = {ACTIONS_PER_QUERY: per_query} if per_query else {}
        return EnvDescription(
            splits=[str(split) for split in self.splits_of(usual.dataset)],
            default_split=usual.split,
            default_episode_count=as_budget(self.default_episode_count),
            # From the class, since an env may keep its episode's own under this name.
            step_budget=as_budget(type(self).step_budget),
            metrics=declared_metrics(metrics, self.rates),
            conventions={**stated, **self.get_conventions()},
            revision=type(self).rules_revision,
            alike_by=str(self.alike_by),
        )

    async def list_episodes(self, split: str, dataset: str = "") -> Sequence[Episode]:
        if dataset and not self.datasets:
            raise InputError(f"The env '{self.name}' has no datasets; leave --dataset out.")
        return self._episodes_of(self._default_choice(dataset).dataset, split)

    def _check_split(self, split: str) -> None:
        if self.splits and split not in self.splits:
            raise InputError(f"{self.name} has no split {split!r}.{suggest(split, self.splits)}")

    def _episodes_of(self, dataset: str, split: str) -> Sequence[Episode]:
        self._check_split(split)
        named = {"dataset": self.dataset_named(dataset)} if self.datasets else {}
        episodes = self.episodes(split, **named)
        episodes = episodes if isinstance(episodes, Sequence) else list(episodes)
        for episode in islice(episodes, self.default_episode_count or None):
            if not isinstance(episode, Episode) or not isinstance(episode.content, Mapping):
                raise InputError(
                    f"episodes() of {self.name} gave a {type(episode).__name__}. Give an "
                    "Episode(episode_id, scene_id, instruction, content), whose content is a dict."
                )
        return episodes

    def _default_choice(self, dataset: str = "") -> Choice:
        dataset = dataset or next(iter(self.datasets), "")
        return Choice(dataset, self.default_split or usual_split(self._splits_in(dataset)), 0)

    def _splits_in(self, dataset: str) -> Sequence[str]:
        return self.splits_of(self.dataset_named(dataset) if dataset else "")

    def _chosen(self) -> Choice:
        return self._choice or self._default_choice()

    def _choose(self, choice: Choice) -> None:
        self._choice, self._begun, self._untouched = choice, None, False

    def _chosen_split(self) -> Sequence[Episode]:
        dataset, split, _ = self._chosen()
        if self._listed is None or self._listed[0] != (dataset, split):
            self._listed = (dataset, split), self._episodes_of(dataset, split)
        return self._listed[1]

    def _chosen_episode(self) -> Episode:
        episodes, (_, split, index) = self._chosen_split(), self._chosen()
        if not 0 <= index < len(episodes):
            last = len(episodes) - 1
            raise InputError(f"Split {split!r} has no episode {index}; use 0 to {last}.")
        return episodes[index]

    def _begin_chosen(self, run_seed: int, seed_name: str = "") -> Episode:
        episode = self._chosen_episode()
        name, index = seed_name or str(episode.episode_id), self._chosen().episode_index
        return self._begin(episode, world_seed(episode_seed(run_seed, name, index)))

    def _begin(self, episode: Episode, seed: int) -> Episode:
        self._begun = None
        self._forget_episodes_budget()
        self._usual_budget = {k: v for k, v in vars(self).items() if k == "step_budget"}
        # Episodes may share parts of their content, and a retry begins the same one again.
        self._played = copy.copy(episode)
        self._played.content = copy.deepcopy(episode.content)
        seeding.seed_everything(seed)
        self.begin(self._played, seed)
        self._begun, self._untouched = (episode, seed), True
        return self._played

    def _forget_episodes_budget(self) -> None:
        if self._usual_budget is not None:
            vars(self).pop("step_budget", None)
            vars(self).update(self._usual_budget, _usual_budget=None)

    def _select(self, selectors: Mapping[str, JsonValue], index: int) -> None:
        known = ["dataset", "split"] if self.datasets else ["split"]
        for name in selectors.keys() - {*known, TASK}:
            hint = suggest(name, known)
            raise InputError(f"The env '{self.name}' has no selector '{name}'.{hint}")
        usual = self._default_choice(str(selectors.get("dataset") or ""))
        self._choose(Choice(usual.dataset, str(selectors.get("split", usual.split)), index))

    # The framework's calls, in this process or from a lane to a host.

    def _count_episodes(self, selectors: Mapping[str, JsonValue]) -> int:
        self._select(selectors, 0)
        return len(self._chosen_split())

    def _begin_episode(
        self,
        selectors: Mapping[str, JsonValue],
        index: int,
        run_seed: int,
        seed_name: str = "",
        revision: int | None = None,
    ) -> DescribedEpisode:
        if revision is not None and revision != self.rules_revision:
            self.rules_revision, self._listed = revision, None
        self._select(selectors, index)
        content = to_plain(described(self._begin_chosen(run_seed, seed_name)), whole_arrays=True)
        begun, spec = (
            DescribedEpisode.of(content, as_budget(self.step_budget)),
            action_spec_of(self),
        )
        begun.action_names = list(map(str, spec.names)) if spec and spec.shape is None else []
        begun.actions_per_query = as_budget(self.actions_per_query)
        if spec and spec.shape:
            shape, names = [int(size) for size in spec.shape], list(map(str, spec.names))
            units = list(map(str, spec.units))
            begun.continuous_actions = ActionSpec(names, shape, spec.low, spec.high, units)
        try:
            begun.floor_plan = [
                [
                    [round(float(x), 2), round(float(y), 2), round(float(z), 2)]
                    for x, y, z in corners
                ]
                for corners in self.floor_plan()
            ]
        except Exception as error:  # noqa: BLE001 - a figure's background must cost no episode
            said = f"floor_plan() of {self.name} gave no polygons of [x, y, z]: {describe(error)}"
            logging.getLogger(__name__).warning(said)
        return begun

    def _score_episode(self) -> Any:
        return to_plain(dict(self.score())) if self._begun else {}


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")


class _EnvNode(BaseCanvasNode):
    category = "environment"
    input_ports = [PortDef(TRIGGER, "ANY", "Any value fires the node", optional=True)]

    def __init__(self, env: Env) -> None:
        super().__init__()
        self._env = env

    @property
    def env(self) -> Env:
        """The env, with an episode under way. Nobody has begun one for a graph's second env."""
        if self._env._begun is None:
            self._env.restart()
        return self._env


class _Reset(_EnvNode):
    description = "Give the episode's instruction. If the episode is under way, begin it again."
    output_ports = [
        PortDef("instruction", "TEXT"),
        PortDef("episode_id", "TEXT"),
        PortDef("scene_id", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        env = self._env
        episode = env._played if env._begun and env._untouched else env.restart()
        env._untouched = False
        return {port.name: str(getattr(episode, port.name)) for port in self.output_ports}


class _Observe(_EnvNode):
    description = "Look, without acting."

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return _as_dict(self.env.observe(), "observe", "port")


class _Step(_EnvNode):
    description = "Take one action."
    output_ports = [
        PortDef("reward", "ANY"),
        PortDef("terminated", "BOOL", "The task has ended"),
        PortDef("truncated", "BOOL", "The env's time has run out"),
        PortDef("info", "ANY"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        env = self.env
        env._untouched = False
        try:
            answer = env.step(self._action_in(inputs))
        except InputError as error:
            # The action is the only input that a step has.
            raise ActionRejectedError(str(error)) from error
        if not isinstance(answer, (tuple, list)) or len(answer) != len(self.output_ports):
            raise AgentCanvasError(
                f"step() returned {answer!r:.80}; return reward, terminated, truncated, info."
            )
        reward, terminated, truncated, info = answer
        return {
            "reward": reward,
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            "info": info,
        }

    def _action_in(self, inputs: dict[str, Any]) -> Any:
        port, spec = self.input_ports[0], action_spec_of(self._env)
        action = inputs.get(port.name)
        if spec is not None and spec.shape is not None:
            return unwrapped_action(plain_action(action))
        is_numbered = spec is not None and spec.names and port.wire_type == "ANY"
        return plain_action(action, "DISCRETE_ACTION" if is_numbered else port.wire_type)


class _Evaluate(_EnvNode):
    description = "Score the episode."
    output_ports = [PortDef("metrics", "METRICS", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"metrics": _as_dict(self.env.score(), "score", "metric")}


def _as_dict(value: Any, method: str, key: str) -> dict[str, Any]:
    if type(value) is not dict and not isinstance(value, Mapping):
        raise AgentCanvasError(f"{method}() returned {value!r:.80}; return a dict by {key}.")
    return dict(value)


def _standard_nodes(env: Env) -> list[BaseCanvasNode]:
    # Ports are read from a node's class, so each env gets classes of its own.
    verbs: dict[str, tuple[type, dict[str, list[PortDef]]]] = {
        "reset": (_Reset, {}),
        "observe": (_Observe, {"output_ports": list(env.observation_ports)}),
        "step": (_Step, {"input_ports": [env.action_port]}),
        "evaluate": (_Evaluate, {}),
    }
    nodes = []
    for verb, (base, ports) in verbs.items():
        names = {"node_type": f"{env.name}__{verb}", "display_name": f"{env.name}: {verb}"}
        nodes.append(type(verb.title(), (base,), {**names, **ports})(env))
    return nodes
