"""The Experiments page, and Compare for groups of seeds, on stored runs."""

import random
import re

import pytest
from playwright.sync_api import expect

import agentcanvas_flows as acf
from agentcanvas_flows.analysis import wording
from agentcanvas_flows.analysis.search_result import StoredSearch
from agentcanvas_flows.runs.experiments import (
    ExperimentFolder,
    ExperimentRecord,
    TaskSpec,
    VariantSpec,
)
from agentcanvas_flows.runs.results import RunState, SearchRole
from agentcanvas_flows.runs.searches import SearchRecord
from tests.analysis.runs import store
from tests.dashboard.test_results import MARKUP, rows

pytestmark = pytest.mark.slow


def stored_experiment(out, skills, tasks=("",), seeds=(0,), episodes=40):
    """Return an experiment whose variants succeed as often as `skills` says, by their labels."""
    record = ExperimentRecord(
        variants=[VariantSpec(label=label, graph_name="agent") for label in skills],
        tasks=[TaskSpec(label=task) for task in tasks],
        seeds=seeds,
    )
    for slot in record.slots:
        label, skill = list(skills.items())[slot.variant]
        draw = random.Random(str(slot)).random
        outcomes = [int(draw() < skill) for _ in range(episodes)]
        request = {"seed": slot.seed, "overrides": {"agent.kind": label}}
        record.put(slot, store(out, outcomes, request=request, split=f"val{slot.task}"))
    return ExperimentFolder.create(out, record)


def test_a_sweep_is_ranked_and_its_seeds_are_compared_as_the_command_does(dashboard, page):
    out = dashboard.bench.out
    folder = stored_experiment(out, {"plain": 0.4, MARKUP: 0.65}, seeds=range(5), episodes=30)
    runs = [run.run_id for run in folder.whole_runs(folder.record().slots)]
    seeds, single = acf.compare(runs[:5], runs[5:], out=out), acf.compare(runs[1], runs[6], out=out)
    verdict, cells = wording.conclusions(seeds)[0], wording.metric_rows(seeds)[0]
    assert seeds.metrics["success"].is_clear and not single.metrics["success"].is_clear

    page.goto(f"{dashboard.url}/runs?run={runs[7]}")
    page.get_by_test_id("stPageLink").filter(has_text="Compare").click()
    expect(page.get_by_role("heading", name="success")).to_have_text(verdict)
    page.go_back()
    page.get_by_test_id("stPageLink").filter(has_text="Experiment").click()
    best = rows(page, "ranking").first.locator("td")
    expect(best.nth(1)).to_have_text(MARKUP)
    expect(best.nth(6)).to_have_text(cells["p"])
    expect(page.get_by_test_id("stVegaLiteChart")).to_contain_text([MARKUP])
    best.first.click()
    expect(page.get_by_role("heading", name="success")).to_have_text(verdict)

    # Release 0.2 kept no record of a sweep.
    folder.discard()
    page.goto(f"{dashboard.url}/compare?a={runs[1]}&b={runs[6]}")
    expect(page.get_by_role("heading", name="No clear difference")).to_be_visible()
    page.get_by_role("link", name="Compare all of them").click()
    expect(page.get_by_role("heading", name="success")).to_have_text(verdict)


def test_a_running_suite_gets_its_mean_when_the_last_run_ends(dashboard, page):
    folder = stored_experiment(dashboard.bench.out, {"old": 0, "new": 1}, ["easy", MARKUP], [0], 5)
    last = folder.whole_runs(folder.record().slots)[-1]
    with last.held():
        last.write_state(RunState())
        page.goto(f"{dashboard.url}/experiments?experiment={folder.experiment_id}")
        expect(rows(page, "ranking")).to_contain_text(["1old0.000", "-new1.000- (still to end)-"])
        last.write_state(RunState(status="completed"))
    expect(rows(page, "ranking")).to_contain_text(["1new1.000", "2old0.000"])
    expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    rows(page, "runs-of-the-experiment").last.click()
    expect(page).to_have_url(re.compile(f"runs\\?run={last.run_id}"))


def test_a_search_shows_its_held_out_score_as_the_result(dashboard, page):
    out = dashboard.bench.out
    folder = ExperimentFolder.create(out, ExperimentRecord(variants=[VariantSpec()]))
    chosen_by, held_out = (SearchRole(experiment_id=folder.experiment_id, look=n) for n in (0, 2))
    variants = [
        {"spec": {"label": label}, "agent": "agent", "hash": label}
        | {"run": store(out, selection, search=chosen_by)}
        | {"held_out_run": store(out, held, first=4, search=held_out)}
        for label, selection, held in (("old", [0] * 4, [0, 0]), (MARKUP, [1] * 4, [1, 0]))
    ]
    record = SearchRecord(
        budget=12,
        metric="success",
        task={"env_hash": "", "episodes_hash": "", "conventions": {}},
        selection={"split": "val", "indices": range(4), "scenes": ["a"]},
        held_out={"split": "val", "indices": [4, 5], "scenes": ["b"]},
        variants=variants,
        looks=[{"winner": 0, "size": 2}, {"winner": 1, "size": 2}],
        has_looked=True,
    )
    StoredSearch(folder, record).save()
    page.goto(f"{dashboard.url}/runs?run={variants[1]['run']}")
    page.get_by_test_id("stPageLink").filter(has_text="Experiment").click()
    winner = rows(page, "holdout").first.locator("td")
    expect(winner).to_contain_text([f"Winner: {MARKUP}", "0.500"])
    expect(page.get_by_text("(2 episodes), looked at 2 times.")).to_be_visible()
    expect(rows(page, "selection").first).to_contain_text("1.000won")
    expect(page.get_by_test_id("stVegaLiteChart").first).to_contain_text("selection score: success")
