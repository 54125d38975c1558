"""Training in child processes: their errors reach the caller, and none outlives it."""

import ipaddress
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from sta_core.errors import SharedFault
from sta_core.settings.training import TrainingSettings, TrainSettings
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.training.examples import Examples
from sta_core.training.launch import launch
from sta_core.training.loop import Trainer, TrainingTask
from tests.helpers import ROOT


class Unreadable(SharedFault):
    """Its constructor does not take the message, so plain pickling could not restore it."""

    def __init__(self, url, index):
        super().__init__(f"Cannot read {url}")
        self.index, self.details = index, {"url": url}


class OneUnreadable(Examples):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        # The first epoch's last example, so that it is not in the batch that sizes the loaders.
        if index == np.random.default_rng([0, 0]).permutation(8)[-1]:
            raise Unreadable("frames/a.parquet", 7)
        return {"x": np.float32([index])}


class Line(torch.nn.Linear):
    def losses(self, batch):
        return {"error": self(batch["x"]).square().mean()}


def fit(folder, loaders):
    task = TrainingTask(partial(Line, 1, 1), OneUnreadable())
    settings = TrainingSettings(epochs=1, batch_size=8, micro_batch=2)
    trainer = Trainer("line", task, settings, device="cpu", loaders=loaders)
    trainer.fit(CheckpointManager(folder, None), f"{folder}/out")


@pytest.mark.parametrize(("processes", "loaders"), [(1, 1), (2, 0)])
def test_an_error_keeps_its_class_message_and_attributes(tmp_path, processes, loaders):
    with pytest.raises(Unreadable) as caught:
        launch(partial(fit, str(tmp_path), loaders), processes, TrainSettings(), "cpu")
    assert str(caught.value) == "Cannot read frames/a.parquet"
    assert (caught.value.index, caught.value.details) == (7, {"url": "frames/a.parquet"})


def wait_for_ever(folder):
    torch.distributed.barrier()
    Path(folder, str(torch.distributed.get_rank())).touch()
    while True:
        time.sleep(0.1)


def launch_waiting(folder):
    launch(partial(wait_for_ever, folder), 2, TrainSettings(), "cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux signals a parent's death")
def test_processes_listen_on_loopback_and_end_when_their_parent_is_killed(tmp_path):
    code = "import sys, tests.core.test_launch as t; t.launch_waiting(sys.argv[1])"
    with psutil.Popen([sys.executable, "-c", code, tmp_path], cwd=ROOT) as parent:
        try:
            while len(list(tmp_path.iterdir())) < 2:
                assert parent.poll() is None
                time.sleep(0.05)
            children = parent.children(recursive=True)
            sockets = [
                each for process in (parent, *children) for each in process.net_connections()
            ]
        finally:
            parent.kill()
    assert all(ipaddress.ip_address(each.laddr.ip).is_loopback for each in sockets)
    assert [p for p in psutil.wait_procs(children, 20)[1] if p.status() != "zombie"] == []
