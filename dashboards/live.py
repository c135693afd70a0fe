"""The Live page: following a lane of an evaluation."""

from __future__ import annotations

import html
import re
from urllib.parse import urlencode

import streamlit as st

from agentcanvas_flows.hosting.process import Activity, read_activity
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.live import read_live

from .addresses import link
from .places import outputs
from .records import address_of
from .refresh import refresh_every
from .text import plain, refusals_shown
from .views import show_views

_REFRESH_S = 0.4


def show() -> None:
    refresh_every(_REFRESH_S, "follow")
    side, main = st.columns([1, 3.4], gap="medium")
    with refusals_shown():
        with side:
            run = _choose_run()
            activity = _choose_lane(run) if run else Activity()
        with main:
            if run is None:
                st.info("No evaluation is running. The next one to start will be shown here.")
                link("Graph", "Play a graph on the canvas", graph=st.query_params.get("graph"))
            elif activity.episode:
                _show_episode(run, activity)
            else:
                st.info(plain(run.state().waiting or "This lane is not playing an episode."))


def _choose_run() -> RunFolder | None:
    """Return the run that the address names, or once that has ended, the newest that plays."""
    runs, asked = RunFolder.all_in(outputs()), st.query_params.get("follow")
    named = next((run for run in runs if run.run_id == asked), None)
    going = {run.run_id: run for run in runs if run.is_held() or (run is named and run.is_queued())}
    if named is not None and asked not in going:
        st.session_state["ended run"] = asked
    if (ended := st.session_state.get("ended run")) and ended not in going:
        link("Runs", f"Run {plain(ended)} has ended: see its results", run=ended)
    if not going:
        return None
    if asked not in going:
        asked = st.query_params["follow"] = min(going, key=lambda name: going[name].is_queued())
        st.query_params.pop("lane", None)
    labels = {name: f"{name}  {run.spec.graph_name}" for name, run in going.items()}
    _offer("Run", {label: {"follow": name} for name, label in labels.items()}, labels[asked])
    return going[asked]


def _choose_lane(run: RunFolder) -> Activity:
    """Return what the lane in the address is doing, or else the first lane that plays."""
    lanes = {
        int(found[1]): read_activity(file)
        for file in run.path.glob("processes/lane-*.activity")
        if (found := re.fullmatch(r"lane-(\d+)", file.stem))
    }
    if not lanes:
        return Activity()
    asked = [lane for lane in lanes if str(lane) == st.query_params.get("lane")]
    chosen = min(asked or lanes, key=lambda lane: (not lanes[lane].episode, lane))
    if lanes[chosen].episode and "lane" not in st.query_params:
        st.query_params["lane"] = str(chosen)
    choices = {f"Lane {lane}": {"follow": run.run_id, "lane": str(lane)} for lane in sorted(lanes)}
    _offer("Lane", choices, f"Lane {chosen}")
    return lanes[chosen]


def _offer(title: str, choices: dict[str, dict[str, str]], chosen: str) -> None:
    """Show choices as plain links. A widget's click can be lost while the page refreshes."""
    rows = (
        f'<b aria-current="true">{html.escape(label)}</b>'
        if label == chosen
        else f'<a href="live?{html.escape(urlencode(query))}">{html.escape(label)}</a>'
        for label, query in choices.items()
    )
    st.html(f'<nav aria-label="{title}"><small>{title}</small><br>{"<br>".join(rows)}</nav>')


def _show_episode(run: RunFolder, activity: Activity) -> None:
    execution = Execution(run.episode_dir(activity.episode))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text(f"{activity.episode}, step {activity.step}, {activity.node_id}")
        link("Episode", "Its firings", **address_of(execution))
    live = read_live(execution.folder)
    for episode in (e for e in run.spec.episodes if e.key == activity.episode):
        instruction = episode.instruction or (live or {}).get("instruction", "")
        st.text(f"Episode {episode.episode_index}: {instruction}")
    show_views(live)
