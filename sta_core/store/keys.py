"""Name outputs by what made them."""

import hashlib
from typing import Any

import orjson
import polars as pl
from fsspec import AbstractFileSystem

from sta_core.store.files import reading, request

SAMPLED_BLOCKS = 16
BLOCK_BYTES = 64 * 1024


def key_of(*parts: Any) -> str:
    """Hash JSON values, dataclasses and arrays."""
    options = orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY
    return hashlib.sha256(orjson.dumps(parts, option=options)).hexdigest()[:24]


def table_key(table: pl.DataFrame) -> str:
    return key_of(table.to_dict(as_series=False))


def content_identity(url: str) -> str:
    """A file's size and a hash of blocks spread over it. Moving the file does not change it."""
    return request("read", url, _sampled_key)


def _sampled_key(filesystem: AbstractFileSystem, path: str) -> str:
    size = filesystem.size(path)
    if size <= SAMPLED_BLOCKS * BLOCK_BYTES:
        blocks = [filesystem.cat_file(path)]
    else:
        starts = [(size - BLOCK_BYTES) * i // (SAMPLED_BLOCKS - 1) for i in range(SAMPLED_BLOCKS)]
        ends = [start + BLOCK_BYTES for start in starts]
        blocks = filesystem.cat_ranges([path] * len(starts), starts, ends, on_error="raise")
    return key_of(size, hashlib.sha256(b"".join(blocks)).hexdigest())


def whole_digest(url: str, limit: int | None = None) -> str:
    """For a file that people edit, where sampled blocks could miss the change."""
    with reading(url, limit) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def keyed_url(folder: str, *parts: Any, suffix: str = ".parquet") -> str:
    return f"{folder}/{key_of(*parts)}{suffix}"


def key_in(url: str) -> str:
    """The key that names a stored file. Hash this, not the URL, so that a store can move."""
    return url.rsplit("/", 1)[-1].partition(".")[0]
