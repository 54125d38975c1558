"""The frames stage: one pass over a stretch of video fills all its missing archives."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from sta_core.errors import BadVideo
from sta_core.store import files
from sta_core.store.keys import content_identity
from sta_core.video.archive import Archive, extract
from sta_core.video.container import blaming_the_video
from sta_tasks.jobs import Job


def frame_jobs(archives: Iterable[Archive]) -> list[Job]:
    by_video: dict[str, dict[str, Archive]] = defaultdict(dict)
    for archive in archives:
        by_video[archive.video.video][archive.url] = archive
    return [
        Job(
            tuple(archive.url for archive in stretch),
            partial(_extract_missing, stretch),
            video,
            sum(len(archive.frames) for archive in stretch),
        )
        for video, wanted in by_video.items()
        for stretch in _stretches(wanted.values())
    ]


def _stretches(archives: Iterable[Archive]) -> Iterator[list[Archive]]:
    """Archives that mostly overlap share a pass. Others do not, so workers share a long video."""
    stretch, end = list[Archive](), -1
    for archive in sorted(archives, key=lambda archive: archive.frames[0]):
        first, last = int(archive.frames[0]), int(archive.frames[-1])
        if stretch and (first + last) / 2 > end:
            yield stretch
            stretch = []
        stretch.append(archive)
        end = max(end, last)
    yield stretch


def _extract_missing(archives: list[Archive]) -> None:
    if missing := [archive for archive in archives if not files.exists(archive.url)]:
        video = missing[0].video
        # Its frames would be stored for good under the name of what was there before.
        with blaming_the_video(video.url):
            found = video.identity and content_identity(video.url)
        if found != video.content_identity:
            raise BadVideo(f"{video.url} was replaced during the run")
        extract(missing)
