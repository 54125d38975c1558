"""`sta run` on a bare process pool, with the same jobs, batches, store and record."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from multiprocessing import get_context

import polars

from sta_flows.commands import perform, request_for
from sta_tasks.engine.jobs import Job, Outcome, attempt
from sta_tasks.engine.schedule import Schedule


class Pool(ProcessPoolExecutor):
    def __init__(self, workers: int) -> None:
        super().__init__(workers, get_context("spawn"))
        self.workers = workers

    def execute(self, schedule: Schedule) -> Iterator[tuple[Sequence[Job], Outcome]]:
        running = dict[Future[Outcome], list[Job]]()
        while running or schedule.ready(for_workers=True):
            while (ready := schedule.ready(for_workers=True)) and len(running) < 2 * self.workers:
                batch = schedule.take(ready[0], self.workers)
                running[self.submit(attempt, batch)] = batch
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()


def main(store: str, manifest: str, workers: str, threads: str, *settings: str) -> None:
    """`threads` is JSON: the variables that a worker of the cluster would get."""
    # The driver keeps all its threads, as a cluster's does. Polars counts them at its first use.
    polars.thread_pool_size()
    os.environ.update(json.loads(threads))
    request = request_for("run", store, [*settings, "prefect=never"], manifest)
    print(json.dumps(perform(request, lambda _: Pool(int(workers)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
