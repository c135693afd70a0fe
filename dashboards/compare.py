"""The Compare page: whether B is better than A, each a run or its seeds, and where they part."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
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

from .addresses import choose, link
from .firings import show_values
from .places import outputs
from .records import run_label, seed_groups
from .text import plain, show_warnings

_MAX_TRIED = 30


@dataclass(frozen=True)
class _Choice:
    """A run, or the runs of several seeds."""

    runs: list[RunListing]
    label: str

    @property
    def address(self) -> str:
        return ",".join(run.run_id for run in self.runs)


def show() -> None:
    sides = _choose_sides()
    if sides is None:
        st.info("There is nothing to compare until there are two evaluations.")
        return
    choices, answer = st.container(horizontal=True), st.container()
    stored = _group(sides[0]), _group(sides[1])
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
    _flips(stored, comparison)


def _group(side: _Choice) -> SeedGroup:
    return SeedGroup.checked([StoredRun(RunFolder(Path(run.run_dir))) for run in side.runs])


def _choose_sides() -> tuple[_Choice, _Choice] | None:
    """Show the pickers. Until the address has a baseline, run B stands for all its seeds."""
    listed = {run.run_id: run for run in list_runs(outputs()).runs if run.status != "unreadable"}
    if len(listed) < 2:
        return None
    groups = seed_groups([RunFolder(Path(run.run_dir)) for run in listed.values()])
    options = [ids for group in groups for ids in (group, *([i] for i in reversed(group)))]
    # As the command does, the address may list any runs.
    options += [st.query_params.get(side, "").split(",") for side in "ab"]
    distinct = dict.fromkeys(map(tuple, options))
    known = ([listed[i] for i in ids] for ids in distinct if all(i in listed for i in ids))
    choices = {each.address: each for each in map(_choice, known)}
    groups_of = {run_id: choices[",".join(group)] for group in groups for run_id in group}

    def whole(side: _Choice) -> _Choice:
        with suppress(InputError):
            if len((group := groups_of.get(side.address, side)).runs) > len(side.runs):
                _group(group)
                return group
        return side

    asked = st.query_params.get("b") or st.session_state.get("last run") or next(iter(listed))
    usual = choices.get(asked) or choices[next(iter(listed))]
    if "a" not in st.query_params and asked in choices and len(groups) > 1:
        st.query_params["b"] = whole(usual).address
    ids, labels = list(choices), {address: each.label for address, each in choices.items()}
    (left, right), resets = st.columns(2), ("episode", "metric")
    with right:
        b = choices[choose("Run B", "b", ids, labels.__getitem__, resets, usual.address)]
    if st.session_state.get("last run") not in b.address.split(","):
        st.session_state["last run"] = b.runs[0].run_id
    default = None if "a" in st.query_params else _baseline_for(b, list(choices.values())).address
    with left:
        a = choices[choose("Run A, the baseline", "a", ids, labels.__getitem__, resets, default)]
    all_a, all_b = whole(a).address, whole(b).address
    with st.container():
        if all_a != all_b and (all_a, all_b) != (a.address, b.address):
            text = "This leaves out seeds that were played. Compare all of them"
            link("Compare", text, a=all_a, b=all_b)
    return a, b


def _choice(runs: list[RunListing]) -> _Choice:
    first = RunFolder(Path(runs[0].run_dir))
    if len(runs) == 1:
        return _Choice(runs, f"{run_label(first)}  {runs[0].score}")
    return _Choice(runs, f"{len(runs)} seeds from {run_label(first, with_seed=False)}")


def _baseline_for(b: _Choice, choices: list[_Choice]) -> _Choice:
    """Return the nearest choice that can be compared with B: earlier ones and like seeds first."""
    place, own = choices.index(b), {run.run_id for run in b.runs}
    others = [*choices[place + 1 :], *reversed(choices[:place])]
    apart = [each for each in others if own.isdisjoint(run.run_id for run in each.runs)]
    apart.sort(key=lambda each: (len(each.runs) > 1) != (len(b.runs) > 1))
    alike = [x for x in apart if x.runs[0].split == b.runs[0].split and x.runs[0].completed]
    second = StoredRun(RunFolder(Path(b.runs[0].run_dir)))
    for each in alike[:_MAX_TRIED]:
        with suppress(InputError):
            pair_episodes(_group(each).first, second)
            return each
    return (apart or others)[0]


def _refined(groups: tuple[SeedGroup, SeedGroup], usual: Comparison, headline: str) -> Comparison:
    metric = choose("Metric", "metric", list(usual.metrics), resets=("episode",), default=headline)
    gap = None
    if all(len(group.runs) == 1 for group in groups):
        gap = st.number_input(
            "Gap to detect",
            0.001,
            value=None,
            step=0.01,
            format="%g",
            key="gap",
            bind="query-params",
        )
    return usual if (metric, gap) == (headline, None) else compare_groups(*groups, metric, gap)


def _flips(groups: tuple[SeedGroup, SeedGroup], comparison: Comparison) -> None:
    st.subheader(f"Episodes that flipped: {len(comparison.flipped):,}", anchor=False)
    rows = {flip.key: wording.flip_row(flip) for flip in comparison.flipped}
    if not rows:
        return
    st.dataframe(list(rows.values()), hide_index=True, height=38 + 35 * min(len(rows), 5))
    shown = {key: "#{#} ({A} to {B})  {Instruction}".format_map(row) for key, row in rows.items()}
    key = choose("Episode", "episode", list(rows), shown.__getitem__)
    a, b = groups
    runs = a.first.folder, b.first.folder
    if len(a.runs) > 1 or len(b.runs) > 1:
        st.caption(
            "A and B above are means over the seeds. "
            f"The logs below are of seed {a.first.seed} in A, and of seed {b.first.seed} in B."
        )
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
