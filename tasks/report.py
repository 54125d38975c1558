"""The report stage: one HTML page for a run."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import polars as pl

from sta_core import names
from sta_core.evaluation.mistakes import OUTCOMES, outcomes
from sta_core.report import gallery, page
from sta_core.report.pictures import jpeg
from sta_core.store import files
from sta_core.store.schemas import DATABASE, PREDICTIONS, SUPPORT
from sta_core.video.decode import decode, display_of
from sta_core.video.display import Converter
from sta_tasks.candidates import Candidates
from sta_tasks.engine.stage import DRIVER, Stage, unkeyed
from sta_tasks.fusion import Fusion
from sta_tasks.hotspots import Hotspots
from sta_tasks.results import Metrics, Predictions, Support

STILL_WIDTH, ZONES_LISTED, ZONES_A_CARD, FAILURES_LISTED = 560, 90, 6, 200
STILL_READERS = 8
SUPPORT_COLUMNS = ("uid", "by", "video", "zone", "similarity", "weight")


class Report(Stage):
    """`history` gives each stage's time and the failures. A rerun with no work keeps the page."""

    name, folder, output, resource = "report", "reports", ".html", DRIVER
    split: str
    predictions: Predictions
    labels: pl.DataFrame
    variants: tuple[tuple[str, Metrics], ...]
    support: Support | None
    notes: tuple[str, ...]
    template: str
    history: Any = unkeyed()

    def run(self) -> None:
        ours, notes = self.predictions, [*self.notes]
        if empty := ours.count_empty():
            notes.append(names.empty_samples(empty, len(ours.samples)))
        if self.support and (short := self.support.count_short()):
            notes.append(names.short_of_zones(short))
        metrics = {variant: scored.scores() for variant, scored in self.variants}
        judged = outcomes(ours.read(), self.labels) if metrics else gallery.without_labels(ours.url)
        counts, chosen = dict(judged["outcome"].value_counts().rows()), gallery.choose(judged)
        cards, (stages, failures) = self._cards(chosen["uid"]), self.history()
        content = page.render(
            self.template,
            split=self.split,
            samples=len(ours.samples),
            videos=len({unit.shard.video.recording for unit in ours.shards}),
            notes=notes,
            metrics=names.distinct_variants(metrics),
            by_class=metrics["fused"]["classes"] if metrics else [],
            outcomes={outcome: counts.get(outcome, 0) for outcome in reversed(OUTCOMES)},
            cards=[
                {**cards[row["uid"]], **row, "name": ours.classes.nouns[row["noun"]]}
                for row in chosen.to_dicts()
            ],
            zone_count=len(self._zones) if self.support else None,
            zones=self._most_retrieved(self.support) if self.support else [],
            stages={name: tally for name, tally in stages.items() if name != self.name},
            failure_counts=Counter(failure.stage for failure in failures),
            failures=[
                (stage, f"{video}: {cause}" if video else cause)
                for stage, video, cause in failures[:FAILURES_LISTED]
            ],
        )
        files.write_bytes(self.url, content)

    def _cards(self, uids: pl.Series) -> dict[str, dict[str, Any]]:
        wanted, cards, is_shown = set(uids), {}, pl.col("uid").is_in(uids.implode())
        shown = {
            unit: rows
            for unit in self.predictions.shards
            if (rows := [row for row, uid in enumerate(unit.shard.uids) if uid in wanted])
        }
        # FFmpeg and OpenCV release the GIL.
        with ThreadPoolExecutor(STILL_READERS) as pool:
            stills = list(pool.map(_stills, shown, shown.values()))
        predictions = PREDICTIONS.read(self.predictions.url, where=is_shown)
        support = (
            SUPPORT.read(self.support.url, SUPPORT_COLUMNS, is_shown) if self.support else None
        )
        for (unit, rows), pictures in zip(shown.items(), stills, strict=True):
            candidates, context, hands = unit.candidates.read(), unit.context(), _sure_hands(unit)
            for row, still in zip(rows, pictures, strict=True):
                own = pl.col("uid") == (uid := unit.shard.uids[row])
                evidence = gallery.Evidence(
                    uid,
                    predictions.filter(own),
                    self.labels.filter(own),
                    None if unit.is_external else candidates.filter(own),
                    None if hands is None else hands.filter(frame=unit.shard.frames[row]),
                    context,
                )
                cards[uid] = gallery.explain(evidence, self.predictions.classes, unit.settings) | {
                    "still": still,
                    "zones": [] if support is None else self._nearest_of(support.filter(own)),
                }
        return cards

    @cached_property
    def _zones(self) -> pl.DataFrame:
        assert self.support
        return DATABASE.read(self.support.priors[0].database.url, page.ZONE_COLUMNS)

    def _nearest_of(self, support: pl.DataFrame) -> list[dict[str, Any]]:
        own = support.filter(pl.int_range(pl.len()).over("by") < ZONES_A_CARD // 2)
        return page.describe_zones(
            own.join(self._zones, on=["video", "zone"], maintain_order="left"),
            self.predictions.classes,
        )

    def _most_retrieved(self, support: Support) -> list[dict[str, Any]]:
        named = ("video", "zone")
        counts = SUPPORT.read(support.url, named).group_by(named).len("retrieved")
        zones = self._zones.join(counts, on=named, how="left", maintain_order="left")
        zones = zones.with_columns(pl.col("retrieved").fill_null(0))
        return page.describe_zones(
            zones.sort("retrieved", descending=True, maintain_order=True).head(ZONES_LISTED),
            self.predictions.classes,
        )


def _sure_hands(unit: Fusion) -> pl.DataFrame | None:
    """The detections that the forecaster saw."""
    for each in unit.refinements:
        if isinstance(each, Hotspots):
            return each.hands.read().filter(pl.col("score") >= each.forecaster.settings.min_score)
    return None


def _stills(unit: Fusion, rows: list[int]) -> list[bytes]:
    """As JPEGs. Stored ones spare a seek in the video, unless they are too small to look at."""
    video, frames = unit.shard.video, unit.shard.frames[rows].tolist()
    width, source = (
        min(STILL_WIDTH, video.width),
        getattr(unit.candidates, "members", [unit.candidates])[0],
    )
    if isinstance(source, Candidates) and source.stills.archive.shape[1] >= STILL_WIDTH:
        return [jpeg(source.stills.read(row)[0], width, video.extent) for row in rows]
    convert = Converter(display_of(video.url), "rgb24")
    found = {
        number: jpeg(convert(frame), width, video.extent)
        for number, frame in decode(video.url, sorted(set(frames)))
    }
    return [found[number] for number in frames]
