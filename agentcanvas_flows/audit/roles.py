"""What each node is to the audit: where it gives ground truth, and where it takes a decision."""

from __future__ import annotations

import inspect
import re
from contextlib import suppress

from ..graph.plan import PlanNode
from ..graph.ports import Ports, declared_ports
from ..nodes.catalog import Catalog
from ..nodes.episode import TASK
from ..nodes.verbs import ENV_VERBS, TRIGGER, is_step, verb_of
from .flow import Place

_ANSWER_NAME = re.compile(r"(final_)?(answer|action|prediction|pred(_.*)?)", re.IGNORECASE)
# What an agent is meant to know of its episode, and what a report may name it by.
OPEN_KEYS = frozenset(
    (
        *("episode_id", "instr_id", "episode_index", "scene_id", "scan", TASK),
        *("instruction", "question", "choices"),
    )
)


class Roles:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def is_of_env(self, node_type: str) -> bool:
        owner = self._catalog.owners.get(node_type)
        return owner is not None and owner.is_env

    def is_env_verb(self, node_type: str) -> bool:
        """An env's nodeset may hold an agent too, which is not part of the world."""
        return self.is_of_env(node_type) and verb_of(node_type) in ENV_VERBS

    def is_step(self, node_type: str, ports: Ports) -> bool:
        return self.is_of_env(node_type) and is_step(node_type, ports.inputs, ports.outputs)

    def ports_of(self, node_type: str) -> Ports:
        """Those that the class declares, for a node that is not in the graph."""
        node_class = self._catalog.node_class(node_type)
        sides = (node_class.input_ports, node_class.output_ports) if node_class else ([], [])
        return declared_ports(*sides)

    def ground_truth(self, node_type: str, ports: Ports) -> list[str]:
        """The outputs that are marked, all of an env's evaluate node, and a scorer's metrics."""
        if self._evaluates(node_type):
            return list(ports.outputs)
        marked = ports.ground_truth | self._namesake(node_type).ground_truth
        scores = "METRICS" if ports.scoring_only else ""
        return [port for port, kind in ports.outputs.items() if port in marked or kind == scores]

    def enters(self, place: Place) -> bool:
        """Whether this input can shape what its node sends on, other than through the world."""
        _, node, port = place
        if self._only_scores(place) or self.is_step(node.type, node.ports):
            return False
        return not (self.is_of_env(node.type) and (port == TRIGGER or self._evaluates(node.type)))

    def decides(self, place: Place, outputs: dict[PlanNode, str]) -> bool:
        """Whether a value that arrives at this input is an action or an answer."""
        _, node, port = place
        if node.loop is not None:
            return node is node.loop.iter_out and port == "stop"
        if node in outputs:
            return bool(_ANSWER_NAME.fullmatch(outputs[node]))
        if port == TRIGGER or self._only_scores(place):
            return False
        if self.is_of_env(node.type):
            return verb_of(node.type) not in ("reset", "observe")
        # A node that compares with the truth scores its other inputs.
        return bool(node.ports.scoring_only)

    def containers(self, node: PlanNode) -> list[str]:
        owner = self._catalog.owners.get(node.type)
        # An env's own containers are its world, which its ports stand for.
        shared = owner.instance.get_containers() if owner and not self.is_of_env(node.type) else []
        return [*(node.grants or {}).values(), *(container.id for container in shared)]

    def may_read_panel(self, node_type: str) -> bool:
        """By its source, which cannot tell what it reads there."""
        owner, node_class = self._catalog.owners.get(node_type), self._catalog.node_class(node_type)
        users = not owner.bundled if owner else node_type in self._catalog.loose_files
        if users and node_class and not self.is_env_verb(node_type):
            with suppress(OSError, TypeError):
                return "get_env_panel" in inspect.getsource(node_class)
        return False

    def _evaluates(self, node_type: str) -> bool:
        return self.is_of_env(node_type) and verb_of(node_type) == "evaluate"

    def _only_scores(self, place: Place) -> bool:
        _, node, port = place
        return port in node.ports.scoring_only or port in self._namesake(node.type).scoring_only

    def _namesake(self, node_type: str) -> Ports:
        """A workspace's version of a bundled node, such as AgentCanvas's own, keeps our marks."""
        bundled = self._catalog.bundled.get(node_type.partition("__")[0])
        tool = bundled.tools.get(node_type) if bundled else None
        return declared_ports(tool.input_ports, tool.output_ports) if tool else Ports({}, {})
