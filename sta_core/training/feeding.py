"""Keep a model busy: read ahead of it, and give it batches that fit its memory."""

import logging
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice, pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from sta_core.errors import SharedFault
from sta_core.training.devices import device_of, inference

log = logging.getLogger(__name__)
Read = Callable[[slice], Sequence[np.ndarray]]
Pixels = np.ndarray | Tensor
Batch = Sequence[Pixels]
READERS, BATCHES_AHEAD = 6, 2
# Of a batch's largest input: 29 full-size stills, or 2. A CPU gains nothing from more.
BATCH_PIXELS, MOST_ROWS = {"cuda": 25_000_000, "cpu": 2_000_000}, 128
# CUDA and its libraries allocate outside PyTorch's pool, and fail with errors of their own.
OUT_OF_MEMORY = re.compile("out of memory|ALLOC(ATION)?_FAILED")

_fitting: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def batch_size(model: Any, *sides: int) -> int:
    """For rows whose pixels are the product of `sides`."""
    return min(max(BATCH_PIXELS[device_of(model).type] // math.prod(sides), 1), MOST_ROWS)


def even_parts(count: int, most: int, start: int = 0) -> list[slice]:
    """As few as can be, and alike in size: a small last batch would waste a GPU."""
    parts = -(-count // most)
    bounds = [start + count * part // max(parts, 1) for part in range(parts + 1)]
    return [slice(*pair) for pair in pairwise(bounds)]


def read_ahead(
    model: Any, batches: Iterable[tuple[Read, slice]], readers: int | None = None
) -> Iterator[Batch]:
    """What each `read(rows)` gives, in order. For a GPU, threads read and upload ahead of it."""
    device = device_of(model)
    copies = torch.cuda.Stream(device) if device.type == "cuda" else None
    if not (threads := readers or (READERS if copies else 0)):
        yield from (read(rows) for read, rows in batches)
        return

    def load(read: Read, rows: slice) -> list[Tensor]:
        tensors = [torch.from_numpy(array) for array in read(rows)]
        if not copies:
            return tensors
        torch.cuda.set_device(device)  # A new thread starts on the first GPU.
        with torch.cuda.stream(copies):
            return [tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors]

    def begin(read: Read, rows: slice) -> Callable[[], Batch]:
        count = rows.stop - rows.start
        parts = even_parts(count, -(-count // threads), rows.start)
        return partial(finish, read, rows, [pool.submit(load, read, part) for part in parts])

    def finish(read: Read, rows: slice, parts: list[Future[list[Tensor]]]) -> Batch:
        try:
            columns = list(zip(*(part.result() for part in parts), strict=True))
            if copies:
                (computing := torch.cuda.current_stream(device)).wait_stream(copies)
                for tensor in (tensor for column in columns for tensor in column):
                    tensor.record_stream(computing)
            return [torch.cat(column) for column in columns]
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            return read(rows)  # It stays on the host, and is uploaded in parts that fit.

    with ThreadPoolExecutor(threads) as pool:
        upcoming = (begin(read, rows) for read, rows in batches)
        waiting = deque(islice(upcoming, BATCHES_AHEAD))
        while waiting:
            batch = waiting.popleft()()
            waiting.extend(islice(upcoming, 1))
            yield batch


def frames_ahead(
    model: Any, read: Callable[[slice], np.ndarray], count: int, most: int
) -> Iterator[Pixels]:
    """`read_ahead` for one array of `count` rows."""
    batches = ((lambda rows: [read(rows)], rows) for rows in even_parts(count, most))
    return (frames for (frames,) in read_ahead(model, batches))


def batched_inference[T](
    model: Any, answer: Callable[..., T], batches: Iterable[Batch], precision: str = "gpu"
) -> Iterator[T]:
    """`answer(*batch)` for each. Once the GPU's memory has run out, it gets halves instead."""
    for batch in batches:
        done = 0
        while left := len(batch[0]) - done:
            size = min(left, _fitting.get(model, left))
            try:
                with inference(model, precision) as to_device:
                    found = answer(*(to_device(part[done : done + size]) for part in batch))
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                if size == 1:
                    raise SharedFault(
                        "The GPU has too little free memory for one sample. "
                        "Stop what else uses it, or set device=cpu."
                    ) from None
                _fitting[model] = -(-size // 2)
                log.info("The GPU's memory ran out; going on with %d at once", _fitting[model])
            else:
                done += size
                yield found
                continue
            # Only now are the failed attempt's tensors free. The libraries need some of that room.
            torch.cuda.empty_cache()


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))
