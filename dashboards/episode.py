"""The Episode page: what the agent saw and did at each step, and where the time went."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime

import streamlit as st

from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import stored_summary
from agentcanvas_flows.runs.live import read_restores
from agentcanvas_flows.runs.log import read_lines
from agentcanvas_flows.runs.log_index import LogIndex, Restore
from agentcanvas_flows.runs.marks import JUDGE
from agentcanvas_flows.runs.results import EpisodeResult

from .addresses import choose, link
from .conversation import show_conversation
from .firings import PANEL_HEIGHT, show_firings, show_frames, show_logged
from .pictures import draw_path
from .records import choose_record
from .refresh import refresh_every
from .text import plain, refusals_shown, show_warnings
from .unfinished import unfinished_firings

_AUTOPLAY_S = 0.6
_MAX_FIRINGS_A_STEP = 500


def show() -> None:
    left, right = st.columns(2)
    with left:
        record = choose_record()
    result = None
    if isinstance(record, RunFolder):
        # From the Summary, since an episode's own file lacks what `rescore` added.
        results = {each.key: each for each in stored_summary(record).episodes}
        with right:
            record = _choose_episode(record, results)
        result = results.get(record.folder.name) if record else None
    if record is None:
        return
    restores = read_restores(record.folder)
    with st.container():
        failed = _outcome(record, result, restores)
        if restores:
            st.caption("A checkpoint was restored. What that undid is left out.")
    if (index := LogIndex.of(record.log).after(restores)).marks:
        _steps(record, index, failed)
    else:
        st.info("No firing was logged: the log was off, or nothing has fired.")
        show_conversation(record, 0)


def _steps(execution: Execution, index: LogIndex, failed: bool) -> None:
    step = _choose_step(execution, index, failed)
    marks = index.select(step=step)
    with st.container():
        if len(marks) > _MAX_FIRINGS_A_STEP:
            st.caption(
                f"Of this step's {len(marks):,} firings, the first and the failed are shown."
            )
            marks = [m for n, m in enumerate(marks) if n < _MAX_FIRINGS_A_STEP or m.failed]
    entries = index.read(marks[: 2 * _MAX_FIRINGS_A_STEP])
    if failed and step == index.last_step:
        entries += unfinished_firings(execution, index)
    pictures, firings = st.columns([1.6, 3])
    with pictures, st.container(height=PANEL_HEIGHT, border=False, horizontal=True):
        show_frames(execution, entries)
        if index.tracks:
            st.image(draw_path(max(index.tracks.values(), key=len), step), "Path from above", 160)
    with firings:
        show_firings(execution, entries, at_end=failed and step == index.last_step)
    with st.container():
        show_logged(execution, entries)
    with st.expander("Time by node"):
        _time_by_node(index)
    with st.container(), refusals_shown():
        show_conversation(execution, step)


def _choose_episode(run: RunFolder, results: dict[str, EpisodeResult]) -> Execution | None:
    begun = {path.name for path in (run.path / "episodes").glob("*")}
    failed = {key: "  FAILED" for key, result in results.items() if result.status == "error"}
    labels = {
        e.key: f"{e.episode_index}{failed.get(e.key, '')}  {e.instruction[:80]}"
        for e in (results.get(episode.key, episode) for episode in run.spec.episodes)
        if e.key in begun
    }
    if not labels:
        st.info("No episode of this run has begun.")
        return None
    key = choose("Episode", "episode", list(labels), labels.__getitem__, ("step", "node"))
    return Execution(run.episode_dir(key))


def _outcome(execution: Execution, result: EpisodeResult | None, restores: list[Restore]) -> bool:
    """Show how the episode ended, and return whether it failed."""
    if result is not None:
        facts = {"Instruction": result.instruction, "Truth": result.truth}
        facts |= {k: v for k, v in result.outputs.items() if isinstance(v, str) and k != "metrics"}
        if result.answer is not None:
            facts = {k: v for k, v in facts.items() if v != result.answer or k == "Truth"}
            facts["Answer"] = result.answer[:2000] or "(empty)"
        facts["Judge's reply"] = result.explanations.get(JUDGE, "")[:2000]
        if result.status == "completed":
            facts["Metrics"] = ", ".join(f"{k} {v:.3g}" for k, v in result.metrics.items())
        st.text("  ·  ".join(f"{name}: {value}" for name, value in facts.items() if value))
        if result.labels:
            labels = (f"{name}: {text}" for name, text in result.labels.items())
            st.text("Labels: " + "  ·  ".join(labels))
        for scorer, explanation in result.explanations.items():
            if scorer != JUDGE:
                st.text(f"{scorer} explains: {explanation}")
        show_warnings(result.node_errors)
    reported = read_lines(execution.folder / "errors.jsonl")
    errors = [item for item in reported if item["severity"] == "error"]
    for restore in restores:
        errors = [
            item
            for item in errors
            if datetime.fromisoformat(item["ts"]).timestamp() > restore.at
            or item["scope"].get("step") in range(restore.step)
        ]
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


def _choose_step(execution: Execution, index: LogIndex, failed: bool) -> int:
    """It opens where a firing first failed; after a stall or a timeout, on the last step."""
    last, asked = index.last_step, st.query_params.get("step", "")
    usual = next((mark.step for mark in index.marks if mark.failed), last if failed else 0)
    step = min(int(asked[:12]) if asked.isdecimal() else usual, last)

    def go_to(wanted: int) -> None:
        st.query_params["step"] = str(wanted)

    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        playing = last > 0 and st.toggle("Autoplay", key="autoplay")
        slider = st.container(gap=None)
        with st.container(width="content"):
            if playing and refresh_every(_AUTOPLAY_S, "autoplay"):
                step = (step + 1) % (last + 1)
                go_to(step)
        with slider:
            if last:
                st.session_state["step"] = step
                st.slider(
                    "Step",
                    0,
                    last,
                    key="step",
                    on_change=lambda: go_to(st.session_state["step"]),
                    label_visibility="collapsed",
                    format="step %d",
                )
        if (decided := _deciding_step(index)) is not None:
            st.button(f"Step {decided} won the vote", on_click=go_to, args=(decided,))
        link("Graph", "On the canvas", execution=execution.id, step=step)
    return step


def _deciding_step(index: LogIndex) -> int | None:
    """What one of the last firings logged as `deciding_step`."""
    logged = (item for entry in index.read(index.marks[-20:]) for item in entry.inner_log)
    steps = [item["value"] for item in logged if item["key"] == "deciding_step"]
    return steps[-1] if steps and isinstance(steps[-1], int) else None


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
