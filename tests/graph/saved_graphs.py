"""The graphs that AgentCanvas ships, with node classes that have only their recorded ports."""

import json

from agentcanvas_flows.nodes import BaseCanvasNode, PortDef
from agentcanvas_flows.nodes.builtin import BUILTIN_NODES
from tests.reference_data import reference


def manifest():
    return json.loads(reference("data/saved-graphs/node-manifests.json").read_text())


def saved_files():
    """Each file by its name in the manifest."""
    return {name: reference(f"data/saved-graphs/{name}") for name in manifest()["graphs"]}


class _RecordedNode(BaseCanvasNode):
    ports_from_config = False

    @classmethod
    def _resolve_ports(cls, config):
        listed = config.get("ports") if cls.ports_from_config else None
        inputs = [PortDef(port["name"], port["wire_type"]) for port in listed or ()]
        return inputs or cls.input_ports, cls.output_ports


class RecordedTypes:
    """The real built-in nodes, and the recorded ports of every other type."""

    def __init__(self):
        self._classes = {node.node_type: node for node in BUILTIN_NODES}
        for name, entry in manifest()["node_types"].items():
            if entry["nodeset"] != "builtin":
                attributes = {
                    "input_ports": [PortDef(**port) for port in entry["inputs"]],
                    "output_ports": [PortDef(**port) for port in entry["outputs"]],
                    "ports_from_config": "ports_from_config" in entry,
                }
                self._classes[name] = type(name, (_RecordedNode,), attributes)

    def node_class(self, node_type):
        return self._classes.get(node_type)

    def explain_unknown(self, node_type):
        return ""

    def import_failures(self, node_type):
        return []

    def state_types(self):
        return {}

    def container_ids(self, node_types):
        return set()
