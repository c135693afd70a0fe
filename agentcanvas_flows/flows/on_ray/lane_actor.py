"""What runs on a node: one lane with its hosts, and a scratch folder. It imports no Prefect."""

from __future__ import annotations

import asyncio
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...lanes.lane import NUMBER_VARIABLE
from ...lanes.main import Loaded
from ...lanes.pool import LanePool
from ...lanes.watch import Heard
from ...runs.archive import FRAMES_FILE, STEPS_FILE
from ...runs.results import Episode, EpisodeResult
from .packing import FOLDER_LIMIT_MB, PackedFolder, pack_folder
from .remote_setup import RemoteSetup

# In the background, since Ray kills a worker's direct children with it.
_SWEEP_AT_EXIT = 'exec 3<&0; (read _ <&3; sleep 1; rm -rf -- "$0") &'
_PIECE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Attempt:
    number: int
    episode: Episode
    execution_id: str


class Collected(NamedTuple):
    result: EpisodeResult
    packed: PackedFolder
    # The archives that did not fit, and are fetched with `piece`.
    large: list[str]
    heard: list[Heard]


class LaneActor:
    """The body of a Ray actor."""

    _pool: LanePool

    def __init__(self, has_gpu: bool) -> None:
        if not has_gpu:
            # Ray has promised the node's GPUs to others.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._folder = Path(tempfile.mkdtemp(prefix="agentcanvas-ray-"))
        # The pipe closes however this process ends.
        self._sweeper = subprocess.Popen(
            ["/bin/sh", "-c", _SWEEP_AT_EXIT, self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._logs, self._episode_dir = self._folder / "processes", self._folder / "episode"
        self._logs.mkdir()
        self._loaded: list[Loaded] = []
        self._heard: list[Heard] = []
        self._latest: tuple[int, asyncio.Task[EpisodeResult]] | None = None

    async def place(self) -> str:
        import ray

        return f"{ray.util.get_node_ip_address()} ({ray.get_runtime_context().get_node_id()[:8]})"

    async def open(self, remote_setup: RemoteSetup, number: int) -> list[str]:
        """Open the run's graph. Return the libraries whose versions are not the driver's."""
        subject = await remote_setup.open(self._folder / "workspaces")
        subject.environment[NUMBER_VARIABLE] = str(number)
        self._pool = LanePool(
            subject.pool_setup(), self._logs, 1, self._loaded.append, self._heard.append
        )
        return remote_setup.other_packages(self._folder)

    async def ready(self) -> tuple[list[Loaded], list[Heard]]:
        """Have the lane running. Return what it loaded and read, if it had to start."""
        self._loaded.clear()
        await self._pool.ready(0)
        return self._loaded, self._take_heard()

    def _take_heard(self) -> list[Heard]:
        heard = self._heard.copy()
        self._heard.clear()
        return heard

    async def play(self, attempt: Attempt) -> EpisodeResult:
        """Play an attempt, only once however often it is asked for."""
        if self._latest is None or self._latest[0] != attempt.number:
            self._latest = attempt.number, asyncio.create_task(self._play(attempt))
        return await asyncio.shield(self._latest[1])

    async def _play(self, attempt: Attempt) -> EpisodeResult:
        shutil.rmtree(self._episode_dir, ignore_errors=True)
        self._episode_dir.mkdir()
        result, _ = await self._pool.play(
            0, attempt.episode, self._episode_dir, attempt.execution_id
        )
        return result

    async def collect(self, attempt: Attempt) -> Collected:
        """Return the attempt's result, files and inputs. Play it now if its task never did."""
        result = await self.play(attempt)
        packed, left = pack_folder(self._episode_dir)
        large = [name for name in left if name in (FRAMES_FILE, STEPS_FILE)]
        if left := [name for name in left if name not in large]:
            result.warnings.append(
                f"Its files are over {FOLDER_LIMIT_MB} MB, so the largest {len(left)} were not "
                f"fetched from Ray, such as {left[-1]}."
            )
        return Collected(result, packed, large, self._take_heard())

    async def piece(self, name: str, start: int) -> bytes:
        """Return a part of a large file of the latest attempt, which is empty at its end."""
        with (self._episode_dir / name).open("rb") as file:
            file.seek(start)
            return file.read(_PIECE_BYTES)

    async def close(self) -> tuple[list[str], PackedFolder]:
        """Shut the lane down. Return what failed to close, and the logs of the lane and hosts."""
        return await self._pool.dismiss(0), pack_folder(self._logs)[0]

    async def kill(self) -> None:
        if hasattr(self, "_pool"):
            self._pool.kill()
