"""A judge marks open answers, and its failures cost neither an answer nor a paid mark."""

import json
import re
import signal
import time
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.analysis.experiments import conclude_experiment
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.nodes import get_llm_config, llm_complete
from agentcanvas_flows.runs.experiments import ExperimentFolder
from agentcanvas_flows.runs.statistics import headline_of
from tests.analysis.open_answers import furnish, marks, number_in
from tests.llm.model_server import completion, model_server


@pytest.fixture
def model(bench, monkeypatch):
    with model_server() as started:
        for name, value in furnish(bench, started).items():
            monkeypatch.setenv(name, value)
        yield started


def asked(model):
    return sorted(number_in(body) for _, _, body in model.requests)


def test_three_unreadable_marks_of_25_are_all_that_is_asked_for_again(bench, model, on_server):
    marks(model, unreadable=[3, 7], down=[11])
    run = bench.json("eval", "quiz", "--judge", "kind", "--cache", "all", exits=1)
    assert (run["status"], run["completed"], run["unscored"]) == ("incomplete", 25, 3)
    assert run["metrics"]["llm_match"]["mean"] is None
    assert asked(model) == sorted([*range(25), 3, 3, 7, 7])
    third = run["episodes"][3]
    assert (third["answer"], third["explanations"]) == ("It is #3#", {"judge": "It names 2 chairs"})
    assert re.search(r"incomplete +llm_match unscored", bench.command("runs").stdout)
    assert json.loads(Path(run["run_dir"], "state.json").read_text())["status"] == "incomplete"
    marks(model)
    again = bench.json("eval", "--resume", run["run_id"])
    assert asked(model) == [3, 7, 11]
    assert (again["status"], again["metrics"]["llm_match"]["mean"]) == ("completed", 0.5)
    assert again["episode_sec"] == run["episode_sec"]
    assert again["by_task"]["odd"]["metrics"]["llm_match"]["n"] == 12
    assert again["by_group"]["source"]["b"]["metrics"]["llm_match"]["mean"] == 0.5
    assert again["conventions"]["judge"]["model"] == "custom/kind"
    assert again["usage"] == {}
    assert "Your mark: 4" in bench.command("show", run["run_id"]).stdout


def test_a_run_without_a_judge_keeps_its_answers_for_two_judges(bench, model):
    run = bench.evaluate("quiz", episode_count=5, overrides={"say.silent": 1})
    assert (run.status, run.unscored, run.metrics["llm_match"].mean) == ("incomplete", 5, None)
    assert f"agentcanvas rescore {run.run_id} --judge PROFILE" in run.error
    kind = acf.rescore(run, judge="kind")
    assert (kind.status, kind.error, kind.metrics["llm_match"].mean) == ("completed", None, 0.45)
    assert asked(model) == [0, 2, 3, 4]
    harsh = acf.rescore(run, judge="harsh")
    assert [(j.profile, j.mean) for j in harsh.judges] == [("harsh", 0.3), ("kind", 0.45)]
    assert dict(harsh.judges[1].agreement) == {"n": 4, "same": 2, "mean_gap": 0.75}
    assert harsh.metrics["llm_match"].mean == 0.3
    assert "2 of 4" in bench.command("show", run.run_id).stdout
    marks(model)
    assert acf.rescore(run, judge="kind").metrics["llm_match"].mean == 0.45
    with pytest.raises(InputError, match="keeps the judge 'kind'"):
        acf.rescore(run, judge="echo")
    assert (acf.open_run(run.run_dir).summary.status, asked(model)) == ("completed", [])
    file = bench.out / "results.json"
    bench.json("export", run.run_id, "--format", "leaderboard", "--to", file)
    assert json.loads(file.read_text())[:2] == [
        {"question_id": "q0", "answer": "It is #0#"},
        {"question_id": "q1", "answer": None},
    ]


def test_a_failed_episode_counts_0_and_the_cap_is_the_judges_own(bench, model):
    options = {"episode_count": 5, "overrides": {"say.crash": 4}, "judge": "none"}
    run = bench.evaluate("quiz", **options)
    assert ("llm_match" in run.metrics, run.unscored) == (False, 0)
    capped = acf.rescore(run, judge="kind", judge_max_tokens=20, workers=1)
    assert (capped.unscored, asked(model)) == (2, [0, 1])
    assert "--judge-max-tokens is 20" in capped.error
    assert acf.rescore(run, judge="kind").metrics["llm_match"].mean == 0.3


def test_a_shard_gets_its_share_of_the_judges_cap_and_no_mark_is_no_flip(bench, model):
    whole = bench.evaluate("quiz", shard="0/2", judge="kind")
    capped = bench.evaluate("quiz", shard="0/2", judge="kind", judge_max_tokens=20)
    assert "--judge-max-tokens is 20, of which a shard may use 1/2" in capped.error
    compared = acf.compare(whole, capped)
    assert (compared.metrics["llm_match"].difference, compared.flipped) == (None, [])


def test_a_cap_that_cannot_be_held_stops_the_judge(bench, model):
    run = bench.evaluate("quiz", episode_count=3, judge="none")
    model.script = lambda body: (200, completion("5")[1] | {"usage": None})
    capped = acf.rescore(run, judge="kind", judge_max_tokens=1000, workers=1)
    assert (capped.unscored, asked(model)) == (2, [0])
    assert "counts no tokens" in capped.error


def test_a_temperature_that_the_judge_refuses_is_told(bench, model):
    refusal = {"error": {"message": "Unsupported parameter: 'temperature'", "param": "temperature"}}
    model.script = lambda body: (400, refusal) if "temperature" in body else completion("5")
    run = bench.evaluate("quiz", episode_count=1, judge="kind")
    assert any("refuses a temperature" in text for text in run.warnings)


def test_whether_an_agent_answered_is_never_its_score():
    walk = ["answered", "gt_path_length", "path_length", "steps_taken"]
    assert headline_of(walk) is None
    assert headline_of([*walk, "efficiency", "llm_match"]) == "llm_match"
    assert headline_of([*walk, "correct"]) == "correct"


def test_seeds_with_different_judges_have_no_mean(bench, model):
    done = bench.json("eval", "quiz", "--episodes", 2, "--seeds", "0,1", "--judge", "kind")
    (variant,) = done["variants"]
    assert variant["metrics"]["llm_match"]["mean"] == 0.125
    acf.rescore(bench.out / "eval_runs" / variant["tasks"][0]["run_ids"][1], judge="harsh")
    mixed = conclude_experiment(ExperimentFolder(Path(done["experiment_dir"])))
    assert mixed.variants[0].metrics["llm_match"].mean is None
    assert any("not judged or rescored alike" in text for text in mixed.warnings)


def test_an_unusable_profile_is_refused_before_anything_is_played(bench, model, monkeypatch):
    with pytest.raises(InputError, match="no LLM profile 'knid'"):
        bench.evaluate("quiz", judge="knid")
    monkeypatch.delenv("JUDGE_KEY")
    with pytest.raises(InputError, match="set JUDGE_KEY"):
        bench.evaluate("quiz", judge="kind")
    assert not list(bench.out.glob("eval_runs/*"))


def test_shards_merge_with_their_marks_and_other_judges_are_not_compared(bench, model):
    parts = [bench.evaluate("quiz", episode_count=4, shard=f"{n}/2", judge="kind") for n in (0, 1)]
    first, second = (acf.merge(parts, out=bench.out) for _ in range(2))
    assert (first.status, first.metrics["llm_match"].mean) == ("completed", 0.375)
    assert "llm_match" in acf.compare(first, second).metrics
    acf.rescore(second, judge="harsh")
    compared = acf.compare(first, second)
    assert ("llm_match" in compared.metrics, compared.headline) == (False, "own_mark")
    assert any("another judge" in text for text in compared.warnings)
    marks(model)
    grown = bench.evaluate(resume=second.run_id, episode_count=5)
    assert (grown.metrics["llm_match"].mean, asked(model)) == (0.35, [4])
    acf.rescore(parts[1], judge="harsh")
    mixed = acf.merge(parts, out=bench.out)
    assert (mixed.judges[0].profile, mixed.metrics["llm_match"].mean) == ("kind", 0.375)


def test_marks_of_a_model_that_the_profile_no_longer_reaches_do_not_count(bench, model):
    marks(model, down=[2])
    run = bench.evaluate("quiz", episode_count=3, judge="kind")
    model.script = lambda body: (200, completion("5")[1] | {"model": "served-2"})
    assert acf.rescore(run, judge="kind").unscored == 2
    assert acf.rescore(run, judge="kind").metrics["llm_match"].mean == 1


def test_a_graphs_own_judge_leaves_an_episode_unscored_too(bench, model):
    run = bench.evaluate("quiz", episode_count=2, overrides={"say.unmarked": 1})
    assert (run.status, run.unscored, run.metrics["own_mark"].mean) == ("incomplete", 1, None)
    judged = acf.rescore(run, judge="kind")
    assert (judged.status, judged.metrics["own_mark"].mean) == ("completed", None)


def test_a_kill_loses_no_mark_that_has_arrived(bench, model):
    run, script = bench.evaluate("quiz", episode_count=6), model.script

    def dying(body):
        if number_in(body) == 4:
            process.send_signal(signal.SIGKILL)
            time.sleep(0.1)
        return script(body)

    model.script = dying
    process = bench.start("rescore", run.run_id, "--judge", "kind", "--workers", 1)
    process.communicate()
    marks(model)
    assert (acf.rescore(run, judge="kind").status, asked(model)) == ("completed", [4, 5])


def test_a_scorer_saves_what_it_has_paid_for_while_it_runs(bench, model):
    run = bench.evaluate("quiz", episode_count=2, judge="none")
    file, saved = Path(run.run_dir, "rescores/asking.unfinished"), []

    async def asking(episode):
        saved.append(json.loads(file.read_text())["episodes"] if file.exists() else {})
        return len(await llm_complete(get_llm_config("echo"), "Hello"))

    acf.rescore(run, asking, workers=1, workspace=bench.workspace)
    assert list(map(len, saved)) == [0, 1]
