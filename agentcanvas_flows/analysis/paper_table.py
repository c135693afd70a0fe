"""Runs as a table for a paper, in Markdown or LaTeX. Seeds of one variant share a row."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from ..errors import InputError
from ..nodes.scoring import Metric
from ..runs.numerals import counted, numerals
from ..runs.statistics import can_cluster
from .seeds import SeedGroup
from .stored import StoredRun, metric_of, metrics_of_other_code, pair_episodes

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


class Cell(NamedTuple):
    text: str
    # What follows the mean, and is never bold.
    spread: str = ""
    # None if it is not over all the episodes, since it then cannot be called the best.
    mean: float | None = None
    is_best: bool = False


def as_markdown(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    groups = SeedGroup.among(runs)
    heading, *rows = _written(_cells(groups, metrics), _markdown, "**{}**")
    rule = ["---", "---", *["---:"] * len(metrics)]
    lines = [f"| {' | '.join(row)} |" for row in (heading, rule, *rows)]
    return "\n".join([*lines, "", *(f"- {_markdown(note)}" for note in _notes(groups)), ""])


def as_latex(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    groups = SeedGroup.among(runs)
    # The braces keep a row that begins with [ or * from being read as an option of the one above.
    heading, *rows = (
        "{" + "} & {".join(row) + r"} \\"
        for row in _written(_cells(groups, metrics), _latex, r"\textbf{{{}}}")
    )
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {_one_line(note)}" for note in _notes(groups)),
        rf"\begin{{tabular}}{{ll{'r' * len(metrics)}}}",
        *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])


def _written(rows: list[list[Cell]], escape: Callable[[str], str], bold: str) -> list[list[str]]:
    def written(cell: Cell) -> str:
        mean = (bold if cell.is_best else "{}").format(escape(cell.text))
        return f"{mean} {escape(cell.spread)}".strip()

    return [list(map(written, row)) for row in rows]


def _cells(groups: list[SeedGroup], metrics: Sequence[str]) -> list[list[Cell]]:
    names = [group.first.summary.name for group in groups]
    labels = [
        name if name and names.count(name) == 1 else group.label
        for name, group in zip(names, groups, strict=True)
    ]
    columns = [
        [Cell("Agent")]
        + [
            Cell(label + f", {group.first.folder.run_id}" * (labels.count(label) > 1))
            for label, group in zip(labels, groups, strict=True)
        ],
        [Cell("Over"), *(Cell(group.coverage) for group in groups)],
    ]
    rivals = _rivals(groups)
    unlike = metrics_of_other_code([run for group in groups for run in group.runs])
    columns += [_column(name, groups, [] if name in unlike else rivals) for name in metrics]
    return [list(row) for row in zip(*columns, strict=True)]


def _rivals(groups: list[SeedGroup]) -> list[SeedGroup]:
    """Return the rows of which one can be the best: fair agents, on the same episodes."""
    fair = [group for group in groups if not any(run.summary.privileged for run in group.runs)]
    try:
        shared = [len(pair_episodes(fair[0].first, group.first)) for group in fair]
    except InputError:
        return []
    sizes = {*shared, *(len(group.first.episodes) for group in fair)}
    return fair if len(fair) > 1 and len(sizes) == 1 else []


def _column(name: str, groups: list[SeedGroup], rivals: list[SeedGroup]) -> list[Cell]:
    metric = metric_of(name, [run for group in groups for run in group.runs])
    sign, cells = metric.sign, {group: _score(group, metric) for group in groups}
    contest = [cells[group] for group in rivals if sign and cells[group].mean is not None]
    if len(contest) > 1:
        best = max(contest, key=lambda cell: sign * (cell.mean or 0))
        # Rows that read the same are both the best.
        for group in (group for group in rivals if cells[group] in contest):
            cells[group] = cells[group]._replace(is_best=cells[group].text == best.text)
    heading = metric.display_name + " (%)" * metric.is_rate + ("", " ↑", " ↓")[sign]
    return [Cell(heading), *cells.values()]


def _score(group: SeedGroup, metric: Metric) -> Cell:
    def shown(*values: float) -> list[str]:
        if metric.is_rate:
            return [f"{100 * value:.1f}" for value in values]
        return [f"{v:.2f}" for v in values] if 1 <= abs(values[0]) < 1e12 else numerals(values)

    score = group.score(metric.name) if metric.name in group.metric_names else None
    if score is None or score.mean is None:
        return Cell("n/a")
    own = [run.summary.metrics.get(metric.name) for run in group.runs]
    least = min(each.n if each else 0 for each in own)
    is_partial = least < group.first.summary.total and metric.on_failure is None
    fewer, comparable = (f"n = {least:,}", None) if is_partial else ("", score.mean)
    if score.sd is not None:
        mean, sd = shown(score.mean, score.sd)
        return Cell(mean, f"± {sd}" + f" ({fewer})" * is_partial, comparable)
    mean, *ends = shown(score.mean, *(score.ci95 or ()))
    spread = "; ".join(filter(None, [", ".join(ends), fewer]))
    return Cell(mean, spread and f"({spread})", comparable)


def _notes(groups: list[SeedGroup]) -> Iterator[str]:
    if any(len(group.runs) == 1 for group in groups):
        yield "A single run has its mean and, in brackets, its 95% interval."
    if any(len(group.runs) > 1 for group in groups):
        yield "Several seeds have the mean and the standard deviation of their means."
    yield "An episode that failed or did not run counts as the worst value: 0 in a success rate."
    if _rivals(groups):
        yield "Bold is the best mean of the rows that are not privileged. It is no test."
    yield from row_warnings(groups)
    for row, group in enumerate(groups, 1):
        scenes = list(group.scenes.values())
        ids = ", ".join(run.folder.run_id for run in group.runs)
        if len(group.runs) > 1:
            basis = f"seeds {', '.join(map(str, group.seeds))}"
        elif can_cluster(scenes):
            basis = f"clustered by {counted(len(set(scenes) - {''}), 'scene')}"
        else:
            basis = "too few known scenes to cluster by"
        facts = [basis, *(f"{name}: {v}" for name, v in group.first.spec.conventions.items())]
        warnings = "".join(f" {warning}" for warning in group.notes)
        noun = "run" if len(group.runs) == 1 else "runs"
        yield f"Row {row} is {noun} {ids}; {'; '.join(facts)}.{warnings}"


def row_warnings(groups: list[SeedGroup]) -> Iterator[str]:
    if names := metrics_of_other_code([run for group in groups for run in group.runs]):
        yield f"{', '.join(names)} came from different code. Rescore all the runs with one file."
    for earlier, later in combinations(groups, 2):
        is_variant = earlier.first.label(with_seed=False) == later.first.label(with_seed=False)
        if is_variant and later.first.seed not in earlier.seeds:
            yield (
                f"Runs {earlier.first.folder.run_id} and {later.first.folder.run_id} are not taken "
                f"as seeds of one variant: {earlier.why_not(later.first)}."
            )


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _markdown(text: str) -> str:
    """Escape Markdown's markup. An underscore inside a word is none."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))
