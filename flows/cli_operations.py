"""The commands for unattended use: `sta serve`, `sta worker`, `sta status` and `sta gc`."""

from typing import Annotated

import typer

from sta_flows import printing
from sta_flows.console import AsJson, Layers, ManifestUrl, Store, answer, in_words

operations = typer.Typer()


@operations.command()
def serve(
    manifest: ManifestUrl,
    settings: Layers = None,
    store: Store = "sta-store",
    cron: Annotated[str, typer.Option(help="When to run, in UTC.")] = "0 2 * * *",
    name: Annotated[str, typer.Option(help="The deployments' name in Prefect.")] = "default",
) -> None:
    """Deploy the run, on a schedule, the rebuild and the submission, and serve them."""
    from sta_flows import deployments

    with in_words():
        deployments.serve(*settings or (), manifest=manifest, store=store, cron=cron, name=name)


@operations.command()
def worker(
    address: Annotated[str, typer.Argument(help="The Dask scheduler's.")], settings: Layers = None
) -> None:
    """Join a Dask scheduler with this machine's cores, and a worker for each of its GPUs."""
    from sta_flows import workers

    with in_words():
        workers.join(address, *settings or ())


@operations.command()
def status(
    store: Store = "sta-store",
    last: Annotated[int, typer.Option(min=0, help="How many ended runs to show.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show the progress of runs on a store, and how the last ones ended."""
    from sta_flows import upkeep

    answer(lambda: upkeep.status(store, last), printing.status, as_json)


@operations.command()
def gc(
    store: Store = "sta-store",
    keep: Annotated[int, typer.Option(help="Different runs of each command to keep.")] = 3,
    delete: Annotated[bool, typer.Option("--delete", help="Remove what it lists.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the derived files that no kept run needs."""
    from sta_flows import upkeep

    answer(lambda: upkeep.gc(store, keep, delete), printing.garbage, as_json)
