"""Lend this machine to a Dask scheduler."""

import asyncio
import logging
from typing import Any

from sta_core.errors import StaError, refuse_credentials
from sta_core.settings.loading import load_settings
from sta_tasks.engine.workers import specification, visible_gpus

log = logging.getLogger(__name__)


def join(address: str, *settings: str) -> None:
    """Work for the scheduler at `address` until it closes."""
    refuse_credentials(address)
    gpus = visible_gpus((loaded := load_settings(*settings)).device)

    async def work(specified: dict[str, Any]) -> None:
        nannies = [
            own["cls"](address, name=name, **own["options"]) for name, own in specified.items()
        ]
        try:
            await asyncio.gather(*nannies)
            log.info(
                "Joined %s with %d workers, %d of them for a GPU", address, len(nannies), len(gpus)
            )
            await asyncio.gather(*(nanny.finished() for nanny in nannies))
        finally:
            await asyncio.gather(*(nanny.close() for nanny in nannies))

    with specification(loaded, gpus) as specified:
        try:
            asyncio.run(work(specified))
        except (OSError, RuntimeError, ValueError) as error:
            raise StaError(f"Cannot start workers for {address}: {error}") from error
