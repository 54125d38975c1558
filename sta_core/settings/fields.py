"""Declare a setting with its default, its explanation and its bounds."""

from dataclasses import field
from typing import Any, ClassVar


def setting[T](default: T, description: str, **bounds: float) -> T:
    """`bounds` are pydantic's (`gt`, `le`, `min_length`...), checked when settings load."""
    return field(default=default, metadata={"description": description, **bounds})


class Section:
    """Base of every settings dataclass. Model code can use one without pydantic installed."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}
