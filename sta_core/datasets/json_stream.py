"""Walk a JSON object that is too large to hold, one entry at a time."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import ijson
import numpy as np

from sta_core import limits
from sta_core.errors import StaError
from sta_core.store.files import reading

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_OPENING = np.array([1 if byte in b"[{" else -1 for byte in range(256)])
_NOT_FINITE = re.compile(rb'(?<!\\)":\s*(?:NaN|-?Infinity)')


def entries_of(url: str, limit: int) -> Iterator[tuple[str, Any]]:
    """Stream the keys and values of the top-level object of a file of at most `limit` bytes."""
    with reading(url, limit) as file:
        start = file.read(4096)
        file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
        if not start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            raise StaError(f"{url} is not a UTF-8 JSON object")
        try:
            yield from ijson.kvitems(_DepthGuard(_FiniteNumbers(file), url), "", use_float=True)
        except (ijson.JSONError, UnicodeDecodeError) as error:
            raise StaError(
                f"{url} is not valid UTF-8 JSON: {str(error).splitlines()[0]}"
            ) from error


class _FiniteNumbers:
    """A reader that replaces NaN and Infinity, which Python writes and ijson refuses, with null."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.held = file, b""

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        text = self.held + self.file.read(size)
        # A value is never cut from its key at a comma.
        end = text.rfind(b",") + 1 or len(text)
        text, self.held = text[:end], text[end:]
        return _NOT_FINITE.sub(b'":null', text) if b"NaN" in text or b"Inf" in text else text


class _DepthGuard:
    """A reader that limits nesting depth, since ijson's memory grows as its square."""

    def __init__(self, file: _FiniteNumbers, url: str) -> None:
        self.file, self.url = file, url
        self.depth, self.in_string, self.open_escape = 0, False, b""

    def read(self, size: int) -> bytes:
        chunk = self.file.read(size)
        text = (self.open_escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self.open_escape = b"\\" if text.endswith(b"\\") else b""
        marks = np.frombuffer(text.translate(None, _NOT_STRUCTURE), np.uint8)
        quotes = marks == ord('"')
        quoted = (np.cumsum(quotes) + self.in_string) % 2 == 1
        depths = self.depth + np.cumsum(_OPENING[marks] * ~(quotes | quoted))
        if len(marks):
            if depths.max() > limits.JSON_DEPTH:
                raise StaError(f"{self.url} nests deeper than the limit of {limits.JSON_DEPTH}")
            self.depth, self.in_string = int(depths[-1]), bool(quoted[-1])
        return chunk
