import unicodedata
from datetime import time, timedelta

import openpyxl
import polars as pl
import pytest

from sta_core import limits
from sta_core.classes import Classes
from sta_core.datasets.folder import ingest_videos
from sta_core.errors import StaError
from tests.helpers import ROOT, numbered_frames, write_video

EXAMPLES = ROOT / "data_manifests/own-videos"
CLEAN = (EXAMPLES / "labels.csv").read_text("utf-8")
HEADER, BODY = CLEAN.split("\n", 1)
KITCHEN = "day 1/kitchen_00000"


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name in ("day 1/kitchen.MP4", unicodedata.normalize("NFD", "café.mp4")):
        write_video(folder / name, numbered_frames(60))
    return str(folder)


@pytest.fixture
def ingest(videos, tmp_path):
    def with_labels(text, **options):
        (tmp_path / "labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return ingest_videos(videos, labels=str(tmp_path / "labels.csv"), **options)

    return with_labels


def test_the_documented_examples(ingest):
    tables = {name: str(EXAMPLES / f"{name}.csv") for name in ("narrations", "classes")}
    manifest = ingest(CLEAN, **tables)
    assert manifest.splits() == {"test": 1, "train": 2, "val": 1}
    assert manifest.classes == Classes(("lid", "frying pan"), ("take", "move"))
    assert manifest.labels.rows() == [
        (f"{KITCHEN}30", 10, 5, 60.5, 40, 1, 0, 0.75),
        (f"{KITCHEN}30", 90, 8, 130, 44, 0, 1, 1.25),
        (f"{KITCHEN}45", 12, 5, 62, 40, 1, 0, 0.25),
        ("café_0000020", 100, 10, 150, 30.25, 0, 0, 1.5),
    ]
    assert manifest.narrations.row(0) == ("day 1/kitchen", 1, 0.5, "C takes the pan, then its lid")


SEMICOLONS = CLEAN.replace(",", ";")
SAVED_FORMS = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".mp4", "").replace(".", ","),
    "no-break spaces": CLEAN.replace("frying pan", "frying\xa0pan", 1),
    "tabs": CLEAN.replace(",", "\t"),
    "header case": HEADER.upper().replace("TTC", " Time to contact ") + "\n" + BODY,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title row": "My video labels, January\n\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "frames as floats": CLEAN.replace(",30,train", ",30.0,train"),
    "another column": CLEAN.replace("\n", ",note\n"),
    "times": CLEAN.replace("frame", "time")
    .replace("mp4,30", "mp4,00:00:01.00")
    .replace("mp4,45", "mp4,1.5")
    .replace("mp4,20", "mp4,0.67")
    .replace("mp4,50", "mp4,1.66"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_as_people_save_it_gives_the_same_manifest(ingest, form):
    clean, saved = ingest(CLEAN), ingest(SAVED_FORMS[form])
    assert saved.samples.equals(clean.samples)
    assert saved.labels.equals(clean.labels)
    assert saved.classes == clean.classes == Classes(("frying pan", "lid"), ("move", "take"))


def test_parquet_gives_the_same_manifest(ingest, videos, tmp_path):
    table = pl.read_csv(EXAMPLES / "labels.csv").with_columns(pl.col("ttc").fill_null(float("nan")))
    table.write_parquet(file := tmp_path / "labels.parquet")
    assert ingest_videos(videos, labels=str(file)).labels.equals(ingest(CLEAN).labels)


def test_a_manifest_never_replaces_the_user_s_own_table(ingest, tmp_path):
    pl.read_csv(EXAMPLES / "labels.csv").write_parquet(file := tmp_path / "labels.parquet")
    before, manifest = file.read_bytes(), ingest(CLEAN)
    with pytest.raises(StaError, match="would be lost"):
        manifest.save(str(tmp_path))
    assert file.read_bytes() == before


def test_every_fault_is_reported_with_its_row(ingest):
    rows = {
        "gone.mp4,1,train,1,1,9,9,lid,take,1": "there is no video 'gone'",
        "café,60,train,1,1,9,9,lid,take,1": "frame 60 is outside",
        "café,1,train,1,1,9,9,wok,take,1": "unknown noun 'wok'",
        "café,2,train,1,1,9,,lid,take,1": "a label needs all of",
        "café,3,training,1,1,9,9,lid,take,1": "split is 'training'",
        "café,1.000,train,1,1,9,9,lid,take,1": "frame is '1.000', not a whole number",
        "café,4,train,1,1,900,9,lid,take,1": "the box reaches far outside",
        "café,5,train,1,1,9,9,lid,take,1,5": "more cells than the header",
        "café,6,train,1,1,9,9,lid,take,-1": "ttc is negative",
        "café,6,val,1,1,9,9,lid,take,nan": "ttc is 'nan', not a number",
        "café,6,val,1,1,9,9,lid,take,2": "café_0000006 is in two splits",
        "café,,train,1,1,9,9,lid,take,1": "give either frame or time",
    }
    with pytest.raises(StaError) as error:
        ingest("\n".join([HEADER, *rows]), classes=str(EXAMPLES / "classes.csv"))
    for number, cause in enumerate(rows.values(), 2):
        assert f"labels.csv row {number}: {cause}" in str(error.value)


def test_a_slight_overshoot_is_clipped_and_counted(ingest):
    manifest = ingest(f"{HEADER}\ncafé,1,train,-2,1,163,47,lid,take,1")
    assert manifest.labels.row(0)[1:5] == (0, 1, 160, 47)
    assert manifest.ground_truth("train").row(0)[1:5] == (-2, 1, 163, 47)
    assert manifest.counts == {"boxes clipped to the frame": 1, "files left out": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ("", "no header row with the columns video"),
        (HEADER, "no samples"),
        (CLEAN.replace("split", "splits"), "Rename it if it means split"),
        (CLEAN.replace("lid,take", "Lid,take"), "'Lid' has other capitals"),
        (f"{HEADER}\ncafé,1,train,.1,.1,.5,.5,lid,take,1", "fractions of the frame"),
        (f'{HEADER}\ncafé,1,train,1,1,9,9,lid,take,"1,250"', "decimals or thousands"),
    ],
)
def test_an_unclear_table_gets_its_cause(ingest, content, cause):
    with pytest.raises(StaError, match=cause):
        ingest(content)


def test_videos_without_labels_are_sampled_if_asked_and_else_named(ingest):
    table = f"{HEADER}\ncafé,1,train,2,1,63,47,lid,take,1"
    (entry,) = ingest(table).named["files left out"]
    assert "kitchen.MP4: the labels have no row for it" in entry
    assert ingest(table, every=0.8).samples.select("video", "frame", "split").rows() == [
        ("café", 1, "train"),
        ("day 1/kitchen", 24, "test"),
        ("day 1/kitchen", 48, "test"),
    ]


@pytest.mark.parametrize(
    ("header", "row"),
    [("xtl,ytl,xbr,ybr,label", "1,2,6,7,cup"), ("x1,y1,x2,y2,label", "1,2,6,7,cup")],
)
def test_labels_under_other_headers_are_not_taken_for_none(ingest, header, row):
    with pytest.raises(
        StaError, match=f"lacks the columns .*noun, verb, ttc. It has: .*{header[:2]}"
    ):
        ingest(f"video,frame,{header}\ncafé,5,{row}")
    assert ingest("video,frame,notes\ncafé,5,dim").splits() == {"test": 1}


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("10,20,60,99.5,lid,take,1", "in percent"),
        ("10,20,600,300,lid,take,63", "ttc is 63 s.* frames or milliseconds"),
        ("10,20,600,300,lid,take,1600", "ttc is 1600 s.* frames or milliseconds"),
    ],
)
def test_other_units_are_suggested(tmp_path, cells, cause):
    video = write_video(tmp_path / "a.mp4", numbered_frames(10, 360, 640), rate=1)
    (labels := tmp_path / "labels.csv").write_text(f"{HEADER}\na,1,train,{cells}")
    with pytest.raises(StaError, match=f"row 2: .*{cause}"):
        ingest_videos(video, labels=str(labels))
    assert len(ingest_videos(video, labels=str(labels), trust_units=True).labels) == 1


@pytest.fixture
def narrate(videos, tmp_path):
    def with_rows(*rows):
        (file := tmp_path / "narrations.csv").write_text("\n".join(["video,time,text", *rows, ""]))
        return ingest_videos(videos, narrations=str(file)).narrations.select("time", "text").rows()

    return with_rows


@pytest.mark.parametrize("cell", ["00:01.5", "0:01.50", "0:00:01.5", '"00:01,5"', "1.5"])
def test_a_time_as_a_player_shows_it(narrate, cell):
    assert narrate(f"café,{cell},crêpe") == [(1.5, "crêpe")]


def test_quotation_marks_that_are_closed_hold_text(narrate):
    rows = 'café,0,"takes a pan,\na lid, a pot, a cup"', 'café,1,a 5" nail', 'café,1,"hot" pan'
    assert narrate(*rows) == [
        (0, "takes a pan, a lid, a pot, a cup"),
        (1, 'a 5" nail'),
        (1, "hot pan"),
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            ['café,1,"takes it, then', "café,1.5,lid", "café,2,pan"],
            "row 3: a quotation mark is not",
        ),
        (['café,1,"takes it', 'day 1/kitchen,1.5,a nail of 5"'], "row 3: a quotation mark is not"),
        (['café,1,"takes it', *["café,1.5,lid"] * 20_000], "row 3: a quotation mark is not"),
        (["café,500,lid"], "row 3: time is 500 s, and the video ends at 2.0 s.* milliseconds"),
    ],
)
def test_narrations_that_would_be_misread_are_refused(narrate, rows, cause):
    with pytest.raises(StaError, match=cause):
        narrate("café,0,fine", *rows)


def test_an_excel_workbook_gives_the_same_manifest(ingest, videos, tmp_path):
    book, table = openpyxl.Workbook(), pl.read_csv(EXAMPLES / "labels.csv")
    book.active.append(["Notes on the labels"])
    sheet = book.create_sheet("Labels")
    for row in (["January"], [], table.columns, *table.rows()):
        sheet.append(row)
    book.save(file := tmp_path / "labels.xlsx")
    assert ingest_videos(videos, labels=str(file)).labels.equals(ingest(CLEAN).labels)
    book.copy_worksheet(sheet)
    book.save(file)
    with pytest.raises(StaError, match="several sheets: Labels, Labels Copy"):
        ingest_videos(videos, labels=str(file))
    file.write_text(CLEAN)
    with pytest.raises(StaError, match="not a readable Excel workbook"):
        ingest_videos(videos, labels=str(file))


def test_excel_s_own_times_are_seconds(videos, tmp_path):
    book, times = openpyxl.Workbook(), [time(0, 0, 1, 500_000), timedelta(seconds=1.5), 1.5]
    for row in (["video", "time", "text"], *(["café", each, "lid"] for each in times)):
        book.active.append(row)
    book.save(file := tmp_path / "said.xlsx")
    assert ingest_videos(videos, narrations=str(file)).narrations["time"].to_list() == [1.5] * 3


def test_a_table_past_the_limit_is_refused_unread(videos, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 2**20)
    with pytest.raises(StaError, match="the limit for such a file"):
        ingest_videos(videos, labels=str(tmp_path / "huge.csv"))
