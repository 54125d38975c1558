"""Parquet tables with a declared schema, a format version and checksums."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from sta_core.errors import Damaged, StaError
from sta_core.store.faults import Outage, explained, with_retries
from sta_core.store.files import locate, read_bytes, writing
from sta_core.store.seal import BrokenSeal, checked_footer, seal

HEADER_KEY = b"sta"
# Arrow's threads cost a smaller table more than they save it.
THREADED_BYTES = 2**20
Rows = pl.DataFrame | Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, pa.DataType]
    version: int = 1

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(self.columns.items())

    @cached_property
    def types(self) -> pl.Schema:
        return self.frame().schema

    def frame(self, columns: Rows | None = None) -> pl.DataFrame:
        """These columns with the declared types; by default, no rows."""
        return pl.DataFrame(self.schema.empty_table() if columns is None else self._arrow(columns))

    def write(self, url: str, rows: Rows, header: Mapping[str, Any] | None = None) -> None:
        """A 2-D array fills a list column. `header` is JSON that travels with the table."""
        self.write_parts(url, [rows], header)

    def write_parts(
        self, url: str, parts: Iterable[Rows], header: Mapping[str, Any] | None = None
    ) -> None:
        # A dictionary of floats is larger than they are, and three times as slow to read.
        texts = [name for name, kind in self.columns.items() if kind == pa.string()]
        with self.appending(url, header, compression="zstd", use_dictionary=texts) as append:
            for rows in parts:
                append(rows)

    @contextmanager
    def appending(
        self, url: str, header: Mapping[str, Any] | None = None, **parquet_options: Any
    ) -> Iterator[Callable[[Rows], None]]:
        """Each call of the function that it gives writes a row group, and keeps none of it."""
        stamp = orjson.dumps({**(header or {}), "table": self.name, "version": self.version})
        schema = self.schema.with_metadata({HEADER_KEY: stamp})
        with writing(url) as partial:
            options = {"write_page_checksum": True, **parquet_options}
            with pq.ParquetWriter(partial, schema, **options) as writer:
                yield lambda rows: writer.write_table(self._arrow(rows))
            seal(partial)

    @contextmanager
    def open(self, url: str, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        """To read parts of it. `footer`, from an earlier opening, saves reading that again."""
        filesystem, path = locate(url)
        # Parquet asks for exact ranges. s3fs would read 50 MiB ahead of each.
        with (
            explained("read", url),
            filesystem.open(path, "rb", cache_type="none") as source,
            self._noticing_damage(url),
        ):
            known = footer or pq.read_metadata(pa.BufferReader(checked_footer(source)))
            file = pq.ParquetFile(source, metadata=known, page_checksum_verification=True)
            if footer is None:
                self._check(url, file)
            yield file

    def read(
        self, url: str, columns: Sequence[str] = (), where: pl.Expr | None = None
    ) -> pl.DataFrame:
        """`where` sees one row group at a time, so the rows that it drops are never all held."""
        schema = pa.schema(self.schema.field(name) for name in columns or self.columns)
        data, parts = read_bytes(url), []
        with self._noticing_damage(url):
            checked_footer(io.BytesIO(data), whole=True)
            file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            self._check(url, file)
            for group in range(file.num_row_groups):
                rows = file.read_row_group(group, schema.names, len(data) > THREADED_BYTES)
                part = pl.DataFrame(rows.cast(schema))
                parts.append(part if where is None else part.filter(where))
        return pl.concat(parts) if parts else pl.DataFrame(schema.empty_table())

    def read_all(self, urls: Sequence[str], columns: Sequence[str] = ()) -> pl.DataFrame:
        return pl.concat(self.read_each(urls, columns))

    def read_each(self, urls: Sequence[str], columns: Sequence[str] = ()) -> list[pl.DataFrame]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda url: self.read(url, columns), urls))

    def header(self, url: str) -> dict[str, Any]:
        def once() -> dict[str, Any]:
            with self.open(url) as file:
                return _header(file)

        return with_retries(once)

    def wrote(self, url: str, **facts: Any) -> bool:
        """Whether such a table is there, with these `facts` in its header."""
        try:
            return {"table": self.name, **facts}.items() <= self.header(url).items()
        except Outage:
            raise
        except StaError:
            return False

    @contextmanager
    def _noticing_damage(self, url: str) -> Iterator[None]:
        try:
            yield
        except (BrokenSeal, pa.ArrowException, OSError) as error:
            # Arrow's complaints about content are bare OSErrors, without a filesystem's errno.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            raise Damaged(f"Cannot read {url} as a {self.name} table: {error}", url) from error

    def _check(self, url: str, file: pq.ParquetFile) -> None:
        present = file.schema_arrow.names
        if missing := [name for name in self.columns if name not in present]:
            raise StaError(f"{url} is not a {self.name} table: it lacks {', '.join(missing)}")
        check_version(url, _header(file).get("version", self.version), self.version)

    def _arrow(self, columns: Rows) -> pa.Table:
        if isinstance(columns, pl.DataFrame):
            return columns.select(list(self.columns)).to_arrow().cast(self.schema)
        arrays = [_column(columns[name], kind) for name, kind in self.columns.items()]
        return pa.Table.from_arrays(arrays, schema=self.schema)


def check_version(url: str, found: int, known: int) -> None:
    if found > known:
        raise StaError(f"{url} has format version {found}; this release reads {known}. Upgrade it.")


def matrix(column: pl.Series) -> np.ndarray:
    """A list column whose rows are equally long, as [rows, length]."""
    if column.is_empty():
        return np.empty((0, 0), np.float32)
    return column.to_arrow().flatten().to_numpy().reshape(len(column), len(column[0]))


def _header(file: pq.ParquetFile) -> dict[str, Any]:
    return orjson.loads((file.schema_arrow.metadata or {}).get(HEADER_KEY, b"{}"))


def _column(values: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(values, np.ndarray) and values.ndim == 2:
        flat = pa.array(values.ravel().astype(kind.value_type.to_pandas_dtype()))
        return pa.ListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], flat)
    return pa.array(values, kind)
