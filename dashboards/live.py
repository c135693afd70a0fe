"""The Live page: play a graph under your own control, or follow a lane of an evaluation."""

from __future__ import annotations

import time
from pathlib import Path

import streamlit as st

from agentcanvas_flows.hosting.process import read_activity
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.live import read_live
from agentcanvas_flows.studio.protocol import PlayState

from . import client, playing
from .addresses import choose, link
from .env_panel import show_panel
from .places import outputs, workspace
from .records import address_of
from .refresh import refresh_every
from .text import plain, refusals_shown
from .views import show_views

_REFRESH_S = 0.4
_buttons = st.components.v2.component(
    "play_buttons",
    html='<div class="play-buttons"></div><div class="play-refusal" role="alert"></div>',
    css=Path(__file__).with_name("play_buttons.css").read_text("utf-8"),
    js=Path(__file__).with_name("play_buttons.js").read_text("utf-8"),
    isolate_styles=False,
)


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


@st.fragment
def _play(graph_name: str) -> None:
    refresh_every(_REFRESH_S, "play")
    with refusals_shown():
        state = playing.status()
        _controls(graph_name, state)
        if state["error"]:
            st.error(plain(state["error"]))
        if not state["execution_id"]:
            st.info("Press Play, or Step to go one iteration at a time.")
            return
        execution = Execution(outputs() / "runs" / state["execution_id"])
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(playing.described(state))
            link("Episode", "Its firings", **address_of(execution))
        if episode := state["episode"]:
            st.text(f"Episode {episode['episode_index']}: {episode['instruction']}")
        for warning in state["warnings"]:
            st.warning(plain(warning))
        show_views(read_live(execution.folder), state["metrics"])


def _controls(graph_name: str, state: PlayState) -> None:
    shown = {
        "graph": graph_name,
        "delay_ms": st.session_state.get("delay", 200),
        "run": state["execution_id"] if state["status"] in playing.UNDER_WAY else None,
        "at": time.time(),
    }
    with st.container(horizontal=True, vertical_alignment="center"):
        _buttons(key="play-buttons", data=shown, width="content")
        if state["checkpoints"] and state["status"] != "running":
            with st.popover("Checkpoints"):
                steps = state["checkpoints"][::-1]
                chosen = st.selectbox("Go back to", steps, format_func="End of step {}".format)
                st.caption("The simulator is not rewound.")
                if st.button("Restore"):
                    client.post(f"/navigate/run/restore/{chosen}")


def _choose_lane() -> tuple[RunFolder, int] | None:
    running = {folder.run_id: folder for folder in RunFolder.all_in(outputs()) if folder.is_held()}
    if not running:
        st.info("No evaluation is running.")
        return None
    folder = running[choose("Run", "follow", list(running))]
    lanes = max(len(list(folder.path.glob("processes/lane-*[0-9].activity"))), 1)
    return folder, st.selectbox("Lane", range(lanes), key="lane", bind="query-params")


@st.fragment
def _follow(folder: RunFolder, lane: int) -> None:
    refresh_every(_REFRESH_S, "follow")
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
        live = read_live(execution.folder)
        for episode in (e for e in folder.spec.episodes if e.key == activity.episode):
            instruction = episode.instruction or (live or {}).get("instruction", "")
            st.text(f"Episode {episode.episode_index}: {instruction}")
        show_views(live, None)
