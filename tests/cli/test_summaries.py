"""The closing tables of an evaluation."""

from agentcanvas_flows.cli.summaries import print_summary
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.summary import summarise
from tests.analysis.runs import store


def test_an_answer_that_the_table_shortens_is_marked(tmp_path, capsys):
    summary = summarise(RunFolder.locate(tmp_path, store(tmp_path, [1, 0])))
    summary.episodes[0].outputs["answer"] = "The large red object in the house is a piece of art."
    summary.episodes[1].outputs["answer"] = whole = "x" * 40
    print_summary(summary, as_json=False)
    printed = capsys.readouterr().out
    assert "The large red object in the house is a p... " in printed and f"{whole} " in printed
