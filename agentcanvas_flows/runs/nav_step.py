"""The nav_step view of a run: what the agent last saw, said and did."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from ..engine.records import Peephole
from ..graph.display import serialize_for_display, to_plain
from ..graph.plan import Plan, PlanNode
from ..nodes.compat import ACTION_NAMES

# The wire type that stands in where no graphOut has the name.
_INFERRED = {"rgb": "IMAGE", "depth": "DEPTH", "pose": "POSE", "action": "DISCRETE_ACTION"}
_NAMES = (*_INFERRED, "response", "metrics", "done")


class NavTracker:
    """Holds the latest values themselves. `encode` makes a frame of a snapshot, in any thread."""

    def __init__(self, peephole: Peephole) -> None:
        self.changes = 0
        self._peephole = peephole
        self._latest: dict[str, Any] = {}
        for name, node, port in _known_sources(peephole.plan):
            peephole.taps.setdefault(node, []).append(partial(self._keep, name, port))

    def _keep(self, name: str, port: str, result: dict[str, Any]) -> None:
        if result.get(port) is not None:
            self._latest[name] = result[port]
            self.changes += 1

    def snapshot(self) -> dict[str, Any]:
        containers = {
            name: {"label": container.label, "owner": owner, "states": _states(container)}
            for name, (owner, container) in self._peephole.containers().items()
        }
        return {"step": self._peephole.step(), **self._latest} | (
            {"containers": containers} if containers else {}
        )


def encode(snapshot: dict[str, Any], image_format: str = "PNG") -> dict[str, Any]:
    plain = to_plain({k: v for k, v in snapshot.items() if k not in ("rgb", "depth")})
    frame = {"step": plain["step"], "done": plain.get("done") in (True, 1)}
    frame |= {k: plain[k] for k in ("action", "metrics", "response", "containers") if k in plain}
    for name in ("rgb", "depth"):
        picture = snapshot.get(name)
        if hasattr(picture, "__array_interface__"):
            text = serialize_for_display(_INFERRED[name], picture, image_format)
            frame |= {f"{name}_base64": text} if isinstance(text, str) else {}
    if type(action := plain.get("action")) in (int, str):
        frame["action_name"] = ACTION_NAMES.get(action, str(action))
    if isinstance(pose := plain.get("pose"), dict):
        frame |= {key: pose[key] for key in ("position", "orientation") if key in pose}
    return frame


def _states(container: Any) -> dict[str, Any]:
    # Not `read`, which stores the initial value, and so could undo a write of the run's thread.
    return {name: container.read(name) for name in container._states}


@lru_cache(maxsize=8)
def _known_sources(plan: Plan) -> list[tuple[str, PlanNode, str]]:
    return list(_sources(plan))


def _sources(plan: Plan) -> Iterator[tuple[str, PlanNode, str]]:
    """Each name of the view, with a node and a port that give it."""
    given = {name for name in plan.outputs.values() if name in _NAMES}
    yield from ((name, node, "value") for node, name in plan.outputs.items() if name in given)
    if "response" not in given:
        yield from (("response", n, "response") for n in plan.nodes if n.type == "llmCall")
    offers: dict[str | None, list[tuple[PlanNode, str]]] = {t: [] for t in _INFERRED.values()}
    for node in plan.nodes:
        if node.loop is None and node.type not in ("graphIn", "graphOut"):
            for port, wire_type in node.ports.outputs.items():
                if wire_type in offers:
                    offers[wire_type].append((node, port))
    for name in _INFERRED.keys() - given:
        offered = offers[_INFERRED[name]]
        # Or the picture would flicker between the camera and, say, a map.
        named = [offer for offer in offered if offer[1] == name]
        yield from ((name, node, port) for node, port in named or offered)
