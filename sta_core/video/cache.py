"""A bounded copy on local disk of what training reads from a remote store."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from tempfile import TemporaryDirectory

import pyarrow as pa

from sta_core.errors import SharedFault

# In the environment, so that the loader processes share one cache.
PATH_VARIABLE = "STA_FRAME_CACHE"
LOCK_SECONDS = 600


@contextmanager
def disk_cache(limit_bytes: int) -> Iterator[str]:
    """Turns the cache on for this process and its children. Gives its file, deleted afterwards."""
    with TemporaryDirectory(prefix="sta-frames-") as folder:
        try:
            with closing(sqlite3.connect(path := f"{folder}/cache.db")) as database, database:
                database.execute("CREATE TABLE pieces (name TEXT UNIQUE, data BLOB)")
                database.execute("CREATE TABLE room AS SELECT ? AS bytes", [limit_bytes])
        except sqlite3.OperationalError as error:
            raise SharedFault(
                f"Cannot write {path}: {error}. TMPDIR names another folder."
            ) from error
        os.environ[PATH_VARIABLE] = path
        try:
            yield path
        finally:
            del os.environ[PATH_VARIABLE]


def through_disk_cache(name: str, fetch: Callable[[], pa.Table]) -> pa.Table:
    """A full cache takes nothing more: under shuffled reads, all pieces are worth the same."""
    if not (path := os.environ.get(PATH_VARIABLE)):
        return fetch()
    with closing(sqlite3.connect(path, LOCK_SECONDS)) as database:
        if found := database.execute("SELECT data FROM pieces WHERE name = ?", [name]).fetchall():
            return pa.ipc.open_stream(found[0][0]).read_all()
        table, sink = fetch(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        data = sink.getvalue().to_pybytes()
        database.execute("PRAGMA synchronous = OFF")
        with suppress(sqlite3.OperationalError), database:  # A full disk is a full cache.
            claim = "UPDATE room SET bytes = bytes - :size WHERE bytes >= :size"
            if database.execute(claim, {"size": len(data)}).rowcount:
                database.execute("INSERT OR IGNORE INTO pieces VALUES (?, ?)", [name, data])
        return table
