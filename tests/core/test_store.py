import dataclasses
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from fsspec import AbstractFileSystem, register_implementation

from sta_core.classes import Classes
from sta_core.errors import StaError
from sta_core.settings.models import DetectorSettings
from sta_core.store import files
from sta_core.store.keys import content_identity
from sta_core.store.schemas import EMBEDDINGS, FRAMES, ZONES
from sta_core.store.weights import pretrained, read_weights
from sta_core.training.checkpoints import restore, save_weights


def flip_a_byte(path, place):
    data = bytearray(Path(path).read_bytes())
    data[place] ^= 0xFF
    Path(path).write_bytes(data)


def test_identity_follows_content_not_name(tmp_path):
    data = np.random.default_rng(0).bytes(3_000_000)
    for name in "abc":
        (tmp_path / name).write_bytes(data)
    flip_a_byte(tmp_path / "c", -1)
    a, b, c = (content_identity(str(tmp_path / name)) for name in "abc")
    assert a == b != c


def test_a_failed_write_keeps_the_old_file(tmp_path):
    files.write_bytes(url := str(tmp_path / "file"), b"old")
    with pytest.raises(TypeError):
        files.write_bytes(url, "not bytes")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_damaged_table_is_not_read_as_good(tmp_path):
    vectors = np.random.default_rng(0).random((50, 100))
    EMBEDDINGS.write(url := str(tmp_path / "t"), {"uid": ["a"] * 50, "embedding": vectors})
    flip_a_byte(url, 5000)
    with pytest.raises(StaError, match="checksum"):
        EMBEDDINGS.read(url)


def test_a_table_written_in_parts_is_read_whole_or_filtered(tmp_path):
    url, parts = str(tmp_path / "t"), [{"frame": [n, n + 1], "zone": [0, 1]} for n in (0, 2, 4)]
    ZONES.write_parts(url, parts)
    assert ZONES.read(url)["frame"].to_list() == [0, 1, 2, 3, 4, 5]
    assert ZONES.read(url, ["frame"], pl.col("frame") % 3 == 0).rows() == [(0,), (3,)]
    ZONES.write_parts(url, [])
    assert (len(ZONES.read(url)), ZONES.read(url).schema) == (0, ZONES.types)


def test_a_newer_or_foreign_table_is_refused(tmp_path):
    dataclasses.replace(ZONES, version=2).write(url := str(tmp_path / "t"), ZONES.frame())
    with pytest.raises(StaError, match="format version 2"):
        ZONES.read(url)
    with pytest.raises(StaError, match="lacks uid"):
        EMBEDDINGS.read(url)


@pytest.fixture
def saved(tmp_path):
    model, url = torch.nn.Linear(3, 2), str(tmp_path / "w.safetensors")
    save_weights(url, model, "hands", DetectorSettings(size=64), Classes(("cup",), ("take",)))
    return model, url


def test_weights_carry_their_settings_and_classes(saved):
    model, url = saved
    weights = read_weights(url, "hands", DetectorSettings)
    assert (weights.settings.size, weights.classes.nouns) == (64, ("cup",))
    assert torch.equal(restore(torch.nn.Linear(3, 2), weights).weight, model.weight)


def test_weights_may_be_read_by_whoever_may_read_other_files(saved, tmp_path):
    (other := tmp_path / "other").touch()
    assert Path(saved[1]).stat().st_mode == other.stat().st_mode
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "w.safetensors"]


def test_weights_load_whole_or_not_at_all(saved):
    _, url = saved
    weights = read_weights(url, "hands", DetectorSettings)
    with pytest.raises(StaError, match=r"0\.weight is missing"):
        restore(torch.nn.Sequential(torch.nn.Linear(3, 2)), weights)
    flip_a_byte(url, -1)
    with pytest.raises(StaError, match="damaged"):
        restore(torch.nn.Linear(3, 2), weights)
    with pytest.raises(StaError, match="not zones weights"):
        read_weights(url, "zones", DetectorSettings)


def test_a_pickle_is_never_opened(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(StaError, match="not a weights file"):
        read_weights(str(tmp_path / "pytorch_model.bin"), "hands", DetectorSettings)
    with pytest.raises(StaError, match=r"no model\.safetensors"):
        pretrained(str(tmp_path), DetectorSettings())


def test_reading_one_row_group_of_a_remote_table_fetches_little_more(tmp_path):
    fetched = []

    class Remote(AbstractFileSystem):
        """Reads ahead by default, as s3fs does."""

        def info(self, path, **_):
            return {"size": len(content), "type": "file"}

        def cat_file(self, path, start=None, end=None, **_):
            fetched.append(len(content[start:end]))
            return content[start:end]

    with FRAMES.appending(str(tmp_path / "frames"), compression="none") as append:
        for frame in range(20):
            append({"frame": [frame], "jpeg": [bytes(100_000)]})
    content = (tmp_path / "frames").read_bytes()
    register_implementation("remote", Remote, clobber=True)
    with FRAMES.open("remote://frames") as file:
        assert file.read_row_group(3)["frame"].to_pylist() == [3]
    assert sum(fetched) < 300_000
