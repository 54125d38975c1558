"""Frames as label maps with a vector for each label, and how well each vector answers a text."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import polars as pl

from sta_core.scenes.tables import unpack

TEMPERATURE = 0.1  # LERF's
# A field's box takes in the neighbours that fall less than this share of the way from the peak to
# the frame's median.
FALL = 0.25


@dataclass(frozen=True, eq=False)
class Text:
    """Unit vectors. With no `negatives`, relevance is the plain cosine."""

    vector: np.ndarray
    negatives: np.ndarray | None = None


class Spot(NamedTuple):
    """In a label map's pixels. `depth` is a share of the field's far bound."""

    row: int
    column: int
    box: np.ndarray
    depth: float | None
    heat: np.ndarray


class Vectors:
    """Unit vectors, or their coefficients in the rows of `basis`."""

    def __init__(self, rows: np.ndarray, basis: np.ndarray | None = None) -> None:
        self.rows, self.basis = rows.astype(np.float32, copy=False), basis
        self._floor: tuple[bytes, np.ndarray] | None = None

    def relevance(self, text: Text) -> np.ndarray:
        cosines = self._cosines(text.vector)
        if text.negatives is None:
            return cosines
        # The negatives seldom change between queries, and are most of the work.
        if (floor := self._floor) is None or floor[0] != text.negatives.tobytes():
            self._floor = floor = text.negatives.tobytes(), self._cosines(text.negatives.T).max(1)
        return 1 / (1 + np.exp((floor[1] - cosines) / TEMPERATURE))

    def _cosines(self, columns: np.ndarray) -> np.ndarray:
        return self.rows @ (columns if self.basis is None else self.basis @ columns).astype("f4")


class Regions:
    """REGIONS rows in the order of their frames, whose vectors are `width` long."""

    def __init__(self, rows: pl.DataFrame, width: int, basis: np.ndarray | None = None) -> None:
        rows = rows.filter(pl.col("vectors").list.len() > 0)
        self.frames, self.maps = rows["frame"].to_numpy(), rows.drop("vectors")
        self.starts = np.r_[0, (rows["vectors"].list.len() // width).cum_sum().to_numpy()].astype(
            int
        )
        values = rows["vectors"].to_arrow().flatten().to_numpy()
        self.vectors = Vectors(values.reshape(-1, width), basis)

    def peaks(self, relevance: np.ndarray) -> np.ndarray:
        """Each frame's best."""
        return np.maximum.reduceat(relevance, self.starts[:-1])

    def spot(self, place: int, relevance: np.ndarray) -> Spot:
        """Where a frame answers best: the innermost pixel of its best region, and a box."""
        own = relevance[self.starts[place] : self.starts[place + 1]]
        labels, depths = unpack(self.maps["labels"][place]), self.maps["depths"][place].to_numpy()
        heat, best = np.r_[np.float32("nan"), own][labels], labels == own.argmax() + 1
        inwards = cv2.distanceTransform(np.pad(best, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        row, column = divmod(int(inwards.argmax()), labels.shape[1])
        depth = None
        # A masklet is a whole thing. A field's region may be a part of one, or of several.
        if len(depths):
            hot = heat >= own.max() - FALL * (own.max() - np.median(heat))
            parts = cv2.connectedComponents(hot.view(np.uint8))[1]
            around = parts == parts[row, column]
            depth, best = float(np.median(depths[(best & around).ravel()])), around
        left, top, width, height = cv2.boundingRect(best.view(np.uint8))
        return Spot(row, column, np.array([left, top, left + width, top + height]), depth, heat)
