"""`sta run` on a bare process pool, with the same jobs, batches, store and record."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from multiprocessing import get_context

import polars

from sta_flows.commands import perform, request_for
from sta_tasks.batching import Backlog
from sta_tasks.jobs import Job, Outcome, Place, Runner, attempt


class PoolRunner(Runner):
    def __init__(self, pool: ProcessPoolExecutor, workers: int) -> None:
        super().__init__()
        self.pool, self.workers = pool, workers

    def distribute(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], Outcome]]:
        backlog, running = Backlog(jobs), dict[Future[Outcome], list[Job]]()
        while backlog or running:
            while backlog and len(running) < 2 * self.workers:
                batch = backlog.take(self.workers)
                running[self.pool.submit(attempt, batch)] = batch
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                backlog.learn(batch := running.pop(future), future.result().seconds)
                yield batch, future.result()


def main(store: str, manifest: str, workers: str, threads: str, *settings: str) -> None:
    """`threads` is JSON: the variables that a worker of the cluster would get."""
    # The driver keeps all its threads, as a cluster's does. Polars counts them at its first use.
    polars.thread_pool_size()
    os.environ.update(json.loads(threads))
    with ProcessPoolExecutor(int(workers), get_context("spawn")) as pool:
        runner = PoolRunner(pool, int(workers))
        print(json.dumps(perform(request_for("run", store, settings, manifest), runner)))


if __name__ == "__main__":
    main(*sys.argv[1:])
