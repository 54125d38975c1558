"""Write the leaderboard's JSON and ZIP, and read them back."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import orjson
import polars as pl

from sta_core import limits
from sta_core.classes import Classes
from sta_core.datasets.ego4d_files import interaction
from sta_core.errors import StaError, raise_faults
from sta_core.store import files
from sta_core.store.schemas import BOX, PREDICTIONS

CHALLENGE = "ego4d_short_term_object_interaction_anticipation"
OFFICIAL_VERSION = "1.0"
ZIP_MEMBER = "submission.json"
SAMPLES_AT_ONCE = 1000
PIECE_BYTES = 2**22
# The shortest prediction has an object and a list in 94 bytes. Each sample has one more list.
FEWEST_BYTES_A_CONTAINER, MOST_SAMPLES = 40, 1_000_000
# Room for extra fields, such as a probability for each class.
MOST_VALUES_A_CONTAINER = 100
# Even the same hundred predictions for every sample compress less than this.
MOST_COMPRESSION, SMALL_BYTES = 250, 2**25


def in_canonical_order(
    predictions: pl.DataFrame, uids: Sequence[str]
) -> Iterator[tuple[list[str], pl.DataFrame]]:
    """Yield chunks of `uids` with their rows, sorted by uid and descending score.

    The other columns break ties, so the input's order has no effect. Sorting a full-size run at
    once would take gigabytes.
    """
    columns, ordered = ["uid", "score", "noun", "verb", *BOX, "ttc"], sorted(uids)
    if not predictions["uid"].is_sorted():
        predictions = predictions.sort("uid")
    for start in range(0, len(ordered), SAMPLES_AT_ONCE):
        chunk, owners = ordered[start : start + SAMPLES_AT_ONCE], predictions["uid"]
        first, end = (
            owners.search_sorted(chunk[0], "left"),
            owners.search_sorted(chunk[-1], "right"),
        )
        yield (
            chunk,
            predictions[first:end].sort(columns, descending=[n == "score" for n in columns]),
        )


def write_submission(
    url: str,
    predictions: pl.DataFrame,
    uids: Sequence[str],
    classes: Classes,
    version: str = OFFICIAL_VERSION,
) -> None:
    """Write the leaderboard's JSON, with an entry for each of `uids`, in deterministic bytes."""
    predictions = predictions.cast(PREDICTIONS.types)
    unknown_uids = sorted(set(predictions["uid"].unique()) - set(uids))
    faults = [f"{uid}: not a sample of this split" for uid in unknown_uids]
    faults += unscorable_values(predictions) + impossible_values(predictions, classes)
    raise_faults("These predictions cannot be submitted", faults)
    with files.writing(url) as partial, partial.open("wb") as file:
        file.write(orjson.dumps({"version": version, "challenge": CHALLENGE, "results": {}})[:-2])
        for place, (chunk, rows) in enumerate(in_canonical_order(predictions, uids)):
            encoded = rows.select("uid", text=interaction("score").struct.json_encode())
            lists = dict(encoded.group_by("uid").agg(pl.col("text").str.join(",")).iter_rows())
            results = {uid: orjson.Fragment(f"[{lists.get(uid, '')}]") for uid in chunk}
            file.write(b"," * bool(place) + orjson.dumps(results)[1:-1])
        file.write(b"}}")


def write_zip(url: str, submission: str) -> None:
    """Pack a submission's JSON into a byte-reproducible ZIP."""
    member = zipfile.ZipInfo(ZIP_MEMBER)  # Dated 1980, whenever it is written.
    member.external_attr, member.create_system = 0o644 << 16, 3
    member.compress_type, member._compresslevel = zipfile.ZIP_DEFLATED, 1  # type: ignore[attr-defined]
    with files.reading(submission) as source, files.writing(url) as partial:
        member.file_size = source.seek(0, io.SEEK_END)
        source.seek(0)
        with zipfile.ZipFile(partial, "w") as archive, archive.open(member, "w") as target:
            shutil.copyfileobj(source, target)


def submission_text(url: str) -> bytes:
    """Read a submission's JSON bytes, unpacking a ZIP within the size limits."""
    data = files.read_bytes(url, limits.SUBMISSION_BYTES)
    if not url.lower().endswith(".zip"):
        return data
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith(".json") and "/" not in member.filename
            ]
            if len(members) != 1:
                raise StaError(f"{url} must have one JSON file at its root, not {len(members)}")
            if members[0].file_size > limits.SUBMISSION_BYTES:
                raise StaError(f"{url} unpacks to more than {limits.SUBMISSION_BYTES >> 30} GiB")
            # zipfile unpacks the other methods without a bound, whatever size the ZIP states.
            if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise StaError(f"{url} is not compressed with deflate. Pack it again with `zip`.")
            if members[0].file_size > SMALL_BYTES + MOST_COMPRESSION * len(data):
                raise StaError(f"{url} is not a submission: it unpacks to far more than its size")
            text, census = io.BytesIO(), Census(url)
            with archive.open(members[0]) as member:
                while piece := member.read(PIECE_BYTES):
                    text.write(piece)
                    census.add(piece)
            return text.getvalue()
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise StaError(f"{url} is not a readable ZIP: {error}") from error


@dataclass
class Census:
    """Guards against JSON bombs: counts containers and values before any of them is parsed."""

    url: str
    size: int = 0
    containers: int = 0
    values: int = 0

    def add(self, text: bytes) -> None:
        self.size += len(text)
        self.containers += text.count(b"{") + text.count(b"[")
        self.values += text.count(b",")
        if self.containers > MOST_SAMPLES + self.size / FEWEST_BYTES_A_CONTAINER:
            raise StaError(f"{self.url} is not a submission: it is mostly empty objects or lists")
        if self.values > MOST_SAMPLES + self.containers * MOST_VALUES_A_CONTAINER:
            raise StaError(f"{self.url} is not a submission: it is mostly bare values")


def unscorable_values(predictions: pl.DataFrame) -> list[str]:
    """Describe each prediction with a missing or non-finite value."""
    rules = {
        "a value is missing": pl.any_horizontal(pl.col(list(PREDICTIONS.columns)).is_null()),
        "box has a corner that is NaN or infinite": pl.any_horizontal(~pl.col(BOX).is_finite()),
        "time_to_contact is NaN or infinite": ~pl.col("ttc").is_finite(),
        "score is NaN or infinite": ~pl.col("score").is_finite(),
    }
    return _breaches(predictions, rules)


def impossible_values(predictions: pl.DataFrame, classes: Classes) -> list[str]:
    """Describe each reversed box or unknown class, which the official script scores as a miss."""
    x1, y1, x2, y2 = (pl.col(corner).fill_nan(None) for corner in BOX)
    rules = {"box has reversed corners": (x2 < x1) | (y2 < y1)}
    for kind, names in (("noun", classes.nouns), ("verb", classes.verbs)):
        rules[f"{kind}_category_id is negative"] = pl.col(kind) < 0
        if names:
            message = f"{kind}_category_id is unknown: ids are 0 to {len(names) - 1}"
            rules[message] = pl.col(kind) >= len(names)
    return _breaches(predictions, rules)


def _breaches(predictions: pl.DataFrame, rules: dict[str, pl.Expr]) -> list[str]:
    if not predictions.select(pl.any_horizontal(rule.any() for rule in rules.values())).item():
        return []
    if "place" not in predictions.columns:
        predictions = predictions.with_columns(place=pl.int_range(pl.len()).over("uid"))
    return [
        f"{uid}[{place}]: {message}"
        for message, rule in rules.items()
        for uid, place in predictions.filter(rule)[
            : limits.SUBMISSION_FAULTS, ["uid", "place"]
        ].rows()
    ]
