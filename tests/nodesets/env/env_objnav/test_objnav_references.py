"""What habitat-lab's and OVON's own loaders, sensors and measures gave."""

import gzip
import json
import math

import numpy as np
import pytest

from agentcanvas_flows.nodesets.env.env_objnav import (
    ObjectNavNodeSet,
    OvonNodeSet,
    PointNavNodeSet,
)
from agentcanvas_flows.nodesets.env.env_objnav.measures import distance_and_bearing
from tests.nodesets.env.env_objnav.searcher import Searcher
from tests.reference_data import reference

KINDS = {"objectnav": ObjectNavNodeSet, "ovon": OvonNodeSet, "pointnav": PointNavNodeSet}


def test_real_files_load_as_the_original_loaders_read_them(monkeypatch):
    real = reference("data/objectnav/real")
    monkeypatch.setenv("AGENTCANVAS_DATA", str(real))
    splits = json.loads((real / "expected_loaded.json").read_text())
    assert len(splits) == 7
    for file, expected in splits.items():
        task, *dataset, split, _ = file.split("/")
        listed = Searcher("_".join(dataset), split, KINDS[task]).listed()
        loaded = [
            {
                "goals": len(each.record.goal.objects),
                **each.content,
                "episode_id": each.episode_id,
                "scene_id": f"SCENES/{each.scene_id}",
            }
            for each in listed
        ]
        assert [{key: each[key] for key in expected[0]} for each in loaded] == expected


def same_angle(one, other):
    return abs(math.remainder(one - other, math.tau)) < 1e-4


@pytest.mark.parametrize(("task", "count"), [("objectnav", 38), ("ovon", 4)])
def test_made_cases_agree_with_habitat_lab(task, count, monkeypatch):
    made = reference("data/objectnav/made")
    monkeypatch.setenv("AGENTCANVAS_DATA", str(made))
    monkeypatch.setenv("AGENTCANVAS_SCENES", str(reference("data/habitat")))
    cases = json.loads(gzip.decompress((made / "expected.json.gz").read_bytes()))
    cases = [case for case in cases if case["dataset"] == task]
    assert len(cases) == count
    play = Searcher("hm3d" if task == "ovon" else "hm3d_v1", "val", KINDS[task])
    indices = {(e.scene_id, e.episode_id): index for index, e in enumerate(play.listed())}
    play.check(indices.values(), body="default")
    for case in cases:
        index = indices[f"test/{case['scene']}.glb", case["loaded_episode_id"]]
        small = {"rgb_resolution": 16, **({} if task == "ovon" else {"depth_resolution": 16})}
        play.begin(index, body="default", turn_angle=case["turn_deg"], **small)
        assert play.env.success_distance_m == case["success_distance"]
        for step, action in enumerate([None, *case["actions"]]):
            if action is not None:
                play.env.step(action)
            # Where habitat-lab raised an error, it gave no readings either.
            if case["final"] is not None:
                check_sensors(play.env, case, step)
        metrics = play.score()
        if case["final"] is None:
            wanted = {"start_at_goal": 1, "success": 1, "spl": 1, "soft_spl": 1}
        elif case["final"]["spl"] == "nan":
            wanted = {"unreachable_goal": 1, "success": 0, "spl": 0, "soft_spl": 0}
        else:
            wanted = {**case["final"], "start_at_goal": 0, "unreachable_goal": 0}
        assert {name: metrics[name] for name in wanted} == pytest.approx(wanted, abs=1e-4)


def check_sensors(env, case, step):
    seen, walk, where = env.observe(), env.walk, f"{case['name']}, step {step}"
    assert seen["pose"]["position"] == pytest.approx(case["positions"][step], abs=1e-4), where
    assert abs(np.dot(seen["pose"]["orientation"], case["rotations"][step])) > 1 - 1e-6, where
    assert seen["gps"] == pytest.approx(case["gps"][step], abs=1e-4), where
    assert same_angle(seen["compass"][0], case["compass"][step]), where
    distance_m = float(case["distance_to_goal"][step])
    assert env.distance_to_goal() == pytest.approx(distance_m, abs=1e-4), where
    far_m, bearing = distance_and_bearing(walk.position, walk.yaw_rad, env.record.goal.objects[0])
    assert far_m == pytest.approx(case["pointgoal"][step][0], abs=1e-4), where
    # Within centimetres, the last digit of a 32-bit position turns the bearing by more than this.
    assert far_m < 0.03 or same_angle(bearing, case["pointgoal"][step][1]), where
