"""List a local folder at any depth, through links, and each real folder once."""

import os
from collections import deque
from collections.abc import Callable


def walk(root: str, wanted: Callable[[str], bool], passed_over: dict[str, str]) -> list[str]:
    """The files whose names are `wanted`. `passed_over` gets each path that could not be followed.

    Datasets are often assembled from links, which fsspec's walk does not follow. A folder is
    reached by its own name before any link's.
    """
    found, seen, real_root = [], set(), os.path.realpath(root)
    folders = deque([root] if os.path.isdir(root) else [])
    while folders:
        real = os.path.realpath(folder := folders.popleft())
        if real in seen:
            continue
        if folder != root and real_root.startswith(os.path.join(real, "")):
            passed_over[folder] = "it is a link to a folder above this one"
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = [e for e in listing if wanted(e.name) or e.is_symlink() or e.is_dir()]
        except OSError as error:
            passed_over[folder] = f"the folder cannot be read: {error.strerror}"
            continue
        for entry in sorted(entries, key=lambda entry: entry.name):
            if os.path.isdir(entry):
                (folders.append if entry.is_symlink() else folders.appendleft)(entry.path)
            elif not os.path.exists(entry):
                passed_over[entry.path] = "it is a link to something that is not there"
            elif wanted(entry.name) and os.path.isfile(entry):
                found.append(entry.path)
    return found
