"""Naming, tagging, finding and deleting runs."""

import json
import os
import shutil

import pytest
from typer.testing import CliRunner

from agentcanvas_flows.cli import app
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.results import RunState
from agentcanvas_flows.runs.summary import summarise
from tests.analysis.runs import FAILED, store


@pytest.fixture
def command(tmp_path):
    def invoke(*arguments, typed="", exits=0):
        done = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path)], input=typed)
        assert done.exit_code == exits, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.output

    return invoke


def listed(command, *filters):
    return {run["run_id"] for run in command("runs", *filters, "--json")["runs"]}


def test_runs_are_found_by_their_names_and_tags(command, tmp_path):
    first, second, _ = (store(tmp_path, [1]) for _ in range(3))
    assert len(listed(command)) == 3
    command("label", f"{first},{second}", "--tag", "paper", "--tag", "v1")
    command("label", first, "--name", "my baseline", "--untag", "v1")
    assert listed(command, "--tag", "paper") == {first, second}
    assert listed(command, "--tag", "paper", "--tag", "v1") == {second}
    assert listed(command, "--name", "my baseline", "--status", "completed") == {first}
    assert command("show", "my baseline", "--json")["tags"] == ["paper"]
    command("label", second, "--name", "my baseline")
    assert "2 runs are named" in command("show", "my baseline", exits=2)
    assert "no comma" in command("label", first, "--name", "a,b", exits=2)
    assert "Did you mean 'completed'" in command("runs", "--status", "complete", exits=2)
    command("label", "my baseline", "--name", "")
    assert listed(command, "--name", "my baseline") == set()


def test_an_id_too_long_for_a_file_name_is_no_run(command):
    said = command("show", "x" * 300, exits=2)
    assert "There is no run" in said and len(said) < 300


def test_prune_spares_a_run_whose_labels_cannot_be_read(command, tmp_path):
    (RunFolder.find(tmp_path, store(tmp_path, [FAILED])).path / "labels.json").write_text("")
    assert command("prune", "--json")["runs"] == []


def test_a_damaged_state_loses_none_of_the_runs_warnings(command, tmp_path):
    folder = RunFolder.find(tmp_path, store(tmp_path, [1]))
    folder.write_state(RunState(status="completed", notices=["The models changed."]))
    folder.write_summary(summarise(folder))
    (folder.path / "state.json").write_text("")
    assert "The models changed." in command("show", folder.run_id, "--json")["warnings"]


def test_prune_shows_asks_and_spares_what_is_active_or_labelled(command, tmp_path):
    empty, tagged, running, queued = (store(tmp_path, [FAILED]) for _ in range(4))
    good = store(tmp_path, [1, FAILED])
    command("label", tagged, "--tag", "keep")
    RunFolder.find(tmp_path, queued).write_state(RunState(status="queued", submissions=["id"]))
    (folder := RunFolder.find(tmp_path, running)).write_state(RunState())
    with folder.held():
        for typed in ("", "n\n"):
            said = command("prune", typed=typed)
            assert f"{empty} " in said and "Delete 1 run" in said and "Nothing was deleted" in said
        assert command("prune", "--json")["deleted"] is False
        assert command("prune", "--older-than", "1", "--json")["runs"] == []
        assert command("prune", "--status", "incomplete", "--json")["runs"] == [good, empty]
        assert len(listed(command)) == 5
        command("prune", typed="y\n")
        command("prune", "--tag", "keep", "--yes")
        command("prune", running, queued, "--yes")
    assert listed(command) == {running, queued, good}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["eval_runs", "index.db"]
    assert "no run with the id" in command("prune", "..", "--yes", exits=2)


def test_prune_ages_a_killed_run_from_its_last_activity(command, tmp_path):
    folder = RunFolder.find(tmp_path, store(tmp_path, [1]))
    folder.write_spec(folder.spec.model_copy(update={"created_at": "2020-01-01T00:00:00+00:00"}))
    folder.write_state(RunState(status="running"))
    assert command("prune", "--older-than", "7", "--json")["runs"] == []
    for path in folder.path.rglob("*"):
        os.utime(path, (1.6e9, 1.6e9))
    assert listed(command, "--status", "interrupted") == {folder.run_id}
    assert command("prune", "--older-than", "7", "--json")["runs"] == [folder.run_id]


@pytest.mark.parametrize("label", ["--name", "--tag"])
def test_prune_by_a_label_keeps_the_run_that_was_merged_from_the_others(command, tmp_path, label):
    shards = [store(tmp_path, [1]) for _ in range(2)]
    merged = store(tmp_path, [1, 1], merged_from=shards)
    command("label", *shards, merged, label, "big")
    assert f"Run {merged} was merged" in command("prune", label, "big", "--yes")
    assert listed(command) == {merged}
    command("prune", merged, "--yes")
    assert listed(command) == set()


def test_prune_removes_what_a_killed_prune_left(command, tmp_path, monkeypatch):
    def killed(*arguments, **options):
        raise SystemExit(9)

    store(tmp_path, [FAILED])
    (own := tmp_path / ".pruned-notes").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", killed)
        command("prune", "--yes", exits=9)
    assert len(list(tmp_path.glob(".pruned-*"))) == 2
    command("prune")
    assert list(tmp_path.glob(".pruned-*")) == [own]


def test_rescore_changes_all_the_runs_of_a_name_or_none(command, tmp_path):
    runs = [store(tmp_path, [outcome]) for outcome in (1, 0)]
    command("label", *runs, "--name", "seeds")
    (file := tmp_path / "metrics.py").write_text(
        "def inverse(metrics): return 1 / metrics['success']\n"
        "def double(metrics): return 2 * metrics['success']\n"
    )
    said = command("rescore", "seeds", "--metric", f"{file}:inverse", exits=2)
    assert f"run {runs[1]}, so nothing was stored" in " ".join(said.split())
    assert not list(tmp_path.glob("eval_runs/*/rescores/*"))
    done = command("rescore", "seeds", runs[0], "--metric", f"{file}:double", "--json")
    assert [run["metrics"]["double"]["mean"] for run in done["runs"]] == [2, 0]
