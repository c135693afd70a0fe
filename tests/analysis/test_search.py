"""Searches with real lanes. Only the one that is killed has a Prefect flow."""

import asyncio
import json
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.analysis.search_planning import SearchOptions, plan_search
from agentcanvas_flows.analysis.search_result import conclude_search
from agentcanvas_flows.analysis.wording import conclusions
from agentcanvas_flows.evaluation.experiments import plan_experiment
from agentcanvas_flows.evaluation.request import SearchRequest
from agentcanvas_flows.flows.launching import request_for
from agentcanvas_flows.graph.report import Privilege
from agentcanvas_flows.runs.experiments import ExperimentFolder
from agentcanvas_flows.runs.folder import RunFolder
from tests.evaluation.project import project  # noqa: F401
from tests.harness import wait_for, without_prefect
from tests.llm.conftest import server  # noqa: F401
from tests.llm.model_server import KEY

ENV = """
    from agentcanvas_flows.nodes import Env, Episode, Metric, PortDef

    class Jump(Env):
        name = "jump"
        step_budget = 1
        splits = ["val", "test", "all"]
        metrics = [Metric("miss", better="lower")]
        observation_ports = [PortDef("number", "ANY"), PortDef("bar", "ANY", ground_truth=True)]

        def episodes(self, split):
            numbers = {"val": range(30), "test": range(30, 34), "all": range(34)}[split]
            return [Episode(str(n), f"scene{n % 10}", "", {"number": n}) for n in numbers]

        def begin(self, episode, seed):
            self.number = episode.content["number"]

        def observe(self):
            return {"number": self.number, "bar": 10 + self.number % 3}

        def step(self, action):
            self.height = action
            return 0, True, False, {}

        def score(self):
            return {"miss": abs(10 + self.number % 3 - self.height), "height": self.height}
"""
AGENTS = """
    import os, time
    import agentcanvas_flows as acf

    def jump(obs, height=1):
        with open(os.environ["PLAYED"], "a") as file:
            print(height, obs["number"], file=file)
        while height == 9 and os.path.exists(os.environ["PLAYED"] + ".hold"):
            time.sleep(0.02)
        # The best variant crashes now and then.
        return 1 // (obs["number"] % 3) and height if height == 11 else height

    @acf.observes("bar")
    def cheat(obs):
        return obs["bar"]
"""


@pytest.fixture
def lab(project, tmp_path, monkeypatch):  # noqa: F811
    project.write("workspace/nodesets/jump.py", ENV)
    project.write("agents.py", AGENTS)
    monkeypatch.setenv("PLAYED", str(tmp_path / "played"))
    project.played = lambda: (tmp_path / "played").read_text().splitlines()
    return project


def search(lab, agents=None, after_run=lambda folder: None, **options):
    """As `acf.search`, but spared Prefect."""
    lab.bench._skip_if_quick()
    own = {n: options.pop(n) for n in list(options) if n in SearchOptions.__annotations__}
    with ExitStack() as held:
        options = {"env": "jump", "out": lab.bench.out, **options}
        request, given = request_for(agents, options, SearchRequest)
        searcher = asyncio.run(plan_search(request, given, SearchOptions(**own), held))
        while planned := asyncio.run(searcher.next_runs()):
            for evaluation in planned.evaluations:
                with suppress(acf.InputError):  # A flow leaves that to the search, too.
                    without_prefect(evaluation)
                after_run(evaluation.folder)
    return conclude_search(searcher.folder)


def scenes(summary):
    return {episode.scene_id for episode in summary.episodes}


def test_the_loop_of_proposing_and_reading_failures(lab):
    first = search(lab, "agents.py:jump", sweep={"agent.height": [1, 11, 8]}, budget=50, name="s")
    assert (first.status, first.metric, first.better) == ("completed", "miss", "lower")
    assert first.winner.settings == {"agent.height": 8} and first.holdout_looks == 1
    assert first.episodes_played == len(lab.played()) == len(set(lab.played())) <= 50
    assert first.variants[1].failed and "counted against it" in first.warnings[0]
    chosen_by = acf.open_run(first.winner.selection_run).summary
    assert len(scenes(first.holdout)) == 5 and not scenes(first.holdout) & scenes(chosen_by)
    assert first.comparison.metrics["miss"].difference == -7
    assert chosen_by.coverage.endswith("so no result") and "held out" in first.holdout.coverage
    shown = [summary.run_id for summary in acf.open_experiment("s").summaries]
    assert shown == [first.baseline_holdout.run_id, first.holdout.run_id]
    assert len({run.spec.cap_group for run in RunFolder.all_in(lab.bench.out)} - {None}) == 1
    with pytest.raises(acf.InputError, match="agentcanvas search --resume"):
        acf.evaluate(resume="s")

    assert search(lab, "agents.py:jump", sweep={"agent.height": [1, 8]}, resume="s") == first
    # The next proposal is written into the file that the others were played from.
    lab.write("agents.py", AGENTS + "\n    def better(obs):\n        return 11\n")
    with pytest.raises(acf.InputError, match=r"too small.*Give --budget"):
        search(lab, "agents.py:better", resume="s")
    second = search(lab, ["agents.py:cheat", "agents.py:better"], resume="s", budget=90)
    assert (second.winner.number, second.holdout_looks) == (4, 2) and second.episodes_played <= 90
    assert "ground truth" in second.variants[3].fate and not second.variants[3].episodes
    assert scenes(second.holdout) == scenes(first.holdout)
    assert "at look 2" in second.holdout.coverage
    assert any("looked at 2 times" in warning for warning in second.warnings)

    lab.write("workspace/nodesets/jump.py", ENV.replace("abs(10", "abs(1"))
    with pytest.raises(acf.InputError, match="its env differs"):
        search(lab, "agents.py:jump", overrides={"agent.height": 2}, resume="s", budget=200)


def test_a_winner_that_reads_ground_truth_only_when_it_is_scored_does_not_stand(lab):
    def taint(folder):
        if folder.spec.search.look and folder.spec.request.overrides == {"agent.height": 3}:
            result = folder.results()[0]
            result.privileged = [Privilege(source="observe.bar", target="step.action", path=[])]
            folder.write_result(result)
            (folder.path / "summary.json").unlink()

    options = {"sweep": {"agent.height": [2, 3]}, "metric": "height", "holdout": "test"}
    with pytest.raises(acf.InputError, match="does not say whether higher or lower"):
        search(lab, "agents.py:jump", budget=200, name="s", **options)
    found = search(lab, resume="s", better="higher", after_run=taint)
    assert (found.winner.number, found.holdout.split, found.holdout_looks) == (0, "test", 2)
    assert "ground truth" in found.variants[1].fate and found.comparison is None


def test_agents_may_be_objects_and_one_that_cannot_load_is_left_out(lab):
    class Broken:
        @classmethod
        def load(cls):
            raise RuntimeError("no weights")

        def act(self, obs):
            return 11

    def low(obs, height=1):
        return height

    variants = {"low": low, "broken": Broken, "high": lambda obs: 9}
    found = search(lab, variants, budget=16)
    assert (found.status, found.winner.label) == ("completed", "high")
    assert "no weights" in found.variants[1].fate


def test_the_default_metric_is_the_envs_first_with_a_direction_and_a_tie_is_told(lab):
    lab.write("workspace/nodesets/jump.py", ENV.replace('{"miss"', '{"x": 0, "return": 1, "miss"'))
    found = search(lab, "agents.py:jump", sweep={"agent.height": [1, 2]}, budget=8)
    assert (found.metric, found.winner.number) == ("return", 0)
    assert "Every variant had the same return" in found.warnings[0]


def test_a_cap_covers_a_whole_search_and_a_higher_one_finishes_it(lab, server, monkeypatch):  # noqa: F811
    asking = """
    from agentcanvas_flows.nodes import get_llm_config, llm_complete

    async def ask(obs, height=1):
        await llm_complete(get_llm_config(), "How high?")
        return height
    """
    lab.write("asking.py", asking)
    profile = {"provider": "vllm", "model": "m", "base_url": server.url}
    lab.bench.write("profiles.json", {"active": "m", "profiles": {"m": profile}})
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    # A call takes 10 tokens, so the cap is reached in the first held-out run.
    options = {"sweep": {"agent.height": [1, 8]}, "budget": 8, "name": "s", "sample_seed": 3}
    capped = search(lab, "asking.py:ask", max_tokens=50, **options)
    assert (capped.status, capped.holdout, len(server.requests)) == ("incomplete", None, 5)
    assert "--max-tokens is 50" in capped.error and "search --resume" in capped.error
    assert search(lab, resume="s").winner is None and len(server.requests) == 5
    found = search(lab, resume="s", max_tokens=500)
    assert (found.status, found.winner.number, found.holdout_looks) == ("completed", 1, 1)
    assert len(server.requests) == found.episodes_played == 8
    assert found.holdout.sample.seed == 3
    assert (
        conclusions(found.comparison)[0]
        == "Too few episodes to tell: miss -7.000, with no interval."
    )


def test_a_search_is_cancelled_between_rounds_and_is_labelled_and_pruned_whole(lab):
    def cancel(run):
        assert ExperimentFolder.locate(lab.bench.out, "s").cancel() == "cancelling"

    def pruned(*words):
        done = lab.bench.command("prune", *words, "--yes")
        return done.stderr, len(RunFolder.all_in(lab.bench.out))

    options = {"sweep": {"agent.height": [1, 8]}, "budget": 8, "name": "s"}
    stopped = search(lab, "agents.py:jump", after_run=cancel, **options)
    assert "cancelled" in stopped.error and stopped.episodes_played == 2
    found = search(lab, resume="s")
    labelled = lab.bench.json("label", "s", "--name", "t")["runs"]
    assert [run["name"] for run in labelled] == [None, None]
    assert pruned("--older-than", 0) == ("", 4)
    said, left = pruned(found.winner.selection_run)
    assert "needs all its runs" in said and left == 4
    assert lab.bench.json("show", "t")["winner"]["number"] == 1
    assert pruned(found.experiment_id) == ("", 0) and not ExperimentFolder.all_in(lab.bench.out)


def test_a_suite_of_splits_grows_by_a_larger_sample(lab):
    def play(agent=None, **options):
        planned = asyncio.run(plan_experiment(*request_for(agent, options)))
        for evaluation in planned.evaluations:
            without_prefect(evaluation)
        return acf.open_experiment(planned.folder.path)

    lab.bench._skip_if_quick()
    play("agents.py:jump", env="jump", split=["val", "test"], sample=2, name="suite")
    grown = play(resume="suite", sample=4)
    assert [(s.split, s.completed) for s in grown.summaries] == [("val", 4), ("test", 4)]
    assert grown.status == "completed" and len(lab.played()) == len(set(lab.played())) == 8
    means = [summary.metrics["miss"].mean for summary in grown.summaries]
    assert grown.variants[0].metrics["miss"].mean == pytest.approx(sum(means) / 2)
    labelled = lab.bench.json("label", "suite", "--name", "both")["runs"]
    assert [run["name"] for run in labelled] == [acf.open_experiment("both").name] * 2
    lab.bench.json("prune", grown.experiment_id, "--yes")
    assert not ExperimentFolder.all_in(lab.bench.out) and not RunFolder.all_in(lab.bench.out)


def test_a_draw_that_repeats_the_baseline_is_not_made_up_for_by_a_resume(lab):
    def variants(**options):
        with ExitStack() as held:
            request = request_for("agents.py:jump", {"env": "jump", **options})
            own = SearchOptions(50, {"agent.height": "1:6:int"}, trials=4)
            return asyncio.run(plan_search(*request, own, held)).record.variants

    lab.write("agents.py", AGENTS.replace("height=1", "height=4"))
    first = variants(name="s")
    assert len(first) == 4 and variants(resume="s") == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": None}, "Give --budget"),
        ({"budget": 7}, "Give --budget 8 at"),
        ({"sweep": {}}, "two different variants"),
        ({"holdout": "all"}, "30 of its episodes are in val"),
        ({"seeds": [0, 1]}, "one seed"),
        ({"episode_count": 2}, "too few"),
        ({"sweep": {}, "ranges": {"agent.height": "1:9:int"}}, "needs --trials"),
    ],
)
def test_what_cannot_be_searched_is_refused_and_leaves_nothing(lab, options, message):
    with pytest.raises(acf.InputError, match=message):
        search(lab, "agents.py:jump", **{"sweep": {"agent.height": [1, 2]}, "budget": 50} | options)
    assert not list(lab.bench.out.glob("*/*"))


@pytest.mark.slow
def test_a_killed_search_resumes_to_the_same_result(lab, tmp_path, on_server):
    def outcome(result):
        episodes = [(e["episode_index"], e["metrics"]) for e in result["holdout"]["episodes"]]
        variants = [(v["settings"], v["episodes"], v["fate"]) for v in result["variants"]]
        return episodes, variants, result["episodes_played"], result["holdout_looks"]

    whole = search(lab, "agents.py:jump", ranges={"agent.height": "8:9:int"}, trials=2, budget=40)
    (tmp_path / "played").write_text("")
    (hold := tmp_path / "played.hold").touch()
    command = ["search", "agents.py:jump", "--env", "jump", "--budget", 40]
    command += ["--range", "agent.height=8:9:int", "--trials", 2]
    process = lab.bench.start(*command, "--name", "killed")
    wait_for(lambda: any(line.startswith("9 ") for line in lab.played()))
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_for(lambda: not any(run.is_held() for run in RunFolder.all_in(lab.bench.out)))
    hold.unlink()
    resumed = lab.bench.json(*command, "--resume", "killed")
    assert outcome(resumed) == outcome(whole.to_dict())
    assert resumed["winner"]["settings"] == {"agent.height": 9}
    # Only the episode that was under way is played twice.
    assert len(lab.played()) == resumed["episodes_played"] + 1
    assert json.loads((Path(resumed["holdout"]["run_dir"]) / "spec.json").read_text())["search"]
