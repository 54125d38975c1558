"""Explain priors and predictions by the database zones that they were retrieved from."""

import os

import polars as pl

from sta_core.store.schemas import PREDICTIONS, SUPPORT

PRIOR_COLUMNS = ("uid", "zones", "similarities", "weights")
ZONE_COLUMNS = ("video", "zone", "nouns", "verbs")


def retrieved_zones(priors: pl.DataFrame, zones: pl.DataFrame) -> pl.DataFrame:
    """Build the support table, a row for each retrieved zone. `zones` needs the ZONE_COLUMNS."""
    by_video = pl.int_range(pl.len()).over("uid") < pl.len().over("uid") // 2
    return (
        priors.select("uid", row="zones", similarity="similarities", weight="weights")
        .filter(pl.col("row").list.len() > 0)
        .explode("row", "similarity", "weight")
        .with_columns(by=pl.when(by_video).then(pl.lit("video")).otherwise(pl.lit("text")))
        .join(zones.with_columns(row=pl.int_range(pl.len())), on="row", maintain_order="left")
    )


def supporting_zones(
    predictions: str | os.PathLike[str], support: str | os.PathLike[str], uid: str
) -> pl.DataFrame:
    """One sample's predictions, each with the zones that afford its noun and its verb.

    >>> supporting_zones(outputs["predictions"], outputs["support"], uid)["noun_zones"]
    """
    own = pl.col("uid") == uid
    found = PREDICTIONS.read(os.fspath(predictions), where=own)
    zones = SUPPORT.read(os.fspath(support), where=own & (pl.col("weight") > 0))
    for kind in ("noun", "verb"):
        named = pl.struct("video", "zone").unique(maintain_order=True).alias(f"{kind}_zones")
        by_class = zones.explode(f"{kind}s").group_by(pl.col(f"{kind}s").alias(kind)).agg(named)
        found = found.join(by_class, on=kind, how="left", maintain_order="left")
    return found.with_columns(pl.col("noun_zones", "verb_zones").fill_null([]))
