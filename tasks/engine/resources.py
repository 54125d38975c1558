"""What a run computes on. Nothing is started before it is needed, and a small job needs nothing."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from importlib.machinery import ModuleSpec
from typing import Any
from unittest.mock import patch

from sta_core.hardware import Hardware, announce_device, local_hardware
from sta_core.settings.pipeline import Settings

# Dask and its workers' imports take about this long to start.
WORTH_WORKERS_SECONDS = 8.0
NOTHING_COMPUTED = "none, since nothing had to be computed"


def start_dask(settings: Settings) -> Any:
    from sta_tasks.engine.cluster import Cluster

    return Cluster(settings)


class Resources(ExitStack):
    """`start` gives the workers. Without it, all is done in this process."""

    def __init__(self, settings: Settings, start: Callable[[Settings], Any] | None) -> None:
        super().__init__()
        self.settings, self.device, self._start = settings, NOTHING_COMPUTED, start
        self._address = settings.cluster.address if start else ""
        # Spawned processes would otherwise run the user's script again.
        self.enter_context(
            patch.object(sys.modules["__main__"], "__spec__", ModuleSpec("__main__", None))
        )

    def workers_for(self, seconds: float, runs_models_here: bool) -> Any:
        """Call before any work, with the seconds of it that workers could share."""
        if self.device == NOTHING_COMPUTED:
            self.device = announce_device(
                self.settings.device, "" if runs_models_here else self._address
            )
        is_asked = self._address or self.settings.workers
        return (
            self._workers if self._start and (is_asked or seconds > WORTH_WORKERS_SECONDS) else None
        )

    def hardware(self) -> Hardware:
        """Of the machines that run the models. A cluster's GPUs are taken to have bf16."""
        if not self._address:
            return local_hardware(self.settings.device)
        choice = self.settings.device
        has_gpus = choice == "cuda" or (choice == "auto" and self._workers.has_gpus())
        return Hardware(has_gpus, has_gpus)

    @cached_property
    def _workers(self) -> Any:
        return self._start and self.enter_context(self._start(self.settings))
