"""Start `sta` and the servers that it talks to, on loopback, and be sure that they end."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.s3 import free_ports

BIN = Path(sys.executable).parent
STA = str(BIN / "sta")
PATIENCE_SECONDS = 300


def environment_for(cwd, **variables):
    """Prefect's profiles lie in its home, and could name the user's server."""
    return {**os.environ, "PREFECT_HOME": str(Path(cwd or "/nonexistent") / "prefect"), **variables}


def sta(*arguments, cwd=None, **variables):
    command, environment = [STA, *map(str, arguments)], environment_for(cwd, **variables)
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment)


@contextmanager
def started(program, *arguments, cwd, **variables):
    """In a process group of its own, as in a terminal. Its `out` and `log` are files."""
    Path(cwd).mkdir(parents=True, exist_ok=True)
    out, log = (Path(cwd, f"{time.monotonic_ns()}.{kind}") for kind in ("out", "log"))
    with out.open("w") as stdout, log.open("w") as stderr:
        process = subprocess.Popen(
            [str(BIN / program), *map(str, arguments)],
            cwd=cwd,
            env=environment_for(cwd, **variables),
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            # A test run in the background inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    process.out, process.log = out, log
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def prefect_server(home):
    """Gives its API's URL."""
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/api"
    variables = {
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_API_URL": url,
    }

    def answers():
        assert server.poll() is None, server.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    options = ("--host", "127.0.0.1", "--port", port)
    with started("prefect", "server", "start", *options, cwd=home, **variables) as server:
        eventually(answers)
        yield url


def eventually(condition, pause=0.2):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened"
        time.sleep(pause)
    return value


def processes_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]


def workers_of(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "OMP_NUM_THREADS" in child.environ() and "spawn_main" in " ".join(child.cmdline()):
                found.append(child)
    return found


def ask_prefect(url, path, **body):
    return httpx.post(f"{url}/{path}", json=body, timeout=60).raise_for_status().json()
