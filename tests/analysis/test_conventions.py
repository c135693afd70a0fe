"""Settings that change the task are conventions, in new runs and in those stored without them."""

import asyncio
import json
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.evaluation.job import plan_job
from agentcanvas_flows.evaluation.request import EvalRequest
from agentcanvas_flows.evaluation.resume import plan_resume
from agentcanvas_flows.nodes.catalog import bundled_nodesets
from agentcanvas_flows.runs.conventions import of_settings
from agentcanvas_flows.runs.folder import RunFolder

# Settings with which the agent chooses how to look or to act, and those that an env states itself.
NOT_DECLARED = {"n_views", "representation", "n_headings", "route", "id", "arguments"}
NOT_DECLARED |= {"scale_depth"}
NOT_DECLARED |= {"metres_per_unit", "radians_per_unit", "gripper_opens_at"}
NOT_DECLARED |= {"success", "protocol", "benchmark_seed"}
NOT_DECLARED |= {"seed", "max_steps", "absolute_actions", "any_mujoco"}
# An agent on env_openeqa_em has every frame at full size, and these say which it looks at.
NOT_DECLARED |= {"k", "strategy", "image_size"}


@pytest.fixture
def planned(tmp_path):
    def plan(overrides=(), earlier=False, **options):
        request = EvalRequest(
            graph_name="habitat_random",
            episode_count=1,
            out=str(tmp_path),
            overrides=dict(overrides),
            **options,
        )
        job = asyncio.run(plan_job(request))
        path = RunFolder.create(tmp_path, job.spec, job.subject.opened.graph.to_dict()).path
        if earlier:
            spec = json.loads((path / "spec.json").read_text())
            del spec["rules"]
            spec["conventions"] = {
                key: spec["conventions"][key] for key in ("metrics", "simulator")
            }
            (path / "spec.json").write_text(json.dumps(spec))
        return path

    return plan


def test_every_setting_of_a_bundled_env_has_been_judged():
    envs = [entry for name, entry in bundled_nodesets().items() if name.startswith("env_")]
    undeclared = {
        field.name
        for env in envs
        for tool in env.tools.values()
        for field in tool.ui_config.config_fields
        if field.name not in getattr(tool, "conventions", ())
    }
    assert undeclared == NOT_DECLARED


def test_a_default_is_no_convention_however_it_is_written_and_nodes_may_differ():
    tools = bundled_nodesets()["env_habitat"].tools
    reset, evaluate = "env_habitat__reset", "env_habitat__evaluate"
    usual = [(reset, {"max_episode_steps": "500"}), (evaluate, {"assume_stop": "false"})]
    assert of_settings(tools, usual) == {}
    others = [(evaluate, {"assume_stop": 1}), (reset, {"rgb_resolution": "64"})]
    assert of_settings(tools, others) == {"assume_stop": True, "rgb_resolution": 64}
    assert of_settings(tools, usual + others[:1]) == {"assume_stop": [False, True]}


@pytest.mark.parametrize("earlier", [False, True])
def test_runs_compare_and_resume_only_with_the_same_settings(planned, earlier):
    lenient = {"evaluate.assume_stop": True}
    run = planned(lenient, earlier)
    assert acf.open_run(run).summary.conventions["assume_stop"] is True
    assert acf.compare(run, planned(lenient)).paired == 1
    with pytest.raises(acf.InputError, match="assume_stop is True in A and None in B"):
        acf.compare(run, planned(earlier=earlier))
    job = asyncio.run(plan_resume(EvalRequest(resume=str(run), out=str(Path(run).parents[1]))))
    assert job.spec.conventions["assume_stop"] is True


@pytest.mark.parametrize("earlier", [False, True])
def test_only_a_budget_above_the_envs_is_another_task(planned, earlier):
    usual = planned()
    with pytest.raises(acf.InputError, match="step_budget is 501 in A"):
        acf.compare(planned(earlier=earlier, step_budget=501), usual)
    changes = acf.compare(planned(earlier=earlier, step_budget=9), usual).changes
    assert ("step_budget", 9) in [(change.name, change.a) for change in changes]


def test_a_loops_own_budget_above_the_envs_is_another_task(planned):
    loop = next(n.id for n in acf.load_graph("habitat_random").nodes if n.type == "iterIn")
    usual, longer = planned(), {f"{loop}.step_budget": 501}
    with pytest.raises(acf.InputError, match="step_budget is 501 in A"):
        acf.compare(planned(longer), usual)
    assert acf.compare(planned(longer, step_budget=500), usual).changes
