"""The four nodes that every Env has: reset, observe, step and evaluate."""

from __future__ import annotations

from typing import Any, Mapping

from ..errors import ActionRejectedError, AgentCanvasError, InputError
from .base import BaseCanvasNode
from .context import Context
from .declarations import PortDef
from .env_contract import EnvContract

_STEP_OUTPUTS = [
    PortDef("reward", "ANY"),
    PortDef("terminated", "BOOL", "The task has ended"),
    PortDef("truncated", "BOOL", "The env's time has run out"),
    PortDef("info", "ANY"),
]


class _EnvNode(BaseCanvasNode):
    category = "environment"
    input_ports = [PortDef("trigger", "ANY", "Any value fires the node", optional=True)]

    def __init__(self, env: EnvContract) -> None:
        super().__init__()
        self._env = env

    @property
    def env(self) -> EnvContract:
        """With an episode under way, also where nobody chose one: a graph may have two envs."""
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
    output_ports = _STEP_OUTPUTS

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        env = self.env
        env._untouched = False
        try:
            answer = env.step(inputs.get(self.input_ports[0].name))
        except InputError as error:
            # The action is the only input that a step has.
            raise ActionRejectedError(str(error)) from error
        if not isinstance(answer, (tuple, list)) or len(answer) != len(_STEP_OUTPUTS):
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


class _Evaluate(_EnvNode):
    description = "Score the episode."
    output_ports = [PortDef("metrics", "METRICS", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"metrics": _as_dict(self.env.score(), "score", "metric")}


def _as_dict(value: Any, method: str, key: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise AgentCanvasError(f"{method}() returned {value!r:.80}; return a dict by {key}.")
    return dict(value)


def standard_nodes(env: EnvContract) -> list[BaseCanvasNode]:
    # Ports are read from a node's class, so each env gets classes of its own.
    verbs: dict[str, tuple[type, dict[str, Any]]] = {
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
