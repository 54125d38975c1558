"""Find the wanted columns in a table's header, however it is spelled."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from sta_core.errors import StaError

HEADERS_SHOWN = 20
LABEL_WORDS = re.compile("box|label|class|categor|object|action|noun|verb")


@dataclass(frozen=True)
class Column:
    """An optional column may be absent or have blank cells. `names` are its other headers."""

    kind: Literal["text", "path", "integer", "number", "seconds"]
    optional: bool = False
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """The expected columns of the table at `url`. `read_table` explains the last two fields."""

    url: str
    columns: Mapping[str, Column]
    suspects_misspelling: bool = True
    together: Sequence[str] = ()

    def places(self, header: Sequence[str]) -> dict[str, int]:
        """The index in `header` of each expected column that is present."""
        plain = [_normalise(name) for name in header]
        return {
            key: plain.index(present[0])
            for key, column in self.columns.items()
            if (present := [name for name in (key, *column.names) if name in plain])
        }

    def lacking(self, header: Sequence[str]) -> list[str]:
        places = self.places(header)
        return [key for key, c in self.columns.items() if not c.optional and key not in places]

    def checked_places(self, header: Sequence[str]) -> dict[str, int]:
        """As `places`, but raise if a column is missing, repeated or probably misspelled."""
        url, places, plain = self.url, self.places(header), [_normalise(name) for name in header]
        found = ", ".join([name for name in header if name.strip()][:HEADERS_SHOWN]) or "none"
        if missing := self.lacking(header):
            names = ", ".join(" or ".join((key, *self.columns[key].names)) for key in missing)
            raise StaError(f"{url} has no header row with the columns {names}. It has: {found}")
        for key, place in places.items():
            if plain.count(plain[place]) > 1:
                raise StaError(f"{url} has more than one {key} column")
        absent = [key for key in self.columns if key not in places]
        unknown = [
            place for place, name in enumerate(plain) if name and place not in places.values()
        ]
        for place in unknown if self.suspects_misspelling else ():
            if close := get_close_matches(plain[place], absent, 1, 0.8):
                raise StaError(
                    f"{url} has a column {header[place]!r}. "
                    f"Rename it if it means {close[0]}, or remove it."
                )
        missing = [key for key in self.together if key in absent]
        suspect = len(unknown) >= 4 or any(LABEL_WORDS.search(plain[place]) for place in unknown)
        if missing and (suspect or len(missing) < len(self.together)):
            raise StaError(
                f"{url} lacks the columns {', '.join(missing)}. It has: {found}. Rename its "
                f"columns to {', '.join(self.together)}, or add those blank if it has no labels."
            )
        return places


def _normalise(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().lower())
