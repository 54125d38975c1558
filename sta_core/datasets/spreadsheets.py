"""Read CSV, Excel and Parquet tables as people save them, into typed columns."""

from collections.abc import Mapping, Sequence

import polars as pl

from sta_core.datasets.cells import read_cells
from sta_core.datasets.checks import breaches
from sta_core.datasets.headers import Column, Layout
from sta_core.errors import StaError

CLOCK = r"^(?:(\d{1,4}):([0-5]?\d)|(\d{1,4})):([0-5]\d(?:\.\d+)?)$"
EXPECTED = {
    "integer": "a whole number",
    "number": "a number",
    "seconds": "seconds, MM:SS.ff or HH:MM:SS.ff",
}


def read_table(
    url: str,
    columns: Mapping[str, Column],
    faults: list[str],
    *,
    suspects_misspelling: bool = True,
    together: Sequence[str] = (),
) -> pl.DataFrame:
    """Read `columns` and each row's `where`. An invalid row is added to `faults` and left out.

    The optional columns `together` may be absent only all at once, and with no unknown columns that
    look like labels.
    """
    name, layout = url.rsplit("/", 1)[-1], Layout(url, columns, suspects_misspelling, together)
    cells = read_cells(layout, faults)
    absent = (pl.lit(None, pl.String).alias(key) for key in columns if key not in cells.columns)
    cells = cells.with_columns(absent).select(
        pl.col(list(columns)).str.strip_chars().replace("", None),
        where=pl.format("{} row {}", pl.lit(name), "row"),
    )
    parsed = _with_decimal_points(url, cells, [k for k, c in columns.items() if c.kind in EXPECTED])
    bad = pl.lit(False)
    for key, column in columns.items():
        parsed = parsed.with_columns(
            _parse(key, column).alias(key), cells[key].alias(f"{key} cell")
        )
        blank = pl.col(f"{key} cell").is_null() & (not column.optional)
        unreadable = pl.col(f"{key} cell").is_not_null() & pl.col(key).is_null()
        faults += breaches(parsed, blank, f"{key} is blank")
        expected = EXPECTED.get(column.kind)
        faults += breaches(parsed, unreadable, f"{key} is {{!r}}, not {expected}", f"{key} cell")
        bad |= blank | unreadable
    return parsed.filter(~bad).select(*columns, "where")


def _parse(key: str, column: Column) -> pl.Expr:
    cell = pl.col(key)
    if column.kind == "path":
        return cell
    if column.kind == "text":
        return cell.str.normalize("NFC").str.replace_all(r"\s+", " ")
    if column.kind == "integer":
        # 12.0 is twelve, but 1.000 may be a thousand.
        return cell.str.extract(r"^([-+]?\d+)(?:\.0{1,2})?$").cast(pl.Int64, strict=False)
    number = cell.cast(pl.Float64, strict=False)
    if column.kind == "seconds":
        hours, minutes, all_minutes, rest = (
            cell.str.extract(CLOCK, part).cast(pl.Float64) for part in (1, 2, 3, 4)
        )
        number = pl.coalesce(number, pl.coalesce(hours * 60 + minutes, all_minutes) * 60 + rest)
    return pl.when(number.is_finite()).then(number)


def _with_decimal_points(url: str, cells: pl.DataFrame, numeric: list[str]) -> pl.DataFrame:
    """Convert decimal commas to points, and raise if they could be thousands separators."""
    if not numeric:
        return cells
    values = cells.unpivot(numeric, index="where").drop_nulls()
    commas = values.filter(pl.col("value").str.contains(r"^[-+]?[\d:]+,\d+$"))
    if commas.is_empty():
        return cells
    grouped = commas["value"].str.contains(r"^[-+]?[1-9]\d{0,2},\d{3}$")
    points = values.filter(pl.col("value").str.contains(r"^[-+]?\d+\.\d+$"))
    if grouped.all() or len(points):
        where, key, value = commas.row(0)
        raise StaError(
            f"{where}: {key} is {value!r}, and the file leaves open if the comma marks decimals or "
            f"thousands. Save {url} with decimal points and no thousands separators."
        )
    return cells.with_columns(pl.col(numeric).str.replace(",", ".", literal=True))
