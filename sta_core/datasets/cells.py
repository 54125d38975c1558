"""Read the wanted columns of a CSV, Excel or Parquet table as text, with their row numbers."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import timedelta
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from sta_core import limits
from sta_core.datasets.headers import Layout
from sta_core.errors import StaError
from sta_core.store.files import read_bytes

DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 20
NUMBER = re.compile(r"\s*[\d:.,]+\s*$")
Row = tuple[int, list[str]]


def read_cells(layout: Layout, faults: list[str]) -> pl.DataFrame:
    url, name = layout.url, layout.url.lower()
    if name.endswith((".xls", ".ods", ".numbers")):
        raise StaError(f"{url} is of a kind that is not read. Save it as .xlsx or as CSV UTF-8.")
    data = read_bytes(url, limits.TABLE_BYTES)
    if name.endswith(".parquet"):
        return _parquet_cells(data, layout)
    return (_excel_cells if name.endswith((".xlsx", ".xlsm")) else _csv_cells)(data, layout, faults)


def _csv_cells(data: bytes, layout: Layout, faults: list[str]) -> pl.DataFrame:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise StaError(f"{layout.url} is not UTF-8 text. Save it as CSV UTF-8.") from error
    _check_length(layout.url, max(text.count("\n"), text.count("\r")))
    lines = io.StringIO(text, newline="").readlines()
    # The header is the early row that names most of the columns, under any delimiter.
    early = [line[: 2**16] for line in lines[:HEADER_WITHIN_ROWS]]

    def fit(delimiter: str) -> tuple[int, int]:
        rows = (next(_reader([line], delimiter)) for line in early)
        return max(((len(layout.places(row)), len(row)) for row in rows), default=(0, 0))

    delimiter = max(DELIMITERS, key=fit)
    return _below_header(lambda: _csv_rows(layout.url, lines, delimiter), layout, faults)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _csv_rows(url: str, lines: list[str], delimiter: str) -> Iterator[Row]:
    """Yield numbered rows, refusing an unclosed quotation mark, which would swallow later rows."""
    reader, start, number = _reader(lines, delimiter), 0, 1
    try:
        for row in reader:
            if reader.line_num - start > 1:
                next(_reader(own := lines[start : reader.line_num], delimiter, strict=True))
                swallowed = (line.split(delimiter) for line in own[1:])
                if any(len(c) >= max(len(row), 2) and any(map(NUMBER.match, c)) for c in swallowed):
                    raise csv.Error("it holds rows")
            yield number, row
            start, number = reader.line_num, number + 1
    except csv.Error as error:
        cause = "a quotation mark is not closed" if '"' in lines[start] else error
        raise StaError(f"{url} row {number}: {cause}") from error


def _excel_cells(data: bytes, layout: Layout, faults: list[str]) -> pl.DataFrame:
    """Read the one sheet that has the columns. A formula gives its last saved value."""
    from openpyxl import load_workbook

    url = layout.url
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.TABLE_BYTES:
                raise StaError(f"{url} unpacks to more than {limits.TABLE_BYTES >> 20} MiB")
        with closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
            sheets = [
                sheet
                for sheet in book.worksheets
                if not layout.lacking(_header(_sheet_rows(url, sheet), layout)[1])
            ]
            if len(sheets) > 1:
                names = ", ".join(sheet.title for sheet in sheets)
                raise StaError(f"{url} has such a table on several sheets: {names}. Keep one.")
            sheet = (sheets or book.worksheets)[0]
            return _below_header(lambda: _sheet_rows(url, sheet), layout, faults)
    except (zipfile.BadZipFile, SyntaxError, LookupError, ValueError, TypeError, OSError) as error:
        raise StaError(f"{url} is not a readable Excel workbook: {error}") from error


def _sheet_rows(url: str, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        _check_length(url, number)
        plain = (v.total_seconds() if isinstance(v, timedelta) else v for v in values)
        yield number, ["" if value is None else str(value) for value in plain]


def _header(rows: Iterator[Row], layout: Layout) -> Row:
    early = islice(rows, HEADER_WITHIN_ROWS)
    return max(early, key=lambda row: len(layout.places(row[1])), default=(0, []))


def _below_header(
    rows: Callable[[], Iterator[Row]], layout: Layout, faults: list[str]
) -> pl.DataFrame:
    header_row, header = _header(rows(), layout)
    places, records = layout.checked_places(header), []
    for number, row in islice(rows(), header_row, None):
        if not any(map(str.strip, row)) or row == header:
            continue
        if any(map(str.strip, row[len(header) :])):
            name = layout.url.rsplit("/", 1)[-1]
            faults.append(f"{name} row {number}: more cells than the header")
            continue
        row += [""] * (len(header) - len(row))
        records.append([number, *(row[place] for place in places.values())])
    schema = pl.Schema({"row": pl.Int64, **dict.fromkeys(places, pl.String)})
    return pl.DataFrame(records, schema, orient="row")


def _parquet_cells(data: bytes, layout: Layout) -> pl.DataFrame:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        _check_length(layout.url, file.metadata.num_rows)
        header = file.schema_arrow.names
        names = {key: header[place] for key, place in layout.checked_places(header).items()}
        table = pl.DataFrame(file.read(list(names.values())))
        # pandas writes a missing number as NaN.
        text = (pl.col(name).cast(pl.String).alias(key) for key, name in names.items())
        return table.fill_nan(None).select(text).with_row_index("row", 1)
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise StaError(f"{layout.url} is not a readable Parquet table: {error}") from error


def _check_length(url: str, rows: int) -> None:
    if rows > limits.TABLE_ROWS:
        raise StaError(f"{url} has more than the limit of {limits.TABLE_ROWS} rows")
