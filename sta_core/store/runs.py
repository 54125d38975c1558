"""A record of each run: in `running` while it lasts, and then in `runs`."""

import logging
import os
import socket
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from threading import Event, Lock, Thread
from typing import Any, NamedTuple
from uuid import uuid4

from sta_core.errors import DiskFull, NotFound, StaError, Unreadable
from sta_core.store import files
from sta_core.store.keys import key_of
from sta_core.store.schemas import INVENTORY
from sta_core.store.tables import check_version

log = logging.getLogger(__name__)
Record = dict[str, Any]
FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 5.0
# Longer than a run waits out an outage, during which it cannot be heard.
LOST_SECONDS = 600.0
COLLECTING = "gc"
COUNTER = "runs/sequence"  # The highest so far, which spares reading every record.
FOLDERS = ("running", "runs")


class Failure(NamedTuple):
    stage: str
    video: str
    cause: str


class Recorder:
    """Nothing is written before `begin`, so a command that is refused leaves the store as it was.

    Runs with the same `purpose` are attempts at one thing.
    """

    def __init__(self, store: str, command: str, purpose: Any = None) -> None:
        now = datetime.now(UTC)
        self.store, self.command = store, command
        self._kind = f"-{command}-{key_of(purpose)[:8]}-"
        self.id = f"{now:%Y%m%dT%H%M%S.%f}{self._kind}{uuid4().hex[:4]}"
        self._record: Record = {
            "version": FORMAT_VERSION,
            "id": self.id,
            "command": command,
            "state": "running",
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started": now.isoformat(),
        }
        self._draft = f"inventories/{key_of(self.id)}.parquet"
        self._ended, self.writing = Event(), Lock()
        self.begun = False

    def note(self, **facts: Any) -> None:
        """The next heartbeat writes them. Give values that will not change afterwards."""
        self._record = self._record | facts

    def begin(self) -> None:
        if self.begun:
            return
        self.note(sequence=self._sequence())
        self.beat()
        self.begun = True
        if path := files.local_path(f"{self.store}/runs"):
            with suppress(OSError):  # On a full disk, it may not be possible later.
                os.makedirs(path, exist_ok=True)
        Thread(target=self._keep_beating, daemon=True).start()
        # A run and `sta gc` each write before they look, so at least one sees the other.
        while self.command != COLLECTING and in_progress(self.store, COLLECTING):
            log.info("Waiting for `sta gc` to end")
            time.sleep(HEARTBEAT_SECONDS)

    def needs(self, outputs: Iterable[str], videos: dict[str, str], final: bool) -> None:
        """List the files that it uses or will make, and its videos' identities by URL."""
        own = f"{self.store}/"
        paths = sorted(url.removeprefix(own) for url in outputs if url.startswith(own))
        sources = sorted(videos)
        identities = [None] * len(paths) + [videos[url] for url in sources]
        rows = {"path": paths + sources, "identity": identities}
        # Runs that end with the same files share one list.
        path = f"inventories/{key_of(rows)}.parquet" if final else self._draft
        INVENTORY.write(f"{own}{path}", rows)
        self.note(inventory=path)

    def beat(self) -> None:
        with self.writing:
            if not self._ended.is_set():
                self._write("running")

    def end(self, state: str | None) -> None:
        """Without a `state`, no record stays."""
        self._ended.set()
        if self.begun:
            with self.writing:
                if state:
                    self.note(state=state, sequence=self._sequence())
                    try:
                        files.write_json(f"{self.store}/{COUNTER}", self._record["sequence"])
                        self._write("runs")
                    except DiskFull:
                        # Left in `running`, it would hold off `sta gc`, which frees the space.
                        files.move(*(f"{self.store}/{kind}/{self.id}.json" for kind in FOLDERS))
                        raise
                files.remove(f"{self.store}/running/{self.id}.json")
                files.remove(f"{self.store}/{self._draft}")

    def fall_silent(self) -> None:
        """Write nothing more, to a store that cannot be reached. The run will count as lost."""
        self._ended.set()
        self.begun = False

    def earlier_failures(self) -> list[Failure]:
        """Those of the attempts since the last one that ended well."""
        failures = []
        names = [name for name in files.names_in(f"{self.store}/runs") if self._kind in name]
        for name in sorted(names, reverse=True):
            if (
                not (record := read_record(f"{self.store}/runs/{name}"))
                or record["state"] == "done"
            ):
                break
            failures += [Failure(**each) for each in record.get("failures", ())]
        return failures

    def _sequence(self) -> int:
        """Orders the runs of a store, whose machines' clocks may differ."""
        with suppress(Unreadable):
            return int(files.read_json(f"{self.store}/{COUNTER}")) + 1
        return (
            max((record.get("sequence", 0) for record in read_records(self.store)), default=0) + 1
        )

    def _keep_beating(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            # The run's own reads and writes decide whether an outage ends it.
            with suppress(StaError):
                self.beat()

    def _write(self, folder: str) -> None:
        record = self._record | {"updated": datetime.now(UTC).isoformat()}
        files.write_json(f"{self.store}/{folder}/{self.id}.json", record)


def read_records(store: str, last: int | None = None) -> list[Record]:
    """Newest first: every run in progress, and the `last` of the others."""
    # In this order, a run that ends meanwhile is seen at least once.
    found = {r["id"]: r for folder in FOLDERS for r in _read_folder(f"{store}/{folder}")}
    # Records of the first release have no sequence number, and are older than all that do.
    records = sorted(found.values(), key=lambda r: (r.get("sequence", 0), r["id"]), reverse=True)
    running = [record for record in records if record["state"] == "running"]
    return running + [record for record in records if record["state"] != "running"][:last]


def in_progress(store: str, command: str = "") -> list[Record]:
    unended = _read_folder(f"{store}/running", holding=f"-{command}-" if command else "")
    return [record for record in unended if record["state"] == "running"]


def this_process() -> list[Any]:
    return [socket.gethostname(), os.getpid()]


def is_at_work(store: str, process: Any) -> bool:
    """Whether another process's heartbeat goes on. A killed run's record says `running` too."""

    def beats() -> list[str]:
        return [r["updated"] for r in in_progress(store) if [r["host"], r["pid"]] == process]

    if process == this_process() or not (before := beats()):
        return False
    time.sleep(3 * HEARTBEAT_SECONDS)
    return beats() != before


def seconds_between(earlier: str, later: str = "") -> float:
    """Two of a record's times, or one and now."""
    end = datetime.fromisoformat(later) if later else datetime.now(UTC)
    return (end - datetime.fromisoformat(earlier)).total_seconds()


def _read_folder(folder: str, holding: str = "") -> list[Record]:
    names = [name for name in files.names_in(folder) if name.endswith(".json") and holding in name]
    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(read_record, (f"{folder}/{name}" for name in names))))


def read_record(url: str) -> Record | None:
    try:
        record = files.read_json(url)
    except NotFound:
        return None
    if not (isinstance(record, dict) and isinstance(record.get("version"), int)):
        raise StaError(f"{url} is not a run's record. Move it out of the store.")
    check_version(url, record["version"], FORMAT_VERSION)
    if record["state"] == "running" and url.split("/")[-2] == "runs":
        record |= {"state": "failed", "error": "The disk was full when the run ended."}
    if record["state"] == "running" and seconds_between(record["updated"]) > LOST_SECONDS:
        record["state"] = "lost"
    return record
