"""Draw a video's predictions onto an MP4."""

from fractions import Fraction

import av
import cv2
import numpy as np
import polars as pl

from sta_core.classes import Classes, plain_name
from sta_core.datasets.manifest import Video
from sta_core.errors import BadVideo
from sta_core.report import pictures
from sta_core.store import files
from sta_core.store.schemas import BOX
from sta_core.video.container import opened
from sta_core.video.decode import decode, display_of
from sta_core.video.display import Converter

MARK = "Predictions drawn by sta report"
WIDEST, NARROWEST = 1280, 640
SECONDS_AROUND, SECONDS_SHOWN, OBJECTS_SHOWN = 1.0, 0.5, 3
# Encoding is most of the work, and the film is for a look, not for keeping.
ENCODING = {"preset": "ultrafast", "crf": "26"}


def write_film(
    url: str,
    video: Video,
    samples: pl.DataFrame,
    predictions: pl.DataFrame,
    labels: pl.DataFrame,
    classes: Classes,
) -> None:
    """Render predictions and labels onto the second before and after each sample, as an MP4.

    A sample's boxes stay for half a second, or until the next sample.
    """
    samples, fps = samples.sort("frame"), video.clock.fps
    starts, around = samples["frame"].to_numpy(), round(SECONDS_AROUND * fps)
    frames = np.unique((starts[:, None] + np.arange(-around, around + 1)).clip(0, video.frames - 1))
    width = min(max(video.file_size[0] // 2 * 2, NARROWEST), WIDEST)
    height = max(round(width * video.height / video.width / 2) * 2, 2)
    convert, scale = Converter(display_of(video.url), "rgb24", (height, width)), width / video.width
    best = best_objects(predictions, OBJECTS_SHOWN)
    guesses, truths = (rows.partition_by("uid", as_dict=True) for rows in (best, labels))
    with files.writing(url) as partial, av.open(str(partial), "w", format="mp4") as container:
        container.metadata["comment"] = MARK
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options=ENCODING)
        stream.cctx.width, stream.cctx.height, stream.cctx.thread_type = width, height, "AUTO"
        for index, decoded in decode(video.url, frames.tolist()):
            picture, latest = convert(decoded), int(np.searchsorted(starts, index, "right")) - 1
            if latest >= 0 and index - starts[latest] <= SECONDS_SHOWN * fps:
                key = (samples["uid"][latest],)
                _draw(picture, guesses.get(key), truths.get(key), scale, classes)
            pictures.write(picture, f"frame {index}", width, 0)
            planes: np.ndarray = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")))
        container.mux(stream.encode())


def is_film(url: str) -> bool:
    """Whether `write_film` wrote this file, going by its metadata."""
    try:
        with opened(url) as stream:
            return stream.container.metadata.get("comment") == MARK
    except BadVideo:
        return False


def best_objects(predictions: pl.DataFrame, count: int) -> pl.DataFrame:
    """Each sample's best predictions, one for each box and noun, best first."""
    distinct = predictions.sort("score", descending=True, maintain_order=True).unique(
        ["uid", "noun", *BOX], keep="first", maintain_order=True
    )
    return distinct.filter(pl.int_range(pl.len()).over("uid") < count)


def in_words(row: dict[str, float], classes: Classes) -> str:
    """Caption a prediction or a label, such as "take cup in 0.50 s"."""
    verb, noun = classes.verbs[int(row["verb"])], classes.nouns[int(row["noun"])]
    return f"{plain_name(verb)} {plain_name(noun)} in {row['ttc']:.2f} s"


def _draw(
    picture: np.ndarray,
    guesses: pl.DataFrame | None,
    truths: pl.DataFrame | None,
    scale: float,
    classes: Classes,
) -> None:
    for line, row in enumerate(() if truths is None else truths.to_dicts()):
        pictures.outline(picture, np.array([row[c] for c in BOX]) * scale, pictures.TRUTH)
        pictures.write(picture, in_words(row, classes), 0, line * pictures.LINE, pictures.TRUTH)
    for place, row in reversed(list(enumerate(() if guesses is None else guesses.to_dicts()))):
        text = f"{in_words(row, classes)} ({row['score']:.2f})" * (place == 0)
        colour = pictures.OTHER if place else pictures.BEST
        pictures.outline(picture, np.array([row[c] for c in BOX]) * scale, colour, text)
