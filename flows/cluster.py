"""The Dask cluster of a run: one that it is given the address of, or its own, on loopback."""

import logging
import time
from contextlib import ExitStack
from functools import cached_property

from distributed import Client, Scheduler, SpecCluster

from sta_core.errors import StaError
from sta_core.settings.pipeline import Settings
from sta_flows import workers
from sta_flows.workers import GPU, LOOPBACK
from sta_tasks.jobs import Place

log = logging.getLogger(__name__)
# It logs a traceback, as information, when a worker is stopped with a message on its way.
logging.getLogger("distributed.batched").setLevel(logging.WARNING)
POLL_SECONDS = 0.5
OWN_START_SECONDS = 120


class Cluster(ExitStack):
    """Nothing starts before a stage needs it. Leaving the block stops whatever did."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self.is_own = not settings.cluster.address
        self._uses_gpus = settings.device == "cuda"

    def client_for(self, place: Place) -> Client:
        if place == "model" and self.is_own and self._own_gpus:
            self._uses_gpus = True
        return self._client

    def needs(self, place: Place) -> dict[str, int]:
        """Once a GPU has been seen, models wait for one rather than crawl on the CPUs."""
        if place != "model" or self._settings.device == "cpu":
            return {}
        self._uses_gpus = self._uses_gpus or self._serving(GPU) > 0
        return GPU if self._uses_gpus else {}

    def count(self, stage: str, needs: dict[str, int]) -> int:
        if count := self._serving(needs):
            return count
        # Its own workers are restarted when they die, however short the wait that was asked for.
        patience = max(self._settings.cluster.wait_seconds, OWN_START_SECONDS * self.is_own)
        lack = f"The {stage} stage needs a worker{' that advertises GPU=1' * bool(needs)}"
        log.warning("%s. Waiting up to %g s for one", lack, patience)
        deadline = time.monotonic() + patience
        while not (count := self._serving(needs)):
            if time.monotonic() >= deadline:
                raise StaError(
                    f"{lack}, and {self._address} has none. Start some with "
                    f"`sta worker {self._address}`{', or set device=cpu' * bool(needs)}."
                )
            time.sleep(POLL_SECONDS)
        return count

    def _serving(self, needs: dict[str, int]) -> int:
        if self._client.status != "running":
            raise ConnectionError("its connection closed")
        present = self._client.scheduler_info(n_workers=-1)["workers"].values()
        return sum(
            1 if needs else worker["nthreads"]
            for worker in present
            if all(worker["resources"].get(name, 0) >= amount for name, amount in needs.items())
        )

    @cached_property
    def _address(self) -> str:
        if not self.is_own:
            return self._settings.cluster.address
        count = workers.worker_count(self._settings.workers)
        log.info("Starting Dask with %d CPU workers", count)
        self.enter_context(workers.configured())
        options = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
        scheduler = {"cls": Scheduler, "options": {**options, "port": 0}}
        address = self.enter_context(
            SpecCluster({}, scheduler, silence_logs=logging.ERROR)
        ).scheduler_address
        self.enter_context(workers.running(address, [""] * count, count, LOOPBACK))
        return address

    @cached_property
    def _own_gpus(self) -> list[str]:
        if gpus := workers.visible_gpus(self._settings.device):
            log.info("Starting %d GPU workers", len(gpus))
            count = workers.worker_count(self._settings.workers)
            self.enter_context(workers.running(self._address, gpus, count, LOOPBACK))
        return gpus

    @cached_property
    def _client(self) -> Client:
        try:
            return self.enter_context(Client(self._address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise StaError(f"Cannot reach a Dask scheduler at {self._address}: {error}") from None
