"""Build a scene: everything that a search needs of one video, each stage keyed and resumable."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sta_core import limits
from sta_core.datasets.manifest import Video, videos_in
from sta_core.errors import StaError
from sta_core.scenes import poses
from sta_core.scenes.numbering import epic_id, sample_frames
from sta_core.scenes.scene import CONTENTS, FORMAT_VERSION, Contents, Model, Scene
from sta_core.scenes.soundtrack import lack_of_sound
from sta_core.settings.scenes import AudioSettings, PoseSettings
from sta_core.store import files
from sta_core.store.keys import whole_digest
from sta_core.store.weights import Weights, pretrained
from sta_core.video.decode import identity_of
from sta_core.video.shards import Shard, batches
from sta_flows.single import video_at
from sta_tasks import scene as stages
from sta_tasks.engine.stage import Flow, InputFile, Stage
from sta_tasks.engine.versions import code_of
from sta_tasks.frames import Frames
from sta_tasks.models import find_encoder
from sta_tasks.scene_field import Features, Geometry, Index, shape_at
from sta_tasks.workspace import Workspace


def build_scene(space: Workspace, video: str, out: str) -> Flow[dict[str, Any]]:
    """The scene goes into `out`. `video` is a file, or an id in the manifest."""
    source, scene = _checked_video(space, video, out), space.settings.scene
    clap, no_sound = _find_clap(source, scene.audio)
    encoder, sam = find_encoder(space), pretrained(scene.masks.model, scene.masks, "masks")
    space = replace(space, store=out)

    # Poses from a file and the truth come first, since both have a say in the frames.
    given, truth = _annotations(space, source)
    yield [unit for unit in (given, truth) if unit]
    tested = np.unique(truth.read()["frame"]) if truth else np.empty(0, int)
    wanted = sample_frames(source, scene.fps, poses.Poses.load(given.url).frames if given else None)
    whole = Shard(source, source.identity, [], np.union1d(wanted, tested), code_of(Frames))
    form = shape_at(source, scene.size), space.settings.frames.jpeg_quality
    archive = whole.archive(out, whole.frames, *form)

    placing: Stage | None = given
    if scene.poses.source == poses.ESTIMATE:
        placing = space.stage(stages.EstimatedPoses, archive)
    stretches = [archive.frames[part] for part in batches(len(archive.frames), scene.masks.stretch)]
    masklets = space.each(stages.Masklets, stretches, archive, sam)
    embeddings = space.each(stages.MaskletEmbeddings, masklets, encoder)
    sound = space.stage(stages.Sound, source, archive.frames, clap) if clap else None
    yield [unit for unit in (placing, *embeddings, sound) if unit]

    placed = poses.Poses.load(placing.url) if placing else poses.NO_POSES
    posed, index = np.intersect1d(placed.frames, archive.frames), None
    training = np.setdiff1d(posed, tested)
    no_field = _lack_of_field(scene.poses, len(posed), len(training), len(archive.frames))
    if placing and not no_field:
        geometry = space.stage(Geometry, archive, placing, training)
        yield [
            index := space.stage(Index, space.stage(Features, geometry, tuple(embeddings)), posed)
        ]

    contents: Contents = {
        "version": FORMAT_VERSION,
        "video": source.video.rpartition("/")[2],
        "size": (source.width, source.height),
        "frames": archive.frames.tolist(),
        "times": source.clock.seconds(archive.frames).tolist(),
        "pictures": _within(archive.url),
        "shape": archive.shape,
        "encoder": _model(encoder),
        "masklets": [_within(unit.url) for unit in embeddings],
        "field": {"poses": _within(placing.url), "index": _within(index.url)}
        if placing and index
        else None,
        "no_field": no_field,
        "sound": {"model": _model(sound.clap), "embeddings": _within(sound.url)} if sound else None,
        "no_sound": no_sound,
        "truth": _within(truth.url) if truth else None,
    }
    yield partial(files.write_json, f"{out}/{CONTENTS}", contents)
    return {
        "frames": len(archive.frames),
        "without_pose": len(archive.frames) - len(posed),
        "test_frames": len(tested),
        "no_3d": no_field,
        "no_sound": no_sound,
        "outputs": {"scene": out},
    }


def _checked_video(space: Workspace, name: str, out: str) -> Video:
    """Whatever is lacking should stop the build before any work."""
    if files.exists(out) and not files.is_folder(out):
        raise StaError(f"{out} is a file, and a scene is a folder")
    if out == space.store:
        raise StaError(f"{out} is the store, where `sta gc` would remove the scene. Give another.")
    if files.exists(f"{out}/{CONTENTS}"):
        Scene(out)  # Refuses to replace a file of that name that is not a scene's.
    if not space.manifest_url:
        video = replace(video_at(name), video=name.rpartition("/")[2], recording="")
    elif name in (listed := videos_in(space.manifest.videos.filter(video=name))):
        video = listed[name]
    else:
        raise StaError(f"{space.manifest_url} has no video {name!r}")
    if (count := len(sample_frames(video, space.settings.scene.fps))) > limits.SCENE_FRAMES:
        raise StaError(
            f"{video.url} gives {count} frames; the limit for a scene is {limits.SCENE_FRAMES}. "
            "Lower scene.fps."
        )
    if space.settings.scene.poses.source != poses.NONE:
        poses.require_colmap()
    return replace(video, identity=identity_of(video.url))


def _find_clap(video: Video, settings: AudioSettings) -> tuple[Weights[AudioSettings] | None, str]:
    if lack := lack_of_sound(video.url) if settings.model else "scene.audio.model is empty":
        return None, lack
    try:
        return pretrained(settings.model, settings, "sound"), ""
    except StaError as error:
        raise StaError(f"{error} With scene.audio.model= the sound is left out.") from error


def _annotations(space: Workspace, video: Video) -> tuple[Any, Any]:
    """The stages that read the user's poses and truth, where there are such files."""
    scene, given = space.settings.scene, None
    if scene.poses.source not in (poses.ESTIMATE, poses.NONE):
        file = InputFile(url := files.absolute(scene.poses.source), poses.digest_of(url))
        given = space.stage(stages.GivenPoses, video, file, epic_id(video.video, url))
    urls = {name: files.absolute(url) for name, url in vars(scene.truth).items() if url}
    named = {name: InputFile(u, whole_digest(u, limits.JSON_BYTES)) for name, u in urls.items()}
    return given, space.stage(stages.Truth, video, named, given) if named else None


def _lack_of_field(settings: PoseSettings, posed: int, training: int, frames: int) -> str:
    if settings.source == poses.NONE:
        return "scene.poses.source is none"
    is_doubtful = settings.source == poses.ESTIMATE and posed < settings.least_share * frames
    if is_doubtful or training < poses.LEAST_FRAMES:
        return f"only {posed} of {frames} frames have a camera pose"
    return ""


def _model(weights: Weights[Any]) -> Model:
    return {"name": weights.settings.model, "location": weights.location, "digest": weights.digest}


def _within(url: str) -> str:
    return "/".join(url.split("/")[-2:])
