import asyncio
import csv
import json
import math
from collections import Counter, defaultdict

import numpy as np
import pytest
import trimesh

from agentcanvas_flows.nodes import AgentCanvasError, InputError
from agentcanvas_flows.nodes.episode import described
from agentcanvas_flows.nodesets._simulator import Pose
from agentcanvas_flows.nodesets.env.env_hmeqa import HMEQANodeSet
from agentcanvas_flows.nodesets.env.env_hmeqa.dataset import read_episodes
from agentcanvas_flows.nodesets.env.env_hmeqa.episode import FILLER
from tests.reference_data import reference

CHOICES = ["Yes, it's on", "No", FILLER, FILLER]


@pytest.fixture
def env(monkeypatch):
    monkeypatch.delenv("AGENTCANVAS_DATA", raising=False)
    monkeypatch.delenv("AGENTCANVAS_SCENES", raising=False)
    return HMEQANodeSet()


def fire(env, verb, config=None, **inputs):
    (node,) = [n for n in env.get_tools() if n.node_type == f"env_hmeqa__{verb}"]
    node.config = config or {}
    return asyncio.run(node.forward(inputs, None))


def play(env, split, index):
    panel = env.env_panel()
    panel.nodeset = env
    asyncio.run(panel.on_field_change("split", split))
    asyncio.run(panel.on_field_change("episode_index", index))
    assert asyncio.run(panel.on_action("play", {}))["ok"]
    return asyncio.run(panel.on_load())


def write_dataset(folder, monkeypatch, delimiter=",", encoding="utf-8"):
    x = "0,5" if delimiter == ";" else "0.5"
    tables = {
        "questions.csv": [
            ["Scene", "floor", "question", "choices", "answer", "label"],
            ["00001-a", 0, "Is the café lit?", CHOICES, "a", "state"],
            [],
            ["00002-b", 0, "Is it on?", CHOICES, "D", "state"],
        ],
        "scene_init_poses.csv": [
            ["scene_floor", "init_x", "init_y", "init_z", "init_angle"],
            ["00001-a_0", x, 0, -1, 0],
            ["00002-b_0", x, 0, -1, 0],
        ],
    }
    (folder / "hmeqa").mkdir()
    for name, rows in tables.items():
        with (folder / "hmeqa" / name).open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
    monkeypatch.setenv("AGENTCANVAS_DATA", str(folder))


def test_ports_are_those_that_saved_graphs_use(env):
    text = reference("data/saved-graphs/node-manifests.json").read_text()
    for node in (n for n in env.get_tools() if not n.node_type.endswith(("__observe", "__step"))):
        manifest = json.loads(text)["node_types"][node.node_type]
        for side, ports in (("inputs", node.input_ports), ("outputs", node.output_ports)):
            expected = [(p["name"], p["wire_type"]) for p in manifest[side]]
            assert [(p.name, p.wire_type) for p in ports] == expected


def test_an_episode_runs_to_its_budget_and_is_scored(env):
    assert play(env, "demo", 3)["step_budget"] == 10
    answer = fire(env, "reset")["answer"]
    action = json.dumps({"position_normal": [2, 3], "angle": 1})
    stops = [fire(env, "step_pose", action=action)["truncated"] for _ in range(10)]
    assert stops == [False] * 9 + [True]
    assert fire(env, "observe_egocentric")["pose"]["position"] == [2, 0, -3]
    right = [x for x in "abcd" if fire(env, "evaluate", pred_letter=f" {x}")["success"]]
    assert right == [answer.lower()]
    with pytest.raises(AgentCanvasError, match="used up"):
        fire(env, "step_pose", action=action)


@pytest.mark.parametrize("bad", ["", "AB", None, '{"position_normal": [NaN, 0], "angle": 0}'])
def test_bad_actions_and_letters_raise(env, bad):
    play(env, "demo", 0)
    fire(env, "reset")
    with pytest.raises(InputError, match="action is"):
        fire(env, "step_pose", action=bad)
    with pytest.raises(InputError, match="no answer to score"):
        fire(env, "evaluate", pred_letter=bad)


@pytest.mark.parametrize(("original", "ahead", "up"), [(False, 0, 1.5), (True, 0.75, 1.299)])
def test_the_reported_camera_is_the_one_that_rendered(env, original, ahead, up):
    play(env, "demo", 1)
    fire(env, "reset", {"original_behavior": original, "img_width": 320, "img_height": 240})
    seen = fire(env, "observe_egocentric")
    pose, yaw = seen["cam_pose_matrix"], seen["angle"]
    offset = [-ahead * math.sin(yaw), ahead * math.cos(yaw), up]
    assert pose[:3, 3] - seen["pose_normal"] == pytest.approx(offset, abs=1e-3)
    underfoot = np.linalg.solve(seen["intrinsics"], [160, 239, 1]) * seen["depth"][239, 160]
    assert (pose @ [*underfoot, 1])[2] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(("split", "size"), [("demo", 48), ("demo_test", 96), ("generated", 200)])
def test_generated_answers_are_true_and_a_blind_model_scores_chance(env, split, size):
    episodes = env.questions(split)
    assert len({e.house.content_hash() for e in episodes}) == size
    assert set(Counter(e.answer for e in episodes).values()) == {size // 4}
    truths = defaultdict(Counter)
    for e in episodes:
        truths[e.question, e.choices][e.answer_text] += 1
        colors = [piece.color.capitalize() for piece in e.house.find(e.subject)]
        found = colors if e.label == "identification" else ["Yes" if colors else "No"]
        assert found == [e.answer_text]
    for (_, choices), counts in truths.items():
        assert len({counts[choice] for choice in choices if choice != FILLER}) == 1


def test_starts_are_indoors_and_usually_hide_the_subject(env):
    visible = 0
    for index in range(48):
        play(env, "demo", index)
        visit = env.reset(160, 120, False)
        seen = visit.observe()
        assert seen["depth"].min() > 0 and seen["rgb"].max(axis=2).min() > 0
        x, _, z = visit.episode.start_position
        eye = Pose.from_angles((x, 1.5, z), visit.yaw_rad, math.radians(-30))
        visible += visit.episode.subject in visit.simulator.visible_pixels(visit.camera, eye)
    print(f"visible from the start: {visible} of 48")
    assert visible <= 12


def test_all_published_questions_are_read(env, monkeypatch):
    folder = reference("data/hm-eqa")
    monkeypatch.setenv("AGENTCANVAS_DATA", str(folder))
    episodes = [described(e) for e in asyncio.run(env.list_episodes("val"))]
    with (folder / "questions.csv").open(newline="") as file:
        for episode, row in zip(episodes, csv.DictReader(file), strict=True):
            assert all(choice in row["question_formatted"] for choice in episode["choices"])
    assert np.mean([e["chance"] for e in episodes]) == pytest.approx(0.339, abs=0.001)
    assert [i for i, e in enumerate(episodes) if e["answer_text"] == FILLER] == [161]


@pytest.mark.parametrize("saved_as", [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_files_saved_by_a_spreadsheet_are_read(env, tmp_path, monkeypatch, saved_as):
    write_dataset(tmp_path, monkeypatch, *saved_as)
    first, _ = map(described, asyncio.run(env.list_episodes("val")))
    assert (first["instruction"], first["choices"]) == ("Is the café lit?", CHOICES)
    assert (first["answer"], first["chance"], first["start_position"]) == ("A", 0.5, [0.5, 0, -1])


def test_missing_scenes_are_listed_and_a_present_one_plays(env, tmp_path, monkeypatch, caplog):
    write_dataset(tmp_path, monkeypatch)
    with pytest.raises(InputError, match=r"00001-a, 00002-b.*aihabitat"):
        asyncio.run(env.check_episodes("val", [0, 1]))
    (tmp_path / "hm3d/00002-b").mkdir(parents=True)
    trimesh.creation.box(bounds=[[0, 0, -0.1], [5, 4, 0]]).export(tmp_path / "hm3d/00002-b/b.glb")
    asyncio.run(env.check_episodes("val", [1]))
    assert play(env, "val", 1)["step_budget"] == 13
    assert np.allclose(fire(env, "reset")["tsdf_bnds"], [[0, 5], [0, 4], [-0.2, 3.5]], atol=1e-6)
    assert "filler" in caplog.text


def test_without_data_only_val_is_refused(env):
    assert len(asyncio.run(env.list_episodes("demo"))) == 48
    with pytest.raises(InputError, match="--split demo"):
        fire(env, "reset")


def test_tables_are_found_by_their_columns_and_labels_are_spelt_one_way(tmp_path, monkeypatch):
    write_dataset(tmp_path, monkeypatch)
    folder = tmp_path / "hmeqa"
    text = (folder / "questions.csv").read_text().replace("state", "\uff33tate.", 1)
    (folder / "questions.csv").unlink()
    (folder / "MT-HM3D.csv").write_text(text)
    (folder / "scene_init_poses.csv").rename(folder / "scene_init_poses_all.csv")
    assert [(e.answer, e.label) for e in read_episodes()] == [("A", "state"), ("D", "state")]
    (folder / "second.csv").write_text(text)
    with pytest.raises(InputError, match=r"could be questions\.csv.*MT-HM3D.*second"):
        read_episodes()
