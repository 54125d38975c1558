"""Checksums, back-off and credentials."""

import dataclasses
import errno
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import s3fs
from hypothesis import given
from hypothesis import strategies as st

from sta_core.credentials import holds_credentials, redacted
from sta_core.errors import StaError
from sta_core.settings.loading import load_settings
from sta_core.store import catalog, faults, files, runs
from sta_core.store.faults import Outage, with_retries
from sta_core.store.ledger import Ledger
from sta_core.store.schemas import LEDGER, ZONES
from tests.helpers import dump
from tests.s3 import SECRET, environment_for


@pytest.mark.parametrize("rows", [0, 40])
def test_no_changed_or_missing_byte_of_a_table_is_read_as_good(tmp_path, rows):
    random = np.random.default_rng(0)
    table = ZONES.frame({"frame": np.arange(rows), "zone": random.integers(0, 9, rows)})
    ZONES.write(url := str(path := tmp_path / "t"), table)
    sound, unnoticed = path.read_bytes(), 0
    assert ZONES.read(url).equals(table)
    for place in range(len(sound)):
        path.write_bytes(sound[:place])
        with pytest.raises(StaError):
            ZONES.read(url)
        changed = bytearray(sound)
        changed[place] ^= 1 << random.integers(8)
        path.write_bytes(changed)
        try:
            assert ZONES.read(url).equals(table)
            unnoticed += 1
        except StaError:
            pass
    assert unnoticed == len(b"sta-seal")


def test_a_table_with_a_long_footer_is_checked_too(tmp_path):
    ZONES.write(url := str(path := tmp_path / "t"), ZONES.frame(), {"note": "a" * 200_000})
    assert len(ZONES.header(url)["note"]) == 200_000
    path.write_bytes(path.read_bytes().replace(b"aaaa", b"aaab", 1))
    with pytest.raises(StaError, match="checksum"):
        ZONES.header(url)


def test_a_user_s_edited_copy_is_not_taken_for_damaged(tmp_path):
    ZONES.write(url := str(tmp_path / "t"), {"frame": [1, 2], "zone": [3, 4]})
    pq.write_table(pq.read_table(url).slice(1), url)
    assert ZONES.read(url).equals(pl.DataFrame({"frame": [2], "zone": [4]}))


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(faults._RETRYING, "sleep", taken.append)
    return taken


@pytest.fixture
def scripted(monkeypatch):
    """A server for one object. It gives the answers in this list first; 0 drops the connection."""
    script = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status := script.pop(0) if script else 200:
                self.send_response(status)
                self.send_header("Content-Length", "5" if status == 200 else "0")
                self.end_headers()
                self.wfile.write(b"whole" * (status == 200 and self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        # Without the libraries' own retries, each answer reaches this project's code.
        variables = environment_for(f"http://127.0.0.1:{server.server_port}")
        for name, value in {**variables, "AWS_MAX_ATTEMPTS": "1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        yield script
        server.shutdown()
    s3fs.S3FileSystem.clear_instance_cache()


def test_server_errors_and_dropped_connections_are_waited_out(scripted, pauses):
    scripted += [500, 503, 502, 0, 0]
    assert files.read_bytes("s3://bucket/file") == b"whole"
    assert len(pauses) >= 4
    assert pauses == sorted(pauses)


def test_a_refusal_is_not_tried_again_nor_taken_for_absence(scripted, pauses):
    scripted += [403] * 3  # s3fs asks for the object, and then for a listing.
    with pytest.raises(StaError, match="Cannot read s3://bucket/file: Forbidden"):
        files.exists("s3://bucket/file")
    assert (len(scripted), pauses) == (1, [])


def test_an_outage_is_waited_for_once_however_deep_it_is_met(scripted, pauses):
    scripted += [503] * 100
    with pytest.raises(Outage, match="s3://bucket/file"):
        with_retries(lambda: files.read_bytes("s3://bucket/file"))
    assert len(pauses) == faults.TRIES - 1


def test_a_full_disk_is_permanent(pauses):
    def write():
        with faults.explained("write", "here"):
            raise OSError(errno.ENOSPC, "No space left")

    with pytest.raises(StaError, match="Cannot write here: No space left"):
        with_retries(write)
    assert pauses == []


@given(st.text("abcXYZ/+=:", min_size=6).map(lambda text: f"Q{text}"))
def test_a_password_or_signature_in_a_url_is_refused_without_being_repeated(secret):
    for url in (f"s3://key:{secret}@bucket/a", f"https://host/a.mp4?X-Amz-Signature={secret}&b=c"):
        for use in (
            files.absolute,
            load_settings,
            lambda url: load_settings(f"weights.zones={url}"),
        ):
            with pytest.raises(StaError, match="holds credentials") as error:
                use(url)
            assert secret not in str(error.value)


@pytest.mark.parametrize(
    "url", ["s3://b/me@home.mp4", "http://host:9000/a@b", "abfs://box@account/a", "/a:b@c?token=1"]
)
def test_ordinary_urls_hold_no_credentials(url):
    assert not holds_credentials(url)


def test_secrets_of_the_environment_are_blotted_out(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert (
        redacted(f"bad header {SECRET}!")
        == str(StaError(f"bad header {SECRET}!"))
        == "bad header ***!"
    )


def latest(store):
    return catalog.find(store, "database", "latest")


def test_newer_pointers_records_and_ledgers_are_refused(tmp_path):
    dump(tmp_path / "database/latest.json", {"version": 2, "file": "a"})
    dump(tmp_path / "runs/a.json", {"version": 2})
    dataclasses.replace(LEDGER, version=2).write(f"{tmp_path}/ledger.parquet", LEDGER.frame())
    dump(tmp_path / "metrics/a.json", {})
    for read in (latest, runs.read_records, lambda s: Ledger(s).survey([f"{s}/metrics/a.json"])):
        with pytest.raises(StaError, match="format version 2"):
            read(str(tmp_path))


def test_a_pointer_cannot_lead_out_of_its_folder(tmp_path):
    dump(tmp_path / "database/latest.json", {"version": 1, "file": "../../elsewhere"})
    with pytest.raises(StaError, match="a file beside it"):
        latest(str(tmp_path))
