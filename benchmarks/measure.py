"""Time and memory."""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread
from typing import Any, Self

import psutil


def timed(work: Callable[[], Any], rounds: int = 1) -> tuple[float, Any]:
    """The best round's seconds, and the result."""
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


class PeakMemory:
    """The largest sum of the resident memory of a process and its descendants."""

    def __init__(self, pid: int) -> None:
        self.process, self.gb, self.done = psutil.Process(pid), 0.0, Event()

    def __enter__(self) -> Self:
        self._look()
        Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()

    def _watch(self) -> None:
        while not self.done.wait(0.2):
            self._look()

    def _look(self) -> None:
        with suppress(psutil.Error):
            family = [self.process, *self.process.children(recursive=True)]
            self.gb = max(self.gb, sum(p.memory_info().rss for p in family) / 1e9)
