"""Read and write whole files by fsspec URL. A file exists only once it is whole."""

import codecs
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any, BinaryIO
from uuid import uuid4

import orjson
from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from sta_core import limits
from sta_core.errors import StaError

STAMP_FACTS = ("size", "mtime", "created", "ETag", "etag")


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    try:
        # Cached listings never expire, and would hide what other processes write.
        return url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise StaError(f"Cannot open {url}: {error}") from error


def local_path(url: str) -> str | None:
    filesystem, path = locate(url)
    return path if isinstance(filesystem, LocalFileSystem) else None


def absolute(url: str | os.PathLike[str]) -> str:
    """A URL that means the same in every process, whatever its working folder."""
    url = os.fspath(url)
    return local_path(url) or url.rstrip("/")


def exists(url: str) -> bool:
    filesystem, path = locate(url)
    return filesystem.exists(path)


def is_folder(url: str) -> bool:
    filesystem, path = locate(url)
    return filesystem.isdir(path)


def names_in(folder: str) -> set[str]:
    """One listing. A missing folder is empty."""
    filesystem, path = locate(folder)
    try:
        return {entry.rsplit("/", 1)[-1] for entry in filesystem.ls(path, detail=False)}
    except FileNotFoundError:
        return set()


def files_under(folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """Relative paths at any depth, each with a stamp that changes when the file does."""
    filesystem, root = locate(folder)
    if isinstance(filesystem, LocalFileSystem):
        # Datasets are often assembled from links, which fsspec's walk does not follow.
        paths = glob.iglob(f"{glob.escape(root)}/**", recursive=True)
        wanted = (p for p in paths if p.lower().endswith(suffixes) and os.path.isfile(p))
        found = {path: filesystem.info(os.path.realpath(path)) for path in wanted}
    else:
        found = filesystem.find(root, detail=True)
    return {
        path[len(root) :].lstrip("/"): str([info.get(fact) for fact in STAMP_FACTS])
        for path, info in sorted(found.items())
        if path.lower().endswith(suffixes)
    }


@contextmanager
def reading(url: str, limit: int | None = None) -> Iterator[BinaryIO]:
    """A file of more than `limit` bytes is refused before any of it is read."""
    filesystem, path = locate(url)
    try:
        if limit and (size := filesystem.size(path)) > limit:
            raise StaError(
                f"{url} has {size >> 20} MiB; the limit for such a file is {limit >> 20}"
            )
        with filesystem.open(path, "rb") as file:
            yield file
    except FileNotFoundError as error:
        raise StaError(f"{url} does not exist") from error
    except OSError as error:
        raise StaError(f"Cannot read {url}: {error.strerror or error}") from error


def read_bytes(url: str, limit: int | None = None) -> bytes:
    with reading(url, limit) as file:
        return file.read()


@contextmanager
def writing(url: str) -> Iterator[Path]:
    """A local file to fill. It appears at `url` if the block ends well, and otherwise nowhere."""
    filesystem, path = locate(url)
    is_local = isinstance(filesystem, LocalFileSystem)
    partial = Path(Path(path).parent if is_local else gettempdir(), f".{uuid4().hex}.partial")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o666 if is_local else 0o600)
    except OSError as error:
        raise StaError(f"Cannot write {url}: {error.strerror}") from error
    try:
        yield partial
        if is_local:
            partial.replace(path)
        else:
            filesystem.put_file(str(partial), path)  # An object appears once its upload ends.
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(url: str, data: bytes) -> None:
    with writing(url) as partial:
        partial.write_bytes(data)


def copy(source: str, target: str) -> None:
    with reading(source) as file, writing(target) as partial, partial.open("wb") as copied:
        shutil.copyfileobj(file, copied)


def remove(url: str) -> None:
    filesystem, path = locate(url)
    filesystem.rm_file(path)


def read_json(url: str) -> Any:
    try:
        return orjson.loads(read_bytes(url, limits.JSON_BYTES).removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise StaError(f"{url} is not valid UTF-8 JSON: {error}") from error


def write_json(url: str, value: Any) -> None:
    write_bytes(url, orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
