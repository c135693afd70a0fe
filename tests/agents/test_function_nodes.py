"""@node: ports from annotations, and settings from defaults."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypedDict

import numpy as np
import pytest

import agentcanvas_flows as acf


def ports(listed):
    return [(port.name, port.wire_type, port.optional) for port in listed]


def test_ports_come_from_annotations():
    @acf.node
    def look(
        rgb: Annotated[np.ndarray, "IMAGE"],
        pose: "POSE",  # noqa: F821
        names: list[str],
        hint: str | None,
        other: "Unknown",  # noqa: F821
        ctx,
        limit=3,
    ) -> bool:
        """Whether it is bright.

        More words.
        """
        return bool(rgb.mean() > limit)

    assert ports(look.input_ports) == [
        ("rgb", "IMAGE", False),
        ("pose", "POSE", False),
        ("names", "LIST[TEXT]", False),
        ("hint", "TEXT", True),
        ("other", "ANY", False),
    ]
    assert ports(look.output_ports) == [("value", "BOOL", False)]
    assert (look.node_type, look.description) == ("look", "Whether it is bright.")
    assert look(np.full(2, 9), None, [], None, None, None) is True


class AsTuple(NamedTuple):
    text: str
    size: Annotated[int, "ground_truth"]


class AsDict(TypedDict):
    text: str
    size: Annotated[int, "ground_truth"]


@dataclass
class AsClass:
    text: str
    size: Annotated[int, "ground_truth"]


@pytest.mark.parametrize("record", [AsTuple, AsDict, AsClass])
def test_each_field_of_a_record_is_an_output(bench, record):
    @acf.node
    async def repeat(word: str, ctx, times: int = 2) -> record:
        return record(text=word * times, size=times + ctx.step)

    graph = acf.Graph(eval_graph=False)
    first, second = graph.add("word", lambda: "ab"), graph.add("repeat", repeat, times="3")
    first.out("value") >> second.in_("word")
    second.out("text") >> graph.graph_out("text")
    second.out("size") >> graph.graph_out("answer")
    result = bench.run(graph)
    assert result.outputs == {"text": "ababab", "answer": 3}
    assert [way.source for way in result.privileged] == ["repeat.size"]
    with pytest.raises(acf.GraphError, match="use a whole number"):
        bench.run(graph, overrides={"repeat.times": 1.5})


def test_a_workspaces_functions_are_node_types_also_in_a_host(bench):
    header = "from __future__ import annotations\nfrom agentcanvas_flows import nodes\n"
    bench.write(
        "nodes/words.py",
        f"{header}@nodes.node\ndef greet(name='Ada') -> str:\n    return f'Hello, {{name}}'\n",
    )
    bench.write(
        "nodesets/loud.py",
        f"{header}@nodes.node(node_type='loud__shout')\ndef shout(text: str) -> str:\n"
        "    print('shouting')\n    return text.upper()\n"
        "class Loud(nodes.BaseNodeSet):\n    name = 'loud'\n"
        "    def get_tools(self):\n        return [shout]\n",
    )
    graph = acf.Graph(eval_graph=False).use_workspace(bench.workspace)
    greet, shout = graph.add("greet", "greet", name="Grace"), graph.add("shout", "loud__shout")
    greet.out("value") >> shout.in_("text")
    shout.out("value") >> graph.graph_out("text")
    result = bench.run(graph, hosted=["loud"])
    assert result.outputs == {"text": "HELLO, GRACE"}
    assert '"printed","value":"shouting"' in next(bench.out.glob("runs/*/log.jsonl")).read_text()
    assert "Did you mean 'name'" in bench.validate(graph.add("other", "greet", nam="x")).errors[0]
