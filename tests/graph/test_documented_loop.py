from tests.docs.pages import DOCS, blocks


def test_the_loop_in_the_graph_reference_is_sound_and_stops_by_itself(bench):
    (example,) = blocks(DOCS / "graphs.md", "json")
    result = bench.run(bench.write("graphs/example.json", example))
    assert (result.status, result.steps, result.warnings) == ("done", 3, [])
    assert result.outputs["log"].endswith("Step 2: 2")
