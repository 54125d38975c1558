"""A plan is a value: every output that some targets rest on, which are missing, and why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any

from sta_core.affordances.database import Database
from sta_core.settings.loading import describe
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_core.video.shards import Clips
from sta_tasks.engine.stage import InputFile, Stage, digest
from sta_tasks.engine.versions import code_of
from sta_tasks.frames import Frames


class Graph:
    """`units` are the targets and all that they depend on, by URL. `inputs` are URLs too."""

    def __init__(self, targets: Iterable[Stage]) -> None:
        self.units: dict[str, Stage] = {}
        self.inputs: dict[str, list[str]] = {}
        self._depths: dict[str, int] = {}
        self._sources: dict[int, Any] = {}
        for target in targets:
            self._add(target)

    def _add(self, unit: Stage) -> str:
        if unit.url not in self.units:
            inputs = []
            for part in unit.parts:
                if isinstance(part, Stage):
                    inputs.append(self._add(part))
                elif isinstance(part, Clips | Archive) and not isinstance(unit, Frames):
                    inputs.append(
                        self._add(Frames(part.archive if isinstance(part, Clips) else part))
                    )
                elif isinstance(part, Weights | Database | InputFile):
                    self._sources[id(part)] = part
            self._depths[unit.url] = 1 + max(map(self._depths.__getitem__, inputs), default=0)
            self.units[unit.url], self.inputs[unit.url] = unit, inputs
        return unit.url

    @cached_property
    def stages(self) -> dict[str, list[Stage]]:
        """The units by their stage's name, each stage after those that it reads."""
        found = defaultdict(list)
        for unit in self.units.values():
            found[unit.name].append(unit)
        return dict(sorted(found.items(), key=lambda e: max(self._depths[u.url] for u in e[1])))

    def upstream(self, units: Iterable[Stage], among: Any = None) -> list[str]:
        """The names of the other stages that these read, or of those with URLs `among` some."""
        pairs = ((unit.name, url) for unit in units for url in self.inputs[unit.url])
        read = ((own, self.units[url].name) for own, url in pairs if among is None or url in among)
        return list(dict.fromkeys(name for own, name in read if name != own))

    @cached_property
    def models(self) -> dict[str, Any]:
        """The weights, by their role, and the `database`. An ensemble's members are numbered."""
        found: dict[str, Any] = {}
        for source in self._sources.values():
            if isinstance(source, Database):
                found["database"] = source
            elif isinstance(source, Weights):
                alike = [w for w in found.values() if getattr(w, "role", "") == source.role]
                if all(weights.location != source.location for weights in alike):
                    found[f"{source.role} {len(alike) + 1}" if alike else source.role] = source
        return found

    @property
    def input_files(self) -> list[str]:
        return [each.url for each in self._sources.values() if isinstance(each, InputFile)]

    @cached_property
    def signatures(self) -> dict[str, dict[str, str]]:
        """For each stage, a hash of its code, of each setting and of each model, to compare."""
        return {name: _signature(units[-1]) for name, units in self.stages.items()}


@dataclass(frozen=True)
class Plan:
    """`missing` are the URLs to compute, and `damaged` those of them that are there."""

    graph: Graph
    missing: frozenset[str]
    damaged: frozenset[str]

    @cached_property
    def pending(self) -> dict[str, list[Stage]]:
        stages = self.graph.stages.items()
        found = {name: [u for u in units if u.url in self.missing] for name, units in stages}
        return {name: units for name, units in found.items() if units}

    def explain(self, earlier: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, Any]]:
        """Each stage's counts, and why it has work. `earlier` are the signatures of past runs."""
        explained = {}
        for name, units in self.graph.stages.items():
            pending, why = self.pending.get(name, []), []
            if pending:
                before, now = earlier.get(name, {}), self.graph.signatures[name]
                why = [
                    f"{part} changed" for part in now if before.get(part, now[part]) != now[part]
                ]
                why += [f"follows {each}" for each in self.graph.upstream(pending, self.missing)]
                why += ["damaged"] * any(unit.url in self.damaged for unit in pending)
                why = why or ["new inputs, or removed outputs" if before else "not computed before"]
            counts = {"computed": len(pending), "reused": len(units) - len(pending)}
            explained[name] = {**counts, "why": why}
        return explained


def _signature(unit: Stage) -> dict[str, str]:
    parts: dict[str, Any] = {"the code": code_of(type(unit))}
    for field in unit.keyed_fields():
        value, name = getattr(unit, field.name), field.metadata.get("setting")
        if name and is_dataclass(value):
            parts |= {key: each for key, each, _ in describe(value, f"{name}.")}
        elif name or isinstance(value, Weights | Database | InputFile):
            parts[name or f"the {field.name}"] = value
    return {name: digest(value)[:8] for name, value in parts.items()}
