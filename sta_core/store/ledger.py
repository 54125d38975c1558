"""Tell from a folder's listing which outputs exist, and which have been damaged since."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

from sta_core.errors import StaError
from sta_core.store import files
from sta_core.store.faults import with_retries
from sta_core.store.schemas import LEDGER
from sta_core.store.seal import BrokenSeal, checked_footer, checksum
from sta_core.store.tables import Damaged

log = logging.getLogger(__name__)

# What a run can make again from the videos and the weights, and so what `sta gc` may remove.
DERIVED = (
    *("frames", "candidates", "listed", "zones", "embeddings", "descriptors", "priors", "support"),
    *("hands", "futures", "hotspots", "fusion", "predictions", "metrics", "submissions"),
    *("annotations", "reports"),
)
CHECKED = frozenset((*DERIVED, "database"))
KEYED_NAME = r"[0-9a-f]{24}\.\w+"


class Entry(NamedTuple):
    """A file as it was when it was known to be sound. A table carries its own checksum."""

    size: int
    stamp: str
    checksum: int | None


class Ledger:
    """Without a store it only lists. It is a cache: an entry lost to another run does no harm."""

    def __init__(self, store: str = "") -> None:
        self.store, self.url = store, f"{store}/ledger.parquet"
        self._changes: dict[str, Entry] = {}

    def sound(self, urls: Iterable[str], fresh: bool = False) -> set[str]:
        """Those that exist. Damaged ones are removed first, unless they are `fresh`: just made."""
        by_folder, found = defaultdict(list), set()
        for url in urls:
            folder, _, name = url.rpartition("/")
            by_folder[folder].append(name)
        for folder, names in by_folder.items():
            listed = files.listing(folder)
            present = {name: listed[name] for name in names if name in listed}
            if self._keeps(folder):
                for name in self._damaged(folder.rpartition("/")[2], present, fresh):
                    self._discard(f"{folder}/{name}")
                    del present[name]
            found |= {f"{folder}/{name}" for name in present}
        return found

    def lost_among(self, text: str, outputs: Iterable[str]) -> set[str]:
        """The `outputs` that an error's `text` names and that are gone, or damaged and so removed.

        It goes by the text, since little else of an error survives a loader or a training process.
        """
        named = set(re.findall(rf"{re.escape(self.store)}/\w+/{KEYED_NAME}", text))
        lost = set()
        for url in named.intersection(outputs):
            if not files.exists(url):
                lost.add(url)
            elif self._keeps(url.rpartition("/")[0]) and not _reads_whole(url):
                self._discard(url)
                lost.add(url)
        return lost

    def save(self, without: Iterable[str] = ()) -> None:
        dropped = set(without)
        if self._changes or dropped:
            entries = {k: v for k, v in (self._read() | self._changes).items() if k not in dropped}
            columns = {name: [getattr(e, name) for e in entries.values()] for name in Entry._fields}
            LEDGER.write(self.url, {"path": list(entries), **columns})
            self._changes = {}

    def _keeps(self, folder: str) -> bool:
        parent, _, kind = folder.rpartition("/")
        return bool(self.store) and parent == self.store and kind in CHECKED

    def _damaged(self, kind: str, present: dict[str, files.Listed], fresh: bool) -> list[str]:
        def review(name: str) -> bool:
            path, now = f"{kind}/{name}", present[name]
            url, known = f"{self.store}/{path}", None if fresh else self._entries.get(path)
            if name.endswith(".parquet"):
                # Frames are too many to read through whenever a store moves. Reading checks them.
                trusted = not known or (kind == "frames" and known.size == now.size)
                entry, sound = Entry(*now, None), trusted or _reads_whole(url)
            else:
                entry = Entry(*now, _checksum_of(url, now.size))
                sound = not known or known.checksum == entry.checksum
            if sound:
                self._entries[path] = self._changes[path] = entry
            return sound

        entries = self._entries
        changed = [
            name
            for name, now in present.items()
            if not (known := entries.get(f"{kind}/{name}")) or known.stamp != now.stamp
        ]
        with ThreadPoolExecutor() as pool:
            return [n for n, ok in zip(changed, pool.map(review, changed), strict=True) if not ok]

    def _discard(self, url: str) -> None:
        log.warning("%s is damaged, and will be made again", url)
        files.remove(url)

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return self._read()

    def _read(self) -> dict[str, Entry]:
        try:
            rows = LEDGER.read(self.url).iter_rows() if files.exists(self.url) else ()
        except Damaged:
            return {}
        return {path: Entry(*facts) for path, *facts in rows}


def _reads_whole(url: str) -> bool:
    """Whether a table's seal holds, or a JSON file parses."""

    def check() -> None:
        with files.reading(url) as file:
            checked_footer(file, whole=True)

    try:
        if url.endswith(".parquet"):
            with_retries(check)
        elif url.endswith(".json"):
            files.read_json(url)
    except BrokenSeal:
        return False
    except StaError as error:
        if not isinstance(error.__cause__, ValueError | FileNotFoundError):
            raise
        return False
    return True


def _checksum_of(url: str, size: int) -> int:
    def read() -> int:
        with files.reading(url) as file:
            return checksum(file, size)

    return with_retries(read)
