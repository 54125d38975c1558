"""How a stage is declared. Its key, its dependencies and its record follow from its fields."""

import pkgutil
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import KW_ONLY, Field, dataclass, field, fields, is_dataclass
from enum import Enum
from functools import cache, cached_property
from importlib import import_module
from typing import Any, ClassVar, Self, dataclass_transform

import orjson
import polars as pl

import sta_tasks
from sta_core.datasets.manifest import Video
from sta_core.settings.fields import Section
from sta_core.store.keys import key_of, table_key
from sta_core.store.tables import Table
from sta_core.video.archive import Archive
from sta_core.video.shards import Clips, Shard
from sta_tasks.engine.versions import code_of

# The driver can start loader processes, which Dask's daemonic workers cannot.
Resource = Enum("Resource", "CPU GPU DRIVER")
CPU, GPU, DRIVER = Resource
JSON = orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS
# A flow yields the targets to compute, and goes on once they are there. It yields anything else
# that writes as a function, which a mere plan does not call.
type Flow[Result] = Generator[Sequence[Stage] | Callable[[], Any], None, Result]
_declared: list[type[Stage]] = []


def setting(name: str, *, keyed: bool = True) -> Any:
    """A field that takes the setting, or the section of settings, with this dotted name."""
    return field(default=None, kw_only=True, metadata={"setting": name, "keyed": keyed})


def unkeyed(default: Any = "") -> Any:
    """A field that cannot change the result, such as where the work is done."""
    return field(default=default, kw_only=True, metadata={"keyed": False})


@dataclass(frozen=True)
class InputFile:
    """A user's file. It counts by its content, `key`, wherever it lies."""

    url: str
    key: str


@dataclass_transform(eq_default=False, frozen_default=True)
class _Declared:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)
        if "name" in vars(cls):
            _declared.append(cls)  # type: ignore[arg-type]


class Stage(_Declared):
    """A subclass declares a stage, and an instance is one output of it, such as a shard.

    `run` sees only the fields, and the key is a hash of the fields and of the code. A field that
    holds another stage, or frames, is a dependency. `output` is a table, or a file's suffix.
    `folder` is the name, unless it is given. `sta gc` never removes outputs that are `kept`.
    """

    name: ClassVar[str]
    output: ClassVar[Any]
    resource: ClassVar[Resource] = CPU
    folder: ClassVar[str] = ""
    kept: ClassVar[bool] = False
    # Whether `compute` should get as many shards as are ready, and may fail them together.
    takes_batches: ClassVar[bool] = False
    # About how long an item takes on a core. It decides whether workers are worth starting.
    item_seconds: ClassVar[float] = 0.005

    _: KW_ONLY
    store: str = unkeyed()
    device: str = setting("device", keyed=False)

    def run(self) -> Any:
        """Give the table's rows. Or write to `self.url`, and give nothing."""
        raise NotImplementedError

    @classmethod
    def compute(cls, units: Sequence[Self]) -> None:
        for unit in units:
            if (rows := unit.run()) is not None:
                cls.output.write(unit.url, rows)

    @classmethod
    def jobs(cls, units: list[Self]) -> Sequence[Sequence[Self]]:
        """Group the units that share work. Each group is computed by one call of `compute`."""
        return [[unit] for unit in units]

    def read(self) -> pl.DataFrame:
        return self.output.read(self.url)

    @classmethod
    def place(cls) -> tuple[str, str]:
        """Its folder in the store, and its files' suffix."""
        return cls.folder or cls.name, ".parquet" if isinstance(cls.output, Table) else cls.output

    @cached_property
    def url(self) -> str:
        folder, suffix = self.place()
        return f"{self.store}/{folder}/{self.key}{suffix}"

    @cached_property
    def key(self) -> str:
        values = {each.name: getattr(self, each.name) for each in self.keyed_fields()}
        return key_of(type(self).__name__, code_of(type(self)), digest(values))

    @classmethod
    @cache
    def keyed_fields(cls) -> list[Field[Any]]:
        return [each for each in fields(cls) if each.metadata.get("keyed", True)]

    @cached_property
    def parts(self) -> list[Any]:
        """The values of its fields, with tuples opened."""
        return list(_flattened(tuple(getattr(self, each.name) for each in self.keyed_fields())))

    @cached_property
    def footage(self) -> Shard | Archive | None:
        """The samples or frames that it is about, if they are all of one video."""
        for each in self.keyed_fields():
            match value := getattr(self, each.name):
                case Clips():
                    return value.shard
                case Shard() | Archive():
                    return value
                case Stage() if value.footage:
                    return value.footage
        return None

    @property
    def size(self) -> int:
        """Its items, for progress and for sharing out the work."""
        return len(self.footage.frames) if self.footage else 1

    @property
    def seconds(self) -> float:
        return (self.size + 1) * self.item_seconds


def digest(value: Any) -> str:
    return key_of(orjson.dumps(value, _as_json, JSON).decode())


def all_stages() -> list[type[Stage]]:
    """Those of every module in this package, so that a new file needs no registration."""
    for module in pkgutil.iter_modules(sta_tasks.__path__, "sta_tasks."):
        import_module(module.name)
    return _declared


def stage_named(name: str) -> Any:
    return next(kind for kind in all_stages() if kind.name == name)


def _as_json(value: Any) -> Any:
    match value:
        case Clips() | Archive() | Shard():
            return value.key, value.video.key
        case Stage() | Video():
            return value.key
        case Section():
            return vars(value)
        case pl.DataFrame():
            return table_key(value)
    if is_dataclass(value):
        return getattr(value, "key", None) or {
            f.name: getattr(value, f.name) for f in fields(value)
        }
    return value.tolist()


def _flattened(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        if type(value) is tuple:
            yield from _flattened(value)
        else:
            yield value
