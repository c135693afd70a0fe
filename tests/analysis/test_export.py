import csv
import io
import json

import pytest
from typer.testing import CliRunner

from agentcanvas_flows.cli import app
from tests.analysis.runs import FAILED, NOT_RUN, REJECTED, store

PLAYED = {"success": 1, "length": -2.5, "seed": 3}


@pytest.fixture
def export(tmp_path):
    def invoke(*arguments, exits=0):
        done = CliRunner().invoke(app, ["export", *map(str, arguments), "--out", str(tmp_path)])
        assert done.exit_code == exits, done.output
        return done

    return invoke


def read_csv(text, **dialect):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), **dialect))


def test_a_csv_has_every_episode_and_its_average_is_the_runs_rate(export, tmp_path):
    run = store(tmp_path, [PLAYED, FAILED, NOT_RUN, PLAYED])
    file = json.loads(export(run, "--json").stdout)["file"]
    with open(file, encoding="utf-8-sig", newline="") as text:  # noqa: PTH123
        rows = list(csv.DictReader(text))
    assert [(row["status"], row["success"], row["length"]) for row in rows] == [
        ("completed", "1.0", "-2.5"),
        ("error", "0.0", ""),
        ("not run", "0.0", ""),
        ("completed", "1.0", "-2.5"),
    ]
    assert rows[0]["run_coverage"] == "4 of 100 episodes of val, 1 failed, 1 not run"
    assert (rows[0]["seed"], rows[0]["metric:seed"]) == ("", "3.0")


@pytest.mark.parametrize(
    "text", ["=1+1", " +A1", "-x", "@SUM(A1)", "\t=x", "a;=1", 'a;"=1', "\uff1d1", "a\n=1"]
)
def test_no_text_becomes_a_formula(export, tmp_path, text):
    run = store(tmp_path, [{text: 1}], episode={"instruction": text})
    written = export(run, "--to", "-").stdout
    for delimiter in ",;":
        cells = [cell.strip() for row in read_csv(written, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))]
    heading, row = read_csv(written)
    assert row[heading.index("instruction")].replace("'", "") == text


def test_a_table_has_a_row_for_each_run_with_its_failures(export, tmp_path):
    runs = store(tmp_path, [PLAYED] * 10), store(tmp_path, [PLAYED] * 8 + [FAILED] * 2, scenes=10)
    export(*runs, "--to", tmp_path / "t.MD", "--metrics", "length, success")
    heading, _, whole, short = (tmp_path / "t.MD").read_text().splitlines()[:4]
    assert heading == "| Agent | Over | length | Success (%) ↑ |"
    assert "| 10 of 100 episodes of val | -2.50 (-2.50, -2.50) | **100.0** (72.2, 100.0) |" in whole
    assert short.startswith(f"| agent, {runs[1]} |")
    assert "val, 2 failed | n/a | 80.0 (" in short


def test_a_tables_intervals_are_clustered_by_scene(export, tmp_path):
    run = store(tmp_path, [index % 2 for index in range(100)])
    assert "50.0 (12.3, 87.7)" in export(run, "--format", "markdown", "--to", "-").stdout


def test_names_stay_text_in_tables(export, tmp_path):
    name = "a_b | <i>*x*</i> \\input{f} 5% $ &\n#"
    run = store(tmp_path, [1], graph_name=name, notices=["One.\n\\input{g}"])
    markdown, latex = (
        export(run, "--format", f, "--to", "-").stdout for f in ("markdown", "LaTeX")
    )
    assert r"| a_b \| \<i\>\*x\*\</i\> \\input{f} 5% \$ \& # |" in markdown
    assert r"\textbackslash{}input\{f\} 5\% \$ \& \#}" in latex
    assert all(line.startswith("%") for line in latex.splitlines() if r"\input" in line)


def test_json_holds_the_summary_and_what_it_depends_on(export, tmp_path):
    run = store(tmp_path, [1, FAILED], fingerprints={"graph": "abc"})
    (record,) = json.loads(export(run, "--format", "json", "--to", "-").stdout)["runs"]
    assert record["metrics"]["success"]["bounds"] == [0.5, 1]
    assert (len(record["episodes"]), record["fingerprints"]) == (2, {"graph": "abc"})


def test_runs_that_cannot_be_compared_get_a_warning(export, tmp_path):
    runs = store(tmp_path, [1]), store(tmp_path, [1], conventions={"rule": "other"})
    assert "conventions differ" in export(*runs, "--format", "latex").stderr


def test_bad_options_are_refused_and_the_record_is_kept(export, tmp_path):
    run = store(tmp_path, [1])
    spec = tmp_path / "eval_runs" / run / "spec.json"
    before = spec.read_bytes()
    assert "part of a run's record" in export(run, "--to", spec, exits=2).stderr
    assert "Did you mean 'success'" in export(run, "--metrics", "succes", exits=2).stderr
    assert "cannot be written" in export(run, "--to", tmp_path / "no/t.csv", exits=2).stderr
    assert spec.read_bytes() == before


def test_a_run_that_completed_nothing_has_zeros_beside_another(export, tmp_path):
    runs = store(tmp_path, [PLAYED]), store(tmp_path, [FAILED])
    heading, _, failed = read_csv(export(*runs, "--to", "-").stdout)
    assert [failed[heading.index(name)] for name in ("success", "length")] == ["0.0", ""]


def test_a_table_hides_neither_a_small_mean_nor_what_it_is_over(export, tmp_path):
    runs = store(tmp_path, [{"cost": 2e-5}, 1]), store(tmp_path, [1, 1], first=1)
    done = export(*runs, "--format", "latex", "--to", "-")
    assert "{2e-05 (n = 1)}" in done.stdout and "have 1 in common" in done.stderr


@pytest.mark.parametrize(
    ("outcomes", "can_finish"),
    [([1, FAILED], True), ([1, REJECTED], False), ([NOT_RUN, REJECTED], False)],
)
def test_a_submission_advises_only_a_resume_that_can_finish(export, tmp_path, outcomes, can_finish):
    refusal = export(store(tmp_path, outcomes), "--format", "leaderboard", exits=2).output
    assert ("--resume" in refusal, "rejected" in refusal) == (can_finish, not can_finish)
