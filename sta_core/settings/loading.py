"""Layer presets, YAML files and `key=value` overrides over the defaults."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, fields, is_dataclass
from difflib import get_close_matches
from importlib.resources import files
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from sta_core import limits
from sta_core.errors import StaError, invalid, raise_faults, refuse_credentials
from sta_core.settings.pipeline import Settings
from sta_core.store.files import read_bytes

OVERRIDE = re.compile(r"([\w.]+)=(.*)", re.DOTALL)


def load_settings(*layers: str, base: Settings | None = None) -> Settings:
    """Each layer is a preset's name, a YAML file's URL or `key=value`. Later ones win.

    >>> load_settings("demo", "fusion.hotspots=false")
    """
    values = asdict(base or Settings())
    for layer in layers:
        _merge(values, _read_layer(layer), layer)
    return build_section(Settings, values)


def stated_keys(*layers: str) -> set[str]:
    """The dotted keys that these layers set, even if to their defaults."""
    return {
        key for layer in layers for key in _merge(asdict(Settings()), _read_layer(layer), layer)
    }


def files_named(*layers: str) -> list[str]:
    """Whatever in these layers may be a file: the YAML files, and each text that is set."""
    stated, values = stated_keys(*layers), describe(load_settings(*layers))
    own = (value for key, value, _ in values if key in stated)
    texts = [text for value in own for text in (value if isinstance(value, tuple) else [value])]
    named = [layer for layer in layers if not OVERRIDE.fullmatch(layer)]
    # An address, such as a scheduler's, is no file.
    return [
        t
        for t in (*named, *texts)
        if t and isinstance(t, str) and not t.startswith(("tcp:", "tls:"))
    ]


def build_section[S](kind: type[S], values: dict[str, Any]) -> S:
    try:
        section = TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        raise invalid("Invalid settings", error) from None
    huge = [
        f"{key}: {number} is too large"
        for key, value, _ in describe(section)
        for number in (value if isinstance(value, tuple) else [value])
        if isinstance(number, int) and abs(number) > limits.SETTING_INTEGER
    ]
    raise_faults("Invalid settings", huge)
    return section


def presets() -> list[str]:
    names = (entry.name for entry in files("sta_configs").iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def describe(section: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Every setting's dotted key, value and explanation."""
    for entry in fields(section):
        value = getattr(section, entry.name)
        if is_dataclass(value):
            yield from describe(value, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, value, entry.metadata["description"]


def as_override(value: Any) -> str:
    """As it is written after `key=`."""
    return value if isinstance(value, str) else json.dumps(value)


def _read_layer(layer: str) -> Any:
    refuse_credentials(layer)
    if override := OVERRIDE.fullmatch(layer):
        key, text = override.groups()
        return {key: _parse(text, layer) if text.startswith("[") else text}
    if layer in presets():
        return _parse(files("sta_configs").joinpath(f"{layer}.yaml").read_bytes(), layer)
    if layer.lower().endswith((".yaml", ".yml")):
        return _parse(read_bytes(layer, limits.SETTINGS_BYTES), layer) or {}
    raise StaError(f"{layer!r} is not a preset ({', '.join(presets())}), a YAML file or key=value")


def _parse(text: str | bytes, layer: str) -> Any:
    # Scalars stay text, so the setting's type decides: a version of 1.10 is not the number 1.1.
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise StaError(f"{layer} is not valid YAML: {error}") from error


def _merge(values: dict[str, Any], changes: Any, layer: str, prefix: str = "") -> list[str]:
    """Gives the keys that it set."""
    keys = []
    if not isinstance(changes, dict):
        subject = prefix.rstrip(".") or "the file"
        raise StaError(f"{layer}: {subject} must hold settings by name ({', '.join(values)})")
    for dotted, value in changes.items():
        key, _, rest = dotted.partition(".")
        if key not in values or (rest and not isinstance(values[key], dict)):
            known = [name for name, _, _ in describe(Settings())]
            close = get_close_matches(prefix + dotted, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else "`sta settings` lists them."
            raise StaError(f"{layer}: unknown setting {prefix}{dotted}. {hint}")
        if isinstance(values[key], dict):
            keys += _merge(values[key], {rest: value} if rest else value, layer, f"{prefix}{key}.")
        else:
            refuse_credentials(str(value))
            values[key] = value
            keys.append(prefix + key)
    return keys
