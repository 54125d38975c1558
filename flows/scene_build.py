"""Build a scene: everything that a search needs of one video, each stage keyed and resumable."""

from typing import Any

import numpy as np

from sta_core import limits
from sta_core.datasets.manifest import Manifest, Video, videos_in
from sta_core.errors import StaError
from sta_core.scenes import poses
from sta_core.scenes.numbering import sample_frames
from sta_core.scenes.scene import (
    CONTENTS,
    FORMAT_VERSION,
    Contents,
    FieldFiles,
    Model,
    Scene,
    SoundFiles,
)
from sta_core.scenes.soundtrack import lack_of_sound
from sta_core.scenes.tables import TRUTH
from sta_core.settings.pipeline import Settings
from sta_core.settings.scenes import AudioSettings
from sta_core.store import files
from sta_core.store.schemas import SAMPLES, VIDEOS
from sta_core.store.weights import Weights, pretrained
from sta_core.video.archive import Archive
from sta_core.video.decode import identity_of
from sta_core.video.shards import Shard
from sta_flows.single import video_at
from sta_tasks import scene as stages
from sta_tasks import scene_field
from sta_tasks.frames import frame_jobs
from sta_tasks.jobs import Job, Runner
from sta_tasks.requirements import find_encoder
from sta_tasks.scene import Site
from sta_tasks.workspace import Workspace


def build_scene(
    store: str, video: str, settings: Settings, runner: Runner, out: str, manifest: str = ""
) -> dict[str, Any]:
    """The scene goes into `out`. `store` is read only for an encoder trained or imported there.

    `video` is a file, or an id in `manifest`.
    """
    if files.exists(out) and not files.is_folder(out):
        raise StaError(f"{out} is a file, and a scene is a folder")
    if out == store:
        raise StaError(f"{out} is the store, where `sta gc` would remove the scene. Give another.")
    if files.exists(f"{out}/{CONTENTS}"):
        Scene(out)  # Refuses to replace a file of that name that is not a scene's.
    source, scene = _video(video, manifest), settings.scene
    site = Site(out, source, identity_of(source.url), settings)
    if (count := len(sample_frames(source, scene.fps))) > limits.SCENE_FRAMES:
        raise StaError(
            f"{source.url} gives {count} frames; the limit for a scene is {limits.SCENE_FRAMES}. "
            "Lower scene.fps."
        )
    # Whatever is lacking should stop the build before any work.
    if scene.poses.source != poses.NONE:
        poses.require_colmap()
    clap, no_sound = _find_clap(source, scene.audio)
    nothing = Manifest(VIDEOS.frame(), SAMPLES.frame())
    encoder = find_encoder(Workspace(store, "", nothing, settings))
    sam = pretrained(scene.masks.model, scene.masks)

    placing, truth, archive, tested = _choose_frames(site, runner)
    runner.run("frames", frame_jobs([archive]))
    if scene.poses.source == poses.ESTIMATE:
        runner.run("poses", [placing := stages.estimated_poses_job(site, archive)])
    runner.run("masklets", masklets := stages.masklet_jobs(site, sam, archive), "model")
    embeddings = stages.embedding_jobs(site, encoder, archive, masklets)
    runner.run("embeddings", embeddings, "model")
    sound: SoundFiles | None = None
    if clap:
        runner.run("sound", [heard := stages.sound_job(site, clap, archive.frames)], "model")
        sound = {"model": _model(clap), "embeddings": _within(heard.url)}
    placed = poses.Poses.load(placing.url) if placing else poses.NO_POSES
    posed = np.intersect1d(placed.frames, archive.frames)
    training, field = np.setdiff1d(posed, tested), None
    no_field = _lack_of_field(site, len(posed), len(training), len(archive.frames))
    if placing and not no_field:
        views = scene_field.Views(site, archive, placing.url, posed, training)
        field = _build_field(views, embeddings, runner)

    contents: Contents = {
        "version": FORMAT_VERSION,
        "video": source.video.rsplit("/", 1)[-1],
        "size": (source.width, source.height),
        "frames": archive.frames.tolist(),
        "times": source.clock.seconds(archive.frames).tolist(),
        "pictures": _within(archive.url),
        "shape": archive.shape,
        "encoder": _model(encoder),
        "masklets": [_within(job.url) for job in embeddings],
        "field": field,
        "no_field": no_field,
        "sound": sound,
        "no_sound": no_sound,
        "truth": _within(truth.url) if truth else None,
    }
    files.write_json(f"{out}/{CONTENTS}", contents)
    return {
        "frames": len(archive.frames),
        "without_pose": len(archive.frames) - len(posed),
        "test_frames": len(tested),
        "no_3d": no_field,
        "no_sound": no_sound,
        "outputs": {"scene": out},
    }


def _video(video: str, manifest: str) -> Video:
    if not manifest:
        return video_at(video)
    if not (found := videos_in(Manifest.load(manifest).videos.filter(video=video))):
        raise StaError(f"{manifest} has no video {video!r}")
    return found[video]


def _find_clap(video: Video, settings: AudioSettings) -> tuple[Weights[AudioSettings] | None, str]:
    if lack := lack_of_sound(video.url) if settings.model else "scene.audio.model is empty":
        return None, lack
    try:
        return pretrained(settings.model, settings), ""
    except StaError as error:
        raise StaError(f"{error} With scene.audio.model= the sound is left out.") from error


def _choose_frames(
    site: Site, runner: Runner
) -> tuple[Job | None, Job | None, Archive, np.ndarray]:
    """Poses from a file and the truth come first, since both have a say in the frames."""
    scene, given, truth, posed, tested = site.settings.scene, None, None, None, np.empty(0, int)
    if scene.poses.source not in (poses.ESTIMATE, poses.NONE):
        runner.run("poses", [given := stages.given_poses_job(site)])
        posed = poses.Poses.load(given.url).frames
    if scene.truth.masks:
        runner.run("truth", [truth := stages.truth_job(site, given)])
        tested = np.unique(TRUTH.read(truth.url, ["frame"])["frame"])
    frames = np.union1d(sample_frames(site.video, scene.fps, posed), tested)
    shape, quality = scene_field.shape_at(site, scene.size), site.settings.frames.jpeg_quality
    whole = Shard(site.video, site.identity, [], frames)
    return given, truth, whole.archive(site.folder, frames, shape, quality), tested


def _lack_of_field(site: Site, posed: int, training: int, frames: int) -> str:
    settings = site.settings.scene.poses
    if settings.source == poses.NONE:
        return "scene.poses.source is none"
    is_doubtful = settings.source == poses.ESTIMATE and posed < settings.least_share * frames
    if is_doubtful or training < poses.LEAST_FRAMES:
        return f"only {posed} of {frames} frames have a camera pose"
    return ""


def _build_field(views: scene_field.Views, embeddings: list[Job], runner: Runner) -> FieldFiles:
    runner.run("field", [field := scene_field.field_job(views)], "model")
    runner.run("features", [heads := scene_field.features_job(views, field, embeddings)], "model")
    runner.run("index", [index := scene_field.index_job(views, field, heads)], "model")
    return {"poses": _within(views.poses), "index": _within(index.url)}


def _model(weights: Weights[Any]) -> Model:
    return {"name": weights.settings.model, "location": weights.location, "digest": weights.digest}


def _within(url: str) -> str:
    return "/".join(url.split("/")[-2:])
