"""Open a video file with FFmpeg, and find the track that a player shows."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import av
import av.logging
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from sta_core.errors import BadVideo, StaError
from sta_core.store.faults import explained
from sta_core.store.files import local_path, locate

REMOTE_BLOCK_BYTES = 4 * 2**20
# FFmpeg also opens playlists, which would let a file name other files to read.
DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,h264,hevc,asf,flv,ogg,mxf,dv,ivf,gif,yuv4mpegpipe"
)
PICTURE_TRACKS = Disposition.attached_pic | Disposition.timed_thumbnails
# Other failures to read, such as too many open files or a lost server, are not the video's.
FILE_FAULTS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.EIO)
_log_level = Lock()


@contextmanager
def opened(url: str) -> Iterator[VideoStream]:
    """The video track of the file, whose `container` is open within the block."""
    filesystem, path = locate(url)
    with blaming_the_video(url), ExitStack() as stack:
        source = local_path(url) or stack.enter_context(
            filesystem.open(path, "rb", block_size=REMOTE_BLOCK_BYTES)
        )
        options = {"format_whitelist": DEMUXERS}
        container = stack.enter_context(av.open(source, "r", container_options=options))
        tracks = [each for each in container.streams.video if not each.disposition & PICTURE_TRACKS]
        if not tracks:
            raise BadVideo(f"{url} has no video track")
        stream = max(tracks, key=lambda each: bool(each.disposition & Disposition.default))
        if stream.cctx is None:
            raise BadVideo(f"{url} has a codec that FFmpeg cannot decode")
        # Workers already fill the cores, a video each.
        stream.cctx.thread_count = 1
        yield stream


def container_of(stream: VideoStream) -> InputContainer:
    return stream.container  # type: ignore[return-value]


@contextmanager
def blaming_the_video(url: str) -> Iterator[None]:
    """Raises `BadVideo` for the failures that are this file's own."""
    try:
        with explained("read", url):
            yield
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise BadVideo(f"{url} is not a readable video: {error.strerror}") from error
    except StaError as error:
        cause = error.__cause__
        is_gone = isinstance(cause, FileNotFoundError)
        if is_gone or (isinstance(cause, OSError) and cause.errno in FILE_FAULTS):
            raise BadVideo(str(error)) from cause
        raise


@contextmanager
def logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's error log. The Matroska demuxer skips what is damaged, and says so only there."""
    with _log_level:
        level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as lines:
                yield lines
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skips)


def damaged(url: str) -> BadVideo:
    return BadVideo(
        f"{url} is truncated or damaged. Download it again, or keep what plays with "
        "`ffmpeg -i FILE -c copy WHOLE.mkv`."
    )
