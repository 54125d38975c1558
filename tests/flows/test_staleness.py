"""Changes that no setting shows: a warm store must still answer as a fresh one does."""

import json
import shutil
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file

from sta_core.datasets.folder import ingest_videos
from sta_core.hardware import Hardware
from sta_core.store import runs
from sta_core.store.keys import BLOCK_BYTES, SAMPLED_BLOCKS, content_identity
from sta_core.store.weights import pretrained
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.video.shards import cut_shards
from sta_core.video.views import View
from sta_flows import api
from sta_tasks.frames import Frames
from tests.helpers import TINY, computed, dump, inline, predictions_of, write_video


def test_a_pretrained_model_counts_by_every_byte_and_by_its_config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "model").mkdir()
    weights, file = np.zeros(2**21, np.float32), folder / "model.safetensors"
    save_file({"weight": weights}, file)
    dump(folder / "config.json", {"depth": 1})
    first = pretrained(str(folder), None)
    assert pretrained(str(shutil.copytree(folder, tmp_path / "copy")), None).key == first.key

    weights[BLOCK_BYTES // 2] = 1  # Between the first two sampled blocks.
    save_file({"weight": weights}, file)
    second = pretrained(str(folder), None)
    assert second.sampled_digest == first.sampled_digest
    dump(folder / "config.json", {"depth": 2})
    assert len({first.key, second.key, pretrained(str(folder), None).key}) == 3


@pytest.mark.parametrize("ingests_again", [False, True])
def test_a_long_video_turned_in_its_header_is_decoded_again(tmp_path, ingests_again):
    noise = np.random.default_rng(0).integers(0, 80, (60, 192, 256, 3), np.uint8)
    noise[:, :96] += 170
    video = Path(write_video(tmp_path / "videos/a.mp4", noise, options={"qp": "0"}))
    # A long video's header is too large for the last sampled block. Here, padding moves it instead.
    data, padding = video.read_bytes(), 3 * BLOCK_BYTES // 2
    end = data.index(b"mdat") - 4
    header = data[(start := data.index(b"moov") - 4) : start + int.from_bytes(data[start:][:4])]
    free = struct.pack(">I4s", padding, b"free").ljust(padding, b"\0")
    data = data[:start] + data[start:end].replace(b"moov", b"free", 1) + data[end:] + header + free
    assert len(data) > 2 * SAMPLED_BLOCKS * BLOCK_BYTES
    video.write_bytes(data)

    def top_is_bright(manifest):
        (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
        clips = shard.clips(str(tmp_path / "store"), View(48), 92)
        if not Path(clips.archive.url).exists():
            Frames.compute([Frames(clips.archive)])
        return clips.read(0)[0, :20].mean() > 128

    manifest, identity = ingest_videos(str(video.parent)), content_identity(str(video))
    manifest.save(saved := str(tmp_path / "manifest"))
    assert top_is_bright(manifest)
    upright, turned = (struct.pack(">5i", one, 0, 0, 0, one) for one in (2**16, -(2**16)))
    place = data.index(upright, data.rindex(b"tkhd"))
    video.write_bytes(data[:place] + turned + data[place + len(turned) :])
    assert content_identity(str(video)) == identity
    assert not top_is_bright(
        ingest_videos(str(video.parent), reuse=saved) if ingests_again else manifest
    )


def test_another_method_s_odd_scores_give_the_same_after_videos_are_added(library, tiny_demo):
    def ingest(count):
        classes = {"classes": tiny_demo.annotations}
        manifest = ingest_videos(str(library.videos), 0.6, **classes)
        samples = manifest.samples.filter(pl.col("video") < f"v{count}")
        replace(manifest, samples=samples).save(str(library.manifest))
        return samples["uid"]

    guess = {"box": [1, 2, 30, 40], "noun_category_id": 0, "verb_category_id": 0}
    results = {
        u: [guess | {"time_to_contact": 1, "score": 3 * n - 4}] for n, u in enumerate(ingest(3))
    }
    file = dump(library.videos.with_name("other.json"), {"results": results})
    settings = (
        f"candidates.submission={file}",
        "fusion.affordances=false",
        "fusion.hotspots=false",
    )
    ingest(1)
    library.run(*settings)
    ingest(3)
    scores = predictions_of(library.run(*settings)).sort("uid")["score"]
    assert scores.to_list() == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])


def test_precision_auto_on_other_hardware_is_computed_again(library, monkeypatch):
    def run(*settings, bf16):
        for module in ("workspace", "engine.resources"):
            monkeypatch.setattr(
                f"sta_tasks.{module}.local_hardware", lambda _: Hardware(False, bf16)
            )
        return library.run(*settings)

    plain, reduced = (run("candidates.precision=auto", bf16=has_it) for has_it in (False, True))
    assert "candidates" in computed(reduced)
    assert not predictions_of(reduced).equals(predictions_of(plain))
    # A result made on one machine is found on any other by stating its precision.
    assert computed(run("candidates.precision=bf16", bf16=False)) == set()


def test_training_with_precision_auto_on_a_gpu_is_not_taken_for_a_cpu_s(
    tiny_demo, store, monkeypatch
):
    monkeypatch.setattr("sta_tasks.workspace.local_hardware", lambda _: Hardware(True, True))
    planned = api.train("encoder", *TINY, manifest=tiny_demo.manifest, store=store, plan=True)
    assert planned["stages"]["train_encoder"]["why"] == ["train.precision changed"]


def train(tiny_demo, store, model, *settings):
    own = (f"train.{model}.epochs=6", "train.checkpoint_minutes=0", *settings)
    return inline("train", store, *own, manifest=tiny_demo.manifest, model=model)["outputs"][model]


def interrupt(tiny_demo, store, model, *settings):
    """The state of a training that was stopped after its third step."""
    keep = CheckpointManager.keep_state

    def stopping(manager, step, *rest):
        keep(manager, step, *rest)
        if step == 3:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CheckpointManager, "keep_state", stopping)
        with pytest.raises(KeyboardInterrupt):
            train(tiny_demo, store, model, *settings)
    (state,) = store.glob(f"training/{model}/*/state.pt")
    return state


def assert_equal_weights(ours, theirs):
    ours, theirs = load_file(ours), load_file(theirs)
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)


@pytest.mark.parametrize("other", ["train.precision=bf16", "train.staformer.micro_batch=8"])
def test_an_interrupted_training_resumes_on_other_hardware(tiny_demo, store, caplog, other):
    interrupt(tiny_demo, store, "staformer", "train.staformer.epochs=1")
    with caplog.at_level("INFO", "sta_core"):
        train(tiny_demo, store, "staformer", "train.staformer.epochs=1", other)
    assert "Resuming staformer after step 3" in caplog.text


def test_a_training_that_is_still_at_work_is_not_taken_over(
    tiny_demo, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(runs, "HEARTBEAT_SECONDS", 0.05)
    (other := runs.Recorder(str(store), "train")).note(host="elsewhere", pid=1)
    with monkeypatch.context() as patch:
        patch.setattr(runs, "this_process", lambda: ["elsewhere", 1])
        interrupt(tiny_demo, store, "encoder", "train.precision=bf16")
    other.begin()
    ours = train(tiny_demo, store, "encoder")
    other.end(None)
    assert_equal_weights(ours, train(tiny_demo, tmp_path / "fresh", "encoder"))


def test_a_database_filtered_in_place_is_built_again_and_kept(tiny_demo, store):
    whole = pq.read_table(path := next(store.glob("database/*.parquet")))
    pq.write_table(whole.slice(0, 1), path)
    assert inline("rebuild", store, manifest=tiny_demo.manifest)["zones"] == len(whole) > 1
    assert sorted(len(pq.read_table(p)) for p in store.glob("database/*.parquet")) == [
        1,
        len(whole),
    ]


def test_a_contrastive_loss_is_not_resumed_from_another_micro_batch(tiny_demo, store, tmp_path):
    interrupt(tiny_demo, store, "encoder", "train.encoder.micro_batch=1")
    assert_equal_weights(*(train(tiny_demo, at, "encoder") for at in (store, tmp_path / "fresh")))


def test_a_damaged_state_gives_a_fresh_store_s_weights(tiny_demo, store, tmp_path):
    data = bytearray((state := interrupt(tiny_demo, store, "encoder")).read_bytes())
    data[len(data) // 2] ^= 0x40
    state.write_bytes(data)
    assert_equal_weights(*(train(tiny_demo, at, "encoder") for at in (store, tmp_path / "fresh")))


@pytest.mark.parametrize("output", ["zip", "submission", "report", "predictions"])
def test_a_truncated_output_is_made_again_without_the_ledger(library, output):
    path = Path(library.run()["outputs"][output])
    path.write_bytes(path.read_bytes()[:-40])
    (library.store / "ledger.parquet").unlink()
    again = library.run()
    assert sum(tally["computed"] for tally in again["stages"].values()) == 1
    with zipfile.ZipFile(again["outputs"]["zip"]) as archive:
        assert len(json.loads(archive.read("submission.json"))["results"]) == 6


def test_a_plan_says_what_would_be_computed_and_why_and_writes_nothing(library):
    def why(*settings):
        planned = api.run(
            *TINY, *settings, manifest=library.manifest, store=library.store, plan=True
        )
        return {
            name: (own["computed"], own["why"])
            for name, own in planned["stages"].items()
            if own["why"]
        }

    before = set(library.store.rglob("*"))
    assert why()["frames"] == (12, ["not computed before"])
    assert set(library.store.rglob("*")) == before
    library.run()
    assert why() == {}
    planned = why("hotspots.points=3")
    assert planned["hotspots"] == (3, ["hotspots.points changed"])
    assert planned["fusion"] == (3, ["follows hotspots"])
    done = library.run("hotspots.points=3")["stages"]
    assert {n: own[0] for n, own in planned.items()} == {
        n: t["computed"] for n, t in done.items() if t["computed"]
    }
    next(library.store.glob("candidates/*")).write_bytes(b"half")
    assert why() == {"candidates": (1, ["damaged"])}
