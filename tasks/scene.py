"""The stages of a scene that need no 3D: truth, poses, masklets, their embeddings, and sound."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sta_core import limits
from sta_core.datasets.manifest import Video
from sta_core.scenes import poses
from sta_core.scenes.numbering import epic_id
from sta_core.scenes.tables import MASKLETS, REGIONS, SOUNDS, TRUTH, pack
from sta_core.scenes.truth import read_truth
from sta_core.settings.models import EncoderSettings
from sta_core.settings.pipeline import Settings
from sta_core.settings.scenes import AudioSettings, MaskSettings
from sta_core.store import files
from sta_core.store.keys import whole_digest
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_core.video.shards import batches
from sta_tasks.jobs import Job, keyed_job

VERSION = 1


@dataclass(frozen=True, eq=False)
class Site:
    """What every stage of one scene plans from. `identity` is that of the video's content."""

    folder: str
    video: Video
    identity: str
    settings: Settings


def given_poses_job(site: Site) -> Job:
    source, rate = files.absolute(site.settings.scene.poses.source), site.settings.scene.poses.rate

    def work(url: str) -> None:
        poses.read_poses(source, site.video, rate).save(url)

    # The names may settle the rate.
    known = epic_id(site.video.video, source)
    key = (VERSION, site.identity, poses.digest_of(source), rate, known)
    return keyed_job(f"{site.folder}/poses", key, work)


def estimated_poses_job(site: Site, archive: Archive) -> Job:
    def work(url: str) -> None:
        poses.estimate_poses(archive, site.settings.seed).save(url)

    return keyed_job(f"{site.folder}/poses", (VERSION, archive.key, site.settings.seed), work)


def truth_job(site: Site, given: Job | None) -> Job:
    scene = site.settings.scene
    urls = {name: files.absolute(url) for name, url in vars(scene.truth).items() if url}

    def work(url: str) -> None:
        posed = poses.Poses.load(given.url).frames if given else None
        truth = read_truth(replace(scene.truth, **urls), site.video, scene.poses.rate, posed)
        TRUTH.write(url, truth)

    digests = {name: whole_digest(url, limits.JSON_BYTES) for name, url in urls.items()}
    known = epic_id(site.video.video)
    key = (VERSION, site.identity, digests, scene.poses.rate, known, given and given.key)
    return keyed_job(f"{site.folder}/truth", key, work)


def masklet_jobs(site: Site, sam: Weights[MaskSettings], archive: Archive) -> list[Job]:
    return [
        keyed_job(
            f"{site.folder}/masklets",
            (VERSION, sam.identity, archive.key, stretch.start),
            partial(_segment, sam, archive, archive.frames[stretch], site.settings.device),
            size=len(archive.frames[stretch]),
        )
        for stretch in batches(len(archive.frames), sam.settings.stretch)
    ]


def embedding_jobs(
    site: Site, encoder: Weights[EncoderSettings], archive: Archive, masklets: list[Job]
) -> list[Job]:
    return [
        keyed_job(
            f"{site.folder}/embeddings",
            (VERSION, encoder.identity, job.key),
            partial(_embed, encoder, archive, job.url, site.settings.device),
            size=job.size,
        )
        for job in masklets
    ]


def sound_job(site: Site, clap: Weights[AudioSettings], frames: np.ndarray) -> Job:
    def work(url: str) -> None:
        from sta_core.scenes import encoders

        encoder, video = encoders.load_clap(clap, site.settings.device), site.video
        times, window = video.clock.seconds(frames), clap.settings.window
        vectors = encoders.embed_soundtrack(encoder, video.url, times, window)
        SOUNDS.write(url, {"frame": frames, "embedding": vectors})

    return keyed_job(f"{site.folder}/sounds", (VERSION, site.identity, clap.identity, frames), work)


def _segment(
    sam: Weights[MaskSettings], archive: Archive, frames: np.ndarray, device: str, url: str
) -> None:
    from sta_core.scenes import encoders
    from sta_core.scenes.masklets import track
    from sta_core.training.devices import inference

    segmenter = encoders.load_sam(sam, device)
    with inference(segmenter) as put:
        tracked = track(segmenter, (put(archive.read(frame)) for frame in frames), sam.settings)
        maps, ids = zip(*((pack(labels), ids) for labels, ids in tracked), strict=True)
    MASKLETS.write(url, {"frame": frames, "labels": maps, "masklets": ids})


def _embed(
    encoder: Weights[EncoderSettings],
    archive: Archive,
    masklets: str,
    device: str,
    url: str,
) -> None:
    from sta_core.scenes import encoders
    from sta_core.scenes.crops import embed_masklets

    model, found = encoders.load_dual_encoder(encoder, device), MASKLETS.read(masklets)
    rows, width = embed_masklets(model, archive, found, encoder.settings)
    REGIONS.write(url, rows, {"width": width})
