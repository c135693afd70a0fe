"""Graphs and function agents on env_openeqa_em, with and without a judge inside the graph."""

import json
import re
import shutil

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.runs.index.listing import RunListing
from tests.engine.graphs import graph, into, out
from tests.reference_data import reference

ENV = "env_openeqa_em"
PORTS = [{"name": name, "required": True} for name in ("question", "answer", "prediction")]
JUDGE = {"ports": PORTS, "template": "Mark {prediction} against {answer}, for: {question}"}
FAIR = """
    reset.question > agent.question, reset.question > judge.question,
    reset.answer_gt > judge.answer, agent.response > judge.prediction,
    judge.response > parse.text, parse.score_1to5 > emit.score_1to5, emit.metrics > metrics,
"""
AGENTS = """
    def blind(obs):
        return "A sofa"

    def sighted(obs, ctx):
        ctx.answer = f"{len(obs['frames'])} frames, the last {obs['history'].sample(2)[1].max()}"

    def counting(obs):
        return str(obs["num_frames"])
"""


def judged(wires=FAIR, judge=JUDGE, **more):
    ports = [{"name": "question"}, {"name": "hint"}]
    built = graph(
        {"reset": f"{ENV}__reset", "parse": f"{ENV}__parse_score", "metrics": out("metrics")}
        | {"emit": f"{ENV}__emit_metrics", **more},
        "",
    )
    built.add("agent", "llmCall", ports=ports, template="{question}")
    built.add("judge", "llmCall", **judge)
    for wire in filter(str.strip, wires.split(",")):
        ends = (end.strip() for end in wire.split(">"))
        built.connect(*(end if "." in end else f"{end}.value" for end in ends))
    return built


def targets(bench, built):
    report = bench.validate(built)
    assert report.ok, report.errors
    return {way.target for way in report.privileged}


def test_a_judge_inside_the_graph_is_no_privilege(bench):
    assert targets(bench, judged()) == set()
    shown = {"reply": out("reply"), "truth": out("truth"), "mark": out("mark")}
    wires = FAIR + "judge.response > reply, reset.answer_gt > truth, emit.llm_match > mark"
    assert targets(bench, judged(wires, **shown)) == set()


def test_a_judge_may_be_behind_a_composite(bench):
    passing = graph({"x": into("x"), "y": out("y")}, "x > y")
    wires = FAIR.replace("reset.answer_gt > judge", "reset.answer_gt > box.x, box.y > judge")
    assert targets(bench, judged(wires, box=passing)) == set()


@pytest.mark.parametrize(
    ("wires", "more"),
    [
        (FAIR + "reset.answer_gt > agent.hint", {}),
        (FAIR + "reset.answer_gt > judge.prediction", {}),
        (FAIR.replace("agent.response > judge", "reset.answer_gt > judge"), {}),
        (FAIR + "reset.answer_gt > parse.text", {}),
        (FAIR + "reset.answer_gt > emit.score_1to5", {}),
        (FAIR + "reset.answer_gt > answer", {"answer": out("answer")}),
        (FAIR + "judge.response > answer", {"answer": out("answer")}),
        (FAIR + "reset.answer_gt > own, own > metrics", {"own": "inc"}),
        (FAIR + "reset.answer_gt > own, own > hits", {"own": "inc", "hits": out("hits")}),
        (FAIR + "parse.score_1to5 > own, own > emit.score_1to5", {"own": "inc"}),
        (FAIR, {"judge": JUDGE | {"template": "Mark {answer} against {answer}"}}),
        (FAIR, {"judge": JUDGE | {"template": "Mark {answer} against {answer}. {prediction}"}}),
    ],
)
def test_any_other_way_of_the_true_answer_is_a_privilege(bench, wires, more):
    assert targets(bench, judged(wires, **more))


def test_an_unreadable_mark_leaves_its_episode_unscored(bench, data, model):
    model.marks["How many chairs?"] = "The response names 2 chairs, so it partly"
    summary = bench.evaluate(judged())
    assert (summary.status, summary.completed, summary.unscored) == ("incomplete", 3, 1)
    assert [e.metrics.get("openeqa_score") for e in summary.episodes] == [5, None, 3]
    assert summary.metrics["openeqa_llm_match"].mean is None
    assert summary.conventions["graph_judge_protocol"] == "not the paper's"
    assert summary.conventions["graph_judge"].startswith("custom/m, prompt ")

    model.marks["How many chairs?"], calls = "1", len(model.requests)
    again = bench.json("rescore", summary.run_id, "--judge", "mock")
    assert (again["status"], again["metrics"]["llm_match"]["mean"]) == ("completed", 0.5)
    assert len(model.requests) == calls + 3


def test_a_failed_call_of_the_graphs_judge_is_not_the_agents_failure(bench, data, model):
    script = model.script

    def failing(body):
        asked = json.dumps(body["messages"])
        is_down = "What is red?" in asked if "Mark" in asked else "the cat" in asked
        return (400, {"error": {"message": "no such luck"}}) if is_down else script(body)

    model.script = failing
    summary = bench.evaluate(judged())
    assert [e.status for e in summary.episodes] == ["completed", "completed", "error"]
    assert (summary.unscored, summary.metrics["openeqa_llm_match"].mean) == (1, None)
    assert summary.episodes[0].answer == "Answer: A sofa"
    assert any("no such luck" in text for text in summary.episodes[0].warnings)


def test_a_graphs_own_marks_are_shown_by_category_and_by_source(bench, data, model):
    shown = bench.command("show", bench.evaluate(judged()).run_id).stdout
    assert re.search(r"Task +openeqa_llm_match.*Source +openeqa_llm_match", shown, re.DOTALL)
    assert re.search(r"scannet +0\.500", shown)


def test_the_baselines_and_missing_frames(bench, data, model):
    summary = bench.evaluate("openeqa_frames", judge="mock")
    assert (summary.status, summary.metrics["llm_match"].mean) == ("completed", 0.5)
    assert (len(summary.by_task), set(summary.by_group["source"])) == (3, {"hm3d", "scannet"})
    assert json.dumps(model.requests[0][2]).count("data:image") == 50
    shutil.rmtree(data / "episodes")
    with pytest.raises(acf.InputError, match="1 of the histories: scannet-v0/001-scannet-B"):
        bench.evaluate("openeqa_frames", judge="mock")
    assert bench.evaluate("openeqa_blind", judge="mock").status == "completed"


def test_a_clone_of_openeqa_gives_its_frames_and_its_prompts(bench, data, model, monkeypatch):
    monkeypatch.delenv("OPENEQA_DATA_DIR")
    (prompts := data.parent / "prompts").mkdir()
    text = "Mark it.\n{question}\n{answer}\n{prediction}\n"
    (prompts / "mmbench.txt").write_text(text)
    (prompts / "mmbench-extra.txt").write_text(text + "{extra_answers}\n")
    options = {"data": str(data.parent), "episode_count": 1}
    summary = bench.evaluate("openeqa_frames", judge="mock", **options)
    assert summary.conventions["judge"]["protocol"] == "openeqa"
    asked, prompt = model.requests[-1][2], "Mark it.\nWhat is red?\nA sofa\nAnswer: A sofa"
    assert asked["messages"] == [{"role": "user", "content": prompt}]
    assert (asked["temperature"], asked["seed"]) == (0.2, 1234)
    assert asked.get("max_tokens", asked.get("max_completion_tokens")) == 32
    collected = bench.evaluate("openeqa_blind", judge="none", **options)
    assert [RunListing.of(each).score for each in (summary, collected)] == ["llm_match 1.000", "-"]


def test_function_agents_need_only_the_frames_that_they_read(bench, data):
    shutil.rmtree(data / "episodes")
    file = bench.write("agents.py", AGENTS)
    played = {
        name: bench.evaluate(f"{file}:{name}", env=ENV, judge="none", episode_indices=[0, 2])
        for name in ("blind", "sighted", "counting")
    }
    assert [e.answer for e in played["blind"].episodes] == ["A sofa", "A sofa"]
    assert played["sighted"].episodes[0].answer == "12 frames, the last 11"
    for name in ("sighted", "counting"):
        assert "scannet-v0/001-scannet-B" in played[name].episodes[1].error
    assert not any(summary.privileged for summary in played.values())


def test_the_generated_questions_can_be_chosen_beside_the_real_ones(bench, data, model):
    options = {"dataset": "generated", "episode_count": 1, "overrides": {"frames.k": 2}}
    summary = bench.evaluate("openeqa_frames", judge="mock", **options)
    assert (summary.status, summary.split) == ("completed", "demo")
    assert summary.conventions["questions"] == "generated"


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("openeqa_em_blind_llm", 0),
        ("openeqa_em_single_frame", 1),
        ("openeqa_em_multiframe", 12),
        ("simple_eqa", 8),
    ],
)
def test_agentcanvass_graphs_play_unedited(bench, data, model, name, images):
    (file,) = reference("data/saved-graphs/graphs").rglob(f"{name}.json")
    judges_itself = name != "simple_eqa"
    summary = bench.evaluate(file, judge=None if judges_itself else "mock")
    assert (summary.status, summary.privileged) == ("completed", [])
    assert summary.metrics["openeqa_llm_match" if judges_itself else "llm_match"].mean == 0.5
    assert summary.episodes[0].answer.endswith("A sofa")
    assert json.dumps(model.requests[0][2]).count("data:image") == images
