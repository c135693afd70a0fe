"""The Compare page: whether run B is better than run A, and where their episodes part ways."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import streamlit as st

from agentcanvas_flows.analysis import wording
from agentcanvas_flows.analysis.comparison import Comparison, compare_groups
from agentcanvas_flows.analysis.divergence import first_divergence
from agentcanvas_flows.analysis.seeds import SeedGroup
from agentcanvas_flows.analysis.stored import StoredRun, pair_episodes
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import RunListing, list_runs
from agentcanvas_flows.runs.log import NodeLogEntry

from .addresses import choose, choose_run, link
from .firings import show_values
from .places import outputs
from .records import run_label
from .text import plain, show_warnings

_MAX_TRIED = 30


def show() -> None:
    runs = _choose_runs()
    if runs is None:
        st.info("There is nothing to compare until there are two evaluations.")
        return
    choices, answer = st.container(horizontal=True), st.container()
    stored = SeedGroup([StoredRun(runs[0])]), SeedGroup([StoredRun(runs[1])])
    comparison = compare_groups(*stored)
    if comparison.headline is not None:
        with choices:
            comparison = _refined(stored, comparison, comparison.headline)
    with answer:
        verdict, *grounds = wording.conclusions(comparison)
        st.subheader(plain(verdict), anchor=False)
        st.text("\n".join(grounds))
        show_warnings(comparison.warnings)
    st.dataframe(wording.metric_rows(comparison), hide_index=True)
    if comparison.changes:
        st.dataframe(wording.change_rows(comparison), hide_index=True)
    else:
        st.caption("Their graphs, settings, sources and models are the same.")
    _flips(runs, comparison)


def _choose_runs() -> tuple[RunFolder, RunFolder] | None:
    listed = [run for run in list_runs(outputs()).runs if run.status != "unreadable"]
    if len(listed) < 2:
        return None
    labels = {
        run.run_id: f"{run_label(RunFolder(Path(run.run_dir)))}  {run.score}" for run in listed
    }
    ids, (left, right), resets = list(labels), st.columns(2), ("episode", "metric")
    with right:
        b = choose_run("Run B", "b", labels, resets)
    default = None if "a" in st.query_params else _baseline_for(b, listed)
    with left:
        a = choose("Run A, the baseline", "a", ids, labels.__getitem__, resets, default)
    return RunFolder.find(outputs(), a), RunFolder.find(outputs(), b)


def _baseline_for(b: str, listed: list[RunListing]) -> str:
    """The nearest run that can be compared with B, earlier ones first."""
    place = [run.run_id for run in listed].index(b)
    others = [*listed[place + 1 :], *reversed(listed[:place])]
    alike = [run for run in others if run.split == listed[place].split and run.completed]
    second = StoredRun(RunFolder.find(outputs(), b))
    for run in alike[:_MAX_TRIED]:
        with suppress(InputError):
            pair_episodes(StoredRun(RunFolder.find(outputs(), run.run_id)), second)
            return run.run_id
    return others[0].run_id


def _refined(runs: tuple[SeedGroup, SeedGroup], usual: Comparison, headline: str) -> Comparison:
    metric = choose("Metric", "metric", list(usual.metrics), resets=("episode",), default=headline)
    gap = st.number_input(
        "Gap to detect", 0.001, value=None, step=0.01, format="%g", key="gap", bind="query-params"
    )
    return usual if (metric, gap) == (headline, None) else compare_groups(*runs, metric, gap)


def _flips(runs: tuple[RunFolder, RunFolder], comparison: Comparison) -> None:
    st.subheader(f"Episodes that flipped: {len(comparison.flipped):,}", anchor=False)
    rows = {flip.key: wording.flip_row(flip) for flip in comparison.flipped}
    if not rows:
        return
    st.dataframe(list(rows.values()), hide_index=True, height=38 + 35 * min(len(rows), 5))
    shown = {key: "#{#} ({A} to {B})  {Instruction}".format_map(row) for key, row in rows.items()}
    key = choose("Episode", "episode", list(rows), shown.__getitem__)
    divergence = first_divergence(*runs, key)
    st.text(divergence.description)
    sides = zip(st.columns(2, border=True), "AB", runs, (divergence.a, divergence.b), strict=True)
    for column, name, run, firing in sides:
        with column:
            _firing(name, run, key, firing, divergence.ports)


def _firing(
    name: str, run: RunFolder, key: str, firing: NodeLogEntry | None, differing: list[str]
) -> None:
    place = {"step": firing.step, "node": firing.node_id} if firing else {}
    link("Episode", f"Open it in {name}", run=run.run_id, episode=key, **place)
    if firing is None:
        return
    if firing.error:
        st.error(plain(firing.error))
    execution, values = Execution(run.episode_dir(key)), wording.port_values(firing)
    show_values(execution, {p: v for p, v in values.items() if p in differing or not differing})
    if differing:
        with st.expander("Ports that agree"):
            show_values(execution, {p: v for p, v in values.items() if p not in differing})
