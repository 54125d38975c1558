"""Fill the report's template. It makes one file that asks the network for nothing."""

import base64
from importlib.resources import files
from typing import Any

import polars as pl
from jinja2 import Environment, StrictUndefined

from sta_core.classes import Classes, plain_name
from sta_core.names import METRIC_NAMES

OUTCOME_NAMES = {
    "right": "All right",
    "time": "Wrong time",
    "verb": "Wrong verb",
    "noun": "Wrong noun",
    "box": "Missed box",
    "unlabelled": "Unlabelled",
}
NAMES_LISTED, NARRATIONS_LISTED, LONGEST_TEXT = 8, 3, 200
ZONE_COLUMNS = ("video", "zone", "frames", "narrations", "nouns", "verbs", "thumbnail")


def template_text() -> str:
    return files(__package__).joinpath("page.html").read_text("utf-8")


def render(template: str, **content: Any) -> bytes:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["picture"] = lambda data: (
        f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"
    )
    environment.filters["plain"] = plain_name
    names = {
        "metric_names": METRIC_NAMES,
        "outcome_names": OUTCOME_NAMES,
    }
    return environment.from_string(template).render(**content, **names).encode()


def describe_zones(zones: pl.DataFrame, classes: Classes) -> list[dict[str, Any]]:
    """Rows of the database, shortened for the page."""

    def listed(ids: list[int], names: tuple[str, ...]) -> str:
        shown = ", ".join(plain_name(names[index]) for index in ids[:NAMES_LISTED])
        return shown + f" and {len(ids) - NAMES_LISTED} more" * (len(ids) > NAMES_LISTED)

    return [
        {
            **zone,
            "frames": len(zone["frames"]),
            "narrations": [text[:LONGEST_TEXT] for text in zone["narrations"][:NARRATIONS_LISTED]],
            "nouns": listed(zone["nouns"], classes.nouns),
            "verbs": listed(zone["verbs"], classes.verbs),
        }
        for zone in zones.to_dicts()
    ]
