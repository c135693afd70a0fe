"""Folders and shards of predictions, subsets under their own names, and where a _gt may be."""

import json
import shutil

import pytest

from agentcanvas_flows.analysis.leaderboards import score_files
from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets import _vln as vln
from tests.nodesets.navmesh_files import cells, navmesh_of
from tests.nodesets.vln.toy import SCAN, write

ARRIVES = {"instr_id": "1_2", "trajectory": [["a"], ["b"], ["c"], ["d"]], "a_t": {"0": 1}}
STOPS_SHORT = {"instr_id": "2_0", "trajectory": [["a"], ["g"]], "a_t": {"0": 1}}
SUBSET = [
    {"scan": SCAN, "path": list(path), "heading": 0, "instr_id": name, "instruction": "Go."}
    for name, path in (("1_2", "abcd"), ("2_0", "aghe"))
]
HALF = {"sr": 0.5, "spl": 0.5, "ne": 2}
WALK = [[0.5 + 0.25 * step, 0, 0.5] for step in range(17)]
EPISODE = {
    "scene_id": "mp3d/hall/hall.glb",
    "start_position": WALK[0],
    "start_rotation": [0, 0, 0, 1],
    "goals": [{"position": WALK[-1]}],
    "instruction": {"instruction_text": "Go."},
}
TRUTH = {n: {"locations": WALK} for n in "01"}


def means(result, names=HALF):
    return {name: result["metrics"][name]["mean"] for name in names if name in result["metrics"]}


@pytest.fixture
def preds(tmp_path):
    for record in (ARRIVES, STOPS_SHORT):
        write(tmp_path / f"preds/case_InstrID_{record['instr_id']}.json", record)
    return tmp_path / "preds"


@pytest.fixture
def score(command, data):
    write(data / "R2R_mine.json", SUBSET)

    def scored(*files, split="mine", exits=0):
        options = ("--split", split, "--data", data, "--json")
        result = command("score", "r2r", *files, *options, exits=exits)
        return result["errors"][0] if exits else result

    return scored


@pytest.mark.parametrize(
    "file", ["R2R/annotations/Mine_2_scenes_processed.json", "elsewhere/Few.jsonl.gz"]
)
def test_a_subset_is_read_under_its_own_name(score, data, preds, file):
    name = write(data / file, SUBSET).name.split(".")[0]
    assert means(score(preds, split=name)) == HALF


def test_a_subset_under_its_own_name_is_played(bench, data):
    write(data / "R2R/annotations/Mine_2_scenes_processed.json", SUBSET)
    summary = bench.evaluate("mp3d_shortest_path", data=str(data), split="Mine_2_scenes_processed")
    assert (summary.completed, summary.metrics["sr"].mean) == (2, 1)


def test_another_datasets_files_are_no_subsets(data):
    before = vln.available_splits("r2r", data)
    names = ["R2R/annotations/R4R_few", "REVERIE/few_processed", "R2R/scanvp_candidates"]
    for name in names:
        write(data / f"{name}.json", SUBSET)
        with pytest.raises(InputError, match="Data files are missing"):
            vln.read_episodes("r2r", name.rpartition("/")[2], data)
    assert vln.available_splits("r2r", data) == before


def test_a_folder_its_files_and_a_pattern_score_alike(score, preds):
    result = score(preds)
    assert (means(result), result["total"], result["warnings"]) == (HALF, 2, [])
    assert score(*preds.iterdir()) == score(preds / "case_*") == result


def test_stray_files_in_a_folder_are_left_out_and_named(score, preds):
    write(preds / "args.json", {"path": "/data", "seed": 0})
    write(preds / "older/case_InstrID_2_0.json", STOPS_SHORT)
    for name in ("valid.txt", "._case_InstrID_2_0.json"):
        (preds / name).write_text("no JSON")
    result = score(preds)
    assert means(result) == HALF
    assert result["warnings"] == ["Files without predictions (1): args.json. They are left out."]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps([ARRIVES]), "Repeated ids (1): 1_2. Keep one of each. 1_2 is in"),
        (json.dumps(ARRIVES | {"instr_id": "9_0"}), "9_0 is in"),
        (json.dumps(ARRIVES)[:30], "not valid JSON"),
        ('{"trajectory": ["a"]}', "has no instr_id"),
        ("", "is empty"),
    ],
)
def test_a_faulty_file_in_a_folder_is_refused_by_name(score, preds, text, cause):
    (preds / "more.json").write_text(text)
    said = score(preds, exits=2)
    assert cause in said and "more.json" in said


def test_an_empty_folder_or_shard_is_refused(score, preds, tmp_path):
    (tmp_path / "empty").mkdir()
    for empty in (tmp_path / "empty", write(tmp_path / "shard.json", [])):
        assert f"{empty} holds no predictions" in score(preds, empty, exits=2)


def test_a_benchmark_without_score_files_takes_one_file(preds):
    with pytest.raises(InputError, match="mine scores one file at a time"):
        score_files(type("Mine", (), {"name": "mine"}), [preds, preds], "val", None)


@pytest.fixture
def releases(tmp_path):
    """ETPNav's layout, as yet without any _gt. It gives the function that writes in a release."""

    def put(release, name, content):
        folder = tmp_path / f"ce/datasets/R2R_VLNCE_{release}/val_unseen"
        return write(folder / f"{name}.json.gz", content)

    episodes = [EPISODE | {"episode_id": n} for n in (0, 1)]
    put("v1-2_preprocessed_BERTidx", "val_unseen_bertidx", {"episodes": episodes})
    (tmp_path / "ce/hall.navmesh").write_bytes(navmesh_of(cells("......")))
    return put


@pytest.fixture
def score_walks(command, releases, tmp_path):
    for n in "01":
        write(
            tmp_path / f"walks/rank{n}.json",
            {n: [{"position": p, "stop": p == WALK[-1]} for p in WALK]},
        )

    def scored(exits=0):
        options = ("--split", "val_unseen_bertidx", "--data", tmp_path / "ce", "--json")
        return command("score", "r2r_ce", tmp_path / "walks", *options, exits=exits)

    return scored


def test_the_ground_truth_of_a_neighbouring_release_is_used_and_named(releases, score_walks):
    truth = releases("v1-2_preprocessed", "val_unseen_gt", TRUTH)
    shutil.copytree(truth.parent, truth.parents[2] / "unchanged/val_unseen")
    releases("other", "val_unseen_gt", {n: {"locations": WALK[::-1]} for n in "01"})
    result = score_walks()
    assert means(result, ("sr", "spl", "ndtw")) == pytest.approx({"sr": 1, "spl": 1, "ndtw": 1})
    assert [str(truth) in warning for warning in result["warnings"]] == [True]


def test_two_ground_truths_that_fit_and_differ_are_refused(releases, score_walks):
    one = releases("v1-2_preprocessed", "val_unseen_gt", TRUTH)
    other = releases("v1-3", "val_unseen_gt", {n: {"locations": WALK[::2]} for n in "01"})
    assert f"{one} and {other} differ" in score_walks(exits=2)["errors"][0]
    releases("v1-2_preprocessed_BERTidx", "val_unseen_bertidx_gt", TRUTH)
    assert means(score_walks(), ["ndtw"]) == {"ndtw": 1}


@pytest.mark.parametrize(
    ("truth", "changes", "cause"),
    [
        ({"0": TRUTH["0"]}, {}, "has no '1'"),
        (TRUTH | {"1": {"locations": WALK[4:]}}, {}, "does not start where"),
        (TRUTH | {"1": {"locations": WALK[:9]}}, {}, "does not end where"),
        (TRUTH, {"start_rotation": [0, 1, 0, 0]}, "another scene or start_rotation"),
    ],
)
def test_the_ground_truth_of_other_episodes_is_not_used(
    releases, score_walks, truth, changes, cause
):
    releases("v1-3", "val_unseen_gt", truth)
    releases("v1-3", "val_unseen", {"episodes": [EPISODE | {"episode_id": 0} | changes]})
    result = score_walks()
    assert means(result, ("sr", "ndtw", "sdtw")) == {"sr": 1}
    assert cause in result["warnings"][0]


def test_a_ground_truth_of_the_right_name_must_start_with_its_episodes(releases, score_walks):
    backwards = {n: {"locations": WALK[::-1]} for n in "01"}
    releases("v1-2_preprocessed_BERTidx", "val_unseen_bertidx_gt", backwards)
    assert "does not start where" in score_walks(exits=2)["errors"][0]


def test_without_a_ground_truth_only_ndtw_and_sdtw_are_absent(score_walks, tmp_path):
    write(tmp_path / "walks/stats_ep_ckpt_0.json", {"0": {"success": 1}})
    result = score_walks()
    expected = {"sr": 1, "spl": 1, "ne": 0}
    assert means(result, (*expected, "ndtw", "sdtw")) == pytest.approx(expected, abs=1e-6)
    assert "no ndtw or sdtw: they need the _gt file" in result["warnings"][0]
    assert "stats_ep_ckpt_0.json" in result["warnings"][1]
