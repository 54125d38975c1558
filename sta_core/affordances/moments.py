"""Collect each training sample's labels and narration, from which zones are described."""

import polars as pl

from sta_core.classes import plain_name
from sta_core.datasets.manifest import Manifest, videos_in, with_times


def describe_moments(manifest: Manifest) -> pl.DataFrame:
    """A table of each training sample's uid, video, frame, nouns, verbs and text.

    The text is each narrator's latest line. Where there is none, it is made from the labels.
    """
    manifest.require("narrations", "Zones are described by narration.json")
    samples = manifest.samples_of("train").sort("video", "frame", "uid")
    samples = with_times(samples, videos_in(manifest.videos))
    narrated = (
        samples.join(manifest.narrations.select("video", "narrator").unique(), on="video")
        .sort("time")
        .join_asof(
            manifest.narrations.sort("time", "text"),
            on="time",
            by=["video", "narrator"],
            check_sortedness=False,
        )
        .drop_nulls("text")
        .group_by("uid")
        .agg(narration=pl.col("text").sort_by("narrator").str.join(" and "))
    )
    verb, noun = (
        pl.col(kind).replace_strict(dict(enumerate(map(plain_name, names))), return_dtype=pl.String)
        for kind, names in (("verb", manifest.classes.verbs), ("noun", manifest.classes.nouns))
    )
    labelled = (
        manifest.labels_of("train")
        .group_by("uid")
        .agg(nouns="noun", verbs="verb", action=(verb + " " + noun).str.join(" and "))
    )
    return (
        samples.join(labelled, on="uid", maintain_order="left")
        .join(narrated, on="uid", how="left", maintain_order="left")
        .select("uid", "video", "frame", "nouns", "verbs", text=pl.coalesce("narration", "action"))
    )
