"""Progress bars with the time left, on standard error."""

import sys
from typing import Any

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 20.0


def progress(label: str, total: int, unit: str, hidden: bool = False) -> tqdm[Any]:
    # A log file gets an occasional line, and nothing from a short stage.
    interval = 0.2 if sys.stderr.isatty() else LOG_INTERVAL_SECONDS
    return tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        mininterval=interval,
        maxinterval=LOG_INTERVAL_SECONDS,
        delay=interval,
        smoothing=0,
        leave=False,
        position=None if sys.stderr.isatty() else 0,  # A file has no cursor to move between bars.
        disable=hidden,
    )
