"""An agent's env: how it is named, which nodes its loop uses, and which outputs become `obs`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import JsonValue

from ..audit import Roles
from ..errors import InputError
from ..graph.ports import Ports, declared_ports
from ..nodes.catalog import Catalog
from ..nodes.verbs import ENV_VERBS, TRIGGER, verb_of

_GYM_PREFIX, _GYM_NODESET = "gym:", "env_gym"
# Where an env has several nodes for a verb and none of the plain name.
_USUAL = {"observe": "observe_egocentric", "step": "step_discrete"}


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


class EnvNodeInfo(NamedTuple):
    # The part of its type after the nodeset's name, which is also its id in the graph.
    name: str
    node_type: str
    ports: Ports

    @property
    def needs(self) -> list[str]:
        return [port for port in self.ports.inputs if port in self.ports.required - {TRIGGER}]


class Observation(NamedTuple):
    node: EnvNodeInfo
    port: str
    is_ground_truth: bool

    @property
    def wire_type(self) -> str:
        return self.node.ports.outputs[self.port] or "ANY"


class EnvPorts:
    def __init__(self, catalog: Catalog, nodeset: str) -> None:
        entry, self._roles = catalog.nodeset_named(nodeset), Roles(catalog)
        if not entry.is_env:
            raise InputError(f"The nodeset '{nodeset}' is not an env.")
        self._nodes = [
            EnvNodeInfo(t.partition("__")[2], t, declared_ports(*tool._resolve_ports({})))
            for t, tool in entry.tools.items()
        ]
        self.reset, self.observe, self.step, self.evaluate = (
            self._node_for(verb, nodeset) for verb in ENV_VERBS
        )
        actions = self.step.needs or [port for port in self.step.ports.inputs if port != TRIGGER]
        if not actions:
            raise InputError(f"{self.step.node_type} takes no action.")
        self.action_port = actions[0]
        # By their keys in `obs`: those that are made at every step, and the costly or hidden ones.
        standard = {o.port: o for node in (self.reset, self.observe) for o in self.outputs(node)}
        self.given = {key: o for key, o in standard.items() if not o.is_ground_truth}
        self.on_request = {key: o for key, o in standard.items() if o.is_ground_truth}
        self._add_further_nodes(set(standard))

    def check_inputs(self) -> None:
        """Refuse an env whose nodes need more than an action and an answer."""
        limits = ((self.reset, 0), (self.observe, 0), (self.step, 1), (self.evaluate, 1))
        for node, most in limits:
            if len(node.needs) > most:
                raise InputError(
                    f"A function agent cannot give {node.node_type} its inputs "
                    f"{', '.join(node.needs)}. Build a graph for this env."
                )

    def outputs(self, node: EnvNodeInfo) -> list[Observation]:
        hidden = self._roles.ground_truth(node.node_type, node.ports)
        return [Observation(node, port, port in hidden) for port in node.ports.outputs]

    def _node_for(self, verb: str, nodeset: str) -> EnvNodeInfo:
        nodes = {node.name: node for node in self._nodes if verb_of(node.node_type) == verb}
        if not nodes:
            raise InputError(f"The env '{nodeset}' has no node {nodeset}__{verb} to loop over.")
        return nodes.get(verb) or nodes.get(_USUAL.get(verb, "")) or next(iter(nodes.values()))

    def _add_further_nodes(self, taken: set[str]) -> None:
        """Offer the outputs of nodes that only look, by port, or as NODE_PORT if that is shared.

        A name that only such nodes share also goes to the first that is not ground truth.
        """
        looking = [
            node
            for node in self._nodes
            if verb_of(node.node_type) not in ("reset", "step", "evaluate")
            and not node.needs
            and node is not self.observe
        ]
        found = [each for node in looking for each in self.outputs(node)]
        uses = Counter(each.port for each in found)
        for each in found:
            is_free = uses[each.port] == 1 and each.port not in taken
            self.on_request[each.port if is_free else f"{each.node.name}_{each.port}"] = each
        for each in sorted(found, key=lambda each: each.is_ground_truth):
            if each.port not in taken:
                self.on_request.setdefault(each.port, each)
