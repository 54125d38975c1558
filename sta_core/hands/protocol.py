"""What the pipeline asks of a detector of hands and objects."""

from typing import NamedTuple, Protocol

from torch import Tensor


class Detections(NamedTuple):
    """[N, K] guesses a frame. Corners and points are fractions of the frame's width and height.

    A score of 0.5 is the usual threshold. A detector that can tell gives, for each hand, if it is
    the `right` one, if it is in `contact`, and a `target` point on what it holds.
    """

    boxes: Tensor
    scores: Tensor
    is_hand: Tensor
    right: Tensor | None = None
    contact: Tensor | None = None
    target: Tensor | None = None


class Detector(Protocol):
    def detect(self, frames: Tensor) -> Detections:
        """uint8 RGB, [N, H, W, 3]."""
