import json
import math

import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import ActionRejectedError, InputError
from agentcanvas_flows.nodesets._simulator import Pose
from agentcanvas_flows.nodesets.env.env_mp3d import MP3DNodeSet
from tests.nodesets.vln import toy
from tests.reference_data import reference


def go(env, *viewpoints):
    return [env.fire("step_waypoint", viewpoint_id=viewpoint) for viewpoint in viewpoints][-1]


def metrics(env):
    return json.loads(env.fire("evaluate")["metrics"])


def test_the_start_can_be_observed_before_reset(env):
    seen = env.fire("observe_navigable")
    assert (seen["viewpoint_id"], float(seen["heading"])) == ("a", 90)
    assert json.loads(seen["navigable_json"]) == {
        "b": {"heading": math.pi / 2, "elevation": 0, "distance": 2},
        "g": {"heading": 0, "elevation": 0, "distance": 4},
    }


def test_a_move_turns_the_agent_and_reset_undoes_it(env):
    assert go(env, "g")["turned_angle"] == "-90.00"
    env.fire("reset")
    assert metrics(env)["tl"] == 0


@pytest.mark.parametrize("target", ["d", "f" * 32])
def test_an_illegal_move_is_refused_and_counted(env, target):
    result = go(env, target)
    assert (result["success"], result["new_viewpoint"]) == ("false", "a")
    assert "not a navigable viewpoint" in result["error"]
    assert not result["terminated"]
    assert (metrics(env)["illegal_moves"], metrics(env)["tl"]) == (1, 0)


@pytest.mark.parametrize("target", ["go left", "", None, 0, ["b"], {"viewpoint_id": "b"}])
def test_a_malformed_action_is_rejected(env, target):
    with pytest.raises(ActionRejectedError, match="send the id of a neighbour"):
        go(env, target)


def test_nothing_moves_an_agent_that_has_stopped(env):
    result = go(env, "b", "b", " stop ", "c")
    assert (result["terminated"], result["new_viewpoint"]) == (True, "b")
    assert (metrics(env)["stopped"], metrics(env)["illegal_moves"]) == (1, 0)


def test_a_reverie_agent_sees_objects_and_names_one(env):
    env.choose("REVERIE", "val_unseen", 0)
    go(env, "b", "c")
    assert env.fire("observe_objects")["objects_json"] == "{}"
    go(env, "d")
    assert list(json.loads(env.fire("observe_objects")["objects_json"])) == ["7"]
    assert (metrics(env)["success"], metrics(env)["rgs"]) == (1, 0)
    env.fire("name_object", object_id="7")
    assert metrics(env)["rgspl"] == 1


def test_the_oracle_can_follow_a_path_that_doubles_back(env):
    env.choose("R4R", "val_unseen", 9)
    walked = ""
    while (move := env.fire("oracle", {"route": "annotated"})["viewpoint_id"]) != "STOP":
        walked += go(env, move)["new_viewpoint"]
    assert (walked, metrics(env)["ndtw"]) == ("gheceh", 1)


def test_reset_gives_the_language_and_not_the_goal(env):
    env.choose("rxr", "val_unseen_hi", 0)
    given = env.fire("reset")
    assert (given["dataset"], given["instruction"]) == ("RxR", toy.HINDI)
    assert json.loads(given["extras_json"]) == {"path_id": "1", "language": "hi-IN"}


def test_a_panorama_has_three_rows_in_the_order_of_the_benchmarks(env, skyboxes_of_greys):
    seen = env.fire("observe_panorama", {"width": 32, "height": 24})
    assert [view.shape for view in seen["views"]] == [(24, 32, 3)] * 36
    assert json.loads(seen["view_meta"])[15] == {
        "view_index": 15,
        "heading_deg": 90,
        "elevation_deg": 0,
        "direction": "front",
    }
    # The toy's poses are unrotated, so +x is face 4.
    assert abs(int(seen["views"][15][12, 16, 0]) - 160) < 3
    assert "depth_views" not in seen


def test_a_panorama_without_images_fails(env):
    with pytest.raises(InputError, match="a_skybox_small"):
        env.fire("observe_panorama")


def test_the_pose_faces_the_way_that_the_agent_came(env):
    start = env.fire("observe_navigable")["pose"]["position"]
    for viewpoint, moved in (("b", (2, 0, 0)), ("c", (4, 0, 0)), ("e", (4, 0, -4))):
        before = env.fire("observe")["pose"]["position"]
        pose = Pose(**go(env, viewpoint)["pose"])
        assert pose == Pose(**env.fire("observe_navigable")["pose"])
        assert np.subtract(pose.position, start) == pytest.approx(moved)
        way = np.subtract(pose.position, before)
        assert -pose.rotation()[:, 2] == pytest.approx(way / np.linalg.norm(way))


def test_the_env_passes_its_check(bench, data, skyboxes_of_greys, monkeypatch):
    from agentcanvas_flows.nodes import NodeSettings

    # Small views keep the check quick.
    setting, small = NodeSettings.setting, {"width": 16, "height": 16}
    monkeypatch.setattr(
        NodeSettings, "setting", lambda s, name: small.get(name) or setting(s, name)
    )
    assert acf.check_env("env_mp3d", workspace=bench.workspace, data=data).errors == []


def test_it_has_every_port_that_saved_graphs_use():
    manifests = json.loads(reference("data/saved-graphs/node-manifests.json").read_text())
    manifests = next((v for v in manifests.values() if "env_mp3d__reset" in str(v)), manifests)
    tools = {tool.node_type: tool for tool in MP3DNodeSet().get_tools()}
    for verb in ("reset", "step_waypoint", "observe_navigable", "observe_panorama", "evaluate"):
        tool, manifest = tools[f"env_mp3d__{verb}"], manifests[f"env_mp3d__{verb}"]
        outputs = [(port["name"], port["wire_type"]) for port in manifest["outputs"]]
        assert [(port.name, port.wire_type) for port in tool.output_ports][
            : len(outputs)
        ] == outputs
        inputs = [(port["name"], port["optional"]) for port in manifest["inputs"]]
        assert [(port.name, port.optional) for port in tool.input_ports] == inputs
