import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.networks import random_staformer, shard_of
from sta_core.errors import StaError
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.models import StaformerSettings
from sta_core.staformer.inference import find_candidates, made_ready
from sta_core.training.feeding import batched_inference, even_parts, read_ahead

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def model():
    return torch.nn.Linear(1, 1).to(DEVICE)


@given(st.integers(0, 200), st.integers(1, 50))
def test_even_parts_cover_all_rows_in_the_fewest_alike_batches(count, most):
    parts = [range(count)[part] for part in even_parts(count, most)]
    assert [row for part in parts for row in part] == list(range(count))
    assert (len(parts) - 1) * most < count <= len(parts) * most
    assert all(0 <= max(map(len, parts)) - len(part) <= 1 and len(part) <= most for part in parts)


def test_threads_read_in_order_and_only_a_little_ahead():
    begun = []

    def read(rows):
        begun.append(rows.stop)
        time.sleep(0.002 * (rows.start % 3))
        return np.arange(100)[rows], -np.arange(100)[rows]

    batches = read_ahead(model(), ((read, rows) for rows in even_parts(100, 10)), readers=4)
    found = [next(batches)]
    time.sleep(0.05)
    assert max(begun) <= 30
    found += batches
    assert [torch.cat(column).tolist() for column in zip(*found, strict=True)] == [
        list(range(100)),
        list(range(0, -100, -1)),
    ]


def test_a_failed_read_reaches_the_caller():
    def read(rows):
        raise StaError("damaged")

    with pytest.raises(StaError, match="damaged"):
        list(read_ahead(model(), [(read, slice(0, 4))], readers=2))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_when_memory_runs_out_batches_halve_and_stay_small(error):
    tried = []

    def doubled(rows):
        tried.append(len(rows))
        if len(rows) > 3:
            raise error
        return 2 * rows

    found = batched_inference(model(), doubled, [[np.arange(10)], [np.arange(10, 17)]])
    assert torch.cat(list(found)).tolist() == list(range(0, 34, 2))
    assert tried == [10, 5, 3, 3, 3, 1, 3, 3, 1]


def test_another_failure_of_the_model_reaches_the_caller():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        list(batched_inference(own := model(), own, [[np.ones((4, 2), np.float32)]]))


def test_a_batch_that_cannot_be_read_ahead_for_lack_of_memory_still_arrives(monkeypatch):
    def full(_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "cat", full)
    batches = [(lambda rows: [np.arange(9)[rows]], rows) for rows in even_parts(9, 3)]
    found = [batch[0].tolist() for batch in read_ahead(model(), batches, readers=2)]
    assert found == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_a_gpu_that_holds_no_sample_is_named():
    def never(rows):
        raise torch.OutOfMemoryError

    with pytest.raises(StaError, match="too little free memory for one sample"):
        list(batched_inference(model(), never, [[np.arange(5)]]))


@pytest.mark.skipif(DEVICE != "cuda", reason="there is no GPU")
def test_a_real_gpu_recovers_from_running_out():
    third = torch.cuda.mem_get_info()[0] // 3

    def hungry(rows):
        torch.empty(len(rows) * third, dtype=torch.uint8, device="cuda")
        return rows

    assert [len(part) for part in batched_inference(model(), hungry, [[np.arange(8)]])] == [2] * 4
    torch.cuda.empty_cache()


@pytest.mark.skipif(DEVICE != "cuda", reason="there is no GPU")
def test_staformer_predicts_the_same_on_a_gpu_that_is_nearly_full(caplog):
    settings, kept = StaformerSettings(), CandidateSettings(precision="fp32")
    network = made_ready(random_staformer(settings), torch.device(DEVICE), kept)
    shards = [shard_of(settings, 12)]
    (expected,) = find_candidates(network, shards, kept)
    torch.cuda.empty_cache()
    taken = torch.empty(torch.cuda.mem_get_info()[0] - 3 * 2**30, dtype=torch.uint8, device=DEVICE)
    with caplog.at_level("INFO"):
        (found,) = find_candidates(network, shards, kept)
    del taken
    torch.cuda.empty_cache()
    assert "memory ran out" in caplog.text
    # A near tie can change which proposals are kept, so most boxes must have a partner.
    gaps = torch.cdist(found.boxes[:, :, 0], expected.boxes[:, :, 0], torch.inf).amin(2)
    assert (gaps < 1).float().mean(1).min() > 0.8
