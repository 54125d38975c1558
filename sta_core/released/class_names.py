"""Ego4D's class names, from the public lists in the authors' repository."""

import logging
from urllib.request import urlopen

import orjson

from sta_core import limits
from sta_core.classes import Classes
from sta_core.datasets.ego4d_files import CLASS_COUNTS, Category, category_names
from sta_core.datasets.validation import validated
from sta_core.errors import StaError, raise_faults
from sta_core.store import files

log = logging.getLogger(__name__)
PUBLISHED = (
    "https://raw.githubusercontent.com/lmur98/AFFttention/1a1253fa2bde09ef1de4894f3bf872c1fbf270de"
)
FOLDER = "code_extract_affordances"
PREFIXES = {CLASS_COUNTS["v1"]: "STA", CLASS_COUNTS["v2"]: "STA_v2"}
DOWNLOAD_SECONDS = 10


def ego4d_names(classes: Classes, clone: str = "") -> Classes:
    """Look up names for numbered `classes` of Ego4D v1's or v2's size.

    The lists come from a `clone` of the repository, or else are downloaded. Predicting needs no
    names, so a failed download only warns.
    """
    if not (prefix := PREFIXES.get(classes.counts)):
        if clone:
            raise StaError("{} nouns and {} verbs are not Ego4D's classes".format(*classes.counts))
        return Classes()
    names = [f"{prefix}_{kind}_list.json" for kind in ("nouns", "verbs")]
    if clone:
        folder = f"{clone}/{FOLDER}" if files.is_folder(f"{clone}/{FOLDER}") else clone
        return _parsed({name: files.read_json(f"{folder}/{name}") for name in names}, classes)
    try:
        return _parsed({name: _download(f"{PUBLISHED}/{FOLDER}/{name}") for name in names}, classes)
    except (OSError, ValueError, StaError) as error:
        log.warning(
            "Ego4D's class names could not be downloaded (%s). Without a labelled manifest, "
            "classes will show as numbers. Import again with --classes and a clone of "
            "lmur98/AFFttention.",
            error,
        )
        return Classes()


def _download(url: str) -> object:
    with urlopen(url, timeout=DOWNLOAD_SECONDS) as response:
        return orjson.loads(response.read(limits.SETTINGS_BYTES))


def _parsed(lists: dict[str, object], classes: Classes) -> Classes:
    faults: list[str] = []
    checked = ((validated(list[Category], rows, name), name) for name, rows in lists.items())
    names = Classes(*(category_names(rows, name, faults) for rows, name in checked))
    faults += filter(None, [names.difference(classes)])
    raise_faults("These lists are not the checkpoint's classes", faults)
    return names
