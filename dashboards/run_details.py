"""One run on the Runs page: its score and failures, what can be done to it, and its episodes."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import streamlit as st

from agentcanvas_flows.analysis import wording
from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.numerals import counted, number
from agentcanvas_flows.runs.results import ACTIVE, EpisodeResult, MetricSummary, Summary
from agentcanvas_flows.runs.statistics import headline_of_run, metric_named

from . import client
from .addresses import link, search
from .places import outputs
from .records import experiment_of
from .tables import address_on, table_of_links
from .text import plain, show_warnings

_MAX_CAUSES, _MAX_FIGURES = 3, 5


def show_actions(folder: RunFolder, summary: Summary) -> None:
    active = summary.status in ACTIVE
    status = "cancelling" if active and folder.cancel_request.exists() else summary.status
    colours = {"completed": "green", "running": "blue", "queued": "gray", "cancelling": "orange"}
    st.markdown(f":{colours.get(status, 'red')}-badge[{status}]", width="content")
    if active:
        link("Live", "Follow", follow=summary.run_id)
        # Keyed by the run, so that a click cannot reach another that is chosen meanwhile.
        st.button(
            "Cancel",
            f"cancel {summary.run_id}",
            on_click=_cancel,
            args=(folder,),
            disabled=status == "cancelling",
        )
    elif status != "completed":
        st.button("Resume", f"resume {summary.run_id}", on_click=_resume, args=(summary.run_id,))
    link("Report", "Report", run=summary.run_id)
    link("Compare", "Compare", b=summary.run_id)
    if experiment_id := experiment_of(summary.run_id):
        link("Experiments", "Experiment", experiment=experiment_id)
    if (summary.flow_run_url or "").startswith("http"):
        st.link_button("Flow run", str(summary.flow_run_url), type="tertiary")


def _cancel(folder: RunFolder) -> None:
    folder.cancel()


def _resume(run_id: str) -> None:
    try:
        client.post(f"/eval/v2/runs/{run_id}/resume")
    except AgentCanvasError as error:
        st.session_state[f"not resumed {run_id}"] = str(error)
    else:
        st.session_state.pop(f"not resumed {run_id}", None)


def show_result(summary: Summary) -> None:
    if summary.status in ACTIVE:
        played = summary.total - summary.pending
        st.progress(
            played / summary.total, plain(summary.waiting or f"{played:,} of {summary.total:,}")
        )
    elif refusal := st.session_state.get(f"not resumed {summary.run_id}"):
        st.error(plain(refusal))
        if "--force" in refusal:
            st.caption("To mix the results, run this in a terminal:")
            command = ["agentcanvas", "eval", "--resume", summary.run_id, "--force", "--out"]
            st.code(shlex.join([*command, str(outputs())]), language=None)
    _figures(summary)
    if summary.error:
        st.error(plain(summary.error))
    _failures(summary)
    if ways := summary.privileged:
        more = f" There are {len(ways) - 1} more ways, among the warnings." * (len(ways) > 1)
        st.warning(plain(f"Privileged. {ways[0]}{more}"))
    show_warnings([*map(str, summary.privileged[1:]), *summary.warnings])


def _figures(summary: Summary) -> None:
    headline = headline_of_run(summary.metrics, summary.declared)
    shown = (name for name, m in summary.metrics.items() if m.mean is not None or name == headline)
    names = sorted(shown, key=lambda name: name != headline)[:_MAX_FIGURES]
    with st.container(gap=None):
        with st.container(horizontal=True, gap="medium"):
            for name in names:
                metric = summary.metrics[name]
                interval = metric.ci95 and f"95%: {' to '.join(map(number, metric.ci95))}"
                mean = "unscored" if metric.mean is None else number(metric.mean)
                st.metric(
                    plain(_heading(summary, name) + " so far" * summary.so_far),
                    mean,
                    delta_description=interval,
                    width="content",
                )
            if summary.errors:
                st.metric(":red[Failed episodes]", f"{summary.errors:,}", width="content")
        st.text(f"{summary.coverage}. {summary.elapsed_sec:,.0f} s.")


def _heading(summary: Summary, name: str) -> str:
    metric = metric_named(name, summary.declared)
    shown = next((each.display_name for each in summary.declared if each.name == name), "")
    return (shown or name) + " ↓" * (metric.better == "lower")


def _failures(summary: Summary) -> None:
    causes = summary.failures()
    for first, *others in causes[:_MAX_CAUSES]:
        with st.container(horizontal=True, vertical_alignment="center"):
            more = f", like {len(others):,} more" if others else ""
            label = f"Episode {first.episode_index} failed{more}"
            link("Episode", label, run=summary.run_id, episode=first.key)
            st.text(str(first.error).partition("\n")[0][:250], width="stretch")
    if len(causes) > _MAX_CAUSES:
        st.caption(f"Other causes: {len(causes) - _MAX_CAUSES:,}. See the failed episodes below.")


def show_metrics(summary: Summary) -> None:
    rows = [_metric_row(name, metric, summary) for name, metric in summary.metrics.items()]
    if rows:
        st.dataframe(rows, hide_index=True, placeholder="")
    for judge in summary.judges[:1]:
        st.text(wording.whose_marks(judge))
    if len(summary.judges) > 1:
        st.dataframe(wording.judge_rows(summary.judges), hide_index=True)


def _metric_row(name: str, metric: MetricSummary, summary: Summary) -> dict[str, object]:
    row: dict[str, object] = {"Metric": _heading(summary, name), "Mean": number(metric.mean)}
    row["n"] = metric.n
    row["95% interval"] = metric.ci95 and " to ".join(map(number, metric.ci95))
    if summary.caveats:
        row["Caveats"] = summary.caveats
    if summary.shortfall:
        row["With those at either bound"] = metric.bounds and " to ".join(
            map(number, metric.bounds)
        )
        row["Over the rest"] = number(metric.mean_completed)
    if summary.chance is not None:
        row["Chance"] = number(summary.chance) if name == "success" else None
    return row


def _searched(episode: EpisodeResult) -> str:
    texts = (episode.episode_id, episode.scene_id, episode.instruction, episode.error or "")
    return " ".join(texts).lower()


def show_episodes(summary: Summary) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kind = st.segmented_control(
            "Episodes",
            ["All", "Failed", "No success"],
            default="All",
            key="show",
            bind="query-params",
        )
        words = search("Id, scene, instruction or error")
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
    columns: dict[str, Sequence[str | float | None]] = {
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
    st.caption(f"{counted(len(kept), 'episode')}. Click a row to open it, or a heading to sort.")
    labels = {f"Label: {name}": [e.labels.get(name) for e in kept] for name in summary.by_label}
    table = {**columns, **scores, **labels, "Error": [(e.error or "")[:300] for e in kept]}
    links = [address_on("Episode", run=summary.run_id, episode=episode.key) for episode in kept]
    table_of_links("episodes", table, links)
