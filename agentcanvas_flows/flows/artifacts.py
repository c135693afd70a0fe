"""What the Prefect UI shows of a run. It is a view, so none of it may fail or delay the run."""

from __future__ import annotations

import asyncio
import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from prefect import artifacts, get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from ..evaluation.driver import Evaluation
from ..runs.archive import ArchivedFile
from ..runs.executions import Execution, Picture
from ..runs.numerals import counted
from ..runs.results import Summary

_PROGRESS_EVERY_S = 3.0
_PATIENCE_S = 20.0
_MAX_PICTURE_BYTES = 2 * 2**20
# Only what can begin markup, since headings, and cells in Prefect's newer UI, show the escapes.
_MARKUP = re.compile(
    r"""\\(?=[^\w\s]|_)                 # escapes
    | ([*`~])(?=.*\1) | (?<![^\W_])_(?=.*_)  # emphasis and code, which come in pairs
    | \[(?=\^|.*\][(\[:]) | (?<=\])[(\[:]  # links, images and footnotes
    | <(?=[a-z/!?]) | &(?=\#?\w+;)      # HTML
    | :(?=//) | (?<=www)\. | @(?=[\w-]+\.\D)  # bare addresses
    | ^[\#>] | ^[-+*](?=[-\s]|$)         # headings, quotations, bullets and rules
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMBERED = re.compile(r"^(\d+)([.)](?: |$))")


def as_text(value: object) -> str:
    """Return one line of Markdown that shows the value as it is."""
    line = " ".join(str(value).split())
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))


async def show_table(rows: Sequence[Mapping[str, object]], key: str, description: str) -> None:
    """Store a table whose text stays text. Prefect would read it as Markdown."""
    table = [{as_text(name): as_text(cell) for name, cell in row.items()} for row in rows]
    await artifacts.acreate_table_artifact(table, key, as_text(description))


class RunArtifacts:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._progress: UUID | None = None
        self._shown = ""
        self._has_earlier_attempt = flow_run.run_count > 1

    async def follow(self) -> None:
        """Keep the progress bar current until cancelled."""
        while True:
            with suppress(Exception):
                await self._drop_earlier_attempt()
                await self._show_progress()
            await asyncio.sleep(_PROGRESS_EVERY_S)

    async def conclude(self, summary: Summary) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self._drop_earlier_attempt(), _PATIENCE_S)
        shown = (self._show_progress(), _show_metrics(summary), _show_episode(summary))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*shown, return_exceptions=True), _PATIENCE_S)

    async def _drop_earlier_attempt(self) -> None:
        """Delete what this flow run showed before Retry, which the UI would list first."""
        if self._has_earlier_attempt:
            own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [flow_run.id]}})
            async with get_client() as client:
                for artifact in await client.read_artifacts(artifact_filter=own):
                    await client.delete_artifact(artifact.id)
            self._has_earlier_attempt = False

    async def _show_progress(self) -> None:
        results = self._evaluation.results.values()
        total = len(self._evaluation.job.spec.episodes)
        failed = sum(result.status == "error" for result in results)
        text = f"{len(results):,} of {counted(total, 'episode')} played, {failed:,} failed"
        percent = 100 * len(results) / total
        if self._progress is None:
            self._progress = await artifacts.acreate_progress_artifact(percent, "progress", text)
        elif text != self._shown:
            await artifacts.aupdate_progress_artifact(self._progress, percent, text)
        self._shown = text


async def _show_metrics(summary: Summary) -> None:
    # As text: the table refuses NumPy's floats, and stores an infinity as invalid JSON.
    rows = [
        {
            "metric": name,
            "mean": "none" if metric.mean is None else f"{metric.mean:.4g}",
            "95% interval": "{:.4g} to {:.4g}".format(*metric.ci95) if metric.ci95 else "none",
            "over": summary.coverage,
        }
        for name, metric in summary.metrics.items()
    ]
    if rows:
        await show_table(rows, "metrics", f"Metrics of run {summary.run_id}")


async def _show_episode(summary: Summary) -> None:
    """Show an episode's animation if it left one, else its last frame."""
    for episode in summary.episodes[:20]:
        folder = Path(summary.run_dir) / "episodes" / episode.key
        frames = Execution(folder).frames
        names = [name for name in frames.places if name.endswith(".jpg")]
        pictures: list[Picture] = [*folder.glob("*.gif")]
        for picture in pictures + [ArchivedFile(frames, name) for name in names[-1:]]:
            if len(content := picture.read_bytes()) <= _MAX_PICTURE_BYTES:
                kind = "gif" if picture.suffix == ".gif" else "jpeg"
                url = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
                await artifacts.acreate_image_artifact(
                    url, "episode", as_text(f"Episode {episode.key}")
                )
                return
