"""The Episode page: what the agent saw and did at each step, and where the time went."""

from __future__ import annotations

from collections import defaultdict

import streamlit as st

from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.log import read_lines
from agentcanvas_flows.runs.log_index import LogIndex

from .addresses import choose
from .firings import show_firings, show_frames
from .pictures import draw_path
from .records import choose_record
from .text import plain

_MAX_FIRINGS_A_STEP = 500


def show() -> None:
    left, right = st.columns(2)
    with left:
        record = choose_record()
    if isinstance(record, RunFolder):
        with right:
            record = _choose_episode(record)
    if record is None:
        return
    failed = _outcome(record)
    index = LogIndex.of(record.log)
    if not index.marks:
        st.info("No firing was logged: the log was off, or nothing has fired.")
        return
    step = _choose_step(index, failed)
    marks = index.select(step=step)
    if len(marks) > _MAX_FIRINGS_A_STEP:
        st.caption(f"Of this step's {len(marks):,} firings, the first and the failed are shown.")
        marks = [m for n, m in enumerate(marks) if n < _MAX_FIRINGS_A_STEP or m.failed]
    entries = index.read(marks[: 2 * _MAX_FIRINGS_A_STEP])
    with st.container(horizontal=True):
        show_frames(record, entries)
        if index.tracks:
            st.image(draw_path(max(index.tracks.values(), key=len), step), "Path from above")
    firings, times = st.tabs(["Firings", "Time by node"])
    with firings:
        show_firings(record, entries, at_end=failed and step == index.last_step)
    with times:
        _time_by_node(index)


def _choose_episode(run: RunFolder) -> Execution | None:
    begun = {path.name for path in (run.path / "episodes").glob("*")}
    labels = {
        episode.key: f"{episode.episode_index}  {episode.instruction[:80]}"
        for episode in run.spec.episodes
        if episode.key in begun
    }
    if not labels:
        st.info("No episode of this run has begun.")
        return None
    key = choose("Episode", "episode", list(labels), labels.__getitem__, ("step", "node"))
    return Execution(run.episode_dir(key))


def _outcome(execution: Execution) -> bool:
    """Gives whether it failed."""
    is_episode = execution.source == "eval"
    result = (
        RunFolder(execution.folder.parents[1]).result(execution.folder.name) if is_episode else None
    )
    if result is not None:
        facts = {"Instruction": result.instruction, "Truth": result.truth}
        facts |= {k: v for k, v in result.outputs.items() if isinstance(v, str) and k != "metrics"}
        if result.status == "completed":
            facts["Metrics"] = ", ".join(f"{k} {v:.3g}" for k, v in result.metrics.items())
        st.text("\n".join(f"{name}: {value}" for name, value in facts.items() if value))
        for text in result.node_errors:
            st.warning(plain(text))
    reported = read_lines(execution.folder / "errors.jsonl")
    errors = [item for item in reported if item["severity"] == "error"]
    error = result.error if result else next((item["message"] for item in errors), None)
    if not error:
        return False
    st.error(plain(error[:1500]))
    traced = [item for item in errors if item.get("details", {}).get("traceback")]
    # What a node only logged need not be the cause.
    for item in sorted(traced, key=lambda item: item["source"] == "log")[:1]:
        with st.expander(f"Traceback: {plain(item['title'])}"):
            st.code(item["details"]["traceback"], language=None)
    return True


def _choose_step(index: LogIndex, failed: bool) -> int:
    """It opens where a firing first failed; after a stall or a timeout, on the last step."""
    last, asked = index.last_step, st.query_params.get("step", "")
    usual = next((mark.step for mark in index.marks if mark.failed), last if failed else 0)
    st.session_state["step"] = min(int(asked[:12]) if asked.isdecimal() else usual, last)
    if not last:
        return 0

    def moved() -> None:
        st.query_params["step"] = st.session_state["step"]

    return st.slider("Step", 0, last, key="step", on_change=moved)


def _time_by_node(index: LogIndex) -> None:
    durations: dict[str, list[float]] = defaultdict(list)
    for mark in index.marks:
        durations[mark.node_id].append(mark.duration_ms)
    # A child of a fire list is part of its spawner's time.
    totals = {node: sum(each) for node, each in durations.items() if "::dyn" not in node}
    whole = sum(totals.values()) or 1
    rows = [
        {
            "Node": node,
            "Share": total / whole,
            "Total ms": round(total, 2),
            "Firings": len(durations[node]),
            "Slowest ms": max(durations[node]),
        }
        for node, total in sorted(totals.items(), key=lambda pair: -pair[1])
    ]
    share = st.column_config.ProgressColumn(min_value=0, max_value=1, format="percent")
    st.dataframe(rows, hide_index=True, column_config={"Share": share})
