"""What boxes alone say of a hand: its side, and the object that it touches."""

import numpy as np

from sta_core.fusion.boxes import centres_of, overlap

NOTHING = -1


def are_right(hands: np.ndarray, sure: np.ndarray) -> np.ndarray:
    """Of two `sure` hands, the one further right. Any other goes by its half of the frame.

    Boxes are fractions of the frame.
    """
    across = centres_of(hands)[:, 0]
    return across > np.where(sure & (sure.sum() == 2), across[sure].sum() / 2, 0.5)


def touched(hands: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """For each hand, the object that overlaps it most, or NOTHING."""
    if not len(objects):
        return np.full(len(hands), NOTHING)
    overlaps = overlap(hands[:, None], objects)
    return np.where(overlaps.max(axis=1) > 0, overlaps.argmax(axis=1), NOTHING)


def pointed_at(targets: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """For each point, the object whose centre is nearest, or NOTHING."""
    if not len(objects):
        return np.full(len(targets), NOTHING)
    return np.linalg.norm(targets[:, None] - centres_of(objects), axis=2).argmin(axis=1)
