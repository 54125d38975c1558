"""Run training in one process, or in a process group over several GPUs and machines."""

import logging
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle
import torch
from torch import distributed, multiprocessing

from sta_core.errors import StaError
from sta_core.settings.training import TrainSettings
from sta_core.training.devices import pick_device

# One machine may still be extracting frames, and one process may be uploading a checkpoint.
PATIENCE = timedelta(hours=2)


def launch(work: Callable[[], None], processes: int, settings: TrainSettings, device: str) -> None:
    """`processes` are this machine's; 0 is one for each GPU. Each of them calls `work`."""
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
        group = multiprocessing.spawn(_join, arguments, processes, join=False)
        try:
            while not group.join():
                pass
        except multiprocessing.ProcessExitedException as error:
            causes = [path.read_text() for path in sorted(Path(folder).glob("*.error"))]
            killed = f"Training stopped: {error}. Run the command again to resume."
            raise StaError(causes[0] if causes else killed) from None
        finally:
            # Otherwise they would train on after this process is told to stop.
            for process in group.processes:
                process.kill()
                process.join()


def _join(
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
    meeting = f"tcp://{settings.address}"
    if settings.machines == 1:
        meeting = Path(folder, "meeting").as_uri()
        for library in ("GLOO", "NCCL") if sys.platform == "linux" else ():
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    else:
        os.environ["MASTER_ADDR"], _, os.environ["MASTER_PORT"] = settings.address.rpartition(":")
    if gpus:
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if gpus else "gloo", meeting, PATIENCE, size, rank)
    try:
        cloudpickle.loads(Path(folder, "work").read_bytes())()
    except StaError as error:
        # Whole or absent: the first process to exit has the others killed.
        Path(folder, str(rank)).write_text(str(error))
        Path(folder, str(rank)).rename(Path(folder, f"{rank}.error"))
        sys.exit(1)
    distributed.destroy_process_group()
