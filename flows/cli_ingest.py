"""The `sta ingest` commands."""

from typing import Annotated, Any

import typer

from sta_flows import printing
from sta_flows.console import AsJson, answer

ingest = typer.Typer(help="Make a manifest.", no_args_is_help=True)
Out = Annotated[str, typer.Option(metavar="MANIFEST", help="The folder to write.")]
SkipMissing = Annotated[
    bool, typer.Option("--skip-missing", help="Use only the videos that are there, and whole.")
]
VideoFolder = Annotated[str | None, typer.Option(help="The videos' folder, if it is elsewhere.")]


@ingest.command()
def ego4d(
    source: Annotated[str, typer.Argument(help="The download, or one fho_sta_*.json in it.")],
    out: Out,
    videos: VideoFolder = None,
    skip_missing: SkipMissing = False,
    as_json: AsJson = False,
) -> None:
    """From Ego4D's STA annotations and narrations."""
    from sta_core.datasets.ego4d import ingest_ego4d

    def make() -> Any:
        return ingest_ego4d(source, videos, skip_missing=skip_missing, reuse=out)

    answer(lambda: _saved(make(), out), printing.manifest, as_json)


@ingest.command()
def videos(
    source: Annotated[str, typer.Argument(help="A video, or a folder searched at any depth.")],
    out: Out,
    every: Annotated[
        float | None,
        typer.Option(help="Seconds between samples of videos with no labels; 1 without --labels."),
    ] = None,
    labels: Annotated[str | None, typer.Option(help="A CSV, Excel or Parquet table.")] = None,
    narrations: Annotated[str | None, typer.Option(help="A table of video, time, text.")] = None,
    classes: Annotated[str | None, typer.Option(help="A table, or an fho_sta_*.json.")] = None,
    trust_units: Annotated[
        bool, typer.Option("--trust-units", help="Accept tables that seem to be in other units.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """From your own videos."""
    from sta_core.datasets.folder import ingest_videos

    tables: dict[str, Any] = {"labels": labels, "narrations": narrations, "classes": classes}
    answer(
        lambda: _saved(
            ingest_videos(source, every, reuse=out, trust_units=trust_units, **tables), out
        ),
        printing.manifest,
        as_json,
    )


@ingest.command()
def epic(
    source: Annotated[
        str, typer.Argument(help="A folder with the annotation files, at any depth.")
    ],
    out: Out,
    videos: VideoFolder = None,
    edition: Annotated[int | None, typer.Option(help="55 or 100, if the folder has both.")] = None,
    skip_missing: SkipMissing = False,
    as_json: AsJson = False,
) -> None:
    """From EPIC-Kitchens 55 or 100."""
    from sta_core.datasets.epic import ingest_epic

    def make() -> Any:
        return ingest_epic(source, videos, edition=edition, skip_missing=skip_missing, reuse=out)

    answer(lambda: _saved(make(), out), printing.manifest, as_json)


def _saved(manifest: Any, out: str) -> dict[str, Any]:
    from sta_core.store.files import absolute

    manifest.save(url := absolute(out))
    result = {"manifest": url, **manifest.summary(), "named": manifest.named}
    if missing := manifest.absent_videos():
        result |= {"missing_videos": missing, "download": manifest.download_command(url)}
    return result
