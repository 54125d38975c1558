"""The loop, on a model small enough to work out by hand."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sta_core.errors import StaError
from sta_core.settings.loading import load_settings
from sta_core.settings.training import TrainingSettings
from sta_core.training.batches import BatchSampler
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.training.examples import Examples
from sta_core.training.loop import Trainer, TrainingTask, learning_rate

SETTINGS = TrainingSettings(epochs=4, batch_size=4, learning_rate=0.1, max_gradient_norm=0)


class Numbers(Examples):
    def __init__(self, values, noise=0.0):
        self.values, self.noise = values, noise

    def __len__(self):
        return len(self.values)

    def shape(self, index):
        return (index % 2,) if len(self) > 10 else ()

    def __getitem__(self, index):
        return {"x": np.float32(self.values[index] + self.noise * float(torch.rand(())))}


class Mean(torch.nn.Module):
    def __init__(self, noise=0.0):
        super().__init__()
        self.value, self.noise = torch.nn.Parameter(torch.ones(())), noise

    def losses(self, batch):
        return {"error": (self.value - batch["x"] + self.noise * torch.rand(())).square().mean()}


class Killed(Exception):
    pass


def train(folder, task, settings=SETTINGS, minutes=0, **options):
    def save(url, model):
        with open(url, "w") as file:
            json.dump(model.value.item(), file)

    checkpoints = CheckpointManager(str(folder), save, minutes)
    Trainer("mean", task, settings, device="cpu", **options).fit(checkpoints, f"{folder}/out")
    return json.loads((folder / "out").read_text())


def test_the_paper_s_schedule_on_ego4d_v2():
    settings, steps = load_settings("ego4d-v2").train.staformer, 12284
    places = (0, 2499, 4999, 15 * steps - 1, 15 * steps, 20 * steps, 35 * steps - 1)
    rates = [learning_rate(step, steps, settings) for step in places]
    assert rates == pytest.approx([1e-8, 2.5e-5, 5e-5, 5e-5, 1e-5, 2e-6, 2e-6])


@pytest.mark.parametrize("micro_batch", [0, 1, 2, -1])
def test_accumulating_equals_plain_adam_on_the_whole_batch(tmp_path, micro_batch):
    values = [3.0, -1.0, 7.0, 0.5, 2.0]
    recipe = {"optimiser": "adam", "weight_decay": 2.0, "warmup": 0, "decay_epochs": (2,)}
    settings = replace(SETTINGS, batch_size=5, micro_batch=micro_batch, **recipe)
    plain = Mean()
    optimiser = torch.optim.Adam(plain.parameters(), weight_decay=2.0)
    for rate in (0.1, 0.1, 0.02, 0.02):
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        plain.losses({"x": torch.tensor(values)})["error"].backward()
        optimiser.step()
    trained = train(tmp_path, TrainingTask(Mean, Numbers(values)), settings)
    assert trained == pytest.approx(plain.value.item(), abs=1e-6)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 3), st.integers(1, 4))
def test_an_epoch_weighs_every_example_once(count, batch_size, micro_batch, processes):
    examples = Numbers([0] * count)
    settings = TrainingSettings(epochs=1, batch_size=batch_size, micro_batch=micro_batch)
    steps = list(BatchSampler(examples, settings, 0, processes).from_step(0))
    seen = [index for step in steps for piece in step if piece.share for index in piece.indices]
    assert sorted(seen) == list(range(count))
    for step in steps:
        assert len(step) % processes == 0
        assert sum(piece.share for piece in step) == pytest.approx(1)
        assert max(len(piece.indices) for piece in step) <= (micro_batch or batch_size)
        assert len({examples.shape(index) for piece in step for index in piece.indices}) == 1


def peaked(model, rank, processes):
    """Best in the second epoch."""
    return {"overall": -abs(model.value.item() - 1.45), "noun": 0.0}


def curves(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(p.step, p.value) for p in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_a_kill_at_any_write_changes_nothing(tmp_path, monkeypatch):
    from sta_core.store import files

    task = TrainingTask(lambda: Mean(noise=1), Numbers(range(9), noise=1), peaked)
    whole, writes, writing = tmp_path / "whole", [], files.writing
    monkeypatch.setattr(files, "writing", lambda url: writes.append(url) or writing(url))
    best = train(whole, task)
    assert json.loads((whole / "scores.json").read_text())["best_epoch"] == 2
    assert best == json.loads((whole / "best.safetensors").read_text())
    assert best < json.loads((whole / "last.safetensors").read_text())
    assert [step for step, _ in curves(whole)["val/overall"]] == [3, 6, 9, 12]
    assert not (whole / "state.pt").exists()

    for last in range(len(writes)):
        left = iter(range(last))

        def dying(url, left=left):
            if next(left, None) is None:
                raise Killed
            return writing(url)

        monkeypatch.setattr(files, "writing", dying)
        with pytest.raises(Killed):
            train(folder := tmp_path / str(last), task)
        monkeypatch.setattr(files, "writing", writing)
        assert train(folder, task) == best
        assert curves(folder) == curves(whole)
        for name in ("last.safetensors", "scores.json"):
            assert (folder / name).read_text() == (whole / name).read_text()


def test_a_loss_that_is_not_finite_names_its_examples(tmp_path):
    task = TrainingTask(Mean, Numbers([1.0, 2.0, math.nan, 4.0]))
    with pytest.raises(StaError, match=r"error loss is not finite on example 2\. .*mean\.learning"):
        train(tmp_path, task, replace(SETTINGS, micro_batch=1))


def test_mixed_precision_reaches_the_model(tmp_path):
    kinds = set()

    class Watched(Mean):
        def losses(self, batch):
            kinds.add((torch.ones(1, 1) @ torch.ones(1, 1)).dtype)
            return super().losses(batch)

    train(tmp_path, TrainingTask(Watched, Numbers([1.0])), precision="bf16")
    assert kinds == {torch.bfloat16}


def interrupted(folder, task, monkeypatch):
    """Leave the state of step 6, and curves in stretches of one step."""
    note = CheckpointManager.note

    def dying(self, step, values):
        if step == 7:
            raise Killed
        note(self, step, values)

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "note", dying)
        with pytest.raises(Killed):
            train(folder, task)
    return folder / "state.pt"


def flipped_in_a_tensor(state):
    data = bytearray(state.read_bytes())
    data[data.index(torch.load(state)["model"]["value"].numpy().tobytes()) + 2] ^= 0x10
    return data


@pytest.mark.parametrize(
    "damage",
    [flipped_in_a_tensor, lambda state: state.read_bytes()[:-30], lambda _: b""],
    ids=["flipped", "truncated", "empty"],
)
def test_a_damaged_state_trains_from_the_start(tmp_path, monkeypatch, caplog, damage):
    task = TrainingTask(lambda: Mean(noise=1), Numbers(range(9), noise=1), peaked)
    state = interrupted(folder := tmp_path / "damaged", task, monkeypatch)
    state.write_bytes(damage(state))
    assert train(folder, task, minutes=10) == train(fresh := tmp_path / "fresh", task, minutes=10)
    assert "state.pt is damaged" in caplog.text
    assert curves(folder) == curves(fresh)
    for name in ("last.safetensors", "scores.json"):
        assert (folder / name).read_text() == (fresh / name).read_text()


def test_no_flipped_bit_of_a_state_is_resumed_from(tmp_path):
    """Bits that no reader uses, such as padding, may pass."""
    torch.manual_seed(0)
    saved, state = torch.nn.Linear(3, 2), tmp_path / "state.pt"
    CheckpointManager(str(tmp_path), None).keep_state(5, {"model": saved}, scored=False)
    whole = state.read_bytes()
    for place in range(len(whole)):
        state.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        model = torch.nn.Linear(3, 2)
        if step := CheckpointManager(str(tmp_path), None).resume({"model": model}):
            assert step == 5
            assert model.weight.equal(saved.weight), place
            assert model.bias.equal(saved.bias), place


@pytest.mark.parametrize(
    ("more", "cause"), [({}, "format version 2"), ({"new": Fraction(1)}, "this release can read")]
)
def test_a_newer_state_is_refused_and_kept(tmp_path, more, cause):
    torch.save({"version": 2, **more}, state := tmp_path / "state.pt")
    before = state.read_bytes()
    with pytest.raises(StaError, match=cause):
        train(tmp_path, TrainingTask(Mean, Numbers([1.0])))
    assert state.read_bytes() == before
