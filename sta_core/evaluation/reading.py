"""Read anybody's submission into a predictions table, and note every fault of its form."""

import codecs
import json
from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from sta_core import limits
from sta_core.errors import StaError, raise_faults
from sta_core.evaluation.submission import CHALLENGE, Census, submission_text
from sta_core.evaluation.well_formed import FIELDS, MAX_ID, read_well_formed
from sta_core.store.schemas import PREDICTIONS

NUMBERS = {int, float}


@dataclass
class Submission:
    """A parsed submission and its errors.

    `unreadable` errors prevent scoring. `refusals` only make the official validator reject it.

    `predictions` has one more column, `place`: each one's position in its uid's list.
    """

    uids: list[str] = field(default_factory=list)
    predictions: pl.DataFrame = field(
        default_factory=lambda: PREDICTIONS.frame().with_columns(place=pl.lit(0))
    )
    unreadable: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


class _Row(int):
    """Replaces a valid prediction in the parsed JSON with its row number in `_Parser.values`."""


class _Parser:
    """Packs predictions as they are parsed: millions of dicts would take gigabytes."""

    def __init__(self) -> None:
        self.values = array("d")
        self.repeated_keys: list[str] = []

    def on_object(self, pairs: list[tuple[str, Any]]) -> Any:
        entry = dict(pairs)
        if len(entry) < len(pairs):
            self.repeated_keys += [key for key, n in Counter(k for k, _ in pairs).items() if n > 1]
        box, noun, verb, ttc, score = map(entry.get, FIELDS)
        if type(ttc) is type(score) is float and _is_box(box) and _is_id(noun) and _is_id(verb):
            return self.add(entry)
        return entry

    def add(self, entry: dict[str, Any]) -> _Row:
        box, *rest = map(entry.__getitem__, FIELDS)
        self.values.extend(box + rest)
        return _Row(len(self.values) // 8 - 1)


def read_submission(url: str, version: str) -> Submission:
    """Parse a submission, JSON or ZIP, which should declare `version`."""
    data = submission_text(url)
    if parsed := read_well_formed(data, version):
        counts, values = parsed
        uids, sizes = list(counts), np.array(list(counts.values()), np.int64)
        numbers = np.repeat(np.arange(len(uids)), sizes)
        places = np.arange(len(numbers)) - (sizes.cumsum() - sizes)[numbers]
        return Submission(uids, _table(uids, numbers, places, values))
    return _read_with_faults(url, data, version)


def _read_with_faults(url: str, data: bytes, version: str) -> Submission:
    Census(url).add(data)
    parser, submission = _Parser(), Submission()
    if data.startswith(codecs.BOM_UTF8):
        submission.refusals.append("the file starts with a byte-order mark")
    try:
        # The standard parser, like the official script's, lets NaN through to be reported.
        content = json.loads(data.decode("utf-8-sig"), object_pairs_hook=parser.on_object)
    except (ValueError, RecursionError, OverflowError) as error:
        raise StaError(f"{url} is not valid UTF-8 JSON: {error}") from error
    if not isinstance(content, dict):
        content = {}
    for key, expected in (("version", version), ("challenge", CHALLENGE)):
        if content.get(key) != expected:
            found = json.dumps(content[key]) if key in content else "missing"
            submission.refusals.append(f'{key} must be "{expected}", and is {found}')
    submission.unreadable += [f"{key}: given more than once" for key in parser.repeated_keys]
    if isinstance(content.get("results"), dict):
        _read_results(content["results"], parser, submission)
    else:
        submission.unreadable.append("results must map each uid to a list of predictions")
    return submission


def _read_results(results: dict[str, Any], parser: _Parser, submission: Submission) -> None:
    submission.uids = list(results)
    index = array("q")
    for number, (uid, entries) in enumerate(results.items()):
        if not isinstance(entries, list):
            submission.unreadable.append(f"{uid}: must be a list of predictions")
            continue
        for place, entry in enumerate(entries):
            if len(submission.unreadable) > limits.SUBMISSION_FAULTS:
                raise_faults("The submission has too many faults to list", submission.unreadable)
            if type(entry) is not _Row:
                if not _validate_entry(entry, f"{uid}[{place}]", submission):
                    continue
                entry = parser.add(entry)
            index.extend((number, place, entry))
    numbers, places, rows = np.array(index, np.int64).reshape(-1, 3).T
    values = np.array(parser.values).reshape(-1, 8)[rows]
    submission.predictions = _table(submission.uids, numbers, places, values)


def _table(
    uids: list[str], numbers: np.ndarray, places: np.ndarray, values: np.ndarray
) -> pl.DataFrame:
    columns = dict(zip(list(PREDICTIONS.columns)[1:], values.T, strict=True))
    owners = pl.Series(uids, dtype=pl.String).gather(numbers)
    return pl.DataFrame({"uid": owners, **columns, "place": places}).cast(PREDICTIONS.types)


def _validate_entry(entry: Any, where: str, submission: Submission) -> bool:
    """Record a prediction's errors, and return whether it can still be scored."""
    if not isinstance(entry, dict):
        submission.unreadable.append(f"{where}: must be an object")
        return False
    before = len(submission.unreadable)
    for name in FIELDS:
        value = entry.get(name)
        if name not in entry:
            submission.unreadable.append(f"{where}: {name} is missing")
        elif name == "box":
            if not _is_box(value):
                submission.unreadable.append(f"{where}: box must be a list of four numbers")
        elif name.endswith("_id"):
            if not _is_id(value):
                submission.unreadable.append(f"{where}: {name} must be an integer, not {value!r}")
        elif _is_id(value):
            if len(submission.refusals) < limits.SUBMISSION_FAULTS:
                refusal = f"{where}: {name} must be a float: {value}.0, not {value}"
                submission.refusals.append(refusal)
        elif type(value) is not float:
            submission.unreadable.append(f"{where}: {name} must be a float, not {value!r}")
    return len(submission.unreadable) == before


def _is_box(value: Any) -> bool:
    return type(value) is list and len(value) == 4 and NUMBERS.issuperset(map(type, value))


def _is_id(value: Any) -> bool:
    return type(value) is int and -MAX_ID < value < MAX_ID
