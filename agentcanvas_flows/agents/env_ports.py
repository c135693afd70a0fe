"""Which nodes of an env an agent's loop uses, and which of their outputs become its `obs`."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ..audit import Roles
from ..errors import InputError
from ..graph.ports import Ports, declared_ports
from ..nodes.catalog import Catalog
from ..nodes.verbs import ENV_VERBS, TRIGGER, verb_of

# Where an env has several nodes for a verb and none of the plain name.
_USUAL = {"observe": "observe_egocentric", "step": "step_discrete"}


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
        # By their keys in `obs`: those that every agent gets, and those that it must ask for.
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
        """Offer the outputs of nodes that only look, by port, or as NODE_PORT if that is taken."""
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
