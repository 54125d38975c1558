"""The `sta` command. Each subcommand takes the parameters of the Python call that it makes."""

import inspect
import json
import logging
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from sta_core.credentials import redacted
from sta_core.errors import StaError, printable
from sta_flows import printing
from sta_flows.cli_help import COMMANDS, GROUPS, PARAMETERS

ARGUMENT = inspect.Parameter.KEYWORD_ONLY
JSON_FLAG = typer.Option("--json", help="Print one JSON object and nothing else.")


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def application(arguments: Sequence[str]) -> typer.Typer:
    """Only the command that `arguments` name is imported, so that light ones start quickly."""
    options: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
    options |= {"add_completion": False, "pretty_exceptions_enable": False}
    groups = {name: typer.Typer(help=text, **options) for name, text in GROUPS.items()}
    for name in groups.keys() - {""}:
        groups[""].add_typer(groups[name], name=name)
    for words, command in COMMANDS.items():
        group, _, name = words.rpartition(" ")
        is_chosen = list(arguments[: len(words.split())]) == words.split()
        function = _wrapped(words) if is_chosen else lambda: None
        groups[group].command(name, help=command.help)(function)
    return groups[""]


def _wrapped(words: str) -> Any:
    """A function for Typer, with the call's parameters and their help."""
    call, describe = (
        pkgutil.resolve_name(f"sta_flows.{COMMANDS[words].call}"),
        COMMANDS[words].prints,
    )
    parameters = inspect.signature(call).parameters.values()
    positional = [
        p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty
    ]

    def function(as_json: bool = False, **given: Any) -> None:
        values = [*map(given.pop, positional), *(given.pop("settings", None) or ())]
        result = _in_words(call, values, {k: v for k, v in given.items() if v is not None}, as_json)
        if describe:
            printer = getattr(printing, "plan" if given.get("plan") else describe)
            more = [given["classes"]] if describe == "scores" else []
            print(json.dumps(result) if as_json else printable(printer(result, *more)))
            raise typer.Exit(1 if result.get("lacks") or result.get("faults") else 0)

    listed = []
    for parameter in parameters:
        own = PARAMETERS.get(f"{words}: {(name := parameter.name)}", PARAMETERS.get(name, ""))
        own = {"help": own} if isinstance(own, str) else dict(own)
        is_many = parameter.kind is parameter.VAR_POSITIONAL or "Sequence" in str(
            parameter.annotation
        )
        default = (
            None if is_many and name not in positional else own.pop("default", parameter.default)
        )
        kinds = (parameter.annotation, *getattr(parameter.annotation, "__args__", ()))
        kind: Any = (
            list[str] if is_many else next((k for k in kinds if k in (bool, int, float)), str)
        )
        flag = own.pop(
            "flag", None if name in (*positional, "settings") else f"--{name.replace('_', '-')}"
        )
        about = typer.Option(flag, **own) if flag else typer.Argument(**own)
        listed.append(
            inspect.Parameter(name, ARGUMENT, default=default, annotation=Annotated[kind, about])
        )
    if describe:
        listed.append(
            inspect.Parameter(
                "as_json", ARGUMENT, default=False, annotation=Annotated[bool, JSON_FLAG]
            )
        )
    function.__signature__ = inspect.Signature(listed)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in listed}
    return function


def _in_words(call: Any, values: list[Any], options: dict[str, Any], as_json: bool) -> Any:
    """An error that the user can mend ends the command without a traceback. A bug keeps its own."""
    try:
        return call(*values, **options)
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
    application(sys.argv[1:])()
