"""Read and write whole files by fsspec URL. A file exists only once it is whole."""

import codecs
import os
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any, BinaryIO, NamedTuple
from uuid import uuid4

import orjson
from fsspec import AbstractFileSystem, get_filesystem_class, url_to_fs
from fsspec.implementations.local import LocalFileSystem

from sta_core import limits
from sta_core.errors import Damaged, StaError, refuse_credentials
from sta_core.store.faults import explained, with_retries
from sta_core.store.walk import walk

Url = str | os.PathLike[str]
STAMP_FACTS = ("size", "mtime", "created", "ETag", "etag")
MOST_LISTINGS = 8
SCHEME = re.compile(r"(?:\w+::)*([A-Za-z][\w+.-]*)://")
CHAINED = re.compile(r"^\w+::|::\w+://")


class Listed(NamedTuple):
    """`stamp` changes when the file does."""

    size: int
    stamp: str


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    refuse_credentials(url)
    scheme = SCHEME.match(url)
    try:
        with explained("open", url):
            if scheme and CHAINED.search(url):
                filesystem, path = url_to_fs(url)
            else:
                # fsspec would take `::` in a file's name for a chain of filesystems.
                kind = get_filesystem_class(scheme[1] if scheme else "file")
                filesystem, path = (
                    kind(**kind._get_kwargs_from_urls(url)),
                    kind._strip_protocol(url),
                )
    except (ImportError, ValueError) as error:
        raise StaError(f"Cannot open {url}: {error}") from error
    # Cached listings never expire, and would hide what other processes write. Not every
    # filesystem takes this as an argument.
    if hasattr(filesystem.dircache, "use_listings_cache"):
        filesystem.dircache.use_listings_cache = False
    return filesystem, path


def local_path(url: str) -> str | None:
    filesystem, path = locate(url)
    return path if isinstance(filesystem, LocalFileSystem) else None


def absolute(url: Url) -> str:
    """A URL that means the same in every process, whatever its working folder."""
    url = os.fspath(url)
    return local_path(url) or url.rstrip("/")


def request[T](verb: str, url: str, action: Callable[[AbstractFileSystem, str], T]) -> T:
    """`action(filesystem, path)`, with its errors explained and its passing faults waited out."""

    def once() -> T:
        with explained(verb, url):
            return action(*locate(url))

    return with_retries(once)


def exists(url: str) -> bool:
    return request("read", url, _kind) is not None


def is_folder(url: str) -> bool:
    return request("read", url, _kind) == "directory"


def listing(folder: str) -> dict[str, Listed]:
    """One listing, by name. A missing folder is empty."""

    def entries(filesystem: AbstractFileSystem, path: str) -> list[dict[str, Any]]:
        try:
            return filesystem.ls(path, detail=True)
        except FileNotFoundError:
            return []

    return {
        info["name"].rsplit("/", 1)[-1]: Listed(info["size"], _stamp(info))
        for info in request("list", folder, entries)
    }


def names_in(folder: str) -> set[str]:
    return set(listing(folder))


def stamp_of(url: str) -> str:
    if path := local_path(url):
        with explained("read", url):
            return _local_stamp(path)
    return _stamp(request("read", url, lambda filesystem, path: filesystem.info(path)))


def stamps(urls: Sequence[str]) -> dict[str, str]:
    """Of the absolute `urls` that exist. Remote files take a few listings, not a request each."""
    found, remote = {}, defaultdict(set)
    for url in urls:
        if os.path.isabs(url):
            with suppress(OSError):
                found[url] = _local_stamp(url)
        else:
            remote[tuple(url.split("/")[:3])].add(url.rpartition("/")[0])
    for (protocol, *_), folders in remote.items():
        if len(folders) <= MOST_LISTINGS:
            for folder in folders:
                found |= {f"{folder}/{name}": each.stamp for name, each in listing(folder).items()}
        else:
            root = (
                f"{protocol}//{posixpath.commonpath(each.partition('//')[2] for each in folders)}"
            )
            found |= {f"{root}/{name}": stamp for name, stamp in files_under(root, bool).items()}
    return found


def files_under(
    folder: str, wanted: Callable[[str], bool], passed_over: dict[str, str] | None = None
) -> dict[str, str]:
    """Relative paths of the files, at any depth, whose names are `wanted`, with their stamps.

    `passed_over` gets the URL of each broken link and unreadable folder, with the cause.
    """
    filesystem, root = locate(folder)
    if isinstance(filesystem, LocalFileSystem):
        paths = walk(root, wanted, {} if passed_over is None else passed_over)
        found = stamps(paths)
    else:
        listed = request("list", folder, lambda remote, path: remote.find(path, detail=True))
        own = (path for path in listed if wanted(path.rpartition("/")[2]))
        found = {path: _stamp(listed[path]) for path in own}
    return {path[len(root) :].lstrip("/"): stamp for path, stamp in sorted(found.items())}


@contextmanager
def reading(url: str, limit: int | None = None) -> Iterator[BinaryIO]:
    """A file of more than `limit` bytes is refused before any of it is read."""
    filesystem, path = locate(url)
    with explained("read", url):
        if limit and (size := filesystem.size(path)) > limit:
            raise StaError(
                f"{url} has {size >> 20} MiB; the limit for such a file is {limit >> 20}"
            )
        with filesystem.open(path, "rb") as file:
            yield file


def read_bytes(url: str, limit: int | None = None) -> bytes:
    def once() -> bytes:
        with reading(url, limit) as file:
            return file.read()

    return with_retries(once)


@contextmanager
def writing(url: str) -> Iterator[Path]:
    """A local file to fill. It appears at `url` if the block ends well, and otherwise nowhere."""
    filesystem, path = locate(url)
    is_local = isinstance(filesystem, LocalFileSystem)
    partial = Path(Path(path).parent if is_local else gettempdir(), f".{uuid4().hex}.partial")
    with explained("write", url):
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o666 if is_local else 0o600)
    try:
        with explained("write", url if is_local else f"{url} by way of {partial.parent}"):
            yield partial
        if is_local:
            with explained("write", url):
                # Otherwise a machine that loses power may keep the name and not the content.
                with partial.open("r+b") as file:
                    os.fsync(file)
                partial.replace(path)
        else:
            # An object appears once its upload ends.
            request("write", url, lambda remote, path: remote.put_file(str(partial), path))
    finally:
        partial.unlink(missing_ok=True)


def refuse_overwrite(target: str, inputs: Iterable[str]) -> None:
    """Call before any work. Links and other spellings of a local path count as the same file."""
    if not exists(target := absolute(target)):
        return
    is_local = bool(local_path(target))
    for url in map(absolute, inputs):
        with suppress(OSError):
            if url == target or (is_local and os.path.samefile(url, target)):
                raise StaError(
                    f"Writing {target} would replace {url}, which is an input. Give another --out."
                )


def write_bytes(url: str, data: bytes) -> None:
    with writing(url) as partial:
        partial.write_bytes(data)


def copy(source: str, target: str) -> None:
    def once() -> None:
        with reading(source) as file, writing(target) as partial, partial.open("wb") as copied:
            shutil.copyfileobj(file, copied)

    with_retries(once)


def move(source: str, target: str) -> None:
    """Within one filesystem. On a local disk it is atomic, and needs no space."""
    if path := local_path(target):
        with explained("write", target):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(absolute(source), path)
    else:
        copy(source, target)
        remove(source)


def remove(url: str) -> None:
    """Another run may have removed it already."""

    def remove_file(filesystem: AbstractFileSystem, path: str) -> None:
        with suppress(FileNotFoundError):
            filesystem.rm_file(path)

    request("remove", url, remove_file)


def abort_uploads(folder: str) -> None:
    """Drop the parts of unfinished uploads under a folder on S3, which no listing shows."""

    def abort(s3: Any, path: str) -> None:
        bucket, prefix, _ = s3.split_path(f"{path}/")
        listed = s3.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix)
        for upload in listed.get("Uploads", ()):
            place = {"Bucket": bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
            s3.call_s3("abort_multipart_upload", **place)

    if folder.startswith("s3://"):
        with suppress(StaError):  # It takes permissions that a run does not need.
            request("list", folder, abort)


def read_json(url: str, parse: Callable[[bytes], Any] = orjson.loads) -> Any:
    data = read_bytes(url, limits.JSON_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        return parse(data)
    except ValueError as error:
        raise Damaged(f"{url} is not valid UTF-8 JSON: {error}", url) from error


def write_json(url: str, value: Any) -> None:
    write_bytes(url, orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))


def _kind(filesystem: AbstractFileSystem, path: str) -> str | None:
    """fsspec's own `exists` and `isdir` take any error for a no."""
    if isinstance(filesystem, LocalFileSystem):
        return "directory" if os.path.isdir(path) else "file" if os.path.exists(path) else None
    try:
        return filesystem.info(path)["type"]
    except FileNotFoundError:
        return None


def _local_stamp(path: str) -> str:
    """A link has its target's."""
    facts = os.stat(path)
    return _stamp({"size": facts.st_size, "mtime": facts.st_mtime, "created": facts.st_ctime})


def _stamp(info: dict[str, Any]) -> str:
    return " ".join([str(info[fact]) for fact in STAMP_FACTS if fact in info])
