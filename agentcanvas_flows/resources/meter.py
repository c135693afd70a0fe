"""Following how much memory an admitted job has taken."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable

from ..errors import InputError
from .machine import usage
from .reservations import Reservation

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0
# Reading the memory maps of large processes is slow, and holds them up.
_PAUSE_PER_SAMPLING_S = 20


class Meter:
    """Samples in a thread, keeps the peaks, and notes in the reservation what is taken."""

    def __init__(self, reservation: Reservation, pids: Callable[[], list[int]]) -> None:
        self.peak_vram_mb = self.peak_ram_mb = 0
        self._reservation, self._pids = reservation, pids
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="memory meter", daemon=True)

    def __enter__(self) -> Meter:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _follow(self) -> None:
        pause_s, spent_s = _FIRST_PAUSE_S, 0.0
        while not self._done.wait(max(pause_s, spent_s * _PAUSE_PER_SAMPLING_S)):
            began = time.thread_time()
            # The job's processes may change while they are listed, and the disk may be full.
            with contextlib.suppress(RuntimeError, InputError):
                self._sample()
            pause_s, spent_s = min(pause_s * 1.2, _LONGEST_PAUSE_S), time.thread_time() - began

    def _sample(self) -> None:
        claim = self._reservation.claim
        ram_mb, by_gpu = usage(self._pids())
        if claim.gpu:
            vram_mb = by_gpu.get(claim.gpu, 0)
        else:
            # A peak would confine the next run to one GPU, which fails a job that uses several.
            vram_mb = sum(by_gpu.values()) if len(by_gpu) == 1 else 0
        self.peak_vram_mb = max(self.peak_vram_mb, vram_mb)
        self.peak_ram_mb = max(self.peak_ram_mb, ram_mb)
        if (vram_mb, ram_mb) != (claim.taken_vram_mb, claim.taken_ram_mb):
            self._reservation.update(taken_vram_mb=vram_mb, taken_ram_mb=ram_mb)
