"""The files of other code bases: NavGPT, HAMT, DUET, NaviLLM and Open-Nav."""

import gzip
import json

import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets import _vln as vln
from tests.nodesets.vln.toy import SCAN, write


@pytest.fixture
def score(command, data, tmp_path):
    def scored(dataset, records, split="val_unseen"):
        file = write(tmp_path / "p.json", records)
        options = ("--split", split, "--data", data, "--subset", "--json")
        return {
            k: v["mean"] for k, v in command("score", dataset, file, *options)["metrics"].items()
        }

    return scored


def test_a_record_for_each_instruction(score, data):
    route = {"scan": SCAN, "path": list("abcd"), "heading": 0, "instruction": "Go."}
    write(data / "R2R_val_unseen_instr.json", [route | {"instr_id": n} for n in ("1_0", "1_2")])
    walks = [{"instr_id": "1_0", "path": list("abcd")}, {"instr_id": "1_2", "path": ["a"]}]
    assert score("r2r", walks, "val_unseen_instr")["sr"] == 0.5


def test_an_encoded_file_stands_for_its_split(score, data):
    (data / "tasks/R2R/data/R2R_val_unseen.json").rename(data / "R2R_val_unseen_enc.json")
    assert score("r2r", [{"instr_id": "1_0", "path": list("abcd")}])["tl"] == 7


@pytest.mark.parametrize(
    ("dataset", "ids"),
    [
        ("ndh", {"instr_id": "cvdn_0_7", "inst_idx": 7}),
        ("ndh", {"instr_id": "cvdn_0_7"}),
        ("r2r", {"instr_id": "r2r_1_0"}),
        ("rxr", {"instr_id": "1_12"}),
    ],
)
def test_compound_ids(score, dataset, ids):
    assert score(dataset, [ids | {"trajectory": list("abcd")}])["tl"] == 7


def test_a_subset_takes_the_ground_truth_of_its_split_if_that_fits(data):
    folder = data / "datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen"
    last = json.loads(gzip.decompress((folder / "val_unseen.json.gz").read_bytes()))["episodes"][1]
    write(folder / "Mine_1.json.gz", {"episodes": [last]})
    (episode,) = vln.read_episodes("r2r_ce", "Mine_1", data)
    assert (episode.episode_id, len(episode.gt_locations)) == ("8", 17)
    write(folder / "Moved.json.gz", {"episodes": [last | {"start_position": [9, 0, 9]}]})
    with pytest.raises(InputError, match="does not start where its ground truth"):
        vln.read_episodes("r2r_ce", "Moved", data)


def test_a_file_in_the_wrong_place_is_not_called_absent(data):
    misplaced = write(data / "other/mine.json", {"episodes": []})
    with pytest.raises(InputError, match=f"{misplaced} has that name"):
        vln.read_episodes("r2r_ce", "mine", data)


def test_a_huge_file_is_refused_unread(command, data, tmp_path, monkeypatch):
    with (huge := tmp_path / "p.json").open("wb") as file:
        file.truncate(5 * 2**30)
    monkeypatch.setattr(vln.files, "bytearray", None, raising=False)
    said = command("score", "r2r", huge, "--split", "val_unseen", "--data", data, exits=2)
    assert "2 GB" in " ".join(said.split())
