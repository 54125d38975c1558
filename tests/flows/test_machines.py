"""GPUs that cannot be used, hubs that cannot be reached, and containers with little room."""

import hashlib
import json
import os
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
import torch

from sta_core.classes import Classes
from sta_core.released import class_names
from sta_core.settings.loading import load_settings
from sta_core.store import files
from sta_flows.doctor import pretrained_models
from tests.helpers import TINY, inline
from tests.processes import BIN, STA, sta

OLD, NEW = "a" * 40, "b" * 40
CLOSED_PORT = "http://127.0.0.1:9"
ONE_MODEL = ("released", "staformer.image_encoder=lab/vit", "staformer.video_encoder=none")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_gpu_that_pytorch_cannot_use_stops_the_run_before_any_work(library, tmp_path):
    (query := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100, 470.82'\n")
    query.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    options = ("--manifest", library.manifest, "--store", library.store, "--json")

    refused = sta("run", *TINY, "allow_incomplete=true", *options, PATH=path)
    error = json.loads(refused.stdout)["error"]
    assert "(Tesla V100, driver 470.82), and PyTorch cannot use it" in error
    assert not (library.store / "frames").exists()
    chosen = sta("run", *TINY, "device=cpu", *options, PATH=path)
    assert json.loads(chosen.stdout)["device"].startswith("cpu")
    assert "Device: cpu" in chosen.stderr
    assert sta("doctor", "demo", PATH=path, CUDA_VISIBLE_DEVICES="").returncode == 0


@pytest.fixture
def hub(tmp_path):
    """A hub with one model, whose files hold their revision."""
    state = SimpleNamespace(main=OLD, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            revision = next((sha for sha in (OLD, NEW) if sha in self.path), state.main)
            body = json.dumps({"id": "lab/vit", "sha": revision}).encode()
            if "/tree/" in self.path:
                row = {"type": "file", "path": "model.safetensors", "size": 40, "oid": revision}
                body = json.dumps([row, row | {"path": "tokenizer.json"}]).encode()
            elif "/resolve/" in self.path:
                body = revision.encode()
            elif self.path.endswith("_list.json"):
                count = 87 if self.path.endswith("/STA_nouns_list.json") else 74
                body = json.dumps([{"id": n, "name": f"n{n}"} for n in range(count)][::-1]).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", revision)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        state.variables = {"HF_ENDPOINT": state.url, "HF_HUB_CACHE": str(tmp_path / "cache")}
        state.variables |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        state.variables["HF_HUB_ETAG_TIMEOUT"] = "10"
        yield state
        server.shutdown()


def test_after_doctor_a_model_needs_no_network_and_keeps_its_revision(hub):
    def python(code):
        imports = "from sta_core.encoders.hub import *\n"
        command, variables = [BIN / "python", "-c", imports + code], os.environ | hub.variables
        return subprocess.check_output(command, env=variables, text=True).strip()

    fetched = json.loads(sta("doctor", *ONE_MODEL, "--json", **hub.variables).stdout)
    assert (fetched["lacks"], fetched["models"]["lab/vit"][-40:]) == ([], OLD)
    hub.main, hub.requests = NEW, 0
    assert (python("print(pinned('lab/vit'))"), hub.requests) == (f"lab/vit@{OLD}", 0)

    python("import huggingface_hub; huggingface_hub.snapshot_download('lab/vit')")
    show = "print((model_folder({!r}) / 'model.safetensors').read_text())".format
    assert (python(show("lab/vit")), python(show(f"lab/vit@{OLD}"))) == (NEW, OLD)
    assert python(f"with using_revisions(['lab/vit@{OLD}']): {show('lab/vit')}") == OLD


def test_a_model_that_another_program_cached_in_part_is_completed(hub, tmp_path):
    model = tmp_path / "cache/models--lab--vit"
    for path, text in ((f"snapshots/{OLD}/model.safetensors", OLD), ("refs/main", OLD)):
        (model / path).parent.mkdir(parents=True)
        (model / path).write_text(text)
    hub.main = NEW
    assert sta("doctor", *ONE_MODEL, **hub.variables).returncode == 0
    assert (model / f"snapshots/{OLD}/tokenizer.json").read_text() == OLD


def test_a_model_that_cannot_be_had_names_the_cause(hub, tmp_path):
    (tmp_path / "file").touch()
    for change, cause in (
        ({"HF_ENDPOINT": CLOSED_PORT}, "HF_HUB_OFFLINE"),
        ({"HF_HUB_CACHE": f"{tmp_path}/file/hub"}, f"cache folder {tmp_path}/file/hub"),
    ):
        done = sta("doctor", *ONE_MODEL, "--json", **hub.variables | change)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False)
        assert cause in json.loads(done.stdout)["lacks"][0]


def test_a_preset_s_models_are_all_listed():
    assert pretrained_models(load_settings("light"), has_scene=True) == [
        "facebook/dinov2-small",
        "timm/resnet18.a1_in1k",
        "google/siglip-base-patch16-224",
        "google/owlvit-base-patch32",
        "facebook/sam2.1-hiera-tiny",
        "laion/clap-htsat-fused",
    ]
    assert "FacebookAI/roberta-base" in pretrained_models(load_settings("ego4d-v2"), False)


def test_class_names_are_downloaded_and_ordered_by_id(hub, monkeypatch, caplog):
    monkeypatch.setattr(class_names, "PUBLISHED", hub.url)
    assert class_names.ego4d_names(Classes.numbered(87, 74)).nouns[:2] == ("n0", "n1")
    monkeypatch.setattr(class_names, "PUBLISHED", CLOSED_PORT)
    assert not class_names.ego4d_names(Classes.numbered(87, 74))
    assert "--classes" in caplog.text


def test_a_file_is_read_over_http(hub):
    assert files.read_bytes(f"{hub.url}/resolve/{OLD}/any") == OLD.encode()


def test_training_goes_on_with_little_shared_memory(tiny_demo, store, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**19))
    settings = ("train.encoder.epochs=2", "train.loaders=2")
    result = inline("train", store, *settings, manifest=tiny_demo.manifest, model="encoder")
    assert result["stages"]["train_encoder"]["computed"] == 1
    assert "room for 0 of the 2 loader processes" in caplog.text


def test_only_the_cores_that_were_granted_are_counted():
    core = min(os.sched_getaffinity(0))
    command = [STA, "doctor", "demo", "device=cpu", "--json"]
    done = subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, {core}))
    assert json.loads(done)["device"] == "cpu (1 core)"
