"""The stages of the hand hotspots: detections, forecasts, their labels and their scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from sta_core.errors import StaError
from sta_core.fusion.fuse import Context
from sta_core.hands.imported import detections_at, read_detections
from sta_core.hotspots.futures import label_futures
from sta_core.hotspots.metrics import score_forecasts
from sta_core.hotspots.observations import observe
from sta_core.settings.models import DetectorSettings, ForecasterSettings
from sta_core.store import files
from sta_core.store.schemas import DETECTIONS, FUTURES, HOTSPOTS
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips
from sta_tasks.engine.stage import DRIVER, GPU, Stage, setting
from sta_tasks.fusion import Refinement


class Hands(Stage):
    name, output, resource, item_seconds = "hands", DETECTIONS, GPU, 0.02
    clips: Clips
    detector: Weights[DetectorSettings]
    precision: str = setting("precision")

    def run(self) -> pl.DataFrame:
        from sta_core.hands.inference import find_hands, load_detector

        return find_hands(load_detector(self.detector, self.device), self.clips.archive)

    def last_boxes(self, settings: ForecasterSettings) -> np.ndarray:
        """Each sample's hands in its own frame."""
        return observe(self.read(), self.clips, settings).hands[:, -1]


class ImportedHands(Hands):
    """A user's table of detections, cut into shards in one reading."""

    name, resource = "hands", DRIVER

    @classmethod
    def jobs(cls, units: list[Self]) -> list[list[Self]]:
        return [units]

    @classmethod
    def compute(cls, units: Sequence[Self]) -> None:
        rows = read_detections(source := units[0].detector.location)
        by_video = rows.partition_by("video", as_dict=True)
        if absent := sorted({unit.clips.video.recording for unit in units} - set(rows["video"])):
            raise StaError(
                f"{source} has no row for {len(absent)} of the videos, such as {absent[0]}"
            )
        for unit in units:
            video, frames = unit.clips.video, unit.clips.archive.frames
            DETECTIONS.write(unit.url, detections_at(by_video[video.recording,], video, frames))


class Hotspots(Refinement):
    name, output, resource, settings_prefix = "hotspots", HOTSPOTS, GPU, "hotspot"
    hands: Hands
    forecaster: Weights[ForecasterSettings]
    points: int = setting("hotspots.points")
    seed: int = setting("seed")
    precision: str = setting("precision")

    def run(self) -> Any:
        from sta_core.hotspots.forecaster import Forecaster
        from sta_core.hotspots.inference import find_hotspots
        from sta_core.training.checkpoints import load_trained

        weights, clips = self.forecaster, self.hands.clips
        build = partial(Forecaster, weights.settings, weights.backbone)
        seen = observe(self.hands.read(), clips, weights.settings)
        model = load_trained(weights, self.device, build)
        return find_hotspots(model, seen, clips, self.points, self.seed)

    def add_to(self, context: Context) -> Context:
        return replace(context, hotspots=self.read())


class Futures(Stage):
    """The forecaster's labels: where the hands go in the `later` frames, to reach the `targets`."""

    name, output, item_seconds = "futures", FUTURES, 0.02
    hands: Hands
    later: Hands
    targets: pl.DataFrame
    min_score: float
    step_seconds: float

    def run(self) -> Any:
        settings = ForecasterSettings(min_score=self.min_score, step_seconds=self.step_seconds)
        later, last = self.later, self.hands.last_boxes(settings)
        return label_futures(later.clips, later.read(), last, self.targets, settings)


class ForecastScores(Stage):
    name, output, resource = "metrics", ".json", DRIVER
    hotspots: tuple[Hotspots, ...]
    futures: tuple[Futures, ...]

    def run(self) -> None:
        shards = (
            (
                drawn.read(),
                future.read(),
                drawn.hands.last_boxes(drawn.forecaster.settings),
                drawn.hands.clips.video.extent[:2],
            )
            for drawn, future in zip(self.hotspots, self.futures, strict=True)
        )
        files.write_json(self.url, score_forecasts(shards))
