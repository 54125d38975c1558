"""Check and score files of predictions against an annotation file."""

import logging
import os
from dataclasses import replace
from typing import Any

import polars as pl

from sta_core.classes import Classes
from sta_core.datasets.ego4d_files import (
    CLASS_COUNTS,
    Annotations,
    labelled_classes,
    read_annotations,
)
from sta_core.errors import StaError, raise_faults
from sta_core.evaluation.intervals import assess, with_videos
from sta_core.evaluation.reading import Submission, read_submission
from sta_core.evaluation.submission import OFFICIAL_VERSION, impossible_values, unscorable_values
from sta_core.names import incomplete, not_held_out
from sta_core.store.schemas import PREDICTIONS

log = logging.getLogger(__name__)
Url = str | os.PathLike[str]


def evaluate(predictions: Url, annotations: Url, against: Url | None = None) -> dict[str, Any]:
    """Top-5 mAP of a submission (JSON or ZIP) or of a run's Parquet file.

    With another such file as `against`, `difference` says by how much this one is better.

    >>> evaluate("submission.zip", "fho_sta_val.json")["overall"]
    """
    truth = _read_truth(annotations)
    if truth.labels.is_empty():
        raise StaError(f"{annotations} has no labels. `sta check` validates a submission to it.")
    labels = with_videos(truth.labels.drop("where"), truth.samples)
    rival = _read_predictions(os.fspath(against), truth) if against else None
    return assess(_read_predictions(os.fspath(predictions), truth), labels, truth.classes, rival)


def _read_predictions(predictions: str, truth: Annotations) -> pl.DataFrame:
    if predictions.lower().endswith(".parquet"):
        found = _read_table(predictions, truth)
    else:
        found = read_submission(predictions, OFFICIAL_VERSION)
    raise_faults(f"Cannot score {predictions}", _unscorable(found, truth))
    if suspect := impossible_values(found.predictions, truth.classes):
        log.warning("%d predictions cannot be right, such as %s", len(suspect), suspect[0])
    return found.predictions


def check(submission: Url, annotations: Url, version: str = OFFICIAL_VERSION) -> list[str]:
    """Every fault of a submission (JSON or ZIP). With none, the official validator takes it."""
    truth = _read_truth(annotations)
    found = read_submission(os.fspath(submission), version)
    known = set(truth.samples["uid"])
    return [
        *found.refusals,
        *_unscorable(found, truth),
        *impossible_values(found.predictions, truth.classes),
        *(f"{uid}: unknown uid, not in the annotations" for uid in found.uids if uid not in known),
    ]


def _read_truth(url: Url) -> Annotations:
    truth = read_annotations(url := os.fspath(url))
    raise_faults(f"Cannot read {url}", truth.faults + truth.odd.faults())
    for action, entries in truth.odd.named.items():
        log.warning("%d %s, such as %s", len(entries), action, entries[0])
    # A test file with v1's classes takes predictions of v2's.
    newest = Classes.numbered(*CLASS_COUNTS["v2"]) if truth.classes else Classes()
    return replace(truth, classes=labelled_classes(url, truth) or newest)


def _unscorable(found: Submission, truth: Annotations) -> list[str]:
    answered = set(found.uids)
    missing = [f"{uid}: missing uid" for uid in truth.samples["uid"] if uid not in answered]
    return found.unreadable + unscorable_values(found.predictions) + missing


def _read_table(url: str, truth: Annotations) -> Submission:
    """Read a predictions table as a submission.

    A run's table lists its samples that have no rows. In any other, all such samples count as
    empty.
    """
    table: pl.DataFrame = PREDICTIONS.read(url)
    uids, header = table["uid"].unique().to_list(), PREDICTIONS.header(url)
    classes = Classes.from_lists(header["classes"]) if "classes" in header else truth.classes
    if truth.classes and (difference := classes.difference(truth.classes)):
        raise StaError(f"{url} and the annotations have different classes: {difference}")
    if trained_on := header.get("trained_on"):
        log.warning("%s", not_held_out(trained_on))
    if missing := header.get("missing"):
        log.warning("%s", incomplete(missing, url))
    empty = header.get("empty")
    if empty is None and set(uids) & set(truth.samples["uid"]):
        empty = truth.samples["uid"].to_list()
    return Submission(uids + (empty or []), table)
