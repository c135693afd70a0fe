"""Walking to a goal in a house: ObjectNav, its open-vocabulary form OVON, and PointNav."""

from __future__ import annotations

from agentcanvas_flows.nodes import ActionSpec

from ..._walking import ACTIONS
from ..._walking import nodes as walking
from .datasets import (
    GENERATED,
    OBJECTNAV,
    OVON,
    OVON_RULES,
    POINTNAV,
    POINTNAV_RULES,
    RULES_2022,
    datasets_of,
)
from .environment import GoalEnv
from .nodes import OBJECT_GOAL, POINT_GOAL, SENSOR_PORTS, SHARED_NODES, ObserveSemantic, Reset

# AgentCanvas's short names.
_ALIASES = {"v1": "hm3d_v1", "v2": "hm3d_v2"}


class ObjectNavNodeSet(GoalEnv):
    name, title, task = "env_objnav", "ObjectNav", OBJECTNAV
    description = "Find an object of a category in a house, with habitat-lab's measures."
    datasets = (GENERATED, *datasets_of(OBJECTNAV))
    rules = RULES_2022
    observation_ports = [*SENSOR_PORTS, OBJECT_GOAL]
    node_classes = (Reset, *SHARED_NODES, ObserveSemantic)

    def dataset_named(self, name: str) -> str:
        return super().dataset_named(_ALIASES.get(name.strip().lower(), name))


class OvonNodeSet(GoalEnv):
    name, title, task = "env_ovon", "OVON", OVON
    description = "Find an object that is named in free text, by HM3D-OVON's rules."
    datasets = tuple(datasets_of(OVON))
    default_split = "val_seen"
    rules = OVON_RULES
    hm3d_version = "0.2"
    observation_ports = SENSOR_PORTS
    node_classes = (Reset, *SHARED_NODES)


class PointNavNodeSet(GoalEnv):
    name, title, task = "env_pointnav", "PointNav", POINTNAV
    description = "Walk to a point whose distance and bearing are given at each step."
    datasets = (GENERATED, *datasets_of(POINTNAV))
    rules = POINTNAV_RULES
    action_spec = ActionSpec(ACTIONS[:4])
    observation_ports = [*SENSOR_PORTS, POINT_GOAL]
    node_classes = (walking.Reset, *SHARED_NODES, ObserveSemantic)
