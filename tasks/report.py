"""The report stage: one HTML page for a run."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from sta_core.classes import Classes
from sta_core.evaluation.mistakes import OUTCOMES, outcomes
from sta_core.names import distinct_variants
from sta_core.report import gallery, page
from sta_core.report.pictures import jpeg
from sta_core.settings.pipeline import FusionSettings
from sta_core.store import files
from sta_core.store.keys import key_in, table_key
from sta_core.store.schemas import DATABASE, DETECTIONS, PREDICTIONS, SUPPORT
from sta_core.video.decode import decode, display_of
from sta_core.video.display import Converter
from sta_core.video.shards import Clips
from sta_tasks.fusion import Sources
from sta_tasks.jobs import Job, Runner, Tally, keyed_job

VERSION = 1
STILL_WIDTH, ZONES_LISTED, ZONES_A_CARD, FAILURES_LISTED = 560, 90, 6, 200
STILL_READERS = 8
SUPPORT_COLUMNS = ("uid", "by", "video", "zone", "similarity", "weight")


@dataclass(frozen=True, eq=False)
class Report:
    """Strings are URLs. `stills` and `hands` go by shard, and are empty if the run has none."""

    split: str
    classes: Classes
    sources: Sources
    settings: FusionSettings
    predictions: str
    labels: pl.DataFrame
    metrics: dict[str, Any]
    stills: list[Clips] = field(default_factory=list)
    hands: list[Job] = field(default_factory=list)
    least_hand_score: float = 0.5
    database: str = ""
    support: str = ""
    notes: tuple[str, ...] = ()

    def job(self, store: str, runner: Runner) -> Job:
        """Times are no part of its key: a rerun that computes nothing keeps the page."""
        key = (VERSION, self.split, key_in(self.predictions), table_key(self.labels), self.notes)
        stages = dict(runner.stages)

        def work(url: str) -> None:
            earlier = runner.recorder.earlier_failures() if runner.recorder else []
            failures = [
                (stage, f"{video}: {cause}" if video else cause)
                for stage, video, cause in dict.fromkeys([*runner.failures, *earlier])
            ]
            files.write_bytes(url, self._render(stages, failures))

        return keyed_job(f"{store}/reports", key, work, suffix=".html")

    def _render(self, stages: dict[str, Tally], failures: list[tuple[str, str]]) -> bytes:
        if labelled := not self.labels.is_empty():
            judged = outcomes(PREDICTIONS.read(self.predictions), self.labels)
        else:
            judged = gallery.without_labels(self.predictions)
        counts = dict(judged["outcome"].value_counts().rows())
        chosen = gallery.choose(judged)
        cards = self._cards(chosen["uid"])
        return page.render(
            split=self.split,
            samples=len(self.sources.uids),
            videos=len({shard.video.recording for shard in self.sources.shards}),
            notes=self.notes,
            metrics=distinct_variants(self.metrics),
            by_class=self.metrics["fused"]["classes"] if labelled else [],
            outcomes={outcome: counts.get(outcome, 0) for outcome in reversed(OUTCOMES)},
            cards=[
                {**cards[row["uid"]], **row, "name": self.classes.nouns[row["noun"]]}
                for row in chosen.to_dicts()
            ],
            zone_count=len(self._zones) if self.database else None,
            zones=self._most_retrieved() if self.database else [],
            stages=stages,
            failure_counts=Counter(stage for stage, _ in failures),
            failures=failures[:FAILURES_LISTED],
        )

    def _cards(self, uids: pl.Series) -> dict[str, dict[str, Any]]:
        wanted, cards, is_shown = set(uids), {}, pl.col("uid").is_in(uids.implode())
        shown = {
            index: rows
            for index, shard in enumerate(self.sources.shards)
            if (rows := [row for row, uid in enumerate(shard.uids) if uid in wanted])
        }
        # FFmpeg and OpenCV release the GIL.
        with ThreadPoolExecutor(STILL_READERS) as pool:
            stills = list(pool.map(self._stills, shown, shown.values()))
        predictions = PREDICTIONS.read(self.predictions, where=is_shown)
        support = SUPPORT.read(self.support, SUPPORT_COLUMNS, is_shown) if self.database else None
        for (index, rows), pictures in zip(shown.items(), stills, strict=True):
            shard = self.sources.shards[index]
            candidates, context = self.sources.source_of(index).read(None)
            hands = DETECTIONS.read(self.hands[index].url) if self.hands else None
            for row, still in zip(rows, pictures, strict=True):
                own = pl.col("uid") == (uid := shard.uids[row])
                sure = (pl.col("frame") == shard.frames[row]) & (
                    pl.col("score") >= self.least_hand_score
                )
                evidence = gallery.Evidence(
                    uid,
                    predictions.filter(own),
                    self.labels.filter(own),
                    None if self.sources.listed else candidates.filter(own),
                    None if hands is None else hands.filter(sure),
                    context,
                )
                cards[uid] = gallery.explain(evidence, self.classes, self.settings) | {
                    "still": still,
                    "zones": [] if support is None else self._nearest_of(support.filter(own)),
                }
        return cards

    def _stills(self, index: int, rows: list[int]) -> list[bytes]:
        """As JPEGs. Stored ones spare a seek in the video, unless they are too small to look at."""
        shard = self.sources.shards[index]
        video, frames = shard.video, shard.frames[rows].tolist()
        width = min(STILL_WIDTH, video.width)
        if self.stills and self.stills[index].archive.shape[1] >= STILL_WIDTH:
            return [jpeg(self.stills[index].read(row)[0], width, video.extent) for row in rows]
        convert = Converter(display_of(video.url), "rgb24")
        found = {
            number: jpeg(convert(frame), width, video.extent)
            for number, frame in decode(video.url, sorted(set(frames)))
        }
        return [found[number] for number in frames]

    @cached_property
    def _zones(self) -> pl.DataFrame:
        return DATABASE.read(self.database, page.ZONE_COLUMNS)

    def _nearest_of(self, support: pl.DataFrame) -> list[dict[str, Any]]:
        own = support.filter(pl.int_range(pl.len()).over("by") < ZONES_A_CARD // 2)
        return page.describe_zones(
            own.join(self._zones, on=["video", "zone"], maintain_order="left"), self.classes
        )

    def _most_retrieved(self) -> list[dict[str, Any]]:
        named = ("video", "zone")
        counts = SUPPORT.read(self.support, named).group_by(named).len("retrieved")
        zones = self._zones.join(counts, on=named, how="left", maintain_order="left")
        zones = zones.with_columns(pl.col("retrieved").fill_null(0))
        return page.describe_zones(
            zones.sort("retrieved", descending=True, maintain_order=True).head(ZONES_LISTED),
            self.classes,
        )
