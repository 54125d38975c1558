"""Find and load pretrained networks. Libraries are imported late: small models never need them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sta_core.errors import SharedFault, StaError

SMALL_FILES = ("*.json", "*.model", "*.txt")
TENSORS = "model*.safetensors"
WHOLE_MODEL = (*SMALL_FILES, TENSORS)
EGOVLP_TOKENIZER = "FacebookAI/roberta-base"
HUB_SECONDS, LONGEST_WAIT_SECONDS = 20, 86_400
PINNED = re.compile(r"(.+)@([0-9a-f]{40})")

_revisions: dict[str, str] = {}
# Cached by another program, and taken as they are because the hub did not answer.
_unlisted: set[Path] = set()


def model_folder(name: str, patterns: Sequence[str] = WHOLE_MODEL) -> Path:
    """`name` itself if it is a folder, and otherwise the hub's cached copy.

    `NAME@COMMIT` is that revision. The hub is asked only for what the cache lacks, so a model's
    revision stays as it is until `hf download NAME` fetches a newer one.
    """
    if (folder := Path(name).expanduser()).is_dir():
        return folder.resolve()
    from huggingface_hub import constants, model_info, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    # The hub's HTTP library overflows on a timeout of over 24 days, which is a way to say "never".
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT_SECONDS)
    pin = PINNED.fullmatch(name)
    name, revision = pin.groups() if pin else (name, _revisions.get(name))
    options: dict[str, Any] = {"revision": revision, "allow_patterns": list(patterns)}
    cached = None
    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(name, local_files_only=True, **options))
        options["revision"] = cached.name
        # Only with its list of the model's files does the library check that all are there.
        if cached in _unlisted or (cached.parents[1] / f"trees/{cached.name}.json").exists():
            return cached
    try:
        # The download's own first request would wait for ever.
        model_info(name, revision=options["revision"], timeout=HUB_SECONDS)
        with disable_progress_bars():
            return Path(snapshot_download(name, **options))
    except Exception as error:  # The hub's HTTP library has error classes of its own.
        if cached and any(cached.glob(TENSORS if TENSORS in patterns else "tokenizer*")):
            _unlisted.add(cached)
            return cached
        raise SharedFault(_why_unavailable(name, error, constants.HF_HUB_CACHE)) from error


def pinned(name: str) -> str:
    """A name that gives the same files in every process: a folder, or `NAME@COMMIT`."""
    folder = model_folder(name)
    if Path(name).expanduser().is_dir():
        return str(folder)
    return name if PINNED.fullmatch(name) else f"{name}@{folder.name}"


@contextmanager
def using_revisions(names: Iterable[str]) -> Iterator[None]:
    """Within the block, each of these `pinned` models is what its plain name loads."""
    _revisions.update(pin.groups() for pin in map(PINNED.fullmatch, names) if pin)  # type: ignore[misc]
    try:
        yield
    finally:
        _revisions.clear()


def _why_unavailable(name: str, error: Exception, cache: str) -> str:
    nearest = next(path for path in (Path(cache), *Path(cache).parents) if os.path.exists(path))
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    if not is_writable or (isinstance(error, OSError) and error.filename):
        cause = getattr(error, "filename", None) and getattr(error, "strerror", None)
        return (
            f"The pretrained model {name} cannot be saved in the cache folder {cache}: "
            f"{cause or 'it is not writable'}. Set HF_HOME to a folder that you can write to."
        )
    return (
        f"The pretrained model {name} is not a folder, not in the cache at {cache}, and not to be "
        f"had from the hub ({type(error).__name__}). Check the name, any proxy, and that "
        "HF_HUB_OFFLINE is not set. Where the hub can be reached, `sta doctor` with these settings "
        f"fetches every model, and `hf download {name}` this one."
    )


def load_tokenizer(name: str, patterns: Sequence[str] = WHOLE_MODEL) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model_folder(name, patterns))


def load_pretrained(class_name: str, name: str, unused: str = "", **options: Any) -> Any:
    """A transformers model of that class, from safetensors, with no tensor left at random.

    Only the part named `unused` may be absent.
    """
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, class_name).from_pretrained(
        model_folder(name),
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        dtype="float32",
        **options,
    )
    if missing := sorted(key for key in report["missing_keys"] if key.split(".")[0] != unused):
        kind = type(model).__name__
        raise StaError(f"{name} is not a whole {kind}: it lacks {', '.join(missing[:3])}")
    return model.eval()
