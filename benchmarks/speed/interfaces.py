"""Time one command by command line or by Python call, with its stages and its peak memory."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measure import PeakMemory, timed

STA = str(Path(sys.executable).with_name("sta"))


@dataclass(frozen=True)
class Command:
    name: str
    words: tuple[str, ...]
    call: Callable[[], Any]
    program: tuple[str, ...] = (STA,)

    def measure(self, interface: str) -> tuple[dict[str, str], dict[str, Any]]:
        """Its outputs and its cost."""
        result, cost = self._by_command_line() if interface == "cli" else self._by_call()
        told = result if isinstance(result, dict) else {}
        if stages := {n: t["seconds"] for n, t in told.get("stages", {}).items() if t["computed"]}:
            cost["stages"] = stages
        return told.get("outputs", {}), cost

    def _by_command_line(self) -> tuple[Any, dict[str, Any]]:
        words = [*self.program, *self.words, "--json"]
        with (
            subprocess.Popen(words, stdout=subprocess.PIPE) as child,
            PeakMemory(child.pid) as peak,
        ):
            seconds, (printed, _) = timed(child.communicate)
        if child.returncode:
            sys.exit(f"sta {self.name} failed: {printed.decode()}")
        return json.loads(printed), {"seconds": seconds, "peak_gb": peak.gb}

    def _by_call(self) -> tuple[Any, dict[str, Any]]:
        """Calls share a process, as in a user's program, so its memory counts in each."""
        with PeakMemory(os.getpid()) as peak:
            seconds, result = timed(self.call)
        return result, {"seconds": seconds, "peak_gb": peak.gb}
