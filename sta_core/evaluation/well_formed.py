"""The fast path for parsing a valid submission. `reading` diagnoses any that it declines."""

from array import array
from typing import Annotated

import msgspec
import numpy as np

from sta_core.evaluation.submission import CHALLENGE

MAX_ID = 2**53
_Id = Annotated[int, msgspec.Meta(gt=-MAX_ID, lt=MAX_ID)]


class _Prediction(msgspec.Struct, gc=False):
    box: tuple[float, float, float, float]
    noun_category_id: _Id
    verb_category_id: _Id
    # As `float` they would take an integer unnoticed, which the official validator refuses.
    time_to_contact: float | int
    score: float | int


class _File(msgspec.Struct):
    version: str
    challenge: str
    results: dict[str, msgspec.Raw]


FIELDS = _Prediction.__struct_fields__
HEADER_STRINGS = 5
_decode_predictions = msgspec.json.Decoder(list[_Prediction]).decode


def read_well_formed(data: bytes, version: str) -> tuple[dict[str, int], np.ndarray] | None:
    """Each uid's prediction count and all values in FIELDS order, or None if any is irregular."""
    counts, values = {}, array("d")
    try:
        file = msgspec.json.decode(data, type=_File)
        # A uid at a time: millions of objects would take gigabytes.
        for uid, text in file.results.items():
            counts[uid] = len(predictions := _decode_predictions(text))
            numbers = list[float]()
            for p in predictions:
                numbers += p.box
                numbers += p.noun_category_id, p.verb_category_id, p.time_to_contact, p.score
            if int in map(type, numbers[6::8] + numbers[7::8]):
                return None
            values.fromlist(numbers)
    except ValueError, RecursionError, msgspec.DecodeError:
        return None
    # msgspec lets the last of two equal keys win. Any repeated or further key adds quotation marks.
    strings = HEADER_STRINGS + len(counts) + len(FIELDS) * sum(counts.values())
    if (file.version, file.challenge, data.count(b'"')) != (version, CHALLENGE, 2 * strings):
        return None
    return counts, np.frombuffer(values).reshape(-1, 8)
