"""A slip in a node or in a loop's wiring is reported where it was made."""

import pytest

from tests.engine.graphs import const, counting, graph, loop, out

SLIPS = """\
    import json
    import logging

    from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

    class Gives(BaseCanvasNode):
        node_type = "slip__gives"
        input_ports = [PortDef("value", "ANY")]
        output_ports = [PortDef("value", "ANY"), PortDef("terminated", "BOOL")]

        async def forward(self, inputs, ctx):
            for number in range(self.config.get("chatter", 0)):
                logging.warning("remark %d", number)
            return parsed(self.config["result"])

    def parsed(text):
        return json.loads(text)

    class Slips(BaseNodeSet):
        name = "slip"

        def get_tools(self):
            return [Gives()]
"""


@pytest.fixture
def slips(bench):
    bench.write("nodesets/slip.py", SLIPS)
    return bench


def giving(result, wires="", **config):
    """A loop of 3 whose first node returns this JSON, and whose `terminated` stops it."""
    nodes = {"x": const(0), **loop("l", 3), "inc": "inc", "y": out("y"), "z": out("z")}
    nodes["n"] = ("slip__gives", {"result": result, **config})
    body = "l_in.step > n, n > inc, inc > l_out.x, n.terminated > l_out.stop,"
    return graph(nodes, f"x > l_in.init_x, {body} l_out.final_x > y, {wires}")


def test_a_misspelt_output_is_warned_of_once_however_much_else_is_logged(slips):
    result = slips.run(giving('{"value": 1, "terminted": true}', chatter=12))
    assert (result.status, result.steps) == ("done", 3)
    assert [warning for warning in result.warnings if "remark" not in warning] == [
        "Node 'n' (slip__gives) returned the undeclared key 'terminted', and its wired output "
        "'terminated' got nothing. Did you mean 'terminated'?"
    ]


def test_checking_values_fails_a_misspelt_output(slips):
    result = slips.run(giving('{"value": 1, "terminted": true}'), check_values=True)
    assert (result.failed, result.warnings) == (["n"], [])
    assert "Did you mean 'terminated'?" in result.errors[0]


@pytest.mark.parametrize(
    ("keys", "wires"),
    [
        ('"truncated": true', ""),
        ('"terminted": true, "terminated": false', ""),
        ('"terminted": true', "n.terminted > z"),
    ],
    ids=["another word", "the output is there too", "the key has its own wire"],
)
def test_other_undeclared_keys_are_no_misspelling(slips, keys, wires):
    result = slips.run(giving(f'{{"value": 1, {keys}}}', wires), check_values=True)
    assert result.status == "done"
    assert not any("undeclared key" in warning for warning in result.warnings)


def test_a_carry_is_no_misspelling_of_its_final_side(bench):
    name = "shortest_distance_so_far"
    nodes = {"x": const(0), **loop("l", 2, ports=(name,)), "y": out("y")}
    wires = f"x > l_in.init_x, l_in.step > l_out.{name}, l_out.final_{name} > y"
    result = bench.run(graph(nodes, wires), check_values=True)
    assert (result.status, result.warnings) == ("done", [])


def test_a_stall_begins_with_the_node_that_left_an_output_out(slips):
    (error,) = slips.run(giving('{"vaule": 1, "terminated": false}')).errors
    assert error.startswith(
        "Node 'n' (slip__gives) gave no 'value'; it returned 'vaule', 'terminated'. "
        "Did you mean 'value'? The loop of 'l_in' stalled after 0 complete iterations."
    )


def test_a_loop_with_only_its_stop_wired_is_told_the_wire_that_it_lacks(bench):
    nodes = {"x": const(0), **loop("l", 3, ports=("value",)), "inc": "inc"}
    result = bench.run(graph(nodes, "x > l_in.init_x, l_in.step > inc, inc > l_out.stop"))
    (warning,), (error,) = result.warnings, result.errors
    assert "can never iterate" in warning and "from inc.value to l_out.value" in warning
    assert "`stop` alone does not close an iteration" in error


def test_a_bare_port_name_is_shown_its_shape(bench):
    nodes = {"x": const(0), **loop("l"), "inc": "inc"}
    nodes["l_out"] = ("iterOut", {"pairedWith": "l_in", "ports": ["x"]})
    (error,) = bench.validate(graph(nodes, f"x > l_in.init_x, {counting('l')}")).errors
    assert 'Write {"name": "x"}' in error


@pytest.mark.parametrize("hosted", [[], ["slip"]], ids=["here", "in a host"])
def test_an_exception_names_the_innermost_line_of_the_users_code(slips, hosted):
    result = slips.run(giving("{", "n.error > z"), hosted=hosted)
    assert "JSONDecodeError" in result.errors[0]
    assert result.errors[0].endswith(f"{result.outputs['z']} (slip.py, line 17)")
