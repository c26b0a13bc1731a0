"""What the benchmarks share: a clock, this machine's matrix-multiply rate, and a row of the table."""

import os
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_SIDE, _SECONDS = 1024, 3


@dataclass(frozen=True)
class Row:
    work: str
    seconds: float
    yardstick: str
    """The reference's name. Nightly records store these fields."""
    yardstick_seconds: float | None
    share: float | None = None
    """Of peak matmul throughput."""

    @property
    def ratio(self):
        return self.yardstick_seconds and self.yardstick_seconds / self.seconds


class Clock(Counter):
    """Seconds by name."""

    @contextmanager
    def timing(self, name):
        started = self._now()
        yield
        self[name] += self._now() - started

    def _now(self):
        if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()


class Rates(list):
    """Operations a second. A shared machine's speed drifts, so it is measured before and after each piece of work."""

    def measure(self):
        self.append(apart((matmul_rate,))[0])

    def share(self, operations, seconds):
        """For the work that has just ended."""
        self.measure()
        return operations / seconds / statistics.fmean(self[-2:])


def apart(*calls):
    """Each (function, *arguments) in a new process, side by side. A torch in this one would share a sweep's pages."""
    with ProcessPoolExecutor(len(calls), get_context("spawn")) as pool:
        return [future.result() for future in [pool.submit(*call) for call in calls]]


def matmul_rate():
    """Of large square fp32 products on every core: the median, by the faster of torch's two libraries."""
    import torch

    from rsic.device import Hardware
    from rsic.models.onednn import multiplier

    device = Hardware.granted(CORES, torch.cuda.is_available()).claim()
    square = torch.randn([_SIDE * (8 if device.type == "cuda" else 1)] * 2, device=device)
    seconds, end = {square.mm: [], multiplier(square): []}, time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        for multiply, times in seconds.items():
            with (clock := Clock()).timing("product"):
                multiply(square)
            times.append(clock["product"])
    return 2 * len(square) ** 3 / min(map(statistics.median, seconds.values()))
