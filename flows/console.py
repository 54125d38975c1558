"""What the commands share: their options, and how a result or an error is printed."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from sta_core.errors import StaError

Layers = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SETTINGS]...", help="Presets, YAML files and key=value overrides; later ones win."
    ),
]
Store = Annotated[str, typer.Option(metavar="URL", help="A folder, or any fsspec URL.")]
ManifestUrl = Annotated[str, typer.Option(metavar="URL", help="What `sta ingest` wrote.")]
Picture = Annotated[str, typer.Option(help="The .png to write.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def answer(
    action: Callable[[], dict[str, Any]], describe: Callable[[dict[str, Any]], str], as_json: bool
) -> dict[str, Any]:
    with in_words(as_json):
        result = action()
    print(json.dumps(result) if as_json else describe(result))
    return result


@contextmanager
def in_words(as_json: bool = False) -> Iterator[None]:
    """An error that the user can mend ends the command without a traceback."""
    try:
        yield
    except StaError as error:
        print(f"Error: {error}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": str(error), **error.details}))
        raise typer.Exit(1) from None
