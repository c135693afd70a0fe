"""The firing that a crash or a timeout cut short, which the log therefore lacks."""

from __future__ import annotations

from agentcanvas_flows.graph.flatten import flatten
from agentcanvas_flows.graph.report import Report
from agentcanvas_flows.graph.storage import read_graph
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.log import NodeLogEntry, read_lines
from agentcanvas_flows.runs.log_index import LogIndex

_NOTE = "It never returned. Its inputs are what the nodes that are wired to it last sent."


def unfinished_firings(execution: Execution, index: LogIndex) -> list[NodeLogEntry]:
    reports = read_lines(execution.folder / "errors.jsonl")
    lost = {r["scope"].get("node_id") for r in reports if r["code"] in ("PROCESS_LOST", "TIMEOUT")}
    lost -= {mark.node_id for mark in index.marks if mark.failed}
    if not lost:
        return []
    flat, entries = flatten(read_graph(execution.graph), Report()), []
    for node in (node for node in flat.nodes if node.id in lost):
        sent: dict[str, list[object]] = {}
        for edge in (edge for edge in flat.edges if edge.target == node.id):
            for entry in index.read(index.select(node_id=edge.source)[-1:]):
                # What an iterOut hands on after its loop is logged under the name of its input.
                is_final = entry.node_type == "iterOut"
                port = edge.source_port.removeprefix("final_") if is_final else edge.source_port
                if port in entry.outputs:
                    sent.setdefault(edge.target_port, []).append(entry.outputs[port])
        entries.append(
            NodeLogEntry(
                timestamp=index.read(index.marks[-1:])[0].timestamp,
                execution_id=execution.id,
                source=execution.source,
                step=index.last_step,
                node_id=node.id,
                node_type=node.type,
                inputs={port: each[0] if len(each) == 1 else each for port, each in sent.items()},
                error=_NOTE,
            )
        )
    return entries
