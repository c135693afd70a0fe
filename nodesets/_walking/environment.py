"""The base of an env in which an agent walks through a house."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Dict, Iterable, Protocol, Sequence, Tuple

import numpy as np

from agentcanvas_flows.nodes import ActionSpec, BaseCanvasNode, Env, InputError, PortDef

from .._envs.listing import Listed
from .._envs.stage import FoundScenes, Stage
from .._simulator import BodySize, Simulator, habitat_python, prepare_backend
from .._simulator.navmesh_supply import save_navmesh
from .body import ACTIONS, MAX_STEPS, Rules, intrinsics
from .inputs import read_action
from .pictures import depth_pictures
from .settings import WalkSettings, changed_rules, changed_settings
from .walk import Walk

if TYPE_CHECKING:
    from .._houses import House

Outcome = Tuple[float, bool, bool, Dict[str, Any]]
# The types and configs of a graph's nodes.
Nodes = Sequence[Tuple[str, Dict[str, Any]]]

EGOCENTRIC_PORTS = [
    PortDef("rgb", "IMAGE"),
    PortDef("depth", "DEPTH", "Along the view axis, within the sensor's range"),
    PortDef("pose", "POSE", "The agent's feet, in Habitat's frame"),
    PortDef("intrinsics", "ANY", "fx, fy, cx, cy, width and height of the colour camera"),
    PortDef("depth_intrinsics", "ANY", "The same of the depth camera, with near_m and far_m"),
]


class Start(Protocol):
    """What walking needs of a task's record of an episode. It is in Habitat's frame."""

    @property
    def scene_id(self) -> str: ...
    @property
    def start(self) -> np.ndarray: ...
    @property
    def yaw_rad(self) -> float: ...
    @property
    def house(self) -> House | None: ...


class WalkingEnv(Env):
    """A task defines `episodes`, `usual_rules` and `score`, and adds its sensors to `observe`.

    Each of its episodes is a `Listed` whose record is a `Start`.
    """

    splits = ()
    observation_ports = EGOCENTRIC_PORTS
    action_port = PortDef("action", "ACTION", "A number or a name")
    action_spec = ActionSpec(ACTIONS)
    step_budget = MAX_STEPS
    # Subclasses of WalkingNode. Each becomes the node type `<env's name>__<its verb>`.
    node_classes: ClassVar[Sequence[type]] = ()
    # What the nodes' names in the editor begin with.
    title: ClassVar[str] = ""

    def __init__(self, find_scenes: Callable[[Iterable[str]], FoundScenes]) -> None:
        self.stage = Stage(find_scenes)
        self._config: dict[str, Any] = {}
        self._begun_walk: tuple[Listed[Any], Walk] | None = None

    def usual_rules(self, dataset: str) -> Rules:
        """Return the benchmark's own body and limits."""
        raise NotImplementedError

    def enter(self, episode: Listed[Any], simulator: Simulator, rules: Rules) -> Walk:
        """Put the agent into the loaded scene. A task adds its checks of the episode here."""
        record: Start = episode.record
        simulator.open_floor(record.start, rules.body.size)
        return Walk(rules, simulator, record.start, record.yaw_rad)

    @property
    def server_python(self) -> str | None:  # type: ignore[override]
        return habitat_python()

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        # An episode begins before its reset node fires, and the body decides the floor.
        self._config = self.reset_config(nodes)
        return prepare_backend()

    def rules_under(self, dataset: str, nodes: Nodes) -> Rules:
        """Return the rules by which a graph would play. `check_episodes` can ask for `nodes`."""
        return changed_rules(self.usual_rules(dataset), self.reset_config(nodes))

    def idle_settings(self, nodes: Nodes, dataset: str = "") -> list[str]:
        usual = self.usual_rules(self.dataset_named(dataset) if dataset else self._first_dataset)
        changed = changed_settings(usual, self.reset_config(nodes))
        return [name for name in WalkSettings.conventions if name not in changed]

    def changed_settings(self) -> dict[str, Any]:
        """Return the settings by which this episode departs from its dataset's rules."""
        return changed_settings(self.usual_rules(self.episode.dataset), self._config)

    def save_navmesh(self, scene: Path, body: str, to: Path) -> dict[str, Any]:
        return save_navmesh(scene, BodySize.parse(body), to)

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node.of(self) for node in self.node_classes]  # type: ignore[attr-defined]

    def begin(self, episode: Listed[Any], seed: int) -> None:
        self._begun_walk, record = None, episode.record
        rules = changed_rules(self.usual_rules(episode.dataset), self._config)
        if rules.max_steps > MAX_STEPS:
            # Else the loop would end before the episode does.
            self.step_budget = rules.max_steps
        simulator = self.stage.load(record.scene_id, record.house)
        self._begun_walk = episode, self.enter(episode, simulator, rules)

    def reset(self, config: dict[str, Any]) -> None:
        """Put a reset node's settings in force. An episode that is under way goes on."""
        self._config = dict(config)
        rules = changed_rules(self.usual_rules(self.episode.dataset), config)
        if self.walk.is_over or rules != self.walk.rules:
            self.restart()

    @property
    def episode(self) -> Listed[Any]:
        return self._under_way()[0]

    @property
    def walk(self) -> Walk:
        return self._under_way()[1]

    def floor_plan(self) -> list[list[list[float]]]:
        return self.stage.floor_plan()

    def observe(self) -> dict[str, Any]:
        """Return the values of EGOCENTRIC_PORTS. Without a depth camera, its two are None."""
        walk = self.walk
        (rgb, depth_m), body = walk.look(), walk.body
        seen = {"rgb": rgb, "pose": walk.pose(), "intrinsics": intrinsics(body.rgb)}
        if body.depth is None or depth_m is None:
            return {**seen, "depth": None, "depth_intrinsics": None}
        limits = body.depth_range
        return {
            **seen,
            "depth": limits.scaled(depth_m) if body.scales_depth else limits.clipped(depth_m),
            "depth_intrinsics": {**intrinsics(body.depth), **limits._asdict()},
        }

    def view_depth(self, depth_m: np.ndarray, is_stretched: bool) -> dict[str, str]:
        """Return the entries in which a panorama's view holds its depth."""
        return depth_pictures(self.walk.body.depth_range.scaled(depth_m), is_stretched)

    def step(self, action: Any) -> Outcome:
        number = read_action(action, self.walk.body.action_count)
        self.walk.act(number)
        return self.outcome(action=number, action_name=ACTIONS[number])

    def outcome(self, **details: Any) -> Outcome:
        """Of the latest step, of whatever kind."""
        walk = self.walk
        info = {"step_index": walk.steps_taken, "collided": walk.collided, **walk.pose(), **details}
        # As habitat-lab's `done`, so that a loop wired to `terminated` alone ends in time.
        return 0.0, walk.is_over, walk.truncated, info

    async def shutdown(self) -> None:
        self.stage.close()
        self._begun_walk = None

    def _under_way(self) -> tuple[Listed[Any], Walk]:
        while self._begun_walk is None:
            self.restart()
        return self._begun_walk

    @property
    def _first_dataset(self) -> str:
        return next(iter(self.datasets), "")

    def reset_config(self, nodes: Nodes) -> dict[str, Any]:
        """Return the config of a graph's reset nodes, which must agree."""
        configs = [config for node_type, config in nodes if node_type == f"{self.name}__reset"]
        names = [field.name for field in WalkSettings.ui_config.config_fields]
        if len({tuple(WalkSettings.read_setting(c, n) for n in names) for c in configs}) > 1:
            raise InputError(
                f"The graph's {self.name}__reset nodes differ in their settings, and an episode "
                "has one body and one set of rules. Give them all the same settings."
            )
        return dict(configs[0]) if configs else {}
