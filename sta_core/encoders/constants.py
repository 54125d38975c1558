"""Tensors that depend on shapes alone, made once."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec

import torch

P = ParamSpec("P")


def constant[**P, T](make: Callable[P, T]) -> Callable[P, T]:
    """Making one anew would cost a GPU many small launches, or a wait for the host.

    Training may use what a prediction made first, so none is an inference tensor.
    """

    @wraps(make)
    def outside_inference(*arguments: P.args, **named: P.kwargs) -> T:
        with torch.inference_mode(False):
            return make(*arguments, **named)

    return lru_cache(maxsize=128)(outside_inference)  # type: ignore[return-value]
