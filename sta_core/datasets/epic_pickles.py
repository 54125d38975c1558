"""Read the AFFttention authors' STA labels for EPIC-55, without running code from the pickles."""

import codecs
import io
import pickle
import re
from typing import Annotated, Any, TypedDict

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field

from sta_core import limits
from sta_core.datasets.validation import Index, Number, valid_rows, validated
from sta_core.errors import StaError
from sta_core.store.files import read_bytes
from sta_core.store.schemas import BOX

MOST_OBJECTS = 100


class _Dtype:
    """Stands in for numpy.dtype, whose own unpickling can be made to read arbitrary memory."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[fiu][1248]|U\d{1,3}", code):
            raise ValueError(f"it holds an array of type {code}")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = (">" if state[1] == ">" else "<") + self.code


class _Array:
    """Stands in for numpy.ndarray."""

    values: list[Any]

    def __init__(self, *_: Any) -> None:
        self.values = []

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.values = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> Any:
    if len(data) > 4 * 8 * MOST_OBJECTS or (not data and any(shape[:1])):
        raise ValueError("it holds an array that is no sample's labels")
    return np.frombuffer(data, dtype.code).reshape(shape, order=order).tolist()


class _RestrictedUnpickler(pickle.Unpickler):
    """A restricted unpickler, which allows only plain data and small NumPy arrays."""

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _Array,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C"),
            "numpy.core.numeric._frombuffer": _from_buffer,
            "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
        }
        if (full := f"{module}.{name}".replace("._core.", ".core.")) not in stand_ins:
            raise ValueError(f"it asks to run {full}")
        return stand_ins[full]


_Unwrapped = BeforeValidator(lambda value: value.values if isinstance(value, _Array) else value)
_Few = Field(max_length=MOST_OBJECTS)
_Box = Annotated[tuple[Number, Number, Number, Number], _Unwrapped]


class _Objects(TypedDict):
    boxes: Annotated[list[_Box], _Few, _Unwrapped]
    noun_category_id: Annotated[list[Index], _Few, _Unwrapped]
    verb_category_id: Annotated[list[Index], _Few, _Unwrapped]
    time_to_contact: Annotated[list[Number], _Few, _Unwrapped]


class _Record(TypedDict):
    video_id: str
    timestamp: Number
    objects: _Objects


def read_released(url: str, faults: list[str]) -> pl.DataFrame:
    """A row for each object: video, time, corners as fractions of the frame, noun, verb and ttc."""
    data, name = read_bytes(url, limits.PICKLE_BYTES), url.rsplit("/", 1)[-1]
    try:
        content = _RestrictedUnpickler(io.BytesIO(data)).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise StaError(f"{url} is not a pickle of plain data: {error}") from error
    if isinstance(content, list) and len(content) > limits.PICKLE_RECORDS:
        raise StaError(f"{url} has more than the limit of {limits.PICKLE_RECORDS} records")
    rows, records = [], validated(list[Any], content, url)
    for number, record in valid_rows(_Record, records, f"{name} records", faults).items():
        where, objects = f"{name} records.{number}", record["objects"]
        fields = [objects[key] for key in _Objects.__annotations__]
        if len(set(map(len, fields))) > 1:
            faults.append(f"{where}: its lists of boxes, nouns, verbs and times differ in length")
            continue
        place = (where, record["video_id"], record["timestamp"])
        rows += [(*place, *box, *rest) for box, *rest in zip(*fields, strict=True)]
    schema = {"where": pl.String, "video": pl.String, **dict.fromkeys(["time", *BOX], pl.Float64)}
    schema |= {"noun": pl.Int64, "verb": pl.Int64, "ttc": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
