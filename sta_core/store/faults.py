"""Say what went wrong with storage, and wait out the faults that pass."""

import errno
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import tenacity

from sta_core.credentials import redacted
from sta_core.errors import DiskFull, NotFound, StaError

log = logging.getLogger(__name__)
# The pauses double from a second up to a minute, on top of botocore's own quick retries.
TRIES = 9
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
PASSING_CODES = ("RequestTimeout", "SlowDown")
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# By name, since importing them would slow every command's start, and some are not installed.
STORAGE_LIBRARIES = ("botocore", "aiohttp", "gcsfs", "google", "adlfs", "azure", "paramiko")


class Outage(StaError):
    """A passing fault that did not pass. It is no video's fault, and stops the run."""


@contextmanager
def explained(verb: str, url: str) -> Iterator[None]:
    """Turns a filesystem's errors into ones that name the file."""
    try:
        yield
    except Exception as error:
        if full := _lack_of_space(error):
            raise DiskFull(
                f"Cannot {verb} {url}: {os.strerror(full)}. Free some space, for example with "
                "`sta gc --delete`, and run the command again."
            ) from error
        if not _is_storage_error(error):
            raise
        if isinstance(error, FileNotFoundError) and verb == "read":
            raise NotFound(f"{url} does not exist", url) from error
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise StaError(f"Cannot {verb} {url}: {cause}") from error


def with_retries[T](work: Callable[[], T]) -> T:
    """Repeats `work` after each passing fault. An inner call that gave up is not repeated."""
    try:
        return _RETRYING.copy()(work)
    except Exception as error:
        if _is_transient(error):
            raise Outage(f"{error}. It was tried {TRIES} times.") from None
        if any(isinstance(cause, Outage) for cause in _causes(error)):
            raise Outage(str(error)) from None
        raise


def _is_transient(error: BaseException) -> bool:
    causes = list(_causes(error))
    return not any(isinstance(cause, Outage) for cause in causes) and any(map(_passes, causes))


def _announce(state: tenacity.RetryCallState) -> None:
    error = state.outcome and state.outcome.exception()
    log.warning("%s. Trying again in %.0f s", redacted(str(error)), state.upcoming_sleep)


_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception(_is_transient),
    wait=tenacity.wait_exponential_jitter(max=60, jitter=0.5),
    stop=tenacity.stop_after_attempt(TRIES),
    before_sleep=_announce,
    reraise=True,
)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _lack_of_space(error: BaseException | None) -> int | None:
    """Its errno. PyTorch raises an error of its own while it handles the file's."""
    while error and not isinstance(error, StaError):
        if isinstance(error, OSError) and error.errno in NO_SPACE:
            return error.errno
        error = error.__context__
    return None


def _is_storage_error(error: Exception) -> bool:
    libraries = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    return isinstance(error, OSError) or not libraries.isdisjoint(STORAGE_LIBRARIES)


def _passes(error: BaseException) -> bool:
    if isinstance(error, StaError | FileNotFoundError):
        return False  # Spares a plain run the imports.
    import aiohttp
    from botocore import exceptions as boto  # type: ignore[import-untyped]

    if isinstance(error, boto.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in PASSING_STATUSES or error.response["Error"].get("Code") in PASSING_CODES
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status in PASSING_STATUSES
    # s3fs says this of a file that another run replaced while it was being read.
    if isinstance(error, OSError) and error.errno == errno.EBUSY:
        return True
    cut_off = (
        *(ConnectionError, TimeoutError),
        *(boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError),
        *(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError),
    )
    return isinstance(error, cut_off) and not isinstance(error, boto.SSLError)
