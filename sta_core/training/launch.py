"""Run training in one process, or in a process group over several GPUs and machines."""

import logging
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import cloudpickle
import torch
from torch import distributed, multiprocessing
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from sta_core.errors import StaError
from sta_core.settings.training import TrainSettings
from sta_core.training.devices import pick_device

# One machine may still be extracting frames, and one process may be uploading a checkpoint.
COLLECTIVE_TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class RemoteError:
    """Carries an `StaError` out of a child process with its class, message and attributes."""

    kind: type[StaError]
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, error: StaError) -> Self:
        return cls(type(error), error.args, vars(error))

    def rebuild(self) -> StaError:
        # A subclass's constructor may take other arguments than its message.
        error = self.kind.__new__(self.kind, *self.args)
        vars(error).update(self.attributes)
        return error


def launch(work: Callable[[], None], processes: int, settings: TrainSettings, device: str) -> None:
    """Call `work` in each of this machine's `processes`; 0 is one for each GPU.

    An `StaError` in any of them is raised here. PyTorch's elastic launcher is not used because it
    listens on every interface even for one machine, where these processes meet through a file.
    """
    gpus = torch.cuda.device_count() if pick_device(device).type == "cuda" else 0
    processes = processes or max(gpus, 1)
    if gpus and processes > gpus:
        raise StaError(f"{processes} training processes need a GPU each, and there are {gpus}")
    if processes == settings.machines == 1:
        work()
        return
    with TemporaryDirectory(prefix="sta-train-") as folder:
        Path(folder, "work").write_bytes(cloudpickle.dumps(work))
        level = logging.getLogger("sta_core").getEffectiveLevel()
        arguments = (folder, processes, gpus, settings, level)
        group = multiprocessing.spawn(_run_rank, arguments, processes, join=False)
        try:
            while not group.join():
                pass
        except (ProcessExitedException, ProcessRaisedException) as error:
            # The first to end may be a process that only lost its peer, so look for a cause.
            if causes := sorted(Path(folder).glob("*.error")):
                raise cloudpickle.loads(causes[0].read_bytes()).rebuild() from None
            if isinstance(error, ProcessRaisedException):
                raise
            raise StaError(f"Training stopped: {error}. Run the command again to resume.") from None
        finally:
            # Otherwise they would train on after this process is told to stop.
            for process in group.processes:
                process.kill()
                process.join()


def _run_rank(
    local_rank: int, folder: str, processes: int, gpus: int, settings: TrainSettings, level: int
) -> None:
    rank, size = settings.machine * processes + local_rank, settings.machines * processes
    logging.basicConfig(format="%(message)s")
    logging.getLogger("sta_core").setLevel(level if rank == 0 else logging.WARNING)
    threads = max(torch.get_num_threads() // processes, 1)
    torch.set_num_threads(threads)
    # Accelerate reads these.
    places = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": local_rank}
    places |= {"LOCAL_WORLD_SIZE": processes, "OMP_NUM_THREADS": threads}
    os.environ.update({name: str(value) for name, value in places.items()})
    rendezvous = f"tcp://{settings.address}"
    if settings.machines == 1:
        rendezvous = Path(folder, "rendezvous").as_uri()
        for library in ("GLOO", "NCCL") if sys.platform == "linux" else ():
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    else:
        os.environ["MASTER_ADDR"], _, os.environ["MASTER_PORT"] = settings.address.rpartition(":")
    if gpus:
        torch.cuda.set_device(local_rank)
    distributed.init_process_group(
        "nccl" if gpus else "gloo", rendezvous, COLLECTIVE_TIMEOUT, size, rank
    )
    try:
        cloudpickle.loads(Path(folder, "work").read_bytes())()
    except StaError as error:
        # Whole or absent: the first process to exit has the others killed.
        Path(folder, str(rank)).write_bytes(cloudpickle.dumps(RemoteError.of(error)))
        Path(folder, str(rank)).rename(Path(folder, f"{rank}.error"))
        sys.exit(1)
    distributed.destroy_process_group()
