"""The zones stage: a job for each training video."""

from functools import partial

from sta_core.settings.models import SiameseSettings
from sta_core.settings.pipeline import Settings
from sta_core.store.schemas import ZONES
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_core.video.views import zones_view
from sta_core.zones.grouping import frames_to_group
from sta_tasks.jobs import Job, keyed_job
from sta_tasks.workspace import Workspace

VERSION = 1


def zone_frames(space: Workspace, siamese: SiameseSettings) -> list[Archive]:
    view, settings, archives = zones_view(siamese), space.settings, []
    for whole in space.shards("train", whole_videos=True):
        frames, shape = (
            frames_to_group(whole, settings.zones),
            view.shape(*whole.video.extent[:2].tolist()),
        )
        archives.append(whole.archive(space.store, frames, shape, settings.frames.jpeg_quality))
    return archives


def zone_jobs(
    space: Workspace, weights: Weights[SiameseSettings], archives: list[Archive]
) -> list[Job]:
    return [
        keyed_job(
            f"{space.store}/zones",
            (VERSION, weights.identity, space.settings.zones, archive.key, archive.video.video),
            partial(_work, weights, archive, space.settings),
            archive.video.video,
            len(archive.frames),
        )
        for archive in archives
    ]


def _work(
    weights: Weights[SiameseSettings], archive: Archive, settings: Settings, url: str
) -> None:
    from sta_core.zones.inference import find_zones, load_siamese

    ZONES.write(url, find_zones(load_siamese(weights, settings.device), archive, settings.zones))
