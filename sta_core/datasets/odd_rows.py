"""Keep account of the rows of a dataset's official files that could not be taken as they are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from sta_core.datasets.checks import breaches

MOST_ODD_SHARE = 0.01
# A small file may have this many, whatever their share, as long as most of its rows are sound.
FEW_ROWS = 3


@dataclass
class OddRows:
    """`named` lists, under what was done about them, entries such as `FILE row 7: why`.

    `sizes` has the number of rows of each file, by name.
    """

    named: dict[str, list[str]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    _suspect: list[str] = field(default_factory=list)

    def add(self, action: str, entries: Sequence[str], *, usual: bool = False) -> None:
        """`usual` ones occur in sound files too, and never count towards a refusal."""
        if entries:
            self.named.setdefault(action, []).extend(entries)
            self._suspect += () if usual else entries

    def drop(
        self, rows: pl.DataFrame, rule: pl.Expr, action: str, message: str, *columns: str
    ) -> pl.DataFrame:
        """`rows` without those of which `rule` is true. `message` is as for `breaches`."""
        self.add(action, breaches(rows, rule, message, *columns))
        return rows.filter(~rule.fill_null(False))

    def include(self, other: OddRows) -> None:
        for action, entries in other.named.items():
            self.named.setdefault(action, []).extend(entries)
        self.sizes |= other.sizes
        self._suspect += other._suspect

    def faults(self) -> list[str]:
        """The odd rows of each file that has so many that it must be the wrong file."""
        by_file, faults = defaultdict(list), []
        for entry in self._suspect:
            name = next((name for name in self.sizes if entry.startswith(f"{name} ")), "")
            by_file[name].append(entry)
        for name, entries in by_file.items():
            odd = len({entry.partition(": ")[0] for entry in entries})
            size = self.sizes.get(name, odd)
            if odd > max(MOST_ODD_SHARE * size, min(FEW_ROWS, size / 2)):
                faults.append(
                    f"{name}: {odd} of {size} rows are odd, which is more than "
                    f"{MOST_ODD_SHARE:.0%}. Check that it is the right file for these videos."
                )
                faults += entries
        return faults
