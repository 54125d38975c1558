"""The stages that gather a split: predictions, metrics, the submission, support and a film."""

from typing import Any

import polars as pl

from sta_core.affordances.support import PRIOR_COLUMNS, ZONE_COLUMNS, retrieved_zones
from sta_core.classes import Classes
from sta_core.datasets.ego4d_files import export_annotations
from sta_core.datasets.manifest import Manifest, Video
from sta_core.evaluation.intervals import assess
from sta_core.evaluation.submission import in_canonical_order, write_submission, write_zip
from sta_core.report.film import write_film
from sta_core.store import files
from sta_core.store.schemas import DATABASE, PREDICTIONS, PRIORS, SUPPORT
from sta_tasks.affordances import Priors
from sta_tasks.engine.stage import DRIVER, Stage, setting
from sta_tasks.fusion import Fusion

SAMPLES_A_GROUP = 5000


class Predictions(Stage):
    """It answers for all of `uids`, and those of `missing` videos count as empty."""

    name, output, resource = "predictions", PREDICTIONS, DRIVER
    shards: tuple[Fusion, ...]
    uids: list[str]
    classes: Classes
    trained_on: dict[str, int]
    missing: list[str]

    def run(self) -> None:
        tables = PREDICTIONS.read_each([shard.url for shard in self.shards])
        # In this order, the usual uids are sorted already, which saves a copy of everything.
        tables.sort(key=lambda table: table["uid"].head(1).to_list())
        answered = {uid for table in tables for uid in table["uid"].unique()}
        parts = (rows for _, rows in in_canonical_order(pl.concat(tables), list(answered)))
        header: dict[str, Any] = {"classes": self.classes, "trained_on": self.trained_on}
        header |= {"missing": self.missing} if self.missing else {}
        header["empty"] = sorted(set(self.uids) - answered)
        PREDICTIONS.write_parts(self.url, parts, header)

    @property
    def samples(self) -> list[str]:
        """The uids that were predicted."""
        return [uid for unit in self.shards for uid in unit.shard.uids]

    def count_empty(self) -> int:
        return len(set(PREDICTIONS.header(self.url)["empty"]).intersection(self.samples))


class Metrics(Stage):
    """Top-5 mAP with its intervals, and the difference from any `rival`."""

    name, output, resource = "metrics", ".json", DRIVER
    predictions: Predictions
    labels: pl.DataFrame
    rival: Predictions | None = None

    def run(self) -> None:
        ours, rival = self.predictions, self.rival.read() if self.rival else None
        files.write_json(self.url, assess(ours.read(), self.labels, ours.classes, rival))

    def scores(self) -> dict[str, Any]:
        return files.read_json(self.url)


class Submission(Stage):
    name, folder, output, resource = "submission", "submissions", ".json", DRIVER
    predictions: Predictions
    version: str = setting("submission.version")

    def run(self) -> None:
        found = self.predictions
        write_submission(self.url, found.read(), found.uids, found.classes, self.version)


class SubmissionZip(Stage):
    name, folder, output, resource = "submission", "submissions", ".zip", DRIVER
    submission: Submission

    def run(self) -> None:
        write_zip(self.url, self.submission.url)


class Annotations(Stage):
    """A `manifest` of one split, in Ego4D's format."""

    name, folder, output, resource = "submission", "annotations", ".json", DRIVER
    manifest: Manifest
    split: str

    def run(self) -> None:
        content = export_annotations(self.manifest, self.split, self.manifest.classes)
        files.write_json(self.url, content)


class Support(Stage):
    """The zones that each sample retrieved."""

    name, output, resource = "support", SUPPORT, DRIVER
    priors: tuple[Priors, ...]

    def run(self) -> None:
        first, found = self.priors[0], PRIORS.read_all([p.url for p in self.priors], PRIOR_COLUMNS)
        zones = DATABASE.read(first.database.url, ZONE_COLUMNS)
        short = found["zones"].list.len() < 2 * first.neighbours
        parts = (retrieved_zones(part, zones) for part in found.iter_slices(SAMPLES_A_GROUP))
        SUPPORT.write_parts(self.url, parts, {"short_of_zones": short.sum()})

    def count_short(self) -> int:
        """The samples that found fewer than K zones."""
        return SUPPORT.header(self.url)["short_of_zones"]


class Film(Stage):
    name, folder, output, resource = "video", "reports", ".mp4", DRIVER
    predictions: Predictions
    video: Video
    samples: pl.DataFrame
    labels: pl.DataFrame

    def run(self) -> None:
        is_own = pl.col("uid").is_in(self.samples["uid"].implode())
        own = PREDICTIONS.read(self.predictions.url, where=is_own)
        write_film(self.url, self.video, self.samples, own, self.labels, self.predictions.classes)
