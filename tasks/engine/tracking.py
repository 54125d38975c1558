"""Show a run in Prefect as a flow, with a task for each stage, without holding up the work.

Events wait in a queue until `prefect_flow` has started in a process of its own.
"""

import json
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from threading import Lock, Thread, Timer
from typing import Any

from sta_core.credentials import redacted
from sta_tasks.engine.versions import PACKAGES

log = logging.getLogger(__name__)
# A run that has lasted so long is worth the embedded server's start. Estimates are rough, so one
# must be expected to last far longer for it to start at once.
LONG_SECONDS, EXPECTED_SECONDS = 60.0, 600.0
PATIENCE_SECONDS = 60.0
SETTINGS_FILES = (".env", "pyproject.toml")


class Tracker(logging.Handler):
    """`mode` is the setting `prefect`. `flow` has the flow's name, parameters and any run's id."""

    def __init__(self, mode: str = "never", **flow: Any) -> None:
        super().__init__()
        self._mode, self._events = mode, SimpleQueue[dict[str, Any] | None]()
        self._timer, self._starting = Timer(LONG_SECONDS, self.start), Lock()
        self._sender = Thread(target=self._send, daemon=True)
        self.tell("flow", **flow)
        self._environment = dict(os.environ)
        if mode != "never" and (settings := sys.modules.get("prefect.settings")):
            # A program may have set them in this process alone.
            self._environment |= settings.get_current_settings().to_environment_variables(True)
        for package in PACKAGES if mode != "never" else ():
            logging.getLogger(package).addHandler(self)

    def tell(self, event: str, **facts: Any) -> None:
        if self._mode != "never":
            self._events.put({"event": event, **facts})

    def emit(self, record: logging.LogRecord) -> None:
        text = redacted(record.getMessage())
        self.tell("log", name=record.name, level=record.levelno, text=text, created=record.created)
        # Python prints warnings only while there is no handler at all.
        own = logging.getLogger(record.name.partition(".")[0]).handlers
        if own == [self] and not logging.root.handlers and record.levelno >= logging.WARNING:
            print(text, file=sys.stderr)

    def expect(self, seconds: float) -> None:
        """Call before any work. It starts the flow now, or once the run proves to be long."""
        if self._mode == "never" or self._timer.ident:
            return
        self._timer.daemon = True
        self._timer.start()
        if self._mode == "always" or seconds > EXPECTED_SECONDS or has_server():
            self.start()

    def start(self) -> None:
        with self._starting:
            if self._mode != "never" and not self._sender.ident:
                self._sender.start()

    def end(self, state: str, text: str = "") -> None:
        """Waits until Prefect has all of the run, if it has any of it."""
        for package in PACKAGES:
            logging.getLogger(package).removeHandler(self)
        self.tell("end", state=state, text=redacted(text))
        self._events.put(None)
        self._timer.cancel()
        with self._starting:
            self._mode = "never"
        if self._sender.ident:
            self._sender.join(PATIENCE_SECONDS)
        if self._sender.is_alive():
            log.warning("Prefect is slow to answer, so it may show only part of this run")

    def _send(self) -> None:
        # In a session of its own, it outlives a Ctrl-C for long enough to tell of it.
        command = [sys.executable, "-P", "-m", "sta_tasks.engine.prefect_flow"]
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "text": True}
        flow = Popen(command, **pipes, bufsize=1, env=self._environment, start_new_session=True)
        with suppress(BrokenPipeError):
            for event in iter(self._events.get, None):
                print(json.dumps(event), file=flow.stdin)
        cause = flow.communicate()[0].strip()
        if flow.returncode:
            log.warning("Prefect could not record this run, which is not affected: %s", cause)


def has_server() -> bool:
    """Prefect is slow to import, so it is asked only where it could have been set up."""
    profiles = Path(os.environ.get("PREFECT_HOME") or Path.home() / ".prefect", "profiles.toml")
    named = {"PREFECT_API_URL", "PREFECT_PROFILES_PATH"} & set(map(str.upper, os.environ))
    own = (path.read_bytes().lower() for path in map(Path, SETTINGS_FILES) if path.is_file())
    has_file = (
        profiles.exists() or Path("prefect.toml").exists() or any(b"prefect" in t for t in own)
    )
    if not (named or has_file or "prefect" in sys.modules):
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)
