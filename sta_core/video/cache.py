"""A bounded copy on local disk of what training reads from a remote store."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from tempfile import TemporaryDirectory

import pyarrow as pa
from diskcache import Cache

from sta_core.errors import SharedFault

# In the environment, so that the loader processes share one cache.
PATH_VARIABLE = "STA_FRAME_CACHE"
DISK_ERRORS = (OSError, sqlite3.OperationalError)
_open = lru_cache(maxsize=1)(Cache)


@contextmanager
def disk_cache(limit_bytes: int) -> Iterator[str]:
    """Turn the cache on for this process and its children. Gives its folder, deleted afterwards."""
    with TemporaryDirectory(prefix="sta-frames-") as folder:
        try:
            # Under shuffled reads all entries are worth the same, so evicting would gain nothing.
            Cache(folder, size_limit=limit_bytes, eviction_policy="none").close()
        except DISK_ERRORS as error:
            raise SharedFault(f"Cannot write {folder}: {error}. TMPDIR names another.") from error
        os.environ[PATH_VARIABLE] = folder
        try:
            yield folder
        finally:
            del os.environ[PATH_VARIABLE]


def through_disk_cache(name: str, fetch: Callable[[], pa.Table]) -> pa.Table:
    """The table cached as `name`, or else `fetch()`, which is kept if cache and disk have room."""
    if not (folder := os.environ.get(PATH_VARIABLE)):
        return fetch()
    with suppress(*DISK_ERRORS), _open(folder) as cache:
        if data := cache.get(name):
            return pa.ipc.open_stream(data).read_all()
    table, sink = fetch(), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    data = sink.getvalue().to_pybytes()  # `Cache` would pickle anything but plain bytes.
    with suppress(*DISK_ERRORS), _open(folder) as cache, cache.transact(retry=True):
        if cache.volume() + len(data) <= cache.size_limit:
            cache.add(name, data)
    return table
