"""The dataset interface of the training loop."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import polars as pl
from torch.utils.data import Dataset


class Examples(Dataset[dict[str, np.ndarray]], ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    def shape(self, index: int) -> tuple[int, ...]:
        """The example's batching key. Only equal shapes share a batch, so none is padded."""
        return ()

    def name(self, index: int) -> str:
        """The example's name in error messages."""
        return f"example {index}"


def rows_by(table: pl.DataFrame, key: str, columns: list[str]) -> dict[Any, np.ndarray]:
    """Group a table by `key` into float arrays of `columns`."""
    values = table.select(columns).cast(pl.Float64).to_numpy()
    groups = table.with_row_index().group_by(key).agg("index")
    return {name: values[rows] for name, rows in groups.iter_rows()}
