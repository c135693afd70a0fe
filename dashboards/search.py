"""A search on the Experiments page: its held-out result first, and then how it chose."""

from __future__ import annotations

import streamlit as st

from agentcanvas_flows.analysis.search_result import (
    Search,
    closing_lines,
    conclude_search,
    holdout_rows,
    variant_rows,
)
from agentcanvas_flows.runs.experiments import ExperimentFolder
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index.listing import stored_outline

from .addresses import link
from .charts import Scored, show_charts
from .tables import address_on, table_of_rows
from .text import plain, show_warnings


def show_search(folder: ExperimentFolder) -> None:
    search, is_running = conclude_search(folder), folder.is_held()
    with st.container():
        if is_running:
            st.info(f"It is running: {search.episodes_played:,} of {search.budget:,} episodes.")
        elif search.status != "completed":
            st.warning(plain(f"It is incomplete. {search.error or ''} This goes on with it:"))
            st.code(folder.resume_command, language=None)
        show_warnings(search.warnings)
    with st.container():
        _result(search, is_running)
    st.subheader("Selection", anchor=False)
    st.caption(
        "Selection scores are what the variants were chosen or dropped by, on samples of "
        "different sizes. The best of many looks better than it is, so do not report them."
    )
    rows = variant_rows(search)
    links = [address_on("Runs", run=row["Run"]) if row["Run"] else None for row in rows]
    table_of_rows("selection", rows, links)
    metric = f"selection score: {search.metric}" + " ↓" * (search.better == "lower")
    show_charts(_selection_scores(folder, search, [int(row["#"]) for row in rows]), metric)


def _result(search: Search, is_running: bool) -> None:
    st.subheader("Result, on the held-out episodes", anchor=False)
    rows = holdout_rows(search)
    table_of_rows("holdout", rows, [address_on("Runs", run=row["Run"]) for row in rows])
    # The last line would call a running search incomplete.
    lines = closing_lines(search)[: -1 if is_running else None]
    st.text("\n".join(lines if rows else ["There is no result yet.", *lines]))
    if comparison := search.comparison:
        sides = {"a": comparison.a.run_ids[0], "b": comparison.b.run_ids[0]}
        link("Compare", "Compare the winner with the baseline", **sides, metric=comparison.headline)


def _selection_scores(folder: ExperimentFolder, search: Search, order: list[int]) -> list[Scored]:
    scored = []
    for variant in (search.variants[number] for number in order):
        if variant.selection_run and variant.selection_score is not None:
            run = stored_outline(RunFolder.find(folder.out, variant.selection_run)).header
            score = run.metrics.get(search.metric or "")
            if score and not run.privileged:
                mean = variant.selection_score
                scored.append(Scored(variant.label, mean, score.ci95, run.coverage, [run]))
    return scored
