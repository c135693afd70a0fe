"""The Report page: a run's errors and then its warnings, with repeats grouped."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import streamlit as st

from agentcanvas_flows.runs.error_bus import ErrorEnvelope
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.log import read_lines
from agentcanvas_flows.runs.numerals import without_numbers

from .addresses import link, search
from .records import address_of, choose_record
from .text import plain

_COLOURS = {"error": "red", "warning": "orange", "info": "blue", "debug": "gray"}
_MAX_ENVELOPES = 50_000
_MAX_GROUPS = 100
_MAX_LINKS = 8
_MAX_OTHERS = 3
_USUAL_SEVERITIES = ["error", "warning"]


@dataclass
class _Occurrence:
    item: ErrorEnvelope
    execution: Execution


def show() -> None:
    record = choose_record(on_change=_clear_filters)
    if record is None:
        return
    if isinstance(record, RunFolder) and (cause := record.state().error):
        st.error(plain(cause))
    found = _read(record)
    if not found:
        st.success("No node reported an error or a warning.")
        return
    groups: dict[object, list[_Occurrence]] = {}
    for each in _filtered(found):
        item = each.item
        key = (item.severity, item.code, item.scope.get("node_id"), without_numbers(item.message))
        groups.setdefault(key, []).append(each)
    if not groups or len(groups) > _MAX_GROUPS:
        st.caption(f"Kinds that match: {len(groups):,}. At most {_MAX_GROUPS} are shown.")
    for position, group in enumerate(list(groups.values())[:_MAX_GROUPS]):
        _show_group(group, opened=position == 0)


def _clear_filters() -> None:
    """Show all of the next run's errors: a filter that suited one run would hide them."""
    st.session_state.update(severity=_USUAL_SEVERITIES, source=[], of=None, search="")


def _filtered(found: list[_Occurrence]) -> list[_Occurrence]:
    in_address: dict[str, Any] = {"bind": "query-params"}
    several: dict[str, Any] = in_address | {"selection_mode": "multi"}
    nodes = sorted({str(node) for each in found if (node := each.item.scope.get("node_id"))})
    with st.container(horizontal=True):
        severities = st.pills(
            "Severity", list(_COLOURS), default=_USUAL_SEVERITIES, key="severity", **several
        )
        known = sorted({each.item.source for each in found})
        sources = st.pills("Source", known, key="source", **several)
        node = st.selectbox("Node", nodes, None, key="of", placeholder="Any", **in_address)
        words = search("Title or message")
    return [
        each
        for each in found
        if each.item.severity in severities
        and (not sources or each.item.source in sources)
        and node in (None, each.item.scope.get("node_id"))
        and words in f"{each.item.title} {each.item.message}".lower()
    ]


def _read(record: RunFolder | Execution) -> list[_Occurrence]:
    is_run = isinstance(record, RunFolder)
    folder = record.path if isinstance(record, RunFolder) else record.folder
    found = []
    for report in sorted(folder.glob("episodes/*/errors.jsonl" if is_run else "errors.jsonl")):
        for line in read_lines(report):
            with suppress(ValueError):
                found.append(
                    _Occurrence(ErrorEnvelope.model_validate(line), Execution(report.parent))
                )
        if len(found) > _MAX_ENVELOPES:
            st.warning(f"Only the episodes up to {report.parent.name} were read.")
            break
    return sorted(found, key=lambda each: (list(_COLOURS).index(each.item.severity), each.item.ts))


def _show_group(group: list[_Occurrence], opened: bool) -> None:
    item = group[0].item
    repeats = f" :gray-badge[{len(group):,} times]" if len(group) > 1 else ""
    title = f"**{plain(item.title)}** {plain(item.message.partition(chr(10))[0][:110])}"
    badge = f":{_COLOURS[item.severity]}-badge[{item.severity}]"
    with st.expander(f"{item.ts.astimezone():%H:%M:%S} {badge} {title}{repeats}", opened):
        st.text(f"{item.code}, from {item.source}: {item.message}")
        if others := list(dict.fromkeys(each.item.message for each in group))[1:]:
            st.caption(f"Messages that differ from it only in numbers or ids: {len(others):,}")
            st.text("\n".join(message[:300] for message in others[:_MAX_OTHERS]))
        if item.hint:
            st.info(plain(item.hint))
        with st.container(horizontal=True):
            for each in group[:_MAX_LINKS]:
                step, node = each.item.scope.get("step"), each.item.scope.get("node_id")
                label = plain(
                    each.execution.folder.name + ("" if step is None else f", step {step}")
                )
                link("Episode", label, **address_of(each.execution), step=step, node=node)
            if item.scope.get("node_id"):
                place = {"node": item.scope["node_id"], "step": item.scope.get("step")}
                link("Graph", "The node in its graph", execution=group[0].execution.id, **place)
        for detail in filter(None, item.details.values()):
            st.code(str(detail), language=None)
