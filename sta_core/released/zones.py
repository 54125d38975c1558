"""Convert the authors' Siamese network, and their zones and descriptors."""

from collections import defaultdict
from typing import Any, TypedDict

import polars as pl
from torch import Tensor

from sta_core.classes import Classes, short_name
from sta_core.datasets.validation import Index, validated
from sta_core.errors import StaError, raise_faults
from sta_core.released.pickles import load_data, load_tensors
from sta_core.released.renaming import Source, is_finite, literal_rules
from sta_core.settings.models import SiameseSettings
from sta_core.store.files import read_json
from sta_core.store.schemas import DATABASE
from sta_core.zones.siamese import Siamese


class _Node(TypedDict):
    v_id: str
    visits: list[Index]
    text: list[str | None]
    STA: list[str]


def convert_siamese(url: str) -> Siamese:
    source = Source(url, "the Siamese network's checkpoint", load_tensors(url, "net", "module."))
    model = Siamese(SiameseSettings(head="released"), {"architecture": "resnet18"})
    return source.fill(
        model, literal_rules("", "", {"trunk.": "trunk.network.", "compare.": "compare."})
    )


def convert_zones(
    nodes: str, visual: str, text: str, classes: Classes, labels: pl.DataFrame, width: int
) -> pl.DataFrame:
    """Build the affordance database's rows. `labels` disambiguate classes that share a name."""
    parsed = validated(list[_Node], read_json(nodes), nodes)
    action_ids = _action_ids(classes, labels)
    unknown = sorted({label for node in parsed for label in node["STA"]} - action_ids.keys())
    raise_faults(f"{nodes} has labels that are no verb_noun of the manifest's classes", unknown)
    pairs = [{pair for label in node["STA"] for pair in action_ids[label]} for node in parsed]
    videos = pl.DataFrame({"video": [node["v_id"] for node in parsed]}, {"video": pl.String})
    columns: dict[str, Any] = {
        "video": videos["video"].to_list(),
        "zone": videos.select(pl.int_range(pl.len()).over("video")).to_series().to_list(),
        "frames": [sorted(set(node["visits"])) for node in parsed],
        "narrations": [list(dict.fromkeys(filter(None, node["text"]))) for node in parsed],
        "verbs": [sorted({verb for verb, _ in own}) for own in pairs],
        "nouns": [sorted({noun for _, noun in own}) for own in pairs],
        "visual": _descriptors(visual, len(parsed), width),
        "text": _descriptors(text, len(parsed), width),
        "thumbnail": [None] * len(parsed),
    }
    return DATABASE.frame(columns)


def _action_ids(classes: Classes, labels: pl.DataFrame) -> dict[str, set[tuple[int, int]]]:
    """Map each `verb_noun` string to its class ids.

    Names contain underscores and repeat, so all pairs are enumerated instead of splitting the
    string.
    """
    action_ids = defaultdict(set)
    for verb, verb_name in enumerate(classes.verbs):
        for noun, noun_name in enumerate(classes.nouns):
            for first in {verb_name, short_name(verb_name)}:
                for second in {noun_name, short_name(noun_name)}:
                    action_ids[f"{first}_{second}"].add((verb, noun))
    seen = set(labels.select("verb", "noun").unique().rows())
    return {label: pairs & seen or pairs for label, pairs in action_ids.items()}


def _descriptors(url: str, zones: int, width: int) -> Any:
    tensor = load_data(url)
    if not isinstance(tensor, Tensor) or not is_finite(tensor):
        raise StaError(f"{url} is not one tensor of finite numbers")
    if tensor.ndim < 2 or (len(tensor), tensor.shape[-1], tensor.numel()) != (
        zones,
        width,
        zones * width,
    ):
        raise StaError(
            f"{url} is {list(tensor.shape)}, not {zones} zones of EgoVLPv2's {width} values"
        )
    return tensor.detach().float().reshape(zones, width).numpy()
