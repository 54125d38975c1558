"""Copy a result to where `--out` says."""

import os
from typing import Any

from sta_core.errors import StaError
from sta_core.store import files

Url = str | os.PathLike[str]


def check_suffix(out: Url | None, *suffixes: str) -> str:
    """Call before any work. Gives the one of `suffixes` that `out` has."""
    if not out:
        return ""
    if (suffix := os.path.splitext(files.absolute(out))[1].lower()) not in suffixes:
        raise StaError(f"{out} must end in {' or '.join(suffixes)}")
    return suffix


def deliver(result: dict[str, Any], output: str, out: Url | None) -> dict[str, Any]:
    if out:
        files.copy(result["outputs"][output], url := files.absolute(out))
        result["outputs"][output] = url
    return result
