"""The Live page: play a graph under your own control, or follow a lane of an evaluation."""

from __future__ import annotations

from typing import Any

import streamlit as st

from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.hosting.activity import read_activity
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.live import read_live

from . import client
from .addresses import choose, link
from .env_panel import show_panel
from .places import outputs, workspace
from .records import address_of
from .text import plain, refusals_shown
from .views import show_views

_REFRESH_S = 0.4
_BUSY = ("running", "paused")


def show() -> None:
    side, main = st.columns([1, 3.4], gap="medium")
    with side:
        modes = ["Play a graph", "Follow a run"]
        default = modes["follow" in st.query_params]
        following = (
            st.segmented_control("Mode", modes, default=default, label_visibility="collapsed")
            == modes[1]
        )
        chosen = _choose_lane() if following else _choose_graph()
    with main:
        if isinstance(chosen, str):
            _play(chosen)
        elif chosen is not None:
            _follow(*chosen)


def _choose_graph() -> str:
    files = workspace().graph_files()
    st.query_params.pop("follow", None)
    name = choose("Graph", "graph", list(files))
    link("Graph", "Open the graph", graph=name)
    panel = st.session_state.get("panels", {}).get(name)
    with refusals_shown():
        panels = {each["name"]: each for each in client.get("/env-panels")}
        if panel in panels:
            show_panel(panels[panel])
        # Not unasked: it may load a model.
        elif st.button("Choose an episode"):
            with st.spinner("Loading its nodesets"):
                panel = client.post("/navigate/prepare", graph_name=name)["env"]
            st.session_state.setdefault("panels", {})[name] = panel
            if panel:
                st.rerun()
            st.caption("This graph has no env.")
    st.slider("Pause after each step (ms)", 0, 2000, 200, 50, key="delay")
    return name


@st.fragment(run_every=_REFRESH_S)
def _play(graph_name: str) -> None:
    with refusals_shown():
        state = client.get("/navigate/run/status")
        _controls(graph_name, state)
        if refusal := st.session_state.get("refusal") or state.get("error"):
            st.error(plain(refusal))
        for warning in state["warnings"]:
            st.warning(plain(warning))
        if not state.get("run_dir"):
            st.info("Press Play, or Step to go one iteration at a time.")
            return
        execution = Execution(outputs() / "runs" / state["execution_id"])
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(f"{state['graph_name']} is {state['status']} at step {state['step']}")
            link("Episode", "Its firings", **address_of(execution))
        show_views(read_live(execution.folder), state.get("metrics"))


def _controls(graph_name: str, state: dict[str, Any]) -> None:
    status = state["status"]
    start = {"graph_name": graph_name, "step_delay_ms": st.session_state.get("delay", 200)}
    play = [("run/resume", {})] if status == "paused" else [("run", start)]
    step = [*([] if status == "paused" else [("run", start | {"paused": True})]), ("run/step", {})]
    buttons: dict[str, tuple[Any, bool]] = {
        "Play": (play, status != "running"),
        "Pause": ([("run/pause", {})], status == "running"),
        "Step": (step, status != "running"),
        "Stop": ([("run/stop", {})], status in _BUSY),
        "Reset": ([("run/reset", {})], status != "idle"),
    }
    with st.container(horizontal=True, vertical_alignment="center"):
        for label, (calls, enabled) in buttons.items():
            st.button(label, key=label, disabled=not enabled, on_click=_send, args=(calls,))
        steps = (
            client.get("/navigate/run/checkpoints")["steps"]
            if status not in ("idle", "running")
            else []
        )
        if steps:
            chosen = st.selectbox(
                "Checkpoint",
                steps[::-1],
                format_func="End of step {}".format,
                width=170,
                label_visibility="collapsed",
            )
            restore: list[Any] = [(f"run/restore/{chosen}", {})]
            st.button(
                "Restore", on_click=_send, args=(restore,), help="The simulator is not rewound."
            )


def _send(calls: list[tuple[str, dict[str, Any]]]) -> None:
    """A refusal is kept, since the page is drawn again before anyone could read it."""
    st.session_state["refusal"] = None
    try:
        for route, body in calls:
            client.post(f"/navigate/{route}", **body)
    except AgentCanvasError as error:
        st.session_state["refusal"] = str(error)


def _choose_lane() -> tuple[RunFolder, int] | None:
    running = {folder.run_id: folder for folder in RunFolder.all_in(outputs()) if folder.is_held()}
    if not running:
        st.info("No evaluation is running.")
        return None
    folder = running[choose("Run", "follow", list(running))]
    lanes = max(len(list(folder.path.glob("processes/lane-*[0-9].activity"))), 1)
    return folder, st.selectbox("Lane", range(lanes))


@st.fragment(run_every=_REFRESH_S)
def _follow(folder: RunFolder, lane: int) -> None:
    activity = read_activity(folder.path / "processes" / f"lane-{lane}.activity")
    if not folder.is_held():
        link("Runs", "The run has ended: see its results", run=folder.run_id)
    elif not activity.episode:
        st.info(plain(folder.state().waiting or "This lane is not playing an episode."))
    else:
        execution = Execution(folder.episode_dir(activity.episode))
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(f"{activity.episode}, step {activity.step}, {activity.node_id}")
            link("Episode", "Its firings", **address_of(execution))
        show_views(read_live(execution.folder), None)
