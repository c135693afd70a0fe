"""An episode as a bundled env lists it: its description, with the env's own record of it."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from agentcanvas_flows.nodes import Episode

Record = TypeVar("Record")


class Listed(Episode, Generic[Record]):
    def __init__(self, record: Record, described: dict[str, Any], dataset: str, split: str) -> None:
        content = dict(described)
        episode_id, scene_id = content.pop("episode_id"), content.pop("scene_id")
        super().__init__(episode_id, scene_id, content.pop("instruction"), content)
        self.record, self.dataset, self.split = record, dataset, split
