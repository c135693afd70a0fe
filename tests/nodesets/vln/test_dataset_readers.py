import gzip
import json
import shutil

import pytest

from agentcanvas_flows.errors import InputError
from agentcanvas_flows.nodesets import _vln as vln
from tests.nodesets.vln.toy import HINDI, SCAN, TELUGU, write


def ids(dataset, split, data):
    return [episode.episode_id for episode in vln.read_episodes(dataset, split, data)]


@pytest.mark.parametrize(
    ("dataset", "first", "count", "test_split"),
    [
        ("R2R", "1_0", 6, "test"),
        ("r4r", "0_0", 10, None),
        ("RxR", "10", 4, "test_standard"),
        ("REVERIE", "1_7_0", 2, "test"),
        ("cvdn", "7", 2, "test"),
        ("R2R-CE", "7", 2, "test"),
        ("rxr_ce", "1", 4, "test_challenge"),
    ],
)
@pytest.mark.glossary("R2R", "R4R", "RxR", "RxR-CE", "REVERIE", "CVDN / NDH")
def test_each_dataset_is_read_from_its_official_layout(data, dataset, first, count, test_split):
    episodes = vln.read_episodes(dataset, "val_unseen", data)
    assert (episodes[0].episode_id, episodes[0].scan, len(episodes)) == (first, SCAN, count)
    assert all(episode.scorable for episode in episodes)
    assert vln.missing_files(dataset, "val_unseen", data) == []
    if test_split:
        assert {e.scorable for e in vln.read_episodes(dataset, test_split, data)} == {False}


def test_datasets_with_the_same_file_names_keep_their_own_splits(data):
    write(data / "tasks/CVDN/data/val_unseen.json", [{"idx": 1}])
    write(data / "datasets/R2R_VLNCE_v1-3/val_unseen/val_unseen.json.gz", {"episodes": []})
    write(data / "predictions/r2r_mine.json", [])
    assert vln.available_splits("r2r", data) == ["test", "val_seen", "val_unseen"]
    for dataset in ("ndh", "r2r_ce"):
        assert vln.available_splits(dataset, data) == ["test", "val_unseen"]
        assert ids(dataset, "val_unseen", data) == ["7", "8"]


def test_a_language_split_keeps_that_language(data):
    for dataset in ("rxr", "rxr_ce"):
        assert "val_unseen_te" in vln.available_splits(dataset, data)
        for language, text in (("hi", HINDI), ("te", TELUGU)):
            (episode,) = vln.read_episodes(dataset, f"val_unseen_{language}", data)
            assert episode.instruction == text
    assert ids("rxr", "val_unseen_en", data) == ["10", "11"]
    assert ids("rxr", "val_unseen_en-IN", data) == ["11"]


def test_the_extras_of_each_dataset_are_read(data):
    assert vln.read_episodes("reverie", "val_unseen", data)[0].visible_from == ("d", "e")
    trusted = ["".join(episode.path) for episode in vln.read_episodes("ndh", "val_unseen", data)]
    assert trusted == ["abcd", "abce"]
    walk = vln.read_episodes("r2r_ce", "val_unseen", data)[0]
    assert walk.goals[0].position == walk.gt_locations[16] == (0, 0, -4)
    assert ids("r2r", "val_seen", data) == ["3_0", "4_0", "5_0", "5_1", "5_2"]


def test_all_missing_files_are_listed_at_once_with_their_sources(data):
    shutil.rmtree(data / "connectivity")
    shutil.rmtree(data / "tasks/REVERIE/data/BBox")
    with pytest.raises(InputError, match=r"(?s)BBox.*YuankaiQi.*toyhouse_connectivity.*github"):
        vln.read_episodes("reverie", "val_unseen", data)
    assert len(vln.missing_files("r2r", "train", data, ["x", "y"])) == 3
    assert len(vln.missing_files("r2r_ce", "train", data)) == 1
    assert "--data" in vln.missing_files("r2r", "val_unseen", None)[0]


def test_copies_must_agree_and_a_changed_file_is_read_again(data):
    path = data / "tasks/R2R/data/R2R_val_unseen.json"
    records = json.loads(path.read_text())
    copy = data / "R2R_val_unseen.json.gz"
    copy.write_bytes(gzip.compress(path.read_text().encode("utf-8-sig") + b"\r\n"))
    assert len(ids("r2r", "val_unseen", data)) == 6
    write(copy, records[:1])
    with pytest.raises(InputError, match="differ"):
        ids("r2r", "val_unseen", data)
    path.unlink()
    assert len(ids("r2r", "val_unseen", data)) == 3


def test_a_box_folder_must_have_one_version_of_each_viewpoints_file(data):
    (data / f"tasks/REVERIE/data/BBox/{SCAN}_e.json").unlink()
    with pytest.raises(InputError, match=f"BBox lacks the files of 1 viewpoints, such as {SCAN}_e"):
        ids("reverie", "val_unseen", data)
    write(data / f"tasks/REVERIE/data/BBox/{SCAN}_e.json", {})
    other = write(data / f"older/BBox/{SCAN}_d.json", {"d": {}})
    with pytest.raises(InputError, match=rf"{SCAN}_d\.json differ"):
        ids("reverie", "val_unseen", data)
    other.unlink()
    assert vln.read_episodes("reverie", "val_unseen", data)[0].visible_from == ("d",)


def test_a_damaged_split_is_refused_by_name(data):
    path = data / "tasks/R2R/data/R2R_val_unseen.json"
    record = json.loads(path.read_text())[0]
    for content, cause in (
        (json.dumps([record, record | {"path_id": "1"}]).encode(), "episode 1_0 2 times"),
        (json.dumps([record | {"instructions": "Go."}]).encode(), "record 1 has the wrong form"),
        (b"[{}]", "record 1 has no 'path'"),
        (b"[]", "no episodes"),
        (b"// mine\n[]", "remove the comment"),
        (b"[{}, ", "ends too early"),
        (gzip.compress(b"[1, 2]")[:-6], "cut short"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"R2R_val_unseen.json.*{cause}"):
            ids("r2r", "val_unseen", data)


def test_the_graph_joins_included_viewpoints_that_are_unobstructed(data):
    graph = vln.load_graph(SCAN, data)
    assert graph.neighbours["a"] == ("b", "g")
    assert graph.positions["d"] == (7, 0, 1.5)
    assert (graph.distance("g", "b"), graph.shortest_path("g", "b")) == (6, ["g", "a", "b"])
    assert graph.shortest_path("a", "island") == []
