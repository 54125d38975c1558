"""Every table that the pipeline stores. docs/store.md explains the columns."""

import pyarrow as pa

from sta_core.store.tables import Table

TEXT, INT, FLOAT = pa.string(), pa.int64(), pa.float64()
VECTOR, IDS, TEXTS = pa.list_(pa.float32()), pa.list_(INT), pa.list_(TEXT)
PROBABILITIES = pa.list_(pa.float16())
LEFT, RIGHT, OBJECT = KINDS = ("left", "right", "object")
BOX = ["x1", "y1", "x2", "y2"]
_BOX = dict.fromkeys(BOX, FLOAT)
_INTERACTION = {"uid": TEXT, **_BOX, "noun": INT, "verb": INT, "ttc": FLOAT}

VIDEOS = Table(
    "videos",
    {
        "video": TEXT,
        "url": TEXT,
        "width": INT,
        "height": INT,
        "fps": FLOAT,
        "frames": INT,
        "times": pa.list_(FLOAT),
        "file_width": INT,
        "file_height": INT,
        "stamp": TEXT,
        "identity": TEXT,
        "recording": TEXT,
        "offset": INT,
    },
)
# In a videos table's header. Its rows spare a later ingest the probing only under the same rules.
PROBE_RULES = {"probe": 2}
SAMPLES = Table("samples", {"uid": TEXT, "video": TEXT, "frame": INT, "split": TEXT})
LABELS = Table("labels", _INTERACTION)
ORIGINAL_LABELS = Table("original_labels", _INTERACTION)
ABSENT_SAMPLES = Table("absent_samples", SAMPLES.columns)
NARRATIONS = Table("narrations", {"video": TEXT, "narrator": INT, "time": FLOAT, "text": TEXT})
HAND_LABELS = Table("hand_labels", {"video": TEXT, "frame": INT, "kind": TEXT, **_BOX})

FRAMES = Table("frames", {"frame": INT, "jpeg": pa.binary()})
ZONES = Table("zones", {"frame": INT, "zone": INT})
EMBEDDINGS = Table("embeddings", {"uid": TEXT, "embedding": VECTOR})
DATABASE = Table(
    "database",
    {
        "video": TEXT,
        "zone": INT,
        "frames": IDS,
        "narrations": TEXTS,
        "nouns": IDS,
        "verbs": IDS,
        "visual": VECTOR,
        "text": VECTOR,
        "thumbnail": pa.binary(),
    },
)
PRIORS = Table(
    "priors",
    {
        "uid": TEXT,
        "zones": IDS,
        "similarities": VECTOR,
        "weights": VECTOR,
        "noun_evidence": VECTOR,
        "verb_evidence": VECTOR,
    },
)
SUPPORT = Table(
    "support",
    {
        "uid": TEXT,
        "by": TEXT,
        "video": TEXT,
        "zone": INT,
        "similarity": pa.float32(),
        "weight": pa.float32(),
        "nouns": IDS,
        "verbs": IDS,
    },
)
DETECTIONS = Table(
    "detections",
    {"frame": INT, "kind": TEXT, **_BOX, "score": FLOAT, "contact": pa.bool_(), "holds": INT},
)
FUTURES = Table("futures", {"uid": TEXT, "paths": VECTOR, "contact": VECTOR})
HOTSPOTS = Table("hotspots", {"uid": TEXT, "x": VECTOR, "y": VECTOR, "paths": VECTOR})
CANDIDATES = Table(
    "candidates",
    {
        "uid": TEXT,
        "noun_probabilities": PROBABILITIES,
        "verb_probabilities": PROBABILITIES,
        "ttc": pa.float32(),
        "ttc_probabilities": PROBABILITIES,
        "box_nouns": pa.list_(pa.int16()),
        "boxes": VECTOR,
    },
)
PREDICTIONS = Table("predictions", {**_INTERACTION, "score": FLOAT})

LEDGER = Table("ledger", {"path": TEXT, "size": INT, "stamp": TEXT, "checksum": INT})
INVENTORY = Table("inventory", {"path": TEXT, "identity": TEXT})
