"""An agent's graph with a node that it calls, as release 0.3 saved it."""

import shutil
from pathlib import Path

from tests.reference_data import REPO


def test_it_plays_and_calls_its_node(bench, capsys):
    shutil.copytree(Path(__file__).with_name("used-nodes-0.3"), bench.workspace, dirs_exist_ok=True)
    bench.write("nodesets/corridor.py", (REPO / "workspace/nodesets/corridor.py").read_text())
    result = bench.run("reader", overrides={"colour.pattern": "door"})
    assert (result.errors, result.warnings) == ([], [])
    assert "I look for door" in "".join(capsys.readouterr())
