"""Changing any setting gives the same outputs on a warm store as on a fresh one.

A store is warmed with the base settings. Each case changes one setting, runs the flows that it can
affect on a copy of that store and on an empty one, and compares what they wrote.

`STA_SETTINGS=all` walks every setting, and `STA_SETTINGS=fusion.,train.zones.epochs` those with
these prefixes. By default a share runs, drawn by the seed `STA_SETTINGS_SEED`.
"""

import json
import os
import random
import shutil
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import reduce
from string import Formatter
from typing import Literal, NamedTuple, get_args, get_origin, get_type_hints

import pytest

from sta_core.errors import StaError
from sta_core.settings.loading import describe, load_settings
from sta_core.settings.pipeline import Settings
from tests.flows.setting_inputs import Inputs, Placeholders
from tests.flows.setting_outputs import BASE, EVERY_FLOW, FLOWS, outputs_of

KEYS = [key for key, _, _ in describe(Settings())]
ALWAYS = ("train.precision", "train.encoder.micro_batch", "candidates.precision")
SHARE = 4


class Change(NamedTuple):
    """A setting's other `value`, where its type does not give one.

    `given` are settings that it needs, to be valid or to have any effect. The store is warmed with
    them too, so that only the setting itself changes. In both, `{section}` and `{name}` are the
    parts of its key, and any other field is an attribute of `Inputs`.
    """

    value: str | None = None
    given: tuple[str, ...] = ()


TWO_MACHINES = ("train.address={meeting_point}", "train.machines=2")
CHANGES = {
    "device": Change("cpu"),
    "cluster.address": Change("{scheduler}"),
    "staformer.image_encoder": Change("{vit}"),
    "staformer.image_trained_blocks": Change("0", ("staformer.image_encoder={vit}",)),
    "staformer.video_encoder": Change("none"),
    "staformer.video_trained_blocks": Change("0", ("staformer.video_encoder={video_vit}",)),
    "candidates.submission": Change("{submission}"),
    # An untrained trunk takes longer to find the hands that the forecaster learns from.
    "detector.trunk": Change("{resnet}", ("train.hands.epochs=40",)),
    "*.trunk": Change("{resnet}"),
    "siamese.same_cosine": Change(given=("siamese.trunk={resnet}", "siamese.head=cosine")),
    "siamese.unlike_share": Change(given=("siamese.trunk={resnet}",)),
    "zones.new": Change("0.1"),
    "encoder.model": Change("{clip}"),
    "affordances.database": Change("{other_database}"),
    "affordances.reach": Change("1", ("affordances.rule=released",)),
    "detector.model": Change("{owl}"),
    "hotspots.detections": Change("{detections}"),
    "fusion.regressor.*": Change(given=("fusion.ttc_source=regressor",)),
    "tune.fixed": Change("[fusion.decoding]"),
    "submission.version": Change("2.0"),
    "weights.name": Change("mine"),
    "weights.staformer": Change("{other_weights[staformer]}"),
    "weights.ensemble": Change("[{other_weights[staformer]}]"),
    "weights.verify_samples": Change("1", ("weights.verify_samples=2",)),
    "weights.egovlp": Change("{egovlp[1]}", ("encoder.model=egovlp", "weights.egovlp={egovlp[0]}")),
    "weights.zones": Change("{other_weights[zones]}"),
    "weights.encoder": Change("{other_weights[encoder]}"),
    "weights.hands": Change("{other_weights[hands]}"),
    "weights.hotspots": Change("{other_weights[hotspots]}"),
    "train.staformer.start": Change("{other_weights[staformer]}"),
    "train.*.warmup": Change("0.9"),
    "train.*.warmup_steps": Change("1", ("{section}.warmup=0.9",)),
    "train.*.decay": Change(given=("{section}.decay_epochs=[1]",)),
    "train.*.max_gradient_norm": Change("0.01"),
    "train.loaders": Change("1"),
    "train.machines": Change("2", TWO_MACHINES[:1]),
    "train.machine": Change("1", TWO_MACHINES),
    "train.address": Change("{meeting_point}"),
    "scene.poses.source": Change("none"),
    "scene.poses.rate": Change("2.2"),
    "scene.masks.model": Change("{other_stand_in}"),
    "scene.audio.model": Change("{other_stand_in}"),
    "scene.truth.*": Change("{edited_truth[{name}]}"),
}
# The flows that a setting can affect, by the first pattern that it matches.

# A model's own settings are tested without the other branches' models, which saves training them.
NO_AFFORDANCES, NO_HOTSPOTS = "fusion.affordances=false", "fusion.hotspots=false"
UNRELATED = {
    **dict.fromkeys(("staformer.*", "train.staformer.*"), (NO_AFFORDANCES, NO_HOTSPOTS)),
    **dict.fromkeys(("siamese.*", "zones.*", "train.zones.*", "train.encoder.*"), (NO_HOTSPOTS,)),
    **dict.fromkeys(("forecaster.*", "train.hands.*", "train.hotspots.*"), (NO_AFFORDANCES,)),
}


def first_match(table, key, default=None):
    return next((value for pattern, value in table.items() if fnmatchcase(key, pattern)), default)


def alternatives(value, kind):
    """Other values of this type, those that are likeliest to matter and cheapest to run first."""
    if get_origin(kind) is Literal:
        return [option for option in get_args(kind) if option != value]
    if get_origin(kind) is tuple:
        element = get_args(kind)[0]
        if element is str:
            return [value[1:]] if value else []
        return [(other, *value[1:]) for other in alternatives(value[0] if value else 0, element)]
    if kind is bool:
        return [not value]
    if kind is int:
        return [n for n in (value // 2, value * 2) if n > 0] + [value + 1, value - 1]
    if kind is float:
        return [value / 2, value * 2, (value + 1) / 2] if value else [0.5, 1.0]
    return []


def changed(key, inputs):
    """The layers to warm the store with, and the override that then changes `key`."""
    *path, name = key.split(".")
    change = first_match(CHANGES, key, Change())

    def filled(text):
        text = text.replace("{section}", ".".join(path)).replace("{name}", name)
        fields = {field.split("[")[0] for _, field, _, _ in Formatter().parse(text) if field}
        return text.format(**{field: getattr(inputs, field) for field in fields})

    given = [filled(layer) for layer in change.given]
    base = [*BASE, *(inputs.room[1] if key.startswith("scene.") else ()), *given]
    section = reduce(getattr, path, before := load_settings(*base))
    derived = alternatives(getattr(section, name), get_type_hints(type(section))[name])
    texts = [json.dumps(other) if isinstance(other, tuple) else str(other) for other in derived]
    for text in texts if change.value is None else [filled(change.value)]:
        try:
            if load_settings(*base, f"{key}={text}") != before:
                return given, f"{key}={text}"
        except StaError:
            continue
    pytest.fail(f"No other valid value of {key} follows from its type. Add one to CHANGES.")


def chosen_keys():
    asked = os.environ.get("STA_SETTINGS", "").replace(",", " ").split()
    if asked == ["all"]:
        return KEYS
    if unknown := [start for start in asked if not any(key.startswith(start) for key in KEYS)]:
        raise ValueError(f"STA_SETTINGS: no setting starts with {', '.join(unknown)}")
    if asked:
        return [key for key in KEYS if key.startswith(tuple(asked))]
    draw = random.Random(int(os.environ.get("STA_SETTINGS_SEED", "0")))
    return [*ALWAYS, *draw.sample([key for key in KEYS if key not in ALWAYS], SHARE)]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with ExitStack() as stack:
        yield Inputs(tmp_path_factory.mktemp("inputs"), stack)


def test_every_setting_has_another_valid_value():
    for key in KEYS:
        changed(key, Placeholders())
    for pattern in (*CHANGES, *FLOWS):
        assert any(fnmatchcase(key, pattern) for key in KEYS), f"{pattern} matches no setting"


@pytest.mark.parametrize("key", chosen_keys())
def test_a_warm_store_gives_what_a_fresh_one_does(key, inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.chdir(inputs.folder)  # A folder there named as a hub model stands in for it.
    flows, (given, change) = first_match(FLOWS, key), changed(key, inputs)
    warm, fresh = shutil.copytree(inputs.warm, tmp_path / "warm"), tmp_path / "fresh"
    layers = [*first_match(UNRELATED, key, ()), *given]
    if given or not set(flows) <= set(EVERY_FLOW):
        outputs_of(flows, warm, layers, inputs)
    found, expected = (outputs_of(flows, at, [*layers, change], inputs) for at in (warm, fresh))
    assert found == expected, f"A warm store is stale after {change}"
    # Hundreds of cases would otherwise fill the disk.
    shutil.rmtree(tmp_path)
