"""Judging the answers of stored runs, without playing them again."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ..episodes.envs import FoundEnv
from ..errors import InputError
from ..evaluation.judging import NO_JUDGE, JudgeChoice, ModelJudge, settled_summary
from ..graph.storage import read_graph
from ..llm.profiles import ProfileStore
from ..nodes.env import EnvDescription
from ..paths import BUNDLED, using_data
from ..runs.folder import RunFolder
from ..runs.index import record_run
from ..runs.marks import MarkBook, stamp_of
from ..runs.results import Summary
from ..workspace import Workspace, open_workspace


def judge_runs(
    folders: Sequence[RunFolder],
    choice: JudgeChoice,
    workspace: str | Path | None = None,
    data: str | Path | None = None,
) -> list[Summary]:
    """Have this judge mark what it has not marked yet, and make its marks the runs' metrics."""
    if choice.profile == NO_JUDGE:
        raise InputError(f"--judge {NO_JUDGE} would mark nothing. Name an LLM profile.")
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    with ExitStack() as held:
        for folder in folders:
            if folder.is_held() or folder.is_queued():
                raise InputError(f"Run {folder.run_id} has not ended. Judge it when it has.")
        # Every run is checked before any call is paid for.
        judges = [asyncio.run(_judge_of(folder, choice, workspace, data)) for folder in folders]
        for folder in folders:
            held.enter_context(folder.held())
        return list(map(_judged, folders, judges))


def _workspace_of(folder: RunFolder, given: str | Path | None) -> Workspace:
    """Return the workspace that was named, else the run's own, else the usual one."""
    request = folder.spec.request
    if given is None and request.workspace and Path(request.workspace).is_dir():
        return open_workspace(request.workspace, request.active_workspace_dir)
    return open_workspace(given)


async def _judge_of(
    folder: RunFolder, choice: JudgeChoice, given: str | Path | None, data: str | Path | None
) -> ModelJudge:
    spec, workspace = folder.spec, _workspace_of(folder, given)
    if not any(result.status == "completed" for result in folder.results()):
        raise InputError(f"Run {folder.run_id} completed no episode, so there is none to judge.")
    catalog = workspace.catalog
    if Path(spec.graph_path or "").is_relative_to(BUNDLED / "graphs"):
        catalog = catalog.for_bundled_graph()
    entry, nodes = (
        catalog.nodeset_named(spec.env_nodeset),
        read_graph(folder.path / "graph.json").nodes,
    )
    env = FoundEnv(entry, EnvDescription(), {"revision": spec.env_revision})
    env.offered["nodes"] = [(node.type, node.config) for node in nodes if node.type in entry.tools]
    env.offered["node_types"] = {node.type for node in nodes}
    if dataset := spec.episodes[0].selectors.get("dataset"):
        env.offered["dataset"] = str(dataset)
    root = data or spec.request.data
    if root and not Path(root).expanduser().is_dir():
        # The judge's prompts may be there, and another wording must not take their place unasked.
        raise InputError(f"The data folder {root} is not there. Name it with --data.")
    with using_data(root and str(Path(root).expanduser().resolve())):
        judge = await env.judge(spec.split)
    if judge is None:
        raise InputError(
            f"Run {folder.run_id} has no open answers: its env, {spec.env_nodeset}, has no judge "
            f"for the split {spec.split}. To add a metric of your own, use --metric."
        )
    # A profile that was made for this judging may be in the workspace of the present folder.
    roots = [*workspace.roots, *(open_workspace().roots if given is None else ())]
    return ModelJudge(judge, ProfileStore.read(roots), choice)


def _judged(folder: RunFolder, judge: ModelJudge) -> Summary:
    results = [result for result in folder.results() if result.status == "completed"]
    try:
        asyncio.run(judge.mark_run(folder, results))
        book = MarkBook(folder.path)
        marks = book.marks(judge.record, {r.key: stamp_of(r) for r in results}).values()
        errors = [mark.error for mark in marks if mark.error]
        earlier = book.current if book.current != judge.record else None
        if earlier and errors and all(mark.mark is None for mark in marks):
            raise InputError(
                f"The judge '{judge.profile}' marked no answer of run {folder.run_id}, which "
                f"keeps the judge '{earlier.profile}': {errors[0]}"
            )
        book.enrol(judge.record, as_current=True)
    finally:
        summary = settled_summary(folder)
        summary.warnings += filter(None, [record_run(folder.path.parents[1], summary)])
    return summary
