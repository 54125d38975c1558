"""The stages of a scene that need no 3D: truth, poses, masklets, their embeddings, and sound."""

from typing import Any

import numpy as np

from sta_core.datasets.manifest import Video
from sta_core.scenes import poses
from sta_core.scenes.tables import MASKLETS, POSES, REGIONS, SOUNDS, TRUTH, pack
from sta_core.scenes.truth import read_truth
from sta_core.settings.models import EncoderSettings
from sta_core.settings.scenes import AudioSettings, MaskSettings, TruthSettings
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_tasks.engine.stage import DRIVER, GPU, InputFile, Stage, setting


class GivenPoses(Stage):
    """An `epic_id` in the names of the video or of the file settles the rate."""

    name, output, resource = "poses", POSES, DRIVER
    video: Video
    source: InputFile
    epic_id: str
    rate: float = setting("scene.poses.rate")

    def run(self) -> None:
        poses.read_poses(self.source.url, self.video, self.rate).save(self.url)


class EstimatedPoses(Stage):
    name, output, resource = "poses", POSES, DRIVER
    frames: Archive
    seed: int = setting("seed")

    def run(self) -> None:
        poses.estimate_poses(self.frames, self.seed).save(self.url)


class Truth(Stage):
    name, output, resource = "truth", TRUTH, DRIVER
    video: Video
    files: dict[str, InputFile]
    given: GivenPoses | None
    rate: float = setting("scene.poses.rate")

    def run(self) -> Any:
        posed = poses.Poses.load(self.given.url).frames if self.given else None
        urls = TruthSettings(**{name: file.url for name, file in self.files.items()})
        return read_truth(urls, self.video, self.rate, posed)


class Masklets(Stage):
    """SAM's tracks through one `stretch` of the frames."""

    name, output, resource, item_seconds = "masklets", MASKLETS, GPU, 0.1
    stretch: np.ndarray
    frames: Archive
    sam: Weights[MaskSettings]
    precision: str = setting("precision")

    @property
    def size(self) -> int:
        return len(self.stretch)

    def run(self) -> dict[str, Any]:
        from sta_core.scenes import encoders
        from sta_core.scenes.masklets import track
        from sta_core.training.devices import inference

        segmenter = encoders.load_sam(self.sam, self.device)
        with inference(segmenter) as put:
            pictures = (put(self.frames.read(frame)) for frame in self.stretch)
            tracked = track(segmenter, pictures, self.sam.settings)
            maps, ids = zip(*((pack(labels), ids) for labels, ids in tracked), strict=True)
        return {"frame": self.stretch, "labels": maps, "masklets": ids}


class MaskletEmbeddings(Stage):
    name, output, resource = "embeddings", REGIONS, GPU
    masklets: Masklets
    encoder: Weights[EncoderSettings]
    precision: str = setting("precision")

    @property
    def size(self) -> int:
        return self.masklets.size

    def run(self) -> None:
        from sta_core.scenes import encoders
        from sta_core.scenes.crops import embed_masklets

        model, masklets = encoders.load_dual_encoder(self.encoder, self.device), self.masklets
        rows, width = embed_masklets(model, masklets.frames, masklets.read(), self.encoder.settings)
        REGIONS.write(self.url, rows, {"width": width})


class Sound(Stage):
    name, folder, output, resource = "sound", "sounds", SOUNDS, GPU
    video: Video
    frames: np.ndarray
    clap: Weights[AudioSettings]
    precision: str = setting("precision")

    def run(self) -> dict[str, Any]:
        from sta_core.scenes import encoders

        encoder, times = (
            encoders.load_clap(self.clap, self.device),
            self.video.clock.seconds(self.frames),
        )
        vectors = encoders.embed_soundtrack(
            encoder, self.video.url, times, self.clap.settings.window
        )
        return {"frame": self.frames, "embedding": vectors}
