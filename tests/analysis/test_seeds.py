"""Groups of seeds: their scores, their comparison, and their rows in a table."""

import shutil
import subprocess

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from agentcanvas_flows.analysis.experiments import experiment_rows
from agentcanvas_flows.analysis.exporting import exported
from agentcanvas_flows.analysis.stored import StoredRun
from agentcanvas_flows.graph.report import Privilege
from agentcanvas_flows.runs.folder import RunFolder
from benchmarks.comparison import LAYOUTS, coverage_over_seeds
from tests.analysis.runs import FAILED, experiment, store


def successes(count):
    """Of 100 episodes, evenly over the 10 scenes."""
    return [1] * count + [0] * (100 - count)


def seeded(out, outcomes, prompt="a", first_seed=0, **spec):
    return [
        store(
            out,
            each,
            request={"seed": seed, "overrides": {"ask.prompt": prompt}},
            fingerprints={"graph": prompt},
            **spec,
        )
        for seed, each in enumerate(outcomes, first_seed)
    ]


def table(out, runs, file_format="markdown"):
    return exported([StoredRun(RunFolder.find(out, run)) for run in runs], file_format, None)


@pytest.mark.parametrize(("seed_spread", "same_seeds"), [(0.1, True), (0.3, False)])
def test_the_interval_covers_the_truth_where_ignoring_seeds_does_not(seed_spread, same_seeds):
    ours, blind = coverage_over_seeds(LAYOUTS["equal scenes"], 0, seed_spread, 300, same_seeds)
    assert ours >= 0.92 > blind


def test_a_gain_that_one_seed_alone_has_is_not_clear_and_a_steady_one_is(tmp_path):
    a = seeded(tmp_path, [successes(20)] * 3)
    lucky = seeded(tmp_path, map(successes, (80, 20, 20)), "lucky")
    steady = seeded(tmp_path, map(successes, (40, 40, 40)), "steady", first_seed=5)
    assert acf.compare(a[0], lucky[0], out=tmp_path).metrics["success"].is_clear
    unclear, clear = (acf.compare(",".join(a), b, out=tmp_path) for b in (lucky, steady))
    for comparison, is_clear in ((unclear, False), (clear, True)):
        success = comparison.metrics["success"]
        assert (success.difference, success.is_clear) == (pytest.approx(0.2), is_clear)
        assert (success.p < 0.05) == (success.ci95[0] > 0)
    assert (clear.b.seeds, clear.b.run_ids, len(clear.flipped)) == ([5, 6, 7], steady, 20)
    assert "A has one seed" in acf.compare(a[0], steady, out=tmp_path).warnings[-1]


def test_crashes_in_one_seed_never_pass_for_a_difference(tmp_path):
    whole = [{"success": 1, "length": 3}] * 100
    a, b = seeded(tmp_path, [whole, [FAILED] * 100]), seeded(tmp_path, [whole, whole], "b")
    metrics = acf.compare(a, b, out=tmp_path).metrics
    assert (metrics["success"].bounds, metrics["success"].p) == ((0, 0.5), 1)
    assert metrics["length"].difference is None
    assert "with 2 seeds, 100 failed | 50.0 ± 70.7 | n/a |" in table(tmp_path, a)


def test_a_group_must_differ_only_in_its_seeds(tmp_path):
    (a,), (b,) = seeded(tmp_path, [[1, 0]]), seeded(tmp_path, [[1, 0]], "b", 1)
    (again,), (fewer,) = seeded(tmp_path, [[1, 1]]), seeded(tmp_path, [[1]], first_seed=2)
    for other, cause in (
        (b, "differ in graph"),
        (again, "count twice"),
        (fewer, "different episodes"),
    ):
        with pytest.raises(InputError, match=cause):
            acf.compare([a, other], b, out=tmp_path)
    assert table(tmp_path, [a, b, again, fewer]).count("\n| agent") == 4


@pytest.fixture
def paper(tmp_path):
    def played(*counts):
        return [
            [{"sr": s, "ne": 9 - count / 10, "tl": 8} for s in successes(count)] for count in counts
        ]

    way = Privilege(source="oracle.goal", target="step.action", path=["oracle.goal"])
    return [
        *seeded(tmp_path, played(20, 30, 40), "50% & $x_1$"),
        *seeded(tmp_path, played(50, 60, 40), "b"),
        *seeded(tmp_path, played(90), "oracle", privileged=[way]),
    ]


def test_a_table_has_a_row_for_each_variant_and_the_best_fair_one_in_bold(tmp_path, paper):
    heading, _, first, second, oracle, *_ = table(tmp_path, paper).splitlines()
    assert heading == "| Agent | Over | SR (%) ↑ | NE (m) ↓ | TL (m) |"
    assert first.endswith("with 3 seeds | 30.0 ± 10.0 | 6.00 ± 1.00 | 8.00 ± 0.00 |")
    assert second.endswith("| **50.0** ± 10.0 | **4.00** ± 1.00 | 8.00 ± 0.00 |")
    assert "privileged | 90.0 (" in oracle
    assert "**" not in table(tmp_path, [paper[0], store(tmp_path, [{"sr": 1}])])


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_mean_over_some_episodes_shows_their_number_and_is_never_the_best(tmp_path, seeds):
    some = seeded(tmp_path, [[{"sr": 1, "ne": 1}, {"sr": 1}, {"sr": 1}]] * seeds, "some")
    others = [
        r for n in (2, 3) for r in seeded(tmp_path, [[{"sr": 0, "ne": n}] * 3] * seeds, str(n))
    ]
    _, _, partial, best, *_ = table(tmp_path, [*some, *others]).splitlines()
    assert "| 1.00 " in partial and "n = 1)" in partial and "**2.00**" in best


def test_a_seed_that_was_played_on_other_data_is_no_seed_of_the_group(tmp_path):
    """The env has no listing, so only the results know the episodes' content."""
    runs = seeded(tmp_path, [[1], [1]], episode={"content_hash": ""})
    for run in runs:
        folder = RunFolder.find(tmp_path, run)
        folder.write_result(folder.results()[0].model_copy(update={"content_hash": run}))
    with pytest.raises(InputError, match="differ in content"):
        acf.compare(runs, runs[0], out=tmp_path)
    assert "not taken as seeds of one variant" in table(tmp_path, runs)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_a_table_compiles_with_latex(tmp_path, paper):
    (tmp_path / "table.tex").write_text(table(tmp_path, paper, "latex"))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout


def test_a_sweep_corrects_for_its_number_of_comparisons(tmp_path):
    runs = [store(tmp_path, successes(count), scenes=0) for count in (20, 26, 40, 21)]
    sweep = experiment(tmp_path, runs, [{"n.k": n} for n in range(4)])
    narrow, wide, none = (each.comparison.metrics["success"] for each in sweep.variants[1:])
    assert (narrow.p, narrow.p_corrected, narrow.is_clear) == (1 / 32, 2 / 32, False)
    assert (wide.p_corrected, none.p_corrected) == (pytest.approx(3 * wide.p), 1)
    assert experiment_rows(sweep)[1]["p, corrected"] == "0.062"


def test_a_runs_own_interval_is_also_clustered_by_scene(tmp_path, bench):
    run = store(bench.out, [index % 2 for index in range(100)])
    success = acf.open_run(run, out=bench.out).summary.metrics["success"]
    # As independent episodes, it would be 0.404 to 0.596.
    assert success.ci95 == pytest.approx((0.123, 0.877), abs=1e-3)
    assert "ci95_scenes" not in success.model_dump()
    shown = bench.command("show", run).stdout
    assert "0.123 to 0.877" in shown and "0.404" not in shown
    assert all("0.123 to 0.877" in bench.command("runs").stdout for _ in ("folder", "index"))
    assert "50.0 (12.3, 87.7)" in table(bench.out, [run])


@pytest.mark.parametrize("scenes", [0, 10])
def test_a_sweep_gives_a_run_the_interval_that_it_has_alone(tmp_path, scenes):
    runs = [store(tmp_path, successes(n), scenes=scenes) for n in (7, 9)]
    for variant in experiment(tmp_path, runs, [{"n.k": 0}, {"n.k": 1}]).variants:
        assert variant.metrics["success"].ci95 == variant.summary.metrics["success"].ci95


@pytest.mark.slow
def test_two_settings_over_three_seeds_are_one_command_and_two_rows(bench, on_server):
    bench.write("guess.py", "import random\ndef act(obs, go=0.5): return int(random.random() < go)")
    sweep = ("--sweep", "agent.go=0.5,0.9", "--seeds", "0,1,2", "--name", "paper")
    done = bench.command("eval", "guess.py:act", "--env", "my_env", "--episodes", 4, *sweep)
    assert done.returncode == 0 and done.stdout.count("with 3 seeds") == 2
    lines = bench.command("export", "paper", "--format", "markdown", "--to", "-").stdout
    assert lines.count("\n| guess.act") == 2
    advised = next(line for line in done.stdout.splitlines() if "agentcanvas compare" in line)
    assert bench.json(*advised.partition("agentcanvas")[2].split())["b"]["seeds"] == [0, 1, 2]
    assert "differ in graph" in bench.command("compare", "paper", "paper").stderr


@pytest.mark.slow
def test_evaluate_plays_a_run_for_each_seed(bench, on_server):
    options = {"workspace": bench.workspace, "out": bench.out, "episode_count": 2, "seeds": [3, 4]}
    played = acf.evaluate("my_env_graph", **options)
    assert [summary.seed for summary in played.summaries] == [3, 4]
    assert list(played.summaries[0].to_dataframe()["status"]) == ["completed"] * 2
    assert acf.compare(played, played.summaries).b.seeds == [3, 4]


def test_a_sweeps_frame_has_a_column_for_each_swept_value(tmp_path):
    a, b = seeded(tmp_path, [[0, 0], [0, 1]], "a"), seeded(tmp_path, [[1, 1], [0, 1]], "b")
    runs = [run for pair in zip(a, b, strict=True) for run in pair]
    sweep = experiment(tmp_path, runs, [{"ask.prompt": "a"}, {"ask.prompt": "b"}], seeds=[0, 1])
    frame = sweep.to_dataframe()
    means = frame.groupby("ask.prompt")["success"].mean()
    assert list(means) == [each.metrics["success"].mean for each in sweep.variants] == [0.25, 0.75]
    assert (len(frame), set(frame["run_seed"])) == (8, {0, 1})
