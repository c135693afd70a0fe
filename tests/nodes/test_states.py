"""A user's own kind of state."""

import pytest

import agentcanvas_flows as acf

PEAKS = """
    from agentcanvas_flows.nodes import BaseNodeSet, BaseState, ContainerDef, StateDef, node

    class Largest(BaseState):
        state_type, default_value = "peaks__largest", 0

        def write(self, data):
            self.value = max(self.value, data)

        def on_signal(self, name):
            if name == "step_end":
                self.value -= self.config.get("decay", 0)
            super().on_signal(name)

    @node(node_type="peaks__note")
    def note(step, ctx, container="own"):
        ctx.containers[container].write("best", [5, 1, 7, 2][step])
        return ctx.containers[container].read("best")

    class Peaks(BaseNodeSet):
        name = "peaks"

        def get_tools(self):
            return [note]

        def get_state_types(self):
            return [Largest]

        def get_containers(self):
            return [ContainerDef("own", states={"best": StateDef("peaks__largest")})]
"""


def noting(bench, container, **state):
    bench.write("nodesets/peaks.py", PEAKS)
    graph = acf.Graph(eval_graph=False, step_budget=4).use_workspace(bench.workspace)
    start, loop = graph.add("start", "nullSource"), graph.loop(init=["go"], carry=["best"])
    note = graph.add("note", "peaks__note", container=container)
    start.out("value") >> loop.seed("go")
    loop.step() >> note.in_("step")
    note.out("value") >> loop.carry("best")
    loop.final("best") >> graph.graph_out("best")
    return graph.grant(
        note, graph.container("shared", {"best": {"type": "peaks__largest", **state}})
    )


@pytest.mark.parametrize("hosted", [[], ["peaks"]])
@pytest.mark.parametrize(
    ("container", "state", "best"),
    [
        ("own", {}, 7),
        ("shared", {"config": {"decay": 3}}, 4),
        ("shared", {"config": {"initial_value": 9}}, 9),
        ("shared", {"lifetime": "step"}, 2),
    ],
)
@pytest.mark.glossary("BaseState", "ContainerDef", "StateDef")
def test_it_reduces_and_hears_signals(bench, hosted, container, state, best):
    assert bench.run(noting(bench, container, **state), hosted=hosted).outputs == {"best": best}


def test_a_wrong_name_is_found_by_validate(bench):
    (error,) = bench.validate(noting(bench, "shared", type="peaks__larget")).errors
    assert "Did you mean 'peaks__largest'" in error
    graph = noting(bench, "own")
    bench.write("nodesets/peaks.py", PEAKS.replace('= "peaks__largest"', '= "counter"'))
    report = bench.validate(graph)
    assert "a state_type such as 'peaks__largest'" in str([*report.errors, *report.warnings])


def test_an_edit_to_it_stops_a_resume_even_if_no_node_of_its_nodeset_is_used(bench):
    bench.write("nodesets/peaks.py", PEAKS)
    graph = acf.load_graph("my_env_graph", workspace=bench.workspace)
    graph.container("shared", {"best": "peaks__largest"})
    run_id = bench.evaluate(graph, episode_count=1).run_id
    bench.write("nodesets/peaks.py", PEAKS.replace("max(", "min("))
    with pytest.raises(acf.InputError, match="this changed: workspace/nodesets/peaks"):
        bench.evaluate(resume=run_id)
