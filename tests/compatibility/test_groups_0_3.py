import shutil
from pathlib import Path

from tests.editing.test_grouping import JOIN


def test_a_graph_with_nested_groups_runs_in_the_order_that_it_states(bench):
    bench.write("nodes/join.py", JOIN)
    shutil.copy(Path(__file__).with_name("groups-0.3") / "grouped.json", bench.workspace / "graphs")
    assert bench.run("grouped").outputs == {"y": ["a", "b", "c"]}
