"""What the commands share: their options, and how a result or an error is printed."""

import json
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from sta_core.credentials import redacted
from sta_core.errors import StaError, printable

Layers = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SETTINGS]...", help="Presets, YAML files and key=value overrides; later ones win."
    ),
]
Store = Annotated[str, typer.Option(metavar="URL", help="A folder, or an s3:// URL.")]
ManifestUrl = Annotated[str, typer.Option(metavar="URL", help="What `sta ingest` wrote.")]
Picture = Annotated[str, typer.Option(help="The .png to write.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def answer(
    action: Callable[[], dict[str, Any]], describe: Callable[[dict[str, Any]], str], as_json: bool
) -> dict[str, Any]:
    with in_words(as_json):
        result = action()
    print(json.dumps(result) if as_json else printable(describe(result)))
    return result


@contextmanager
def in_words(as_json: bool = False) -> Iterator[None]:
    """An error that the user can mend ends the command without a traceback. A bug keeps its own."""
    try:
        yield
    except Exception as error:
        message, details = str(error), getattr(error, "details", {})
        if isinstance(error, OSError) and error.strerror:
            message = ": ".join(filter(None, [str(error.filename or ""), error.strerror]))
        elif not isinstance(error, StaError):
            print(printable(redacted(traceback.format_exc())), file=sys.stderr)
            message, details = f"{type(error).__name__}: {error}", {}
        print(f"Error: {printable(redacted(message))}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": redacted(message), **details}))
        raise typer.Exit(1) from None


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))
