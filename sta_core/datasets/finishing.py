"""Validate a draft manifest. Bad rows fail a user's table; a dataset's are repaired or dropped."""

from dataclasses import replace
from typing import Any

import polars as pl

from sta_core.datasets.checks import MAX_OVERSHOOT, breaches, clipped, overshoot, repeated_uids
from sta_core.datasets.manifest import TABLES, Manifest
from sta_core.datasets.odd_rows import OddRows
from sta_core.errors import raise_faults
from sta_core.store.schemas import BOX

_X1, _Y1, _X2, _Y2 = map(pl.col, BOX)
IS_OUTSIDE = ~pl.col("frame").is_between(0, pl.col("frames") - 1)
OUTSIDE = ("frame {} is outside {}, which has {} frames", "frame", "url", "frames")
# Each is a rule, and then the arguments of its message.
LABEL_RULES: list[tuple[pl.Expr, tuple[str, ...]]] = [
    ((_X2 < _X1) | (_Y2 < _Y1), ("the box has reversed corners: use x1, y1, x2, y2",)),
    (
        overshoot() > MAX_OVERSHOOT,
        ("the box reaches far outside the frame, which is {}x{}", "width", "height"),
    ),
    (pl.col("ttc") < 0, ("ttc is negative",)),
    (~pl.col("ttc").is_finite(), ("ttc is not a number",)),
]


def checked(
    draft: Manifest, source: str, faults: list[str], odd: OddRows | None = None
) -> Manifest:
    """Validate and finish a draft manifest, or raise its errors together with `faults`.

    With `odd`, the files are a dataset's official ones: bad rows are recorded there instead of
    raised, and the labels have a `split` column.
    """
    facts = draft.videos.select("video", "url", "frames", "width", "height")
    samples = draft.samples.join(facts, on="video", how="left", maintain_order="left")
    given, faults = draft.labels, list(faults)
    if odd is None:
        faults += repeated_uids(samples) + breaches(samples, IS_OUTSIDE, *OUTSIDE)
    else:
        samples = _repair_samples(samples, odd)
        given = given.join(samples, on=["uid", "split"], how="semi", maintain_order="left")
    sizes = samples.unique("uid", keep="first").select("uid", "width", "height")
    labels = given = given.join(sizes, on="uid", how="left", maintain_order="left").with_row_index()
    for rule, message in LABEL_RULES:
        if odd is None:
            faults += breaches(labels, rule, *message)
        else:
            labels = odd.drop(labels, rule, "boxes left out of training", *message)
    faults += odd.faults() if odd else []
    if samples.is_empty() and draft.absent_samples.is_empty() and not faults:
        faults.append("it gives no samples")
    raise_faults(f"Cannot ingest {source}", faults)

    odd = odd or OddRows()
    overshooting = breaches(labels, overshoot() > 0, "the box leaves the frame")
    odd.add("boxes clipped to the frame", overshooting, usual=True)
    flat = breaches(labels.with_columns(clipped()), (_X1 == _X2) | (_Y1 == _Y2), "it has no area")
    odd.add("boxes that STAformer will not train on", flat, usual=True)
    is_changed = (overshoot() > 0) | ~pl.col("index").is_in(labels["index"].implode())
    draft = replace(
        draft,
        samples=samples,
        labels=labels.with_columns(clipped()),
        original_labels=given.filter(is_changed.any().over("uid")),
    )
    tables: dict[str, Any] = {t.name: t.frame(getattr(draft, t.name)) for t in TABLES}
    named = draft.named | odd.named
    counts = draft.counts | {action: len(entries) for action, entries in named.items()}
    return replace(draft, **tables, counts={k: n for k, n in counts.items() if n}, named=named)


def _repair_samples(samples: pl.DataFrame, odd: OddRows) -> pl.DataFrame:
    """Drop bad training samples, and clamp the others' frames: a submission needs every uid."""
    in_train, uid = pl.col("split") == "train", pl.col("uid")
    is_held_out = uid.is_in(samples.filter(~in_train)["uid"].implode())
    dropped = "training samples dropped"
    samples = odd.drop(samples, in_train & is_held_out, dropped, "uid {} is repeated", "uid")
    samples = odd.drop(samples, in_train & IS_OUTSIDE, dropped, *OUTSIDE)
    odd.add("samples moved to the nearest frame", breaches(samples, IS_OUTSIDE, *OUTSIDE))
    return samples.with_columns(pl.col("frame").clip(0, pl.col("frames") - 1))
