"""Find weights and read what they say of themselves, without importing torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from sta_core.classes import Classes, Pairs
from sta_core.encoders.hub import TENSORS, model_folder, pinned
from sta_core.errors import StaError
from sta_core.settings.loading import build_section
from sta_core.store import files
from sta_core.store.keys import content_identity, key_of
from sta_core.store.tables import check_version

FORMAT_VERSION = 1
HEADER_KEY = "sta"
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit


@dataclass(frozen=True)
class Weights[S]:
    """A file trained or imported here, or a pretrained model's folder or `NAME@COMMIT`.

    `backbone` describes a pretrained part's shape. `fed_by` identifies the model, if any, whose
    outputs it was trained on. `recordings` are the videos that it was trained on here, and
    `pairs` count their labels, as noun, verb and number. `names` are for showing numbered
    `classes`, and need not agree with a manifest's spelling.
    """

    location: str
    digest: str
    settings: S
    classes: Classes = field(default_factory=Classes)
    backbone: dict[str, Any] = field(default_factory=dict)
    fed_by: str = ""
    recordings: tuple[str, ...] = ()
    pairs: Pairs = ()
    names: Classes = field(default_factory=Classes)

    @property
    def identity(self) -> str:
        # The same weights may go by a hub name here and by a folder there.
        settings = {key: value for key, value in vars(self.settings).items() if key != "model"}
        return key_of(self.digest, settings)


def latest(folder: str) -> str | None:
    if not files.exists(url := f"{folder}/latest.json"):
        return None
    pointer = files.read_json(url)
    if isinstance(pointer, dict) and isinstance(pointer.get("version"), int):
        check_version(url, pointer["version"], FORMAT_VERSION)
        if isinstance(name := pointer.get("file"), str) and Path(name).name == name:
            return f"{folder}/{name}"
    raise StaError(f"{url} must have a `version`, and as `file` the name of a file beside it")


def mark_latest(url: str) -> None:
    """Call once the file is whole."""
    folder, name = url.rsplit("/", 1)
    if latest(folder) != url:
        files.write_json(f"{folder}/latest.json", {"version": FORMAT_VERSION, "file": name})


def read_weights[S](url: str, model: str, kind: type[S]) -> Weights[S]:
    def read(start: int, end: int) -> bytes:
        return files.request("read", url, lambda fs, path: fs.cat_file(path, start=start, end=end))

    length = int.from_bytes(read(0, 8), "little")
    try:
        text = read(8, 8 + min(length, MAX_HEADER_BYTES))
        header = orjson.loads(orjson.loads(text)["__metadata__"][HEADER_KEY])
    except (ValueError, KeyError, TypeError) as error:
        raise StaError(
            f"{url} is not a weights file of this pipeline. `sta import` converts the authors'."
        ) from error
    check_version(url, header["version"], FORMAT_VERSION)
    if header["model"] != model:
        raise StaError(f"{url} holds {header['model']} weights, not {model} weights")
    return Weights(
        url,
        header["digest"],
        build_section(kind, header["settings"]),
        Classes.from_lists(header["classes"]),
        header["backbone"],
        header["fed_by"],
        tuple(header["recordings"]),
        tuple(map(tuple, header.get("pairs", ()))),
        Classes.from_lists(header["names"]) if "names" in header else Classes(),
    )


def pretrained[S](name: str, settings: S) -> Weights[S]:
    """Download now, so that a missing model stops a run before any work."""
    location = pinned(name)
    tensors = sorted(model_folder(location).glob(TENSORS))
    if not tensors:
        raise StaError(
            f"{name} has no model.safetensors. `hf download NAME` fetches a whole model."
        )
    return Weights(location, key_of([content_identity(str(file)) for file in tensors]), settings)
