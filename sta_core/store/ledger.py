"""Tell from a folder's listing which outputs exist, and which have been damaged since."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import BinaryIO, NamedTuple

import orjson

from sta_core.errors import Damaged, NotFound
from sta_core.store import files
from sta_core.store.faults import with_retries
from sta_core.store.schemas import LEDGER
from sta_core.store.seal import checked_footer, checksum

CHECKED = (".parquet", ".json", ".zip", ".html", ".mp4")


class Entry(NamedTuple):
    """A file as it was when it was known to be valid. A table carries its own checksum."""

    size: int
    stamp: str
    checksum: int | None


class Ledger:
    """Saves reading the files that have not changed. It is a cache, so losing it does no harm."""

    def __init__(self, store: str) -> None:
        self.store, self.url = store, f"{store}/ledger.parquet"
        self._changes: dict[str, Entry] = {}

    def survey(self, urls: Iterable[str], fresh: bool = False) -> dict[str, bool]:
        """Whether each of those that exist is valid. `fresh` ones were just made."""
        by_folder, found, changed = defaultdict(list), {}, {}
        for url in urls:
            folder, _, name = url.rpartition("/")
            by_folder[folder].append(name)
        for folder, names in by_folder.items():
            listed, (parent, _, kind) = files.listing(folder), folder.rpartition("/")
            for name in filter(listed.__contains__, names):
                found[f"{folder}/{name}"] = True
                if parent == self.store and name.endswith(CHECKED):
                    known = self._entries.get(path := f"{kind}/{name}")
                    if not known or known.stamp != listed[name].stamp:
                        changed[path] = listed[name]
        with ThreadPoolExecutor() as pool:
            valid = pool.map(partial(self._review, fresh), changed, changed.values())
            return found | {f"{self.store}/{p}": ok for p, ok in zip(changed, valid, strict=True)}

    def save(self, without: Iterable[str] = ()) -> None:
        dropped = set(without)
        if self._changes or dropped:
            entries = {k: v for k, v in (self._read() | self._changes).items() if k not in dropped}
            columns = {name: [getattr(e, name) for e in entries.values()] for name in Entry._fields}
            LEDGER.write(self.url, {"path": list(entries), **columns})
            self._changes = {}

    def _review(self, fresh: bool, path: str, now: files.Listed) -> bool:
        url, known = f"{self.store}/{path}", None if fresh else self._entries.get(path)
        entry = Entry(*now, None if path.endswith(".parquet") else _checksum_of(url, now.size))
        if path.startswith("frames/") and (not known or known.size == now.size):
            valid = True  # They are too many to read whenever a store moves. Reading checks them.
        elif known and entry.checksum is not None:
            valid = known.checksum == entry.checksum
        else:
            valid = fresh or is_whole(url)
        if valid:
            self._entries[path] = self._changes[path] = entry
        return valid

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return self._read()

    def _read(self) -> dict[str, Entry]:
        try:
            return {path: Entry(*facts) for path, *facts in LEDGER.read(self.url).iter_rows()}
        except Damaged, NotFound:
            return {}


def is_whole(url: str) -> bool:
    """Whether the file is there, and passes the checks that its own format allows."""

    def check() -> bool:
        with files.reading(url) as file:
            return _passes(url.rpartition(".")[2], file)

    try:
        return with_retries(check)
    except NotFound, ValueError, zipfile.BadZipFile, zlib.error:
        return False


def _passes(suffix: str, file: BinaryIO) -> bool:
    match suffix:
        case "parquet":
            return bool(checked_footer(file, whole=True))
        case "json":
            return orjson.loads(file.read()) is not None
        case "zip":
            return zipfile.ZipFile(file).testzip() is None
        case "html":
            return file.read().rstrip().endswith(b"</html>")
    # A film has no such check, and is quick to draw again. Weights are checked as they load.
    return suffix != "mp4"


def _checksum_of(url: str, size: int) -> int:
    def read() -> int:
        with files.reading(url) as file:
            return checksum(file, size)

    return with_retries(read)
