"""A candidates table as NumPy arrays, and the posterior of its class distributions."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from sta_core.store.tables import matrix

MIN_SUM = 1e-30


@dataclass(frozen=True)
class CandidateArrays:
    """A row for each proposal; `sample` is its place in `uids`. Distributions are float16."""

    uids: pl.Series
    sample: np.ndarray
    nouns: np.ndarray
    verbs: np.ndarray
    ttc: np.ndarray
    ttc_bins: np.ndarray
    box_nouns: np.ndarray
    boxes: np.ndarray

    @classmethod
    def of(cls, candidates: pl.DataFrame) -> CandidateArrays:
        """Convert a candidates table in which each sample's rows are contiguous."""
        nouns, verbs, bins = (
            matrix(candidates[f"{kind}_probabilities"]) for kind in ("noun", "verb", "ttc")
        )
        return cls(
            candidates["uid"].unique(maintain_order=True),
            candidates["uid"].rle_id().to_numpy().astype(np.int64),
            nouns,
            verbs,
            candidates["ttc"].to_numpy(),
            bins,
            matrix(candidates["box_nouns"]),
            matrix(candidates["boxes"]).reshape(len(candidates), -1, 4),
        )

    def boxes_of(self, rows: np.ndarray, nouns: np.ndarray) -> np.ndarray:
        """The class-specific boxes of `rows`. A noun with none stored takes the top noun's box."""
        return self.boxes[rows, (self.box_nouns[rows] == nouns[:, None]).argmax(axis=1)]


def posterior(
    probabilities: np.ndarray, temperature: float, ratios: np.ndarray | None = None
) -> np.ndarray:
    """Apply a temperature to stored distributions, multiply by the priors and normalise (Eq. 4).

    `ratios` has no column for background, which comes first and weighs 1.
    """
    values = _powers(temperature).take(probabilities.view(np.uint16))
    if ratios is not None:
        values[:, 1:] *= ratios
    return normalised(values)


def normalised(values: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1, in place."""
    values /= values.sum(axis=1, keepdims=True).clip(MIN_SUM)
    return values


@lru_cache(maxsize=8)
def _powers(temperature: float) -> np.ndarray:
    """A lookup table of p ** (1 / temperature) for every float16 in [0, 1]; faster than casting."""
    values = np.arange(np.float16(1).view(np.uint16) + 1, dtype=np.uint16).view(np.float16)
    return (values.astype(np.float64) ** (1 / temperature)).astype(np.float32)
