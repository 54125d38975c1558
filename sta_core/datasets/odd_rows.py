"""Track the malformed rows of a dataset's official files, which ingest repairs or drops."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from sta_core.datasets.checks import breaches

MAX_MALFORMED_SHARE = 0.01
# A small file may have this many, whatever their share, as long as most of its rows are sound.
FEW_ROWS = 3


@dataclass
class OddRows:
    """A log of malformed rows. `named` maps each action taken to entries such as `FILE row 7: why`.

    `sizes` has the number of rows of each file, by name.
    """

    named: dict[str, list[str]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    _suspect: list[str] = field(default_factory=list)

    def add(self, action: str, entries: Sequence[str], *, usual: bool = False) -> None:
        """Record entries under `action`. `usual` ones occur in valid files, and never fail one."""
        if entries:
            self.named.setdefault(action, []).extend(entries)
            self._suspect += () if usual else entries

    def drop(
        self, rows: pl.DataFrame, rule: pl.Expr, action: str, message: str, *columns: str
    ) -> pl.DataFrame:
        """Remove and record the rows that match `rule`. `message` is as for `breaches`."""
        self.add(action, breaches(rows, rule, message, *columns))
        return rows.filter(~rule.fill_null(False))

    def include(self, other: OddRows) -> None:
        for action, entries in other.named.items():
            self.named.setdefault(action, []).extend(entries)
        self.sizes |= other.sizes
        self._suspect += other._suspect

    def faults(self) -> list[str]:
        """The errors of each file with so many malformed rows that it is likely the wrong one."""
        by_file, faults = defaultdict(list), []
        for entry in self._suspect:
            name = next((name for name in self.sizes if entry.startswith(f"{name} ")), "")
            by_file[name].append(entry)
        for name, entries in by_file.items():
            odd = len({entry.partition(": ")[0] for entry in entries})
            size = self.sizes.get(name, odd)
            if odd > max(MAX_MALFORMED_SHARE * size, min(FEW_ROWS, size / 2)):
                faults.append(
                    f"{name}: {odd} of {size} rows are odd, which is more than "
                    f"{MAX_MALFORMED_SHARE:.0%}. Check that it is the right file for these videos."
                )
                faults += entries
        return faults
