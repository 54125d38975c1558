"""Errors that a user can mend. The command line prints them without a traceback."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from sta_core.credentials import holds_credentials, redacted

FAULTS_SHOWN = 50
# Control characters but the line break, and those that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class StaError(Exception):
    """Its message names the cause and, where there is one, the hint."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))
        # More for a program to read: `--json` prints it beside the message.
        self.details: dict[str, Any] = {}


class Unreadable(StaError):
    """A fault of the file at `url`. If that is a stage's output, a run makes it again."""

    def __init__(self, message: str, url: str = "") -> None:
        super().__init__(message)
        self.url = url


class NotFound(Unreadable):
    """A file that was to be read does not exist."""


class Damaged(Unreadable):
    """A file was reached, and its bytes are not whole."""


class BadVideo(StaError):
    """A fault of one video's own file. No other error lets a run go on without that video."""


class BadVideos(StaError):
    """Faults of single videos, which a flow can go on without. `causes` are by video."""

    causes: Mapping[str, str]


class SharedFault(StaError):
    """A fault of what all videos need, such as weights. No video is blamed, and the run stops."""


class DiskFull(SharedFault):
    """A write failed for want of space."""


class _ValidationError(Protocol):
    def errors(self) -> Sequence[Any]: ...


def printable(text: str) -> str:
    """With control characters spelled out, so that a name in a file cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def raise_faults(subject: str, faults: Sequence[str]) -> None:
    """Report all faults at once, so that they take one round to mend."""
    if faults:
        raise _listing(subject, faults, StaError)


def raise_bad_videos(subject: str, causes: Mapping[str, str]) -> None:
    if causes:
        error = _listing(
            subject, [f"{video}: {causes[video]}" for video in sorted(causes)], BadVideos
        )
        error.causes = causes
        raise error


def refuse_credentials(text: str) -> None:
    """URLs go into records, manifests and Prefect's parameters, so they may hold none."""
    if holds_credentials(text):
        raise StaError(
            f"{text} holds credentials. Give those in the environment instead, such as "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


@contextmanager
def noting(faults: list[str]) -> Iterator[None]:
    """Note a fault and go on, so that later ones are found too."""
    try:
        yield
    except StaError as error:
        faults.append(str(error).replace("\n", "\n  "))


@contextmanager
def blaming_no_video() -> Iterator[None]:
    try:
        yield
    except StaError as error:
        raise SharedFault(str(error)) from error
    except Exception as error:
        raise SharedFault(f"{type(error).__name__}: {error}") from error


def invalid(subject: str, error: _ValidationError) -> StaError:
    """pydantic's findings, each under the dotted path of its field."""
    paths = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors())
    return _listing(
        subject, [f"{path or 'top level'}: {message}" for path, message in paths], StaError
    )


def _listing[E: "StaError"](subject: str, faults: Sequence[str], kind: type[E]) -> E:
    lines = [f"{subject}:", *faults[:FAULTS_SHOWN]]
    if len(faults) > FAULTS_SHOWN:
        lines.append(f"and {len(faults) - FAULTS_SHOWN} more; --json lists them all")
    error = kind("\n  ".join(lines))
    error.details["faults"] = redacted("\0".join(faults)).split("\0")
    return error
