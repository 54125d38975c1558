"""Deal a stage's jobs out in batches: long enough to hide a task's cost, short enough to share."""

from collections import deque
from collections.abc import Sequence

from sta_tasks.jobs import Job

# A task costs a round trip through the scheduler, and progress is known only when one ends.
SHORTEST_SECONDS, LONGEST_SECONDS = 0.5, 30.0
MOST_JOBS = 256


class Backlog:
    """The largest go first, so that none starts when the others are nearly done."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = deque(sorted(jobs, key=lambda job: -job.size))
        self._left = sum(job.size for job in jobs)
        self._rate = 0.0

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def learn(self, batch: Sequence[Job], seconds: float) -> None:
        """The rate may only double each time: jobs that failed or were skipped seem quick."""
        rate = sum(job.size for job in batch) / max(seconds, 1e-3)
        self._rate = min(rate, 2 * self._rate) if self._rate else rate

    def take(self, workers: int, fewest: int = 1) -> list[Job]:
        """Batches shrink towards the end. One has `fewest` files if enough jobs are left."""
        share = self._left / (2 * workers)
        wanted = min(max(share, self._rate * SHORTEST_SECONDS), self._rate * LONGEST_SECONDS)
        wanted = min(wanted, 2 * share)
        fair = max(len(self._jobs) // workers, 1)
        batch, size, files = list[Job](), 0, 0
        while self._jobs and len(batch) < MOST_JOBS:
            if (files >= fewest or len(batch) >= fair) and size + self._jobs[0].size > wanted:
                break
            batch.append(self._jobs.popleft())
            size, files = size + batch[-1].size, files + len(batch[-1].outputs)
        self._left -= size
        return batch
