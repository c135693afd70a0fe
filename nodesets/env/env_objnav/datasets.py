"""The datasets, each with the body and the limits of its benchmark."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from ..._simulator import BODIES, Camera
from ..._vln.names import squashed
from ..._walking import Body, DepthRange, Rules
from ..._walking.settings import resolution

OBJECTNAV, OVON, POINTNAV = "objectnav", "ovon", "pointnav"
GENERATED = "generated"


def _searcher(body: str, eye_height_m: float, camera: Camera) -> Body:
    return Body(
        turn_deg=30,
        sliding=False,
        action_count=6,
        eye_height_m=eye_height_m,
        rgb=camera,
        depth=camera,
        size=BODIES[body],
        depth_range=DepthRange(0.5, 5),
        scales_depth=True,
    )


RULES_2022 = Rules(_searcher("objectnav2022", 0.88, Camera(640, 480, 79)), 0.1)
RULES_2023 = Rules(_searcher("objectnav2023", 1.31, Camera(480, 640, 42)), 0.1)
OVON_RULES = Rules(RULES_2023.body._replace(rgb=Camera(360, 640, 42), depth=None), 0.25)
_POINTNAV_CAMERA = Camera(256, 256, 90)
POINTNAV_RULES = Rules(
    Body(10, True, 4, 1.25, _POINTNAV_CAMERA, _POINTNAV_CAMERA, scales_depth=True), 0.2
)


class Dataset(NamedTuple):
    task: str
    name: str
    # Where habitat-lab keeps its splits.
    folder: str
    # What its episodes' scene ids begin with.
    scene_folders: tuple[str, ...]
    # The published number of episodes, by split.
    sizes: Mapping[str, int] = {}
    own_rules: Rules | None = None

    @property
    def title(self) -> str:
        return f"{_TITLES[self.task]}'s {self.name}"

    @property
    def homes(self) -> tuple[str, ...]:
        """What the path of its folder ends with, without punctuation."""
        home = squashed(self.folder)
        return (home, f"{home}v1") if self.task == OVON else (home,)

    @property
    def source(self) -> str:
        if self.task == OVON:
            return "https://github.com/naokiyokoyama/ovon"
        return "the table in https://github.com/facebookresearch/habitat-lab/blob/main/DATASETS.md"


_TITLES = {OBJECTNAV: "ObjectNav", OVON: "OVON", POINTNAV: "PointNav"}
_OVON_SIZES = dict.fromkeys(("val_seen", "val_seen_synonyms", "val_unseen"), 3000)
ALL_DATASETS = (
    Dataset(OBJECTNAV, "hm3d_v1", "objectnav/hm3d/v1", ("hm3d",), {"val": 2000}),
    Dataset(OBJECTNAV, "hm3d_v2", "objectnav/hm3d/v2", ("hm3d_v0.2",), {"val": 1000}, RULES_2023),
    Dataset(OBJECTNAV, "mp3d_v1", "objectnav/mp3d/v1", ("mp3d",), {"val": 2195}),
    Dataset(OVON, "hm3d", "ovon/hm3d", ("hm3d", "hm3d_v0.2"), _OVON_SIZES),
    Dataset(POINTNAV, "gibson_v1", "pointnav/gibson/v1", ("gibson",)),
    Dataset(POINTNAV, "gibson_v2", "pointnav/gibson/v2", ("gibson",)),
    Dataset(POINTNAV, "hm3d_v1", "pointnav/hm3d/v1", ("hm3d",)),
    Dataset(POINTNAV, "mp3d_v1", "pointnav/mp3d/v1", ("mp3d",)),
)


def datasets_of(task: str) -> dict[str, Dataset]:
    return {dataset.name: dataset for dataset in ALL_DATASETS if dataset.task == task}


def conventions_of(rules: Rules) -> dict[str, Any]:
    """Return the rules under the names, and in the spelling, of the settings of `reset`."""
    body = rules.body
    stated = {
        "body": body.size.name,
        "turn_angle": body.turn_deg,
        "sliding": body.sliding,
        "rgb_resolution": resolution(body.rgb.width, body.rgb.height),
        "hfov": body.rgb.hfov_deg,
        "camera_height": body.eye_height_m,
        "success_distance": rules.success_distance_m,
        "max_episode_steps": rules.max_steps,
    }
    if body.depth is not None:
        stated["depth_resolution"] = resolution(body.depth.width, body.depth.height)
        stated["depth_range"] = str(body.depth_range)
    return stated
