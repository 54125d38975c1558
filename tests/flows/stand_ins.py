"""Stages that do next to nothing, for tests of the engine. Workers import them from here."""

import os
import signal
import time
from pathlib import Path

from sta_core.store import files
from sta_tasks.engine.stage import GPU, Stage
from sta_tasks.frames import Frames


class Step(Stage):
    """It writes where it ran."""

    name, output = "plain", ".json"
    number: int
    inputs: tuple[Stage, ...] = ()

    def run(self):
        time.sleep(0.005)
        names = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")
        files.write_json(self.url, [os.environ.get(name) for name in names])


class ModelStep(Step):
    name, resource = "model", GPU


class Signalling(ModelStep):
    def run(self):
        Path(self.store, "signal").touch()
        super().run()


class Waiting(Step):
    def run(self):
        deadline = time.monotonic() + 60
        while not Path(self.store, "signal").exists():
            assert time.monotonic() < deadline, "No model ran meanwhile"
            time.sleep(0.05)
        super().run()


class Crashing(Frames):
    @classmethod
    def compute(cls, units):
        os.kill(os.getpid(), signal.SIGKILL)
