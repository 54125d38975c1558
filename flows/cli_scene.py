"""The `sta scene` commands."""

import typer

scene = typer.Typer(help="Ask a video where and when an action happens.", no_args_is_help=True)
