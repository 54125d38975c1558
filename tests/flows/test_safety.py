"""No command loses a user's file, or reports a success that it did not have."""

import errno
import json
import os
import resource
import shutil
import struct
import subprocess
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from sta_core.datasets.manifest import Manifest
from sta_core.errors import DiskFull, StaError
from sta_core.evaluation import check
from sta_core.settings.loading import load_settings
from sta_core.store import files
from sta_flows import api, printing
from tests.helpers import TINY, dump, inline, numbered_frames, sta_json, write_video
from tests.processes import STA, sta


def test_no_command_writes_over_what_it_or_its_manifest_reads(library, tiny_demo, tmp_path):
    video, world = library.videos / "v0.mp4", Path(tiny_demo.world, "v2/annotations")
    (link := tmp_path / "link").symlink_to(library.videos)
    (other := tmp_path / "other.json").write_text("{}")
    (preset := tmp_path / "mine.yaml").write_text("seed: 1")
    (image := tmp_path / "photo.png").write_text("pixels")
    own = {"manifest": library.manifest, "store": library.store}
    calls = [
        (video, lambda out: api.report(*TINY, video="v0", out=out, **own)),
        (link / "v1.mp4", lambda out: api.report(*TINY, video="v0", out=out, **own)),
        (other, lambda out: api.submit(f"candidates.submission={other}", out=out, **own)),
        (library.manifest / "manifest.json", lambda out: api.submit(out=out, **own)),
        (library.store / "database/latest.json", lambda out: api.submit(out=out, **own)),
        (world / "fho_sta_val.json", lambda out: api.submit(out=out, manifest=tiny_demo.manifest)),
        (preset, lambda out: api.tune(str(preset), out=out, **own)),
        (image, lambda out: api.hands(f"{tmp_path}/./photo.png", out=out)),
    ]
    for target, call in calls:
        before = target.read_bytes()
        with pytest.raises(StaError, match="which is an input"):
            call(target)
        assert target.read_bytes() == before

    film = inline("run", library.store, manifest=library.manifest, video="v0")["outputs"]["video"]
    earlier = shutil.copy(film, library.videos / "film.mp4")
    assert api.report(*TINY, video="v0", out=earlier, **own)["outputs"]["video"] == str(earlier)
    library.run(command="submit")
    assert api.submit(*TINY, out=other, **own)["outputs"]["submission"] == str(other)
    assert json.loads(other.read_text())["version"] == "1.0"


def test_a_full_disk_ends_a_run_in_words_and_blames_no_video(library):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    options = ("--manifest", library.manifest, "--store", library.store, "--json")
    command = [STA, "submit", *TINY, "allow_incomplete=true", *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=small_files)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "sta gc --delete" in json.loads(done.stdout)["error"]
    assert not api.status(library.store)["runs"][0]["missing"]


def test_gc_frees_a_disk_that_filled_up_during_a_run(library, monkeypatch):
    for decoding in ("paper", "joint"):
        library.run(f"fusion.decoding={decoding}")

    def used():
        return sum(path.stat().st_size for path in library.store.rglob("*.*"))

    capacity, fsync = used() + 10**6, os.fsync

    def bounded(file):
        nonlocal capacity
        if "/fusion/" in file.name:
            capacity = min(capacity, used() - os.fstat(file.fileno()).st_size - 10_000)
        if used() > capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    monkeypatch.setattr(os, "fsync", bounded)
    with pytest.raises(DiskFull):
        library.run("fusion.nms_iou=0.3")
    assert api.status(library.store)["runs"][0]["state"] == "failed"
    freed = api.gc(library.store, keep=1, delete=True)
    assert freed["folders"]["fusion"]["files"] == 3
    assert not any((library.store / path).exists() for path in freed["files"])


@pytest.mark.parametrize(
    "url",
    [
        "http://SECRET123@127.0.0.1:9/a.yaml",
        "https://127.0.0.1:9/a.yaml?password=SECRET123",
        "https://127.0.0.1:9/a.yaml?x=1&api_key=SECRET123",
        "http://me:p@SECRET123@127.0.0.1:9/a.yaml",
        "s3://bucket/a.yaml?AWSAccessKeyId=SECRET123",
    ],
)
def test_a_secret_in_a_url_is_refused_without_being_repeated(url):
    for use in (files.absolute, load_settings, lambda u: load_settings(f"weights.zones={u}")):
        with pytest.raises(StaError, match="holds credentials") as error:
            use(url)
        assert "SECRET123" not in str(error.value)


def zipped(path, text, method=zipfile.ZIP_DEFLATED, stated=None):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("s.json", text)
    if stated:
        true = struct.pack("<I", len(text))
        path.write_bytes(path.read_bytes().replace(true, struct.pack("<I", stated)))
    return path


@pytest.mark.parametrize(
    ("filler", "count", "options", "cause"),
    [
        (b"{},", 10**7, {}, "mostly empty objects"),
        (b"[],", 10**7, {}, "mostly empty objects"),
        (b"0,", 10**7, {}, "mostly bare values"),
        (b" ", 2 * 10**8, {}, "far more than its size"),
        (b"{},", 10**5, {}, "too many faults"),
        (b" ", 2 * 10**8, {"stated": 100}, "not a readable ZIP"),
        (b" ", 10**6, {"stated": 100, "method": zipfile.ZIP_BZIP2}, "not compressed with deflate"),
    ],
)
def test_a_small_zip_cannot_take_much_memory(tmp_path, filler, count, options, cause):
    text = b'{"results": {"a_0000001": [' + filler * count + b"{}]}}"
    entry, truth = zipped(tmp_path / "s.zip", text, **options), sta_json([("a", 1)])
    tracemalloc.start()
    try:
        with pytest.raises(StaError, match=cause):
            check(entry, dump(tmp_path / "val.json", truth))
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_a_run_says_how_many_samples_have_no_prediction(library):
    assert library.run()["empty_samples"] == 0
    result = library.run("fusion.min_score=0.9999")
    assert (result["empty_samples"], result["samples"]) == (6, 6)
    for told in (printing.flow(result), Path(result["outputs"]["report"]).read_text()):
        assert "6 of 6 samples have no prediction" in told


@pytest.mark.parametrize("model", ["staformer", "encoder", "hands"])
def test_training_that_diverges_in_its_last_step_publishes_nothing(tiny_demo, store, model):
    before = (store / f"weights/{model}/latest.json").read_text()
    steps = ("epochs=1", "batch_size=10000", "learning_rate=1e25")
    settings = (*(f"train.{model}.{step}" for step in steps), "train.staformer.validate=false")
    with pytest.raises(StaError, match=f"Training {model} diverged"):
        inline("train", store, *settings, manifest=tiny_demo.manifest, model=model)
    assert (store / f"weights/{model}/latest.json").read_text() == before


def test_names_in_files_cannot_drive_the_terminal(tmp_path):
    name = "cup\x1b]0;owned\x07\x9b2J"
    truth = dump(tmp_path / "val.json", sta_json([("a", 1)], nouns=("pan", name)))
    entry = dump(tmp_path / "s.json", {"results": {"a_0000001": []}})
    write_video(tmp_path / f"videos/{name}.mp4", numbered_frames(3))
    (tmp_path / f"videos/{name}.mp4").write_text("junk")
    table = sta("evaluate", entry, truth, "--classes").stdout
    error = sta("ingest", "videos", tmp_path / "videos", "--out", tmp_path / "m").stderr
    for shown in (table, error):
        assert r"cup\x1b]0;owned\x07\x9b2J" in shown
    with pytest.raises(StaError, match="not a manifest"):
        Manifest.load(str(tmp_path / "m"))


@pytest.mark.parametrize("setting", ["fusion.max_predictions=N", "train.zones.decay_epochs=[1,N]"])
def test_a_twenty_digit_setting_is_refused_by_name(setting):
    with pytest.raises(StaError, match=f"{setting.partition('=')[0]}: 9+ is too large"):
        load_settings(setting.replace("N", "9" * 20))
