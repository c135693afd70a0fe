"""What each node of a level last received, sent and showed, read from an execution's log."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from agentcanvas_flows.editing.cards import display_fields
from agentcanvas_flows.editing.level import Block, Level
from agentcanvas_flows.editing.raw import Inside, prefix_of
from agentcanvas_flows.llm.call_record import PRINTED
from agentcanvas_flows.nodes.declarations import DisplayField
from agentcanvas_flows.runs.calls import CallIndex, ModelCall
from agentcanvas_flows.runs.conversation import exchanges
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.live import read_live
from agentcanvas_flows.runs.log import NodeLogEntry, read_lines
from agentcanvas_flows.runs.log_index import LogIndex, Mark, Restore

from ..pictures import TRAJECTORY_COLOURS, picture_address
from ..views import facts_of, logged_pictures

_MAX_TEXT, _MAX_PICTURES, _MAX_ROWS, _MAX_POINTS = 2000, 12, 50, 1500
_MAX_CALLS = 12
# A PNG or a JPEG in base64, which is what a node gives an `image_viewer`.
_ENCODED = re.compile(r"(?:data:image/\w+;base64,)?((iVBORw0KGgo|/9j/)[A-Za-z0-9+/=]+)")
_LAYER_COLOURS = TRAJECTORY_COLOURS | {"cloud": TRAJECTORY_COLOURS["path"]}


class Value(BaseModel):
    text: str = ""
    pictures: list[str] = []
    table: dict[str, str] = {}
    # Points in a plane, with the colour of each layer.
    layers: list[tuple[str, list[tuple[float, float]]]] = []


class TurnView(BaseModel):
    kind: str
    title: str
    text: str
    pictures: list[str]


class CallView(BaseModel):
    number: int
    step: int
    about: str
    turns: list[TurnView]


class NodeValues(BaseModel):
    step: int
    error: str | None
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    displays: dict[str, list[Value]]
    printed: str
    # What it gave to `ctx.log`, by name.
    shown: list[tuple[str, Value]]
    # What it gave to `_self_log` and to Python's logging, each under its key or level.
    log: list[tuple[str, Value]]
    # Its latest model calls, up to those of this firing.
    calls: list[CallView]


class StepView(BaseModel):
    """What the agent last saw, did and said, and the containers' states."""

    pictures: dict[str, str]
    facts: dict[str, str]
    states: dict[str, str]


class Moment(BaseModel):
    """An execution as it stood after one of its firings."""

    firing: int = 0
    firings: int = 0
    step: int = 0
    last_step: int = 0
    # The node of this level that is firing, or that holds the one that is.
    lit: str | None = None
    nodes: dict[str, NodeValues] = {}
    # Only a run's latest moment has one.
    view: StepView | None = None


def moment_of(
    execution: Execution,
    level: Level,
    inside: Inside,
    firing: int | None = None,
    step: int | None = None,
    failed: str | None = None,
) -> Moment:
    """Return the moment after that firing, or at the end of that step, or else the latest."""
    index, is_now = LogIndex.of(execution.log), firing is None and step is None
    live = read_live(execution.folder) or {}
    every = index.after([Restore(*each) for each in live.get("restores", ())]).marks[:]
    if step is not None:
        firing = next((n for n, mark in enumerate(every) if mark.step > step), len(every)) - 1
    marks = every if firing is None else every[: max(firing, 0) + 1]
    live = live if len(marks) == len(every) else {}
    prefix = prefix_of(inside)
    of_node: dict[str, list[Mark]] = {prefix + node_id: [] for node_id in level.blocks}
    for mark in marks:
        if mark.node_id in of_node:
            of_node[mark.node_id].append(mark)
    reader, viewers = _Reader(execution, index), live.get("viewers") or {}
    nodes = {
        node_id: found
        for node_id, block in level.blocks.items()
        if (found := reader.node(block, of_node[prefix + node_id], viewers.get(prefix + node_id)))
    }
    latest = marks[-1].node_id if marks else ""
    if is_now:
        # A node that has not returned is not in the log yet.
        latest = failed or (not live.get("finished") and live.get("node_id")) or latest
    elif step is not None:
        latest = next((mark.node_id for mark in marks if mark.failed and mark.step == step), latest)
    holders = (n for n in level.blocks if f"{latest}__".startswith(f"{prefix}{n}__"))
    return Moment(
        firing=len(marks) - 1,
        firings=len(every),
        step=marks[-1].step if marks else 0,
        last_step=every[-1].step if every else 0,
        lit=max(holders, key=len, default=None),
        nodes=nodes,
        view=_view_of(live.get("nav_step") or {}),
    )


def _view_of(step: dict[str, Any]) -> StepView | None:
    encoded = {"Picture": step.get("rgb_base64"), "Depth": step.get("depth_base64")}
    view = StepView(
        pictures={name: f"data:image/jpeg;base64,{text}" for name, text in encoded.items() if text}
        | {name: f"data:image/png;base64,{text}" for name, text in logged_pictures(step).items()},
        facts={name: _text(text) for name, text in facts_of(step).items()},
        states={
            f"{container_id}.{name}": _text(value)
            for container_id, container in (step.get("containers") or {}).items()
            for name, value in container["states"].items()
        },
    )
    return view if view.pictures or view.facts or view.states else None


class _Reader:
    def __init__(self, execution: Execution, index: LogIndex) -> None:
        self._execution, self._index = execution, index
        reports = read_lines(execution.folder / "errors.jsonl")
        self._logged = [report for report in reports if report.get("source") == "log"]
        self._calls = CallIndex.of(execution.folder).calls[:]

    def node(self, block: Block, marks: list[Mark], viewer: Any) -> NodeValues | None:
        entries = self._index.read(marks[-1:])
        if not entries:
            return None
        (last,) = entries
        displays = {
            str(field.name): [self._points(marks, viewer)]
            if field.display_type == "points"
            else self._display(field, marks, last)
            for field in display_fields(block)
        }
        inputs, outputs = (
            {port: self._value(value) for port, value in side.items()}
            for side in (last.inputs, last.outputs)
        )
        calls = self._conversation(marks)
        shown = [item for item in last.inner_log if "shown" in item][:_MAX_ROWS]
        log = [(str(item["key"]), item["value"]) for item in last.inner_log if "shown" not in item]
        # The conversation has the tokens of each call.
        log = [(key, value) for key, value in log if not (calls and key == "usage")]
        log += self._logged_by(marks[-1], last)
        return NodeValues(
            step=last.step,
            error=last.error,
            inputs=inputs,
            outputs=outputs,
            displays=displays,
            printed="\n".join(str(value) for key, value in log if key == PRINTED),
            log=[(key, self._value(value)) for key, value in log if key != PRINTED][:_MAX_ROWS],
            shown=[(item["key"], self._value(item["value"])) for item in shown],
            calls=calls,
        )

    def _conversation(self, marks: list[Mark]) -> list[CallView]:
        calls = [call for call in self._calls if call.node_id == marks[0].node_id]
        calls = self._of_firings(calls, marks) if calls else []
        return [
            CallView(
                number=call.number,
                step=call.step,
                about=about,
                turns=[
                    TurnView(kind=kind, title=title, text=_text(text), pictures=self._served(paths))
                    for kind, title, text, paths in turns
                ],
            )
            for call, about, turns in exchanges(calls, len(calls) - _MAX_CALLS)
        ]

    def _of_firings(self, calls: list[ModelCall], marks: list[Mark]) -> list[ModelCall]:
        """Return the calls that these firings made: none that came later, or were undone."""
        every = [mark.offset for mark in self._index.select(marks[0].node_id)]
        kept = {bisect_left(every, mark.offset) for mark in marks}
        return [call for call in calls if bisect_left(every, call.log_offset) in kept]

    def _served(self, paths: Sequence[str]) -> list[str]:
        return [picture_address(self._execution, path) for path in paths[:_MAX_PICTURES]]

    def _logged_by(self, mark: Mark, entry: NodeLogEntry) -> list[tuple[str, str]]:
        """Return the level and the text of what Python's logging got during a firing."""
        own = [
            (datetime.fromisoformat(report["ts"]), report["severity"], report["message"])
            for report in self._logged
            if (report["scope"].get("node_id"), report["scope"].get("step"))
            == (mark.node_id, mark.step)
        ]
        # A node may fire several times in a step, and again after a restore.
        twins = self._index.select(mark.node_id, step=mark.step) if own else []
        before = self._index.read([twin for twin in twins if twin.offset < mark.offset][-1:])
        return [
            (level, text)
            for at, level, text in own
            if at <= entry.timestamp and all(at > earlier.timestamp for earlier in before)
        ]

    def _display(self, field: DisplayField, marks: list[Mark], last: NodeLogEntry) -> list[Value]:
        key, visible = field.data_key or field.name, max(1, min(field.max_visible, _MAX_ROWS))
        entries = self._index.read(marks[-visible:]) if field.accumulate else [last]
        found = [value for entry in entries for value in _under(key, entry)]
        if field.display_type == "log_list":
            rows = [
                row for value in found for row in (value if isinstance(value, list) else [value])
            ]
            return [self._value(row) for row in rows[-visible:]]
        as_table = field.display_type == "metric_table"
        return [
            self._value(value, as_table) for value in (found if field.accumulate else found[-1:])
        ]

    def _points(self, marks: list[Mark], viewer: Any) -> Value:
        """What the viewer itself drew, if the run is being watched; else the logged poses."""
        fields = dict(viewer["fields"]) if viewer else {"path": list(self._poses(marks))}
        fields["cloud"] = [point[::2] for point in fields.get("cloud") or ()]
        layers = []
        for name, colour in _LAYER_COLOURS.items():
            points = [
                p for p in fields.get(name) or () if all(isinstance(v, int | float) for v in p)
            ]
            layers.append((colour, points[:: 1 + len(points) // _MAX_POINTS]))
        return Value(text=str(fields.get("error", "")), layers=layers)

    def _poses(self, marks: list[Mark]) -> Iterator[tuple[float, float]]:
        for entry in self._index.read(marks[:: 1 + len(marks) // 200]):
            with suppress(KeyError, TypeError, ValueError):
                x, _, z = map(float, entry.inputs["pose"]["position"])
                yield x, z

    def _value(self, value: Any, as_table: bool = False) -> Value:
        if as_table and isinstance(value, str):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if as_table and isinstance(value, dict):
            return Value(
                table={name: _text(each) for name, each in list(value.items())[:_MAX_ROWS]}
            )
        is_frames = isinstance(value, dict) and value.get("__type") == "image_list"
        listed = value.get("items") if is_frames else value
        items = listed[:_MAX_PICTURES] if isinstance(listed, list) else [value]
        pictures = [address for address in map(self._picture, items) if address]
        count = "picture" if len(pictures) == 1 else f"{len(pictures)} pictures"
        return Value(text=count if pictures else _text(value), pictures=pictures)

    def _picture(self, item: Any) -> str | None:
        if isinstance(item, str) and (found := _ENCODED.fullmatch(item)):
            return f"data:image/{'jpeg' if found[2] == '/9j/' else 'png'};base64,{found[1]}"
        is_asset = isinstance(item, dict) and item.get("__type") == "asset"
        if is_asset and self._execution.asset(path := str(item.get("path"))):
            return picture_address(self._execution, path)
        return None


def _under(key: str, entry: NodeLogEntry) -> list[Any]:
    """A display's key names an output, else an input, else what the node logged."""
    for side in (entry.outputs, entry.inputs):
        if side.get(key) is not None:
            return [side[key]]
    return [item["value"] for item in entry.inner_log if item["key"] == key]


def _text(value: Any) -> str:
    if isinstance(value, dict) and value.get("__type") in ("asset", "ndarray"):
        return f"{value.get('dtype')} array {value.get('shape')}"
    short = json.loads(json.dumps(value), parse_float=lambda digits: float(f"{float(digits):.5g}"))
    text = value if isinstance(value, str) else json.dumps(short, ensure_ascii=False)
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "…"
