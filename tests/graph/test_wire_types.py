import numpy as np
import pytest

from agentcanvas_flows.graph.wire_types import WIRE_TYPES, is_valid_list_of, mismatch, value_fault
from tests.engine.graphs import const, counting, graph, loop, out

RGB = np.zeros((2, 4, 3), np.uint8)
POSE = {"position": [0, 1.5, 2], "orientation": np.array([0, 0, 0, 1.0])}
CONTROL = {"pos": [0, 0, 0], "rot": (0, 0, 0), "gripper": -1}
# Values of each type, and values that are not.
VALUES = {
    "IMAGE": ([RGB], [RGB / 255, RGB[..., 0], np.zeros((2, 4, 4), np.uint8), RGB.tolist()]),
    "DEPTH": ([np.ones((2, 4), np.float32)], [np.ones((2, 4), np.uint16), np.ones((2, 4, 1))]),
    "POSE": ([POSE], [{**POSE, "orientation": [0, 0, 0]}, {**POSE, "position": "xyz"}, [0, 0, 0]]),
    "DISCRETE_ACTION": ([0, np.int64(2), "viewpoint"], [True, 1.0, [1]]),
    "CONTROL": (
        [CONTROL, {**CONTROL, "joint_position": np.zeros(7)}],
        [{**CONTROL, "gripper": 2}, {**CONTROL, "joint_position": "up"}, [0] * 7],
    ),
    "TEXT": (["", "go"], [b"go", 3]),
    "BOOL": ([False, np.bool_(True)], [0, "true"]),
    "METRICS": ([{}, {"spl": np.float32(0.5), "sr": True}], [{"spl": "0.5"}, {1: 1.0}, 0.5]),
    "ANY": ([object(), RGB], []),
}


@pytest.mark.parametrize(
    ("source", "target", "allowed"),
    [
        (None, "IMAGE", True),
        ("LIST[TEXT]", "ANY", True),
        ("ANY", "LIST[IMAGE]", True),
        ("MESH", "MESH", True),
        ("OBSERVATION", "OBSERVATION", True),
        ("TEXT", "LIST[TEXT]", True),
        ("TEXT", "LIST[ANY]", True),
        ("LIST[TEXT]", "LIST[ANY]", True),
        ("ACTION", "DISCRETE_ACTION", True),
        ("DISCRETE_ACTION", "LIST[ACTION]", True),
        ("LIST[ACTION]", "LIST[DISCRETE_ACTION]", True),
        ("TEXT", "LIST[IMAGE]", False),
        ("LIST[TEXT]", "LIST[IMAGE]", False),
        ("LIST[TEXT]", "TEXT", False),
        ("LIST[ANY]", "TEXT", False),
        ("IMAGE", "DEPTH", False),
        ("MESH", "TEXT", False),
    ],
)
@pytest.mark.glossary("Wire Type")
def test_which_types_connect(source, target, allowed):
    assert (mismatch(source, target) is None) == allowed


@pytest.mark.parametrize("wire_type", WIRE_TYPES)
@pytest.mark.glossary("DISCRETE_ACTION")
def test_each_type_admits_its_own_values_and_none(wire_type):
    good, bad = VALUES[wire_type]
    assert not any(value_fault(wire_type, value) for value in (*good, None))
    assert all(wire_type in value_fault(wire_type, value) for value in bad)
    assert is_valid_list_of(wire_type, good)
    assert value_fault(f"LIST[{wire_type}]", good) is None
    assert bool(value_fault(f"LIST[{wire_type}]", good + bad)) == bool(bad)


@pytest.mark.glossary("Deprecated wire types")
def test_an_alias_has_the_guard_of_its_type_and_an_unlisted_name_has_none():
    assert value_fault("LIST[ACTION]", [1, 0.5])
    assert value_fault("MESH", 0.5) is None


@pytest.mark.parametrize(("key", "side"), [("in_type", "input"), ("out_type", "output")])
def test_values_are_checked_only_on_request(bench, key, side):
    nodes = {"a": const(3), "b": ("typed", {key: "TEXT"}), "y": out("y")}
    path = bench.write("graphs/typed.json", graph(nodes, "a > b, b > y"))
    assert bench.run(path).outputs == {"y": 3}
    result = bench.json("run", path, "--check-values", exits=1)
    assert result["failed"] == ["b"]
    assert f"{side} 'value': TEXT is a str, but found int 3" in result["errors"][0]


def test_a_scalar_on_its_way_into_a_list_passes_the_check(bench):
    nodes = {"a": const("go"), "b": ("typed", {"in_type": "LIST[TEXT]"}), "y": out("y")}
    result = bench.run(graph(nodes, "a > b, b > y"), check_values=True)
    assert (result.status, result.outputs) == ("done", {"y": ["go"]})


@pytest.mark.parametrize(("key", "pivot"), [("seeds", "l_in"), ("ports", "l_out")])
def test_the_values_that_a_loop_carries_are_checked(bench, key, pivot):
    pivots = loop("l", 2, **{key: [{"name": "x", "wire_type": "TEXT"}]})
    built = graph({"a": const(0), **pivots, "inc": "inc"}, f"a > l_in.init_x, {counting('l')}")
    result = bench.run(built, check_values=True)
    assert (result.status, result.failed) == ("error", [pivot])
