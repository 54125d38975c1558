import os
import shutil
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
import s3fs
from hypothesis import settings

from tests.helpers import Library, inline
from tests.processes import prefect_server
from tests.s3 import BUCKET, WEED, S3Server

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


# No test may use its user's credentials or servers, or ask the instance metadata service.
for name in list(os.environ):
    if name.startswith(("AWS_", "PREFECT_", "FSSPEC_")):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["PREFECT_HOME"] = (_prefect_home := TemporaryDirectory(prefix="sta-prefect-")).name


@pytest.fixture(scope="session")
def tiny_demo(tmp_path_factory):
    store = tmp_path_factory.mktemp("demo") / "store"
    result = inline("demo", store)
    return SimpleNamespace(store=store, result=result, **result["outputs"])


@pytest.fixture
def store(tiny_demo, tmp_path):
    """A copy of the tiny demo's store that a test may change."""
    return shutil.copytree(tiny_demo.store, tmp_path / "store")


@pytest.fixture
def library(tiny_demo, tmp_path):
    """Three short videos of a user's own, their manifest, and a store with only the models."""
    return Library(tiny_demo, tmp_path, 3)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not WEED:
        pytest.skip("SeaweedFS (`weed`) is not on the PATH")
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    """The URL of an empty folder on S3, which this process and its children can reach."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    yield f"s3://{BUCKET}/{tmp_path.name}"
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield url
