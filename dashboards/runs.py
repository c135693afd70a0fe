"""The Runs page: every evaluation, and one run's metrics and episodes."""

from __future__ import annotations

import shlex

import streamlit as st

from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import RunListing, list_runs, stored_summary
from agentcanvas_flows.runs.numerals import number
from agentcanvas_flows.runs.refusals import recent_refusals
from agentcanvas_flows.runs.results import ACTIVE, EpisodeResult, MetricSummary, Summary

from . import client
from .addresses import choose, go, link
from .places import outputs
from .starting import start_form
from .text import plain

_REFRESH_S = 2.0
_MAX_CAUSES = 5
_ROWS_IN_VIEW = 5


def show() -> None:
    _refused_runs()
    listed = list_runs(outputs())
    for warning in listed.warnings:
        st.warning(plain(warning))
    with st.expander("Start an evaluation", expanded=not listed.runs):
        start_form()
    if not listed.runs:
        st.info(f"There are no runs in {plain(outputs())} yet.")
        return
    rows = [_row(run) for run in listed.runs]
    height = 38 + 35 * min(len(rows), _ROWS_IN_VIEW)
    st.dataframe(rows, hide_index=True, height=height, placeholder="")
    if len(rows) > _ROWS_IN_VIEW:
        st.caption(f"The newest {_ROWS_IN_VIEW} of {len(rows):,} runs. Scroll the table for more.")
    by_id = {run.run_id: run for run in listed.runs}
    run = by_id[choose("Run", "run", list(by_id), lambda i: f"{i}  {by_id[i].graph_name or ''}")]
    if run.status == "unreadable":
        st.error(plain(run.error))
        return
    active = run.status in ACTIVE
    st.fragment(_details, run_every=_REFRESH_S if active else None)(run.run_id, active)


def _refused_runs() -> None:
    for refusal in recent_refusals(outputs()):
        with st.container(horizontal=True):
            st.error(plain(refusal))
            if refusal.flow_run_url.startswith("http"):
                st.link_button("Flow run", refusal.flow_run_url)


def _row(run: RunListing) -> dict[str, str | None]:
    return {
        "Run": run.run_id,
        "Graph": run.graph_name,
        "Status": run.status,
        "Score": run.score,
        "Over": run.coverage,
    }


def _details(run_id: str, was_active: bool) -> None:
    summary = stored_summary(RunFolder.find(outputs(), run_id))
    if was_active and summary.status not in ACTIVE:
        st.rerun()
    _heading(summary)
    _problems(summary)
    if summary.metrics:
        rows = [_metric_row(name, metric, summary) for name, metric in summary.metrics.items()]
        st.dataframe(rows, hide_index=True, placeholder="")
    _episodes(summary)


def _heading(summary: Summary) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        colour = {"completed": "green", "running": "blue", "queued": "gray"}
        st.markdown(f":{colour.get(summary.status, 'red')}-badge[{summary.status}]")
        st.text(f"{summary.coverage}. {summary.elapsed_sec:,.0f} s.")
        action = None
        if summary.status in ACTIVE:
            link("Live", "Follow", follow=summary.run_id)
            if st.button("Cancel"):
                action = "cancel"
        elif summary.status != "completed" and st.button("Resume"):
            action = "resume"
        link("Report", "Report", run=summary.run_id)
        link("Compare", "Compare", b=summary.run_id)
        if (summary.flow_run_url or "").startswith("http"):
            st.link_button("Flow run", str(summary.flow_run_url))
    if action:
        _act(action, summary.run_id)
    if summary.status in ACTIVE:
        played = summary.total - summary.pending
        st.progress(
            played / summary.total, plain(summary.waiting or f"{played:,} of {summary.total:,}")
        )


def _act(action: str, run_id: str) -> None:
    try:
        client.post(f"/eval/v2/runs/{run_id}/{action}")
    except AgentCanvasError as error:
        st.error(plain(error))
        if "--force" in str(error):
            st.caption("To mix the results, run this in a terminal:")
            command = ["agentcanvas", "eval", "--resume", run_id, "--force", "--out"]
            st.code(shlex.join([*command, str(outputs())]), language=None)
    else:
        if action == "resume":
            st.rerun()


def _problems(summary: Summary) -> None:
    if summary.error:
        st.error(plain(summary.error))
    for way in summary.privileged:
        st.warning(plain(f"Privileged. {way}"))
    for warning in summary.warnings:
        st.warning(plain(warning))
    for first, *others in summary.failures()[:_MAX_CAUSES]:
        with st.container(border=True, gap=None):
            more = f", like {len(others):,} more" if others else ""
            label = f"Episode {first.episode_index} failed{more}"
            link("Episode", label, run=summary.run_id, episode=first.key)
            st.text(str(first.error)[:400])


def _metric_row(name: str, metric: MetricSummary, summary: Summary) -> dict[str, object]:
    row: dict[str, object] = {"Metric": name, "Mean": number(metric.mean), "n": metric.n}
    row["95% interval"] = metric.ci95 and " to ".join(map(number, metric.ci95))
    if summary.caveats:
        row["Caveats"] = summary.caveats
    if summary.shortfall:
        row["With those as 0 and as 1"] = metric.bounds and " to ".join(map(number, metric.bounds))
        row["Over the rest"] = number(metric.mean_completed)
    if summary.chance is not None:
        row["Chance"] = number(summary.chance) if name == "success" else None
    return row


def _searched(episode: EpisodeResult) -> str:
    texts = (episode.episode_id, episode.scene_id, episode.instruction, episode.error or "")
    return " ".join(texts).lower()


def _episodes(summary: Summary) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kind = st.segmented_control("Episodes", ["All", "Failed", "No success"], default="All")
        words = st.text_input("Id, scene, instruction or error").lower()
    kept = [
        episode
        for episode in summary.episodes
        if (kind != "Failed" or episode.status == "error")
        and (kind != "No success" or not episode.metrics.get("success", episode.metrics.get("sr")))
        and words in _searched(episode)
    ]
    if not kept:
        st.caption("No episode matches." if summary.episodes else "No episode has ended yet.")
        return
    columns = {
        "#": [e.episode_index for e in kept],
        "Id": [e.episode_id for e in kept],
        "Scene": [e.scene_id for e in kept],
        "Instruction": [e.instruction[:200] for e in kept],
        "Status": [e.status for e in kept],
        "Steps": [e.step_count for e in kept],
    }
    # A failed episode's numbers are not scores.
    scores = {
        name: [e.metrics.get(name) if e.status == "completed" else None for e in kept]
        for name in summary.metrics
    }
    st.caption("Select a row to open its episode.")
    table = {**columns, **scores, "Error": [e.error for e in kept]}
    event = st.dataframe(
        table, hide_index=True, on_select="rerun", selection_mode="single-row", placeholder=""
    )
    for position in event["selection"]["rows"]:
        go("Episode", run=summary.run_id, episode=kept[position].key)
