"""What the training loop asks of training data."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import polars as pl
from torch.utils.data import Dataset


class Examples(Dataset[dict[str, np.ndarray]], ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    def shape(self, index: int) -> tuple[int, ...]:
        """Only examples of one shape share a batch, so none is ever padded."""
        return ()

    def name(self, index: int) -> str:
        """How an error refers to it."""
        return f"example {index}"


def rows_by(table: pl.DataFrame, key: str, columns: list[str]) -> dict[Any, np.ndarray]:
    """Each key's rows of those columns, as floats."""
    values = table.select(columns).cast(pl.Float64).to_numpy()
    groups = table.with_row_index().group_by(key).agg("index")
    return {name: values[rows] for name, rows in groups.iter_rows()}
