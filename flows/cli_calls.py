"""The commands that have no Python call of the same shape."""

from importlib import import_module
from typing import Any

from sta_core.store.files import absolute

Result = dict[str, Any]


def import_file(
    model: str,
    file: str,
    *settings: str,
    store: str = "sta-store",
    verify: str | None = None,
    manifest: str | None = None,
    classes: str | None = None,
    name: str = "",
) -> Result:
    from sta_flows.api import import_weights

    given = manifest if model == "database" else verify
    return import_weights(
        model, file, *settings, store=store, verify=given, classes=classes, name=name
    )


def ego4d(
    source: str, *, out: str, videos: str | None = None, skip_missing: bool = False
) -> Result:
    return _ingest("ego4d", "ingest_ego4d", **locals())


def epic(
    source: str,
    *,
    out: str,
    videos: str | None = None,
    edition: int | None = None,
    skip_missing: bool = False,
) -> Result:
    return _ingest("epic", "ingest_epic", **locals())


def videos(
    source: str,
    *,
    out: str,
    every: float | None = None,
    labels: str | None = None,
    narrations: str | None = None,
    classes: str | None = None,
    trust_units: bool = False,
) -> Result:
    return _ingest("folder", "ingest_videos", **locals())


def evaluate(
    predictions: str, annotations: str, *, against: str | None = None, classes: bool = False
) -> Result:
    from sta_core import evaluation

    return evaluation.evaluate(predictions, annotations, against)


def check(submission: str, annotations: str, *, version: str = "1.0") -> Result:
    from sta_core import evaluation

    return {"faults": evaluation.check(submission, annotations, version)}


def settings(*settings: str) -> Result:
    from sta_core.settings.loading import describe, load_settings

    entries = describe(load_settings(*settings))
    return {key: {"value": value, "meaning": meaning} for key, value, meaning in entries}


def _ingest(module: str, reader: str, out: str, **options: Any) -> Result:
    manifest = getattr(import_module(f"sta_core.datasets.{module}"), reader)(reuse=out, **options)
    manifest.save(url := absolute(out))
    result = {"manifest": url, **manifest.summary(), "named": manifest.named}
    if missing := manifest.absent_videos():
        result |= {"missing_videos": missing, "download": manifest.download_command(url)}
    return result
