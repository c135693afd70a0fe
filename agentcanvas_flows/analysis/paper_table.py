"""Runs as a table for a paper, in Markdown or LaTeX. Seeds of one variant share a row.

A suite has a column for each task instead of each metric, and one for the mean of the tasks.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from ..errors import InputError
from ..nodes.scoring import Metric
from ..runs.inputs import some
from ..runs.numerals import counted, numerals
from ..runs.statistics import can_cluster
from .seeds import (
    SeedGroup,
    SeedScore,
    Suite,
    caveats_of,
    coverage_of_tasks,
    mean_of_tasks,
    scores_in_suite,
)
from .stored import StoredRun, changed_between, metric_of, metrics_of_other_code, pair_episodes
from .wording import convention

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


class PaperTable(NamedTuple):
    # Each block begins with its heading. The first two columns are text.
    blocks: list[list[list[Cell]]]
    notes: list[str]

    @classmethod
    def of_runs(
        cls,
        runs: Sequence[StoredRun],
        metrics: Sequence[str],
        given: Mapping[str, str] | None = None,
    ) -> PaperTable:
        """Return a row for each group of seeds. `given` has labels for them, by their runs' ids."""
        groups = SeedGroup.among(runs)
        notes = [*_general_notes(groups, bool(_rivals(groups))), *row_warnings(groups)]
        notes += [f"Row {row} is {_origin(group)}" for row, group in enumerate(groups, 1)]
        return cls([_cells(groups, metrics, given or {})], notes)

    @classmethod
    def of_suite(cls, suite: Suite, metrics: Sequence[str]) -> PaperTable:
        groups = [group for row in suite.groups for group in row]
        has_rivals = any(_rivals(list(column)) for column in zip(*suite.groups, strict=True))
        notes = ["The mean weights the tasks equally, and has its 95% interval in brackets."]
        notes += _general_notes(groups, has_rivals)
        notes += [
            f"Row {number} on {task} is over {group.coverage}; {_origin(group)}"
            for number, row in enumerate(suite.groups, 1)
            for task, group in zip(suite.tasks, row, strict=True)
        ]
        notes += [
            f"Row {number} has no mean, because this changed between its runs: {some(changed)}."
            for number, row in enumerate(suite.groups, 1)
            if (changed := changed_between([run for group in row for run in group.runs]))
        ]
        return cls([_suite_block(suite, name) for name in metrics], notes)

    def as_markdown(self) -> str:
        lines = []
        for block in self.blocks:
            heading, *rows = _written(block, _markdown, "**{}**")
            rule = ["---", "---", *["---:"] * (len(heading) - 2)]
            lines += [*(f"| {' | '.join(row)} |" for row in (heading, rule, *rows)), ""]
        return "\n".join([*lines, *(f"- {_markdown(note)}" for note in self.notes), ""])

    def as_latex(self) -> str:
        lines = [r"% Needs \usepackage{booktabs}.", *(f"% {_one_line(n)}" for n in self.notes)]
        lines.append(rf"\begin{{tabular}}{{ll{'r' * (len(self.blocks[0][0]) - 2)}}}")
        for number, block in enumerate(self.blocks):
            # The braces keep a [ or * from being read as an option of the row above.
            heading, *rows = (
                "{" + "} & {".join(row) + r"} \\"
                for row in _written(block, _latex, r"\textbf{{{}}}")
            )
            lines += [r"\midrule" if number else r"\toprule", heading, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _suite_block(suite: Suite, name: str) -> list[list[Cell]]:
    runs = [run for row in suite.groups for group in row for run in group.runs]
    metric, is_alike = metric_of(name, runs), name not in metrics_of_other_code(runs)
    columns = [
        [Cell(_heading(metric)), *map(Cell, suite.variants)],
        [Cell("Over"), *(Cell(coverage_of_tasks(row)) for row in suite.groups)],
    ]
    scores, rivals = [], []
    for task, groups in zip(suite.tasks, map(list, zip(*suite.groups, strict=True)), strict=True):
        on_task = [run for group in groups for run in group.runs]
        scores.append([scores_in_suite(group, on_task, [name]).get(name) for group in groups])
        fair = _rivals(groups) if is_alike else []
        rivals.append([group in fair for group in groups])
        cells = [_score(g, metric, score) for g, score in zip(groups, scores[-1], strict=True)]
        cells = [_with_caveats(cell, group) for cell, group in zip(cells, groups, strict=True)]
        columns.append([Cell(task), *_with_best(cells, rivals[-1], metric.sign)])
    means = []
    for number, row in enumerate(suite.groups):
        own = [score for of_task in scores if (score := of_task[number])]
        is_one_agent = not changed_between([run for group in row for run in group.runs])
        has_mean = is_alike and is_one_agent and len(own) == len(row)
        score = mean_of_tasks(name, row, own) if has_mean else None
        if score is None or score.mean is None:
            means.append(Cell("n/a"))
            continue
        text, *ends = _shown(metric, score.mean, *(score.ci95 or ()))
        is_whole = all(column[number + 1].mean is not None for column in columns[2:])
        spread = "; ".join(filter(None, [", ".join(ends), "" if is_whole else "not all episodes"]))
        means.append(Cell(text, spread and f"({spread})", score.mean if is_whole else None))
    everywhere = [all(each) for each in zip(*rivals, strict=True)]
    columns.append([Cell("Mean"), *_with_best(means, everywhere, metric.sign)])
    return [list(row) for row in zip(*columns, strict=True)]


def _with_caveats(cell: Cell, group: SeedGroup) -> Cell:
    caveats = caveats_of(group.runs)
    return cell._replace(spread=f"{cell.spread} [{caveats}]".strip()) if caveats else cell


def _written(rows: list[list[Cell]], escape: Callable[[str], str], bold: str) -> list[list[str]]:
    def written(cell: Cell) -> str:
        mean = (bold if cell.is_best else "{}").format(escape(cell.text))
        return f"{mean} {escape(cell.spread)}".strip()

    return [list(map(written, row)) for row in rows]


def _cells(
    groups: list[SeedGroup], metrics: Sequence[str], given: Mapping[str, str]
) -> list[list[Cell]]:
    names = [given.get(group.first.folder.run_id) or group.first.summary.name for group in groups]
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
    cells = [_score(g, metric, g.score(name) if name in g.metric_names else None) for g in groups]
    return [Cell(_heading(metric)), *_with_best(cells, [g in rivals for g in groups], metric.sign)]


def _heading(metric: Metric) -> str:
    return metric.display_name + " (%)" * metric.is_rate + ("", " ↑", " ↓")[metric.sign]


def _with_best(cells: list[Cell], rivals: list[bool], sign: int) -> list[Cell]:
    """Return a column with the best of the rivals marked. Rows that read the same are both best."""
    contest = [n for n, cell in enumerate(cells) if sign and rivals[n] and cell.mean is not None]
    if len(contest) < 2:
        return cells
    best = cells[max(contest, key=lambda n: sign * (cells[n].mean or 0))].text
    return [c._replace(is_best=n in contest and c.text == best) for n, c in enumerate(cells)]


def _shown(metric: Metric, *values: float) -> list[str]:
    if metric.is_rate:
        return [f"{100 * value:.1f}" for value in values]
    return [f"{v:.2f}" for v in values] if 1 <= abs(values[0]) < 1e12 else numerals(values)


def _score(group: SeedGroup, metric: Metric, score: SeedScore | None) -> Cell:
    if score is None or score.mean is None:
        return Cell("n/a")
    own = [run.summary.metrics.get(metric.name) for run in group.runs]
    least = min(each.n if each else 0 for each in own)
    is_partial = least < group.first.summary.total and metric.on_failure is None
    fewer, comparable = (f"n = {least:,}", None) if is_partial else ("", score.mean)
    if score.sd is not None:
        mean, sd = _shown(metric, score.mean, score.sd)
        return Cell(mean, f"± {sd}" + f" ({fewer})" * is_partial, comparable)
    mean, *ends = _shown(metric, score.mean, *(score.ci95 or ()))
    spread = "; ".join(filter(None, [", ".join(ends), fewer]))
    return Cell(mean, spread and f"({spread})", comparable)


def _general_notes(groups: list[SeedGroup], has_rivals: bool) -> Iterator[str]:
    if any(len(group.runs) == 1 for group in groups):
        yield "A single run has its mean and, in brackets, its 95% interval."
    if any(len(group.runs) > 1 for group in groups):
        yield "Several seeds have the mean and the standard deviation of their means."
    yield "An episode that failed or did not run counts as the worst value: 0 in a success rate."
    if has_rivals:
        yield "Bold is the best mean of the rows that are not privileged. It is no test."


def _origin(group: SeedGroup) -> str:
    """Return a group's runs, what its spread is over, its conventions and its warnings."""
    scenes = list(group.scenes.values())
    ids = ", ".join(run.folder.run_id for run in group.runs)
    if len(group.runs) > 1:
        basis = f"seeds {', '.join(map(str, group.seeds))}"
    elif can_cluster(scenes):
        basis = f"clustered by {counted(len(set(scenes) - {''}), 'scene')}"
    else:
        basis = "too few known scenes to cluster by"
    conventions = group.first.summary.conventions.items()
    facts = [basis, *(f"{name}: {convention(value)}" for name, value in conventions)]
    warnings = "".join(f" {warning}" for warning in group.notes)
    return f"{'run' if len(group.runs) == 1 else 'runs'} {ids}; {'; '.join(facts)}.{warnings}"


def row_warnings(groups: list[SeedGroup]) -> Iterator[str]:
    if names := metrics_of_other_code([run for group in groups for run in group.runs]):
        yield f"{', '.join(names)} came from different code or judges. Rescore all the runs alike."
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
