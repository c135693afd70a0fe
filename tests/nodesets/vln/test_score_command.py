import os

import pytest

from agentcanvas_flows.nodes import Scorer, scorer
from tests.nodesets.vln.toy import write

ROUTES = {f"{n}_{k}": path for n, path in ((1, "abcd"), (2, "ag")) for k in range(3)}


def flat(routes):
    return [{"instr_id": n, "trajectory": [[v, 0.5, 0] for v in p]} for n, p in routes.items()]


@pytest.fixture
def score(command, data, tmp_path):
    def scored(records, *options, dataset="r2r", split="val_unseen", name="p.json", exits=0):
        file = write(tmp_path / name, records)
        return command(
            "score", dataset, file, "--split", split, "--data", data, *options, exits=exits
        )

    return scored


def test_flat_nested_and_line_by_line_predictions_score_alike(score):
    result = score(flat(ROUTES), "--json")
    assert (result["convention"], result["subset"]) == ("matterport", False)
    assert result["metrics"]["sr"]["ci95"] == pytest.approx([0.1876, 0.8124], abs=1e-4)
    assert result["metrics"]["tl"]["mean"] == 5.5
    nested = [{"instr_id": n, "trajectory": [["a"], [], list(p[1:])]} for n, p in ROUTES.items()]
    assert score(nested, "--json") == result
    assert score(flat(ROUTES), "--json", name="p.jsonl.gz") == result


def test_every_fault_of_a_file_is_named_at_once(score):
    routes = {"1_0": "ac", "1_1": "bc", "1_2": "az", "2_0": "", "2_1": "a", "9_9": "a"}
    said = score(flat(routes) + flat({"2_1": "a"}), exits=2)
    for fault in (
        "Repeated ids (1): 2_1",
        "not in val_unseen (1): 9_9",
        "Missing ids (1): 2_2",
        "1_0: Move 1 is illegal: a and c",
        "1_1: The trajectory starts at 'b'",
        "1_2: 'z' is not a viewpoint",
        "2_0: The trajectory is empty",
    ):
        assert fault in said


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forks_give_the_scores_and_the_faults_of_one_process(score, monkeypatch):
    def answers():
        illegal = score(flat(ROUTES | {"1_1": "ac"}), exits=2)
        return score(flat(ROUTES | {"1_2": "ab"}), "--per-episode", "--json"), illegal

    def only_in_a_fork(self, episode, own=Scorer._score, parent=os.getpid()):  # noqa: B008
        assert os.getpid() != parent
        return own(self, episode)

    alone = answers()
    monkeypatch.setattr(scorer, "_FORK_AFTER_S", -1)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(Scorer, "_score", only_in_a_fork)
    assert answers() == alone
    assert "1_1: Move 1 is illegal" in alone[1]


def test_a_subset_says_so_beside_every_number(score):
    records = flat({"1_0": "abcd"})
    metrics = score(records, "--subset", "--json")["metrics"]
    assert {metric["subset"] for metric in metrics.values()} == {"1 of 6"}
    assert score(records, "--subset", "--per-episode").count("subset: 1 of 6") == len(metrics)


def test_a_convention_that_charges_jumps_names_them(score):
    result = score(flat(ROUTES | {"1_0": "ad"}), "--convention", "DUET", "--json")
    assert (result["convention"], result["metrics"]["tl"]["mean"]) == ("duet", 5.5)
    assert "(1): 1_0" in result["warnings"][0]


def test_odd_episodes_are_counted_and_named(score):
    routes = {"3_0": "a", "4_0": "a"} | {f"5_{k}": "abc" for k in range(4)}
    result = score(flat(routes), "--json", split="val_seen")
    metrics = result["metrics"]
    assert (metrics["sr"]["mean"], metrics["sr"]["n"], metrics["ne"]["n"]) == (0.8, 5, 4)
    assert [w.split(": ")[1][:3] for w in result["warnings"]] == ["5_3", "4_0", "3_0"]


def test_ids_may_be_numbers_or_text(score):
    records = [{"inst_idx": n, "trajectory": list("abcd")} for n in (7, "8")]
    assert score(records, "--json", dataset="CVDN")["metrics"]["goal_progress"]["mean"] == 7
    records = [{"instruction_id": 12, "path": list("abcd")}]
    assert score(records, "--json", dataset="rxr", split="val_unseen_hi")["total"] == 1


@pytest.mark.parametrize(
    ("records", "options", "cause"),
    [
        (flat({"9_0": "a"}), {"split": "test"}, "withholds its goals"),
        ({"7": []}, {"dataset": "R2R-CE"}, "a list of 1 to"),
        (flat(ROUTES), {"dataset": "reveri"}, "Did you mean 'reverie'"),
        (flat(ROUTES), {"split": "val_unsen"}, "Did you mean 'val_unseen'"),
        ([], {}, "no predictions"),
        ([3], {}, "prediction 1 is 3"),
        ([{"instr_id": "1_0"}], {}, "has no trajectory"),
        ([{"instr_id": "1_0", "trajectory": [[1, 2, 3]]}], {}, "is neither"),
    ],
)
def test_what_cannot_be_scored_is_refused(score, records, options, cause):
    assert cause in score(records, "--json", exits=2, **options)["errors"][0]
