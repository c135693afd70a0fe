"""Finding and reading episode files, and choosing the scenes that they name."""

import gzip
import json
import math

import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._vln import files
from agentcanvas_flows.nodesets.env.env_objnav import OvonNodeSet, PointNavNodeSet, reading
from agentcanvas_flows.nodesets.env.env_objnav.finding import find_scenes, has_unknown_version
from tests.nodesets.env.env_objnav.searcher import Searcher, episode, goal, write

CHAIRS = {"hall.glb_chair": [goal((1, 0, 0), (2, 0, 0)), goal((3, 0, 0))]}
IDS = {"category_to_task_category_id": {"bed": 0, "chair": 4}}
SCENE = "00800-X/X.basis.glb"


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(tmp_path))
    return tmp_path


def write_val(data, *episodes, folder="objectnav/mp3d/v1", goals=CHAIRS):
    return write(data / folder / "val/val.json.gz", episodes, goals_by_category=goals, **IDS)


def test_episodes_are_in_file_order_and_numbered_within_their_file(data):
    split = data / "datasets/objectnav/mp3d/v1/val"
    write(split / "val.json.gz", [episode()], goals_by_category=CHAIRS, **IDS)
    for name in ("b", "a"):
        scene = f"data/scene_datasets/mp3d/{name}/{name}.glb"
        inline = [episode("bed", scene=scene, goals=[goal((n, 0, 0))]) for n in (5, 6)]
        write(split / f"content/{name}.json.gz", inline)
    (split / "content/._a.json.gz").write_bytes(b"\0\5\x16\7")
    listed = Searcher("MP3D-v1").listed()
    assert [(e.scene_id[5], e.episode_id, e.content["objectgoal"]) for e in listed] == [
        ("h", "0", 4),
        *[(name, number, 0) for name in "ab" for number in "01"],
    ]
    assert (listed[0].content["goals"], listed[0].content["view_points"]) == (2, 3)
    assert listed[0].content["task_id"] == listed[0].instruction == "chair"
    assert listed[2].record.goal.view_points.tolist() == [[5, 0, 0]]


def test_a_moved_view_point_makes_another_episode(data):
    write_val(data, episode())
    before = Searcher("mp3d_v1").listed()[0].content
    write_val(
        data, episode(), goals={"hall.glb_chair": [goal((1, 0, 0), (2, 0, 1)), goal((3, 0, 0))]}
    )
    assert Searcher("mp3d_v1").listed()[0].content != before


def test_a_split_is_parsed_once(data, monkeypatch):
    top, read = write_val(data, episode()), []
    monkeypatch.setattr(reading, "read_values", lambda p: read.append(p) or files.read_values(p))
    play = Searcher("mp3d_v1")
    assert len(play.listed()) == len(play.listed()) == 1 and read == [top]


def test_ovon_keeps_its_ids_and_adds_the_children_that_the_scene_has(data):
    split, scene = data / "ovon/hm3d/v1/val_unseen", "data/scene_datasets/hm3d/val//hall.glb"
    goals = {**CHAIRS, "hall.glb_arm chair": [goal((9, 0, 0))]}
    children = [["arm chair", "absent"], []]
    episodes = [episode(scene=scene, children_object_categories=each) for each in children]
    write(split / "val_unseen_hard.json.gz")
    write(split / "content/hall.json.gz", episodes, goals_by_category=goals)
    play = Searcher("", "val_unseen", OvonNodeSet)
    assert play.env.splits_of("hm3d") == ["val_unseen"]
    assert [(e.episode_id, e.content["view_points"]) for e in play.listed()] == [
        ("41", 4),
        ("41", 3),
    ]


@pytest.mark.parametrize("folder", ["objectnav_hm3d_v2", "ObjectNav/HM3D/v2", "objectnav", "."])
def test_a_split_is_found_as_people_unpack_it(data, folder):
    write_val(data, episode(scene="hm3d_v0.2/val/hall.glb"), folder=folder)
    assert len(Searcher("v2").listed()) == 1


def test_an_unpacked_file_with_a_byte_order_mark_reads_the_same(data):
    top = write_val(data, episode(start_rotation=[0, -0.5, 0, -0.5]))
    text = json.dumps(json.loads(gzip.decompress(top.read_bytes())), indent=1)
    top.with_suffix("").write_text(text, encoding="utf-8-sig", newline="\r\n")
    top.unlink()
    assert Searcher("mp3d_v1").listed()[0].record.yaw_rad == pytest.approx(math.pi / 2)


def test_one_dataset_does_not_pass_for_another(data):
    write_val(data, episode(scene="hm3d/val/hall.glb"), folder="objectnav/hm3d/v1")
    with pytest.raises(InputError, match=r"objectnav/hm3d/v2/val/val\.json\.gz is not in or below"):
        Searcher("hm3d_v2").listed()
    write_val(data, episode(scene="hm3d/val/hall.glb"), folder="objectnav/hm3d/v2")
    with pytest.raises(
        InputError, match="not a file of ObjectNav's hm3d_v2: its scenes are in hm3d/"
    ):
        Searcher("hm3d_v2").listed()
    write_val(data, episode(children_object_categories=[]), folder=".")
    with pytest.raises(InputError, match="child categories"):
        Searcher("mp3d_v1").listed()
    with pytest.raises(InputError, match="numbers its categories"):
        Searcher("hm3d", kind=OvonNodeSet).listed()
    with pytest.raises(InputError, match="its goals are objects"):
        Searcher("mp3d_v1", kind=PointNavNodeSet).listed()


def test_two_copies_of_a_split_must_agree(data):
    write_val(data, episode())
    write_val(data, episode(), folder="old/objectnav_mp3d_v1")
    assert len(Searcher("mp3d_v1").listed()) == 1
    write_val(data, episode(), episode(), folder="old/objectnav_mp3d_v1")
    with pytest.raises(InputError, match="differ, and either could be meant"):
        Searcher("mp3d_v1").listed()


@pytest.mark.parametrize(
    ("episodes", "goals", "said"),
    [
        ([], CHAIRS, "has no episodes, and neither has a folder 'content'"),
        ([episode("bed")], CHAIRS, "has no goals for 'hall.glb_bed'"),
        ([episode("sofa", goals=[goal()])], CHAIRS, "does not number the category 'sofa'"),
        ([episode(), episode(start=(1, 2))], CHAIRS, r"episode 1 .*start_position is not \[x"),
        ([episode(start_rotation=[1, 0, 0, 0])], CHAIRS, "not a turn about the upward axis"),
        ([episode(start_rotation=[0, 0, 0, 0])], CHAIRS, "not a turn about the upward axis"),
        ([episode(None)], CHAIRS, "episode 0 has no 'object_category'"),
        ([episode()], {"hall.glb_chair": [goal((1, math.nan, 0))]}, "a view point is not"),
        ([episode()], {"hall.glb_chair": [{"position": [0, 0, 0]}]}, "has no 'view_points'"),
    ],
)
def test_a_malformed_file_is_refused_by_name(data, episodes, goals, said):
    write_val(data, *episodes, goals=goals)
    with pytest.raises(InputError, match=rf"val\.json\.gz.* .*{said}|val\.json\.gz:? {said}"):
        Searcher("mp3d_v1").listed()


def test_a_file_that_unpacks_beyond_the_limit_is_refused(data, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    write_val(data).write_bytes(gzip.compress(b" " * 2**22))
    with pytest.raises(InputError, match="over the limit"):
        Searcher("mp3d_v1").listed()


def put_scene(data, folder):
    path = data / folder / "val" / SCENE
    path.parent.mkdir(parents=True)
    path.write_text(folder)
    return path


def test_each_dataset_gets_its_own_version_of_a_scene(data):
    old, new = put_scene(data, "versioned_data/hm3d-0.1/hm3d"), put_scene(data, "hm3d_v0.2")
    put_scene(data, "hm3d")
    (data / "hm3d/loop").symlink_to(data)
    for scene, usual, wanted in (
        (f"hm3d/val/{SCENE}", "0.1", old),
        (f"hm3d/val//{SCENE}", "0.2", new),
        (f"hm3d_v0.2/minival/{SCENE}", "0.1", new),
    ):
        assert find_scenes([scene], usual) == ({scene: wanted}, "")
        assert not has_unknown_version(scene, wanted)


@pytest.mark.parametrize(("real", "link"), [("hm3d-0.2", "hm3d"), ("hm3d", "hm3d_v0.2")])
def test_a_link_tells_the_version_too(data, real, link):
    put_scene(data, real)
    (data / link).symlink_to(data / real)
    found, fault = find_scenes([f"hm3d/val/{SCENE}"], "0.1")
    assert not found and "must be of HM3D 0.1" in fault and "is of HM3D 0.2" in fault
    (path,) = find_scenes([scene := f"hm3d/val/{SCENE}"], "0.2").paths.values()
    assert not has_unknown_version(scene, path)


def test_a_folder_without_a_version_serves_only_episodes_that_name_it(data):
    path, scene = put_scene(data, "hm3d"), f"hm3d/val/{SCENE}"
    assert find_scenes([scene], "0.1").paths == {scene: path} and has_unknown_version(scene, path)
    assert "does not say its version" in find_scenes([f"hm3d_v0.2/val/{SCENE}"], "0.1").missing


def test_missing_and_rival_scenes_are_named_together(data):
    put_scene(data, "one")
    put_scene(data, "two")
    fault = find_scenes(["mp3d/a/a.glb", "mp3d/b/b.glb", SCENE], "0.1").missing
    assert "2 of 3 scenes are missing" in fault and "either could be meant" in fault
