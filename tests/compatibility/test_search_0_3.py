"""A search's record, with its runs. Never edit that folder: mend the reader."""

import shutil
from pathlib import Path

from agentcanvas_flows.analysis.search_result import conclude_search
from agentcanvas_flows.runs.experiments import ExperimentFolder


def test_a_stored_search_gives_its_winner_and_its_held_out_score(tmp_path):
    out = shutil.copytree(Path(__file__).with_name("search-0.3"), tmp_path / "outputs")
    found = conclude_search(ExperimentFolder.locate(out, "jumps"))
    assert (found.status, found.episodes_played, found.holdout_looks) == ("completed", 8, 1)
    assert found.winner.settings == {"agent.height": 9.2744}
    assert round(found.holdout.metrics["miss"].mean, 4) == 1.7256
    assert found.held_out == "5 of 10 scenes (15 episodes)"
