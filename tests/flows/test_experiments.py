"""Experiments as their users run them: suites, resuming, extending, shards and edited nodes."""

import asyncio
import json
import re
import shlex
import shutil
import subprocess

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.evaluation.experiments import plan_experiment
from agentcanvas_flows.flows.launching import request_for
from agentcanvas_flows.graph.storage import read_graph
from agentcanvas_flows.runs.experiments import ExperimentFolder
from tests.harness import wait_for, without_prefect

POLICY = """
    import json, random

    def act(obs, checkpoint=""):
        with open(checkpoint) as file:
            return random.choices([0, 1, 2], json.load(file))[0]
"""
LEVELS = ["BabyAI-GoToObj-v0", "BabyAI-GoToRedBall-v0", "BabyAI-GoToLocal-v0"]
RADII = {"policy.stop_radius": [0, 1]}


def plan(bench, agents=None, **options):
    options = {"workspace": bench.workspace, "out": bench.out, **options}
    return asyncio.run(plan_experiment(*request_for(agents, options)))


def play(bench, agents=None, **options):
    planned = plan(bench, agents, **options)
    for evaluation in planned.evaluations:
        without_prefect(evaluation)
    return acf.open_experiment(planned.folder.path)


def outcomes(experiment):
    return [[(e.key, e.seed, e.metrics) for e in s.episodes] for s in experiment.summaries]


@pytest.mark.slow
def test_three_checkpoints_on_three_levels_are_one_command_and_one_table(bench, on_server):
    pytest.importorskip("minigrid")
    folder = bench.write("policy.py", POLICY).parents[1]
    for name, weights in (("spin", [1, 0, 0]), ("step_1k", [1, 1, 2]), ("step_2k", [1, 1, 6])):
        (folder / f"{name}.json").write_text(json.dumps(weights))
    done = bench.command(
        *("eval", "policy.py:act", "--episodes", 3, "--name", "levels", "--log-level", "off"),
        *("--sweep", "agent.checkpoint=spin.json,step_1k.json,step_2k.json"),
        *(word for level in LEVELS for word in ("--env", f"gym:{level}")),
    )
    assert done.returncode == 0 and done.stderr.count("Warning") <= 1, done.stderr
    compare, export = map(shlex.split, re.findall(r": agentcanvas (.*)", done.stdout))
    assert list(bench.json(*compare)["tasks"]) == LEVELS
    assert bench.command(*export).returncode == 0

    text = (folder / "table.tex").read_text()
    heading, *rows = (line for line in text.splitlines() if line.startswith("{"))
    assert re.findall(r"{([\w-]+)}", heading) == ["Over", *LEVELS, "Mean"]
    variants = acf.open_experiment("levels", out=bench.out).variants
    for row, variant in zip(rows, variants, strict=True):
        means = [100 * summary.metrics["success"].mean for summary in variant.summaries]
        shown = [float(each) for each in re.findall(r"([\d.]+)}? \(", row)]
        assert shown == pytest.approx([*means, sum(means) / 3], abs=0.051)
    assert len(rows) == 3 and r"step\_1k" in rows[1]
    if shutil.which("pdflatex"):
        (folder / "paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs}"
            r"\begin{document}\input{table}\end{document}"
        )
        command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
        compiled = subprocess.run(command, cwd=folder, capture_output=True, input=b"")
        assert compiled.returncode == 0, compiled.stdout


@pytest.mark.slow
def test_killed_extended_and_sharded_experiments_give_the_same_result(bench, on_server):
    sweep = ("--sweep", "policy.stop_radius=0,1", "--set", "policy.delay_s=0.01")
    process = bench.start("eval", "my_env_graph", *sweep, "--episodes", 2, "--name", "radii")
    wait_for(lambda: any(bench.out.glob("eval_runs/*/episodes/*/episode.json")), every_s=0.005)
    with pytest.raises(acf.InputError, match="another process"):
        plan(bench, resume="radii")
    process.kill()
    process.communicate()
    killed = acf.open_experiment("radii", out=bench.out)
    assert killed.status == "incomplete"
    shutil.rmtree(killed.summaries[1].run_dir)

    whole = acf.Experiment.model_validate(bench.json("eval", "--resume", "radii", "--episodes", 4))
    assert (whole.status, whole.experiment_id) == ("completed", killed.experiment_id)
    assert [summary.total for summary in whole.summaries] == [4, 4]
    assert whole.summaries[0].run_id == killed.summaries[0].run_id
    assert plan(bench, resume="radii").evaluations == []
    with pytest.raises(acf.InputError, match="cannot change the experiment's sweep"):
        plan(bench, resume="radii", sweep={"policy.stop_radius": [0, 2]})

    for shard in ("0/2", "1/2"):
        play(bench, "my_env_graph", sweep=RADII, episode_count=4, shard=shard, name="parts")
    merged = acf.merge("parts", out=bench.out)
    assert (merged.status, merged.shard, outcomes(merged)) == ("completed", None, outcomes(whole))
    assert acf.open_experiment("parts", out=bench.out).experiment_id == merged.experiment_id
    listed = bench.json("runs", "--name", "radii")["experiments"]
    assert [(each["status"], len(each["run_ids"])) for each in listed] == [("completed", 2)]


def test_a_swept_setting_that_changes_the_task_makes_a_suite(bench):
    pytest.importorskip("minigrid")
    agents = {"left": f"{bench.write('turn.py', 'def act(obs, way=0): return way')}:act"}
    sweep = {"reset.id": LEVELS[:2], "agent.way": [0, 1]}
    planned = plan(bench, agents, env=f"gym:{LEVELS[0]}", sweep=sweep, episode_count=1)
    record = planned.folder.record()
    assert [task.label for task in record.tasks] == LEVELS[:2]
    assert [each.label for each in record.variants] == ["left, agent.way=0", "left, agent.way=1"]
    for slot, run in planned.folder.run_folders().items():
        played = (run.spec.conventions["env"], run.spec.request.overrides["agent.way"])
        assert played == (LEVELS[slot.task], slot.variant)


def test_a_variant_may_be_another_graph_or_have_a_node_replaced_or_removed(bench):
    graph = acf.load_graph("my_env_graph", workspace=bench.workspace).add("extra", "note").graph
    bench.write("graphs/noted.json", graph)
    planned = plan(bench, "noted", remove=["extra"], replace=["extra=note"], episode_count=1)
    labels = [variant.label for variant in planned.folder.record().variants]
    assert labels == ["noted", "without extra", "extra as note"]
    stored = [read_graph(each.folder.path / "graph.json") for each in planned.evaluations]
    assert ["extra" in dict(each.walk()) for each in stored] == [True, False, True]

    planned = plan(bench, ["my_env_graph", graph], episode_count=1)
    assert [len(each.job.subject.plan.nodes) for each in planned.evaluations] == [
        len(graph.nodes) - 1,
        len(graph.nodes),
    ]
    shutil.rmtree(planned.evaluations[1].folder.path)
    with pytest.raises(acf.InputError, match="given as a Python object"):
        plan(bench, resume=planned.folder.experiment_id)


@pytest.mark.parametrize(
    ("agents", "options", "named"),
    [
        (["my_env_graph", "my_env_graph"], {}, "given twice"),
        (["my_env_graph", "absent"], {}, "no graph 'absent'"),
        ("my_env_graph", {"split": ["val", "val"]}, "given twice"),
        ("my_env_graph", {"tasks": [{"splitt": "val"}]}, "Did you mean 'split'"),
        ("my_env_graph", {"variants": [{"overrides": 3}]}, "variants"),
        ("my_env_graph", {"replace": ["policy"]}, "NODE=TYPE"),
        ("my_env_graph", {"remove": ["polcy"]}, "Did you mean 'policy'"),
        ("my_env_graph", {"remove": ["policy"]}, "In the variant without policy: Graph"),
        ("my_env_graph", {"seeds": range(200), "sweep": RADII}, "400 runs"),
    ],
)
def test_a_bad_experiment_is_refused_and_leaves_nothing(bench, agents, options, named):
    with pytest.raises(acf.InputError, match=named):
        plan(bench, agents, episode_count=1, **options)
    assert not ExperimentFolder.all_in(bench.out) and not any(bench.out.glob("eval_runs/*"))
