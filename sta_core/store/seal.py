"""Checksums over a whole Parquet file. Its own cover neither page headers nor the footer.

The seal lies between the last page and the footer, where no reader looks. A tool that rewrites the
table drops it, so a user's edited copy is not taken for a damaged one.
"""

import io
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

MAGIC = b"sta-seal"
# The magic, then the CRC-32 of all that comes before the seal, and of all that follows it.
SEAL = struct.Struct(f"<{len(MAGIC)}sII")
# Parquet ends with the footer's length and b"PAR1".
ENDING = struct.Struct("<I4s")
BLOCK_BYTES = 2**20
USUAL_TAIL_BYTES = 2**16


class BrokenSeal(ValueError):
    pass


def seal(path: Path) -> None:
    with path.open("r+b") as file:
        start, tail = _tail(file)
        file.seek(0)
        file.write(
            SEAL.pack(MAGIC, checksum(file, start + SEAL.size), zlib.crc32(tail[SEAL.size :]))
        )
        file.write(tail[SEAL.size :])


def checked_footer(file: BinaryIO, whole: bool = False) -> bytes:
    """The file's end, from its footer on. With `whole`, the rest is read and checked too."""
    start, tail = _tail(file)
    (magic, before, after), footer = SEAL.unpack_from(tail), tail[SEAL.size :]
    file.seek(0)
    if magic == MAGIC and (
        after != zlib.crc32(footer) or (whole and before != checksum(file, start))
    ):
        raise BrokenSeal("its checksum does not match")
    return footer


def is_sealed(file: BinaryIO) -> bool:
    return _tail(file)[1].startswith(MAGIC)


def checksum(file: BinaryIO, length: int) -> int:
    """Of the next `length` bytes."""
    value = 0
    for done in range(0, length, BLOCK_BYTES):
        value = zlib.crc32(file.read(min(BLOCK_BYTES, length - done)), value)
    return value


def _tail(file: BinaryIO) -> tuple[int, bytes]:
    """Where a seal would start, and everything from there on."""
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - USUAL_TAIL_BYTES, 0))
    tail = file.read()
    length, magic = ENDING.unpack(tail[-ENDING.size :].rjust(ENDING.size))
    start = size - ENDING.size - length - SEAL.size
    if magic != b"PAR1" or start + SEAL.size < len(magic):
        raise BrokenSeal("it is truncated, or not Parquet")
    if size - max(start, 0) > len(tail):
        file.seek(max(start, 0))
        tail = file.read()
    # A table without rows has less than a seal's length before its footer.
    return start, tail[start - size :].rjust(size - start)
