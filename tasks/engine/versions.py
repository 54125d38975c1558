"""Put a stage's code in its key, without letting a comment or a harmless upgrade change it.

A fingerprint hashes the syntax of every definition that a stage refers to, at any depth.
versions.json maps each released fingerprint to a version, which rises only when outputs change.
Any other fingerprint, as after a user's edit, stands in the key itself.
"""

import ast
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from importlib.util import resolve_name
from pathlib import Path

from sta_core.errors import StaError
from sta_core.store.keys import key_of

PACKAGES = ("sta_core", "sta_tasks", "sta_flows")
TABLE = Path(__file__).with_name("versions.json")
# These store, schedule and report results, and cannot change one.
PLUMBING = (
    *(f"sta_core.store.{name}" for name in ("faults", "files", "keys", "tables", "weights")),
    *(f"sta_core.{name}" for name in ("errors", "hardware", "limits", "progress")),
    "sta_tasks.engine",
)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def code_of(stage: type) -> int | str:
    """What stands for a stage's code in its keys."""
    return _code_of(stage)


@cache
def _code_of(stage: type) -> int | str:
    table = json.loads(TABLE.read_text())
    known = table["stages"].get(f"{stage.__module__}.{stage.__qualname__}", {})
    # Unedited source needs no parsing.
    if known and table["source"] == code_version()["source"]:
        return known["version"]
    return known["version"] if (found := fingerprint(stage)) == known.get("fingerprint") else found


@cache
def code_version() -> dict[str, str]:
    """The release, and a hash of the source, which also tells edited checkouts apart."""
    return {"release": version("sta-pipeline"), "source": key_of(_sources())}


def require_unedited() -> None:
    """What this process imports from now on must be the code that its keys stand for."""
    if _sources.__wrapped__() != _sources():
        raise StaError("The source has changed since this process started. Start it again.")


def fingerprint(stage: type) -> str:
    own = stage.__module__
    waiting, seen, found = [f"{own}.{stage.__qualname__.partition('.')[0]}"], set(), set()
    while waiting:
        if (name := waiting.pop()) in seen or name.startswith(PLUMBING):
            continue
        seen.add(name)
        module, rest = _split(name, own)
        if not module:
            found.add(name)  # Another library's.
            continue
        definitions, imports = _parse(module)
        first, dot, attributes = rest.partition(".")
        waiting += (f"{target}{dot}{attributes}" for target in imports.get(first, ()))
        for defined in ("", first) if first else definitions:
            for statement in definitions.get(defined, ()):
                found.add(ast.unparse(statement))
                waiting += (f"{module}.{used}" for used in _names_in(statement))
    return key_of(sorted(found))


@cache
def _sources() -> dict[str, str]:
    """The text of each of the project's modules, as it was when this process started its work."""
    found = {}
    for package in PACKAGES:
        for path in (root := Path(str(files(package)))).rglob("*.py"):
            name = ".".join([package, *path.relative_to(root).with_suffix("").parts])
            found[name] = path.read_text("utf-8")
    return found


def _source_of(module: str) -> tuple[str, str] | None:
    """Its text, and the package that its relative imports start from."""
    for name in (module, f"{module}.__init__"):
        if name in _sources():
            return _sources()[name], name.rpartition(".")[0]
    loaded = sys.modules.get(module)
    if file := getattr(loaded, "__file__", None):
        return Path(file).read_text("utf-8"), getattr(loaded, "__package__", "")
    return None


def _split(name: str, own: str) -> tuple[str, str]:
    """A dotted name's module, if it is ours or in the stage's `own` package, and the rest."""
    parts = name.split(".")
    if parts[0] in (*PACKAGES, own.partition(".")[0]):
        for end in range(len(parts), 0, -1):
            if _source_of(module := ".".join(parts[:end])):
                return module, ".".join(parts[end:])
        raise StaError(f"A stage must be declared in a file, and {name} is not")
    return "", name


@cache
def _parse(module: str) -> tuple[dict[str, list[ast.stmt]], dict[str, set[str]]]:
    """Its statements by the name that they define, or else by "", and its imports by alias."""
    text, package = _source_of(module) or ("", "")
    tree, definitions, imports = ast.parse(text), defaultdict(list), defaultdict(set)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                imports[alias.asname or alias.name].add(f"{source}.{alias.name}")
            else:
                first = alias.name.partition(".")[0]
                imports[alias.asname or first].add(alias.name if alias.asname else first)
    for statement in tree.body:
        for name in _defined_by(statement):
            definitions[name].append(statement)
    return definitions, imports


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom) or (
        isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"
    ):
        return []
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)] or [""]


def _names_in(node: ast.AST) -> Iterator[str]:
    """Each name that it uses, with the attributes that follow it."""
    root = node
    while isinstance(root, ast.Attribute):
        root = root.value
    if isinstance(root, ast.Name):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_in(child)
