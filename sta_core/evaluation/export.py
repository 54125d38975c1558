"""Predictions as a table that needs no manifest to read."""

import polars as pl

from sta_core.classes import Classes
from sta_core.datasets.manifest import Manifest, videos_in, with_times
from sta_core.store import files
from sta_core.store.schemas import BOX, PREDICTIONS

# A spreadsheet takes a cell that starts so for a formula.
FORMULA = r"^([=+\-@\t\r])"


def export_predictions(predictions: str, manifest: Manifest, classes: Classes, url: str) -> None:
    """Write them as Parquet or CSV, with each row's video, frame, time and class names."""
    samples = with_times(manifest.samples, videos_in(manifest.videos))
    names = {
        f"{kind}_name": pl.col(kind).replace_strict(dict(enumerate(own)), return_dtype=pl.String)
        for kind, own in (("noun", classes.nouns), ("verb", classes.verbs))
    }
    rows = (
        PREDICTIONS.read(predictions)
        .join(samples, on="uid", maintain_order="left")
        .with_columns(**names)
        .select("uid", "video", "frame", "time", *BOX, *names, "noun", "verb", "ttc", "score")
    )
    with files.writing(url) as partial, partial.open("wb") as file:
        if url.lower().endswith(".csv"):
            rows.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1")).write_csv(file)
        else:
            rows.write_parquet(file)
