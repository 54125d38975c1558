"""Validate parsed JSON and pickles against a declared type, with pydantic."""

from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from sta_core.errors import invalid
from sta_core.store.files import read_json

Number = Annotated[float, Field(allow_inf_nan=False)]
Index = Annotated[int, Field(ge=0, lt=2**31)]
Size = Annotated[int, Field(gt=0, lt=2**31)]


def validated(kind: Any, content: Any, url: str) -> Any:
    try:
        return _adapter(kind).validate_python(content)
    except ValidationError as error:
        raise invalid(f"Cannot read {url}", error) from None


def valid_rows(kind: Any, rows: list[Any], where: str, faults: list[str]) -> dict[int, Any]:
    """The rows that validate as `kind`, by index. The others go to `faults` as `where.INDEX`."""
    adapter = _adapter(list[kind])
    try:
        return dict(enumerate(adapter.validate_python(rows)))
    except ValidationError as error:
        causes = {fault["loc"][0]: _described(fault) for fault in error.errors(include_input=False)}
    faults += [f"{where}.{place}: {cause}" for place, cause in causes.items()]
    places = [place for place in range(len(rows)) if place not in causes]
    return dict(zip(places, adapter.validate_python([rows[p] for p in places]), strict=True))


def read_loose_json(url: str) -> Any:
    """Read JSON that may contain NaN, as the datasets' files do."""
    return read_json(url, from_json)


def _described(fault: Any) -> str:
    return ": ".join(filter(None, [".".join(map(str, fault["loc"][1:])), fault["msg"]]))


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
