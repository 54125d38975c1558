"""The `sta` command. Each subcommand imports what it needs, so that light ones start quickly."""

import logging
import signal
import sys
from typing import Annotated, Any

import typer

from sta_flows import printing
from sta_flows.cli_ingest import ingest
from sta_flows.cli_operations import operations
from sta_flows.cli_scene import scene
from sta_flows.console import (
    AsJson,
    Layers,
    ManifestUrl,
    Picture,
    PrintableFormatter,
    Store,
    answer,
)

app = typer.Typer(
    help="Anticipate hand-object interactions in egocentric video.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

app.add_typer(ingest, name="ingest")
app.add_typer(scene, name="scene")
app.add_typer(operations)


@app.command()
def demo(settings: Layers = None, store: Store = "sta-demo", as_json: AsJson = False) -> None:
    """Generate a small world, train every model, run every stage."""
    from sta_flows import api

    answer(lambda: api.demo(*settings or (), store=store), printing.flow, as_json)


@app.command()
def train(
    model: Annotated[
        str, typer.Argument(help="staformer, zones, encoder, hands, hotspots or all.")
    ],
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    as_json: AsJson = False,
) -> None:
    """Train a model on the train split."""
    from sta_flows import api

    answer(
        lambda: api.train(model, *settings or (), manifest=manifest, store=store),
        printing.flow,
        as_json,
    )


@app.command("import")
def import_weights(
    model: Annotated[str, typer.Argument(help="egovlp, staformer, zones or database.")],
    file: Annotated[str, typer.Argument(help="The authors' checkpoint, or their only_nodes.json.")],
    settings: Layers = None,
    store: Store = "sta-store",
    verify: Annotated[
        str | None, typer.Option(metavar="MANIFEST", help="Try its uncertain settings on val.")
    ] = None,
    manifest: Annotated[str | None, typer.Option(metavar="URL", help="For a database.")] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="A clone of the authors' code, for names.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert released weights, without running code from them."""
    from sta_flows import api

    def convert() -> dict[str, Any]:
        if model == "database" and manifest:
            return api.import_database(file, *settings or (), manifest=manifest, store=store)
        options: dict[str, Any] = {"store": store, "verify": verify, "classes": classes}
        return api.import_weights(model, file, *settings or (), **options)

    answer(convert, printing.flow, as_json)


@app.command()
def rebuild(
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    as_json: AsJson = False,
) -> None:
    """Build the affordance database from the train split."""
    from sta_flows import api

    answer(
        lambda: api.rebuild(*settings or (), manifest=manifest, store=store), printing.flow, as_json
    )


@app.command()
def run(
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    as_json: AsJson = False,
) -> None:
    """Predict a split, and score it if it has labels."""
    from sta_flows import api

    answer(lambda: api.run(*settings or (), manifest=manifest, store=store), printing.flow, as_json)


@app.command()
def submit(
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    out: Annotated[str | None, typer.Option(help="Also copy it to this .zip or .json.")] = None,
    as_json: AsJson = False,
) -> None:
    """Predict the test split and write the leaderboard's file."""
    from sta_flows import api

    answer(
        lambda: api.submit(*settings or (), manifest=manifest, store=store, out=out),
        printing.flow,
        as_json,
    )


@app.command()
def tune(
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    out: Annotated[str | None, typer.Option(help="Also copy the preset to this .yaml.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fit fusion and decoding on half of the val videos, and score the other half."""
    from sta_flows import api

    answer(
        lambda: api.tune(*settings or (), manifest=manifest, store=store, out=out),
        printing.flow,
        as_json,
    )


@app.command()
def report(
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    out: Annotated[str | None, typer.Option(help="Also copy it to this .html or .mp4.")] = None,
    video: Annotated[
        str | None, typer.Option(help="Draw this video's predictions as an MP4.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's page, or draw its predictions onto a video."""
    from sta_flows import api

    answer(
        lambda: api.report(*settings or (), manifest=manifest, store=store, out=out, video=video),
        printing.flow,
        as_json,
    )


@app.command()
def hotspots(
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    as_json: AsJson = False,
) -> None:
    """Score the forecaster's paths and hotspots, beside two baselines."""
    from sta_flows import api

    answer(
        lambda: api.hotspots(*settings or (), manifest=manifest, store=store),
        printing.flow,
        as_json,
    )


@app.command()
def zones(
    video: str,
    settings: Layers = None,
    out: Picture = "zones.png",
    store: Store = "sta-store",
    as_json: AsJson = False,
) -> None:
    """Group any video's frames by place, and draw the zones."""
    from sta_flows import single

    answer(
        lambda: single.zones(video, *settings or (), out=out, store=store), printing.zones, as_json
    )


@app.command()
def hands(
    file: Annotated[str, typer.Argument(help="A video or an image.")],
    settings: Layers = None,
    every: Annotated[float, typer.Option(help="Seconds between a video's frames.")] = 1.0,
    out: Picture = "hands.png",
    store: Store = "sta-store",
    as_json: AsJson = False,
) -> None:
    """Find hands and objects, and draw them."""
    from sta_flows import single

    answer(
        lambda: single.hands(file, *settings or (), every=every, out=out, store=store),
        printing.hands,
        as_json,
    )


@app.command()
def doctor(
    settings: Layers = None,
    manifest: Annotated[
        str | None, typer.Option(metavar="URL", help="Without one, it only fetches the models.")
    ] = None,
    store: Store = "sta-store",
    command: Annotated[
        str, typer.Option("--for", help="run, submit, rebuild, train or scene.")
    ] = "run",
    as_json: AsJson = False,
) -> None:
    """Fetch the pretrained models, and say what else is lacking; exit with 1 if anything is."""
    from sta_flows import api

    result = answer(
        lambda: api.doctor(*settings or (), manifest=manifest, store=store, command=command),
        printing.diagnosis,
        as_json,
    )
    raise typer.Exit(1 if result["lacks"] else 0)


@app.command()
def evaluate(
    predictions: str,
    annotations: str,
    against: Annotated[str | None, typer.Option(help="Other predictions to compare with.")] = None,
    classes: Annotated[bool, typer.Option("--classes", help="Also print each noun's AP.")] = False,
    as_json: AsJson = False,
) -> None:
    """Score a submission (JSON or ZIP) or a run's Parquet file."""
    from sta_core import evaluation

    answer(
        lambda: evaluation.evaluate(predictions, annotations, against),
        lambda result: printing.scores(result, classes),
        as_json,
    )


@app.command()
def check(
    submission: str,
    annotations: str,
    version: Annotated[str, typer.Option(help="The version that it must declare.")] = "1.0",
    as_json: AsJson = False,
) -> None:
    """List every fault of a submission; exit with 1 if it has any."""
    from sta_core import evaluation

    result = answer(
        lambda: {"faults": evaluation.check(submission, annotations, version)},
        printing.faults,
        as_json,
    )
    raise typer.Exit(1 if result["faults"] else 0)


@app.command("settings")
def show_settings(settings: Layers = None, as_json: AsJson = False) -> None:
    """List every setting with its value and its meaning."""
    from sta_core.settings.loading import describe, load_settings

    def listed() -> dict[str, Any]:
        entries = describe(load_settings(*settings or ()))
        return {key: {"value": value, "meaning": meaning} for key, value, meaning in entries}

    answer(listed, printing.settings, as_json)


def main() -> None:
    if sys.platform == "win32":
        sys.exit("Error: on Windows, run sta under WSL 2. Windows' own paths are not supported.")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(PrintableFormatter())
    for package in ("sta_core", "sta_flows", "sta_tasks"):
        logger = logging.getLogger(package)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Dying at once would leave no record of how the run ended.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app()
