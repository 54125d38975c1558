"""The `sta scene` commands."""

from typing import Annotated

import typer

from sta_flows import scene_printing
from sta_flows.console import AsJson, Layers, Picture, Store, answer

scene = typer.Typer(help="Ask a video where and when an action happens.", no_args_is_help=True)


@scene.command()
def build(
    video: Annotated[str, typer.Argument(help="A file, or an id in --manifest.")],
    out: Annotated[str, typer.Option(metavar="SCENE", help="A folder, or an s3:// URL.")],
    settings: Layers = None,
    manifest: Annotated[
        str | None, typer.Option(metavar="URL", help="What `sta ingest` wrote.")
    ] = None,
    store: Store = "sta-store",
    as_json: AsJson = False,
) -> None:
    """Prepare a video for search: poses, masklets, a field and sound."""
    from sta_flows import scene as api

    answer(
        lambda: api.build(video, *settings or (), out=out, store=store, manifest=manifest),
        scene_printing.built,
        as_json,
    )


@scene.command()
def search(
    folder: Annotated[str, typer.Argument(metavar="SCENE")],
    text: Annotated[str, typer.Argument(help='An action, such as "wash coffee pot".')],
    settings: Layers = None,
    sound: Annotated[
        list[str] | None, typer.Option(help='How it sounds, such as "running water". Repeatable.')
    ] = None,
    out: Picture = "search.png",
    as_json: AsJson = False,
) -> None:
    """List an action's best moments, boxes and 3D points, and draw their heat maps."""
    from sta_flows import scene as api

    answer(
        lambda: api.search(folder, text, *settings or (), sounds=sound or (), out=out),
        scene_printing.hits,
        as_json,
    )


@scene.command()
def evaluate(
    folders: Annotated[list[str], typer.Argument(metavar="SCENE...")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="A YAML file or key=value. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score scenes that were built with annotations, and fit the weight of sound."""
    from sta_flows import scene as api

    answer(lambda: api.evaluate(folders, *settings or ()), scene_printing.accuracies, as_json)
