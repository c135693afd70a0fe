import json

import pytest

from agentcanvas_flows.nodesets import _vln as vln
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.results import Episode, EpisodeResult, RunSpec, RunState

WALK = [["a", 0.5, 0.0], ["b", 1.5, 0.0], ["c", 1.5, 0.0], ["d", 1.5, 0.0]]
POSES = [{"position": [0, 0, z], "heading": 0, "stop": z < 0} for z in (0, 0, -1)]


@pytest.fixture
def stored(data, tmp_path):
    def run(dataset, split="val_unseen", count=None, last="completed", **selectors):
        every = vln.read_episodes(dataset, split, data)
        selectors["dataset"] = dataset
        indices = range(len(every))[:count]
        chosen = [Episode(key=str(n), episode_index=n, selectors=selectors) for n in indices]
        spec = RunSpec(
            graph_name="walker",
            graph_path=None,
            request={},
            env_nodeset="env",
            split=split,
            split_size=len(every),
            rates=[],
            episodes=chosen,
            fingerprints={},
        )
        folder = RunFolder.create(tmp_path / "outputs", spec, {})
        for listed, episode in zip(chosen, every, strict=False):
            steps = POSES if vln.DATASETS[dataset].continuous else WALK
            vln.save_trajectory(folder.begin_attempt(listed.key), dataset, episode, steps, "7")
            if status := (last if listed is chosen[-1] else "completed"):
                folder.write_result(EpisodeResult(**listed.model_dump(), status=status))
        folder.write_state(RunState(status="completed" if last == "completed" else "incomplete"))
        return folder.path

    return run


@pytest.fixture
def export(command):
    return lambda run, *options, exits=0: command(
        "export", run, "--format", "leaderboard", "--json", *options, exits=exits
    )


@pytest.mark.parametrize(
    ("dataset", "first"),
    [
        ("r2r", {"instr_id": "1_0"}),
        ("r4r", {"instr_id": "0_0"}),
        ("rxr", {"instr_id": "10"}),
        ("reverie", {"instr_id": "1_7_0", "predObjId": 7}),
        ("ndh", {"inst_idx": 7}),
    ],
)
def test_an_export_has_the_leaderboard_s_form_and_rescores(
    stored, export, command, data, tmp_path, dataset, first
):
    file = tmp_path / "submission.json"
    assert export(stored(dataset), "--to", file)["subset"] is False
    assert json.loads(file.read_text())[0] == first | {"trajectory": WALK}
    result = command("score", dataset, file, "--split", "val_unseen", "--data", data, "--json")
    assert result["metrics"]["tl"]["mean"] == 7


def test_rxr_is_written_as_json_lines_when_the_name_asks(stored, export, tmp_path):
    export(stored("rxr"), "--to", file := tmp_path / "submission.jsonl")
    lines = list(map(json.loads, file.read_text().splitlines()))
    assert lines == [{"instruction_id": n, "path": list("abcd")} for n in range(10, 14)]


def test_continuous_test_splits_are_exported(stored, export):
    export(run := stored("r2r_ce", "test"))
    assert json.loads((run / "leaderboard.json").read_text()) == {"7": POSES, "8": POSES}
    export(run := stored("rxr_ce", "test_challenge"))
    lines = [json.loads(line) for line in (run / "leaderboard.jsonl").read_text().splitlines()]
    assert lines == [
        {"instruction_id": n, "path": [[0, 0, 0], [0, 0, -1]]} for n in range(101, 105)
    ]


def test_a_subset_is_exported_with_a_warning(stored, export):
    assert "subset, 2 of 6" in export(stored("r2r", count=2))["warnings"][0]
    assert export(stored("r2r_ce", one_floor=True))["subset"] is True
    assert export(stored("rxr_ce", "val_unseen_en"))["subset"] is True


@pytest.mark.parametrize(("last", "cause"), [("error", "1 failed"), (None, "1 not run")])
def test_a_run_with_episodes_missing_is_refused(stored, export, last, cause):
    run = stored("r2r", last=last)
    assert cause in export(run, exits=2)["errors"][0]
    assert not (run / "leaderboard.json").exists()


def test_a_lost_or_newer_trajectory_is_refused(stored, export):
    run = stored("r2r")
    (run / "episodes/3/trajectory.json").write_text('{"format": 99}')
    assert "upgrade" in export(run, exits=2)["errors"][0]
    (run / "episodes/3/trajectory.json").unlink()
    assert "3/trajectory.json cannot be read" in export(run, exits=2)["errors"][0]
    (run / "episodes/0/trajectory.json").unlink()
    assert "stored no trajectory" in export(run, exits=2)["errors"][0]
