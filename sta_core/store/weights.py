"""Find weights and read what they say of themselves, without importing torch."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from sta_core.classes import Classes, Pairs
from sta_core.encoders.hub import TENSORS, WHOLE_MODEL, model_folder, pinned
from sta_core.errors import StaError
from sta_core.provenance import Provenance
from sta_core.settings.loading import build_section
from sta_core.store import files
from sta_core.store.keys import content_identity, key_of, whole_digest
from sta_core.store.tables import check_version

FORMAT_VERSION = 1
HEADER_KEY = "sta"
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit


@dataclass(frozen=True)
class Weights[S]:
    """A file trained or imported here, or a pretrained model's folder or `NAME@COMMIT`.

    `role` is what records call it. `backbone` describes a pretrained part's shape. `fed_by`
    identifies the model, if any, whose outputs it was trained on. `pairs` count its training
    labels, as noun, verb and number. `names` are for showing numbered `classes`. The first release
    knew a pretrained model by its `sampled_digest`.
    """

    location: str
    digest: str
    settings: S
    role: str = ""
    classes: Classes = field(default_factory=Classes)
    backbone: dict[str, Any] = field(default_factory=dict)
    fed_by: str = ""
    provenance: Provenance = Provenance()
    pairs: Pairs = ()
    names: Classes = field(default_factory=Classes)
    sampled_digest: str = ""

    @cached_property
    def identities(self) -> tuple[str, str]:
        """Its identity now, and the one in databases and forecasters of the first release."""
        # The same weights may go by a hub name here and by a folder there.
        settings = self.settings and {k: v for k, v in vars(self.settings).items() if k != "model"}
        return key_of(self.digest, settings), key_of(self.sampled_digest or self.digest, settings)

    @property
    def identity(self) -> str:
        return self.identities[0]

    @cached_property
    def key(self) -> str:
        return key_of(self.identity, self.classes)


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
        model,
        Classes.from_lists(header["classes"]),
        header["backbone"],
        header["fed_by"],
        Provenance.from_header(header),
        tuple(map(tuple, header.get("pairs", ()))),
        Classes.from_lists(header["names"]) if "names" in header else Classes(),
    )


def pretrained[S](name: str, settings: S, role: str = "pretrained") -> Weights[S]:
    """Download now, so that a missing model stops a run before any work."""
    folder = model_folder(location := pinned(name))
    if not (tensors := sorted(folder.glob(TENSORS))):
        raise StaError(
            f"{name} has no model.safetensors. `hf download NAME` fetches a whole model."
        )
    digests = {file.name: _digest(file) for kind in WHOLE_MODEL for file in folder.glob(kind)}
    sampled = key_of([content_identity(str(file)) for file in tensors])
    return Weights(location, key_of(digests), settings, role, sampled_digest=sampled)


def _digest(file: Path) -> str:
    """Of the whole file. It is cached until the file changes, since gigabytes take seconds."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    note = f"{cache}/sta-pipeline/digests/{key_of(str(file), files.stamp_of(str(file)))}"
    with suppress(StaError):
        return files.read_bytes(note).decode()
    digest = whole_digest(str(file))
    with suppress(StaError):
        files.write_bytes(note, digest.encode())
    return digest
