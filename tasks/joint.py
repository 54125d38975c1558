"""Jobs that take several shards at once, where that keeps a GPU or FAISS busy."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, groupby

from sta_core.store import files
from sta_core.video.shards import Shard
from sta_tasks.jobs import Job


def joint_jobs[T](
    shards: Sequence[Shard],
    inputs: Sequence[T],
    urls: Sequence[str],
    work: Callable[[list[T], list[str]], None],
    samples: int,
) -> list[Job]:
    """Shards share a job, about so many `samples` at a time. The outputs keep their order.

    `work` gets the inputs and the URLs of those that are still missing.
    """

    def job_of(places: list[int]) -> Job:
        videos = {shards[place].video.video for place in places}
        outputs = tuple(urls[place] for place in places)
        return Job(
            outputs,
            partial(work_on_missing, work, [inputs[place] for place in places], outputs),
            videos.pop() if len(videos) == 1 else "",
            sum(len(shards[place].uids) for place in places),
        )

    before = list(accumulate((len(shard.uids) for shard in shards), initial=0))
    groups = groupby(range(len(shards)), lambda place: before[place] // samples)
    return [job_of(list(places)) for _, places in groups]


def work_on_missing[T](
    work: Callable[[list[T], list[str]], None], inputs: list[T], urls: tuple[str, ...]
) -> None:
    if places := [place for place, url in enumerate(urls) if not files.exists(url)]:
        work([inputs[place] for place in places], [urls[place] for place in places])
