import io
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sta_core.classes import Classes
from sta_core.errors import StaError
from sta_core.evaluation import check, evaluate
from sta_core.evaluation.submission import write_submission, write_zip
from sta_core.evaluation.well_formed import read_well_formed
from sta_core.store import files
from sta_core.store.schemas import PREDICTIONS
from tests.helpers import dump, prediction_table, sta_json

CLASSES = Classes(("cup", "pan"), ("take", "put"))
A, B = "v_0000001", "v_0000002"
CHALLENGE = "ego4d_short_term_object_interaction_anticipation"
HIT = {
    "box": [1.0, 2.0, 30.0, 40.0],
    "noun_category_id": 1,
    "verb_category_id": 0,
    "time_to_contact": 0.5,
    "score": 1.0,
}


def submission_json(*arguments):
    write_submission("memory://s.json", *arguments)
    return files.read_bytes("memory://s.json")


def zipped(submission):
    files.write_bytes("memory://s.json", submission)
    write_zip("memory://s.zip", "memory://s.json")
    return files.read_bytes("memory://s.zip")


@pytest.fixture(autouse=True)
def _in_several_chunks(monkeypatch):
    monkeypatch.setattr("sta_core.evaluation.submission.SAMPLES_AT_ONCE", 1)


@pytest.fixture
def annotations(tmp_path):
    return dump(tmp_path / "val.json", sta_json([("v", 1), ("v", 2)]))


def submitted(folder, results, **header):
    content = {"version": "1.0", "challenge": CHALLENGE, "results": results, **header}
    return dump(folder / "submission.json", content)


def test_has_every_uid_and_whole_numbers_stay_floats():
    table = prediction_table([(A, (1, 2, 30, 40), 1, 0, 2, 1)])
    content = json.loads(submission_json(table, [B, A], CLASSES))
    entry = {**HIT, "time_to_contact": 2.0}
    assert content == {"version": "1.0", "challenge": CHALLENGE, "results": {A: [entry], B: []}}
    types = [type(value) for value in content["results"][A][0].values()]
    assert types == [list, int, int, float, float]


finite = st.floats(0, 1e300)
rows = st.tuples(st.sampled_from([A, B]), st.just((0, 0, 5, 5)), st.integers(0, 1), st.just(0))


@given(st.lists(st.tuples(rows, finite, finite), max_size=12), st.randoms())
def test_same_predictions_same_bytes_and_exact_floats(drawn, random):
    table = [(*row, ttc, score) for row, ttc, score in drawn]
    written = submission_json(prediction_table(table), [A, B], CLASSES)
    random.shuffle(table)
    assert submission_json(prediction_table(table), [B, A], CLASSES) == written
    scores = [entry["score"] for each in json.loads(written)["results"].values() for entry in each]
    assert sorted(scores) == sorted(row[5] for row in table)
    assert all(type(score) is float for score in scores)


def test_zip_holds_one_undated_json_at_its_root():
    with zipfile.ZipFile(io.BytesIO(zipped(b"{}"))) as archive:
        (member,) = archive.infolist()
        assert (member.filename, member.date_time[0]) == ("submission.json", 1980)
        assert archive.read(member) == b"{}"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((A, (0, 0, 5, 5), 0, 0, 1, float("nan")), "score is NaN"),
        ((A, (0, 0, 5, float("inf")), 0, 0, 1, 1), "corner that is NaN or infinite"),
        ((A, (9, 0, 5, 5), 0, 0, 1, 1), "reversed"),
        ((A, (0, 0, 5, 5), 2, 0, 1, 1), "noun_category_id is unknown"),
        ((A, (0, 0, 5, 5), 0, -1, 1, 1), "verb_category_id is negative"),
        (("other", (0, 0, 5, 5), 0, 0, 1, 1), "not a sample"),
    ],
)
def test_refuses_to_write_bad_predictions(row, cause):
    with pytest.raises(StaError, match=cause):
        submission_json(prediction_table([row]), [A, B], CLASSES)


def test_check_lists_every_fault_with_its_place(tmp_path, annotations):
    entries = [
        HIT,
        {**HIT, "score": 1},
        {**HIT, "box": [1, 2, 3]},
        {**HIT, "noun_category_id": 1.0},
        {key: value for key, value in HIT.items() if key != "verb_category_id"},
        "cup",
        {**HIT, "time_to_contact": float("nan")},
        {**HIT, "box": [30, 2, 1, 40], "verb_category_id": 2},
    ]
    faults = check(submitted(tmp_path, {A: entries, "x": []}, version=1.0), annotations)
    assert sorted(faults) == sorted(
        [
            'version must be "1.0", and is 1.0',
            f"{A}[1]: score must be a float: 1.0, not 1",
            f"{A}[2]: box must be a list of four numbers",
            f"{A}[3]: noun_category_id must be an integer, not 1.0",
            f"{A}[4]: verb_category_id is missing",
            f"{A}[5]: must be an object",
            f"{A}[6]: time_to_contact is NaN or infinite",
            f"{A}[7]: box has reversed corners",
            f"{A}[7]: verb_category_id is unknown: ids are 0 to 1",
            f"{B}: missing uid",
            "x: unknown uid, not in the annotations",
        ]
    )


def test_check_takes_the_version_as_a_setting(tmp_path, annotations):
    file = submitted(tmp_path, {A: [HIT], B: []}, version="2.0")
    assert (len(check(file, annotations)), check(file, annotations, "2.0")) == (1, [])


def test_a_repeated_uid_is_a_fault(tmp_path, annotations):
    file = Path(submitted(tmp_path, {A: [HIT], B: [], "twin": []}))
    file.write_text(file.read_text().replace("twin", A))
    assert check(file, annotations) == [f"{A}: given more than once"]


def test_a_byte_order_mark_scores_but_is_a_fault(tmp_path, annotations):
    file = Path(submitted(tmp_path, {A: [HIT], B: [HIT]}))
    file.write_text(file.read_text(), encoding="utf-8-sig")
    assert evaluate(file, annotations)["overall"] == 100
    assert check(file, annotations) == ["the file starts with a byte-order mark"]


@pytest.mark.parametrize("text", ["", "[1", "[" * 100_000, "[]", '{"results": 3}'])
def test_nonsense_is_refused_in_words(tmp_path, annotations, text):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(StaError, match=r"s\.json"):
        evaluate(tmp_path / "s.json", annotations)


def test_json_zip_and_parquet_score_alike(tmp_path, annotations):
    table = prediction_table([(A, (1, 2, 30, 40), 1, 0, 0.5, 0.3)])
    (tmp_path / "s.json").write_bytes(written := submission_json(table, [A, B], CLASSES))
    (tmp_path / "s.zip").write_bytes(zipped(written))
    table.write_parquet(tmp_path / "s.parquet")
    for name in ("s.json", "s.zip", "s.parquet"):
        assert evaluate(tmp_path / name, annotations)["overall"] == 50


def test_a_run_on_other_samples_is_not_scored(tmp_path, annotations):
    table = prediction_table([(A, (1, 2, 30, 40), 1, 0, 0.5, 0.3)])
    PREDICTIONS.write(url := str(tmp_path / "run.parquet"), table, {"empty": []})
    with pytest.raises(StaError, match=f"{B}: missing uid"):
        evaluate(url, annotations)
    PREDICTIONS.write(url, table, {"empty": [B], "classes": Classes(("pan", "cup"), CLASSES.verbs)})
    with pytest.raises(StaError, match="different classes"):
        evaluate(url, annotations)


SOUND_NUMBERS = ["0.5", "1e2", "-0.0", "1E-320", "0.1000000000000000055511151231257827"]
ODD_NUMBERS = ["1", "-0", "1" * 25, "1" * 400, "1e999", "NaN", "true", "null", '"1.0"', "01.0"]


@st.composite
def submission_texts(draw):
    """Most are sound. The others have a rare number, key or uid."""

    def usually(usual, rare):
        return draw(st.sampled_from(usual if draw(st.integers(0, 40)) else rare))

    def prediction():
        box = ",".join(usually([*SOUND_NUMBERS, "7"], ODD_NUMBERS) for _ in range(4))
        ids, floats = (["0", "12", "-1"], [*ODD_NUMBERS, "1.0"]), (SOUND_NUMBERS, ODD_NUMBERS)
        values = [f"[{box}]", *(usually(*kind) for kind in (ids, ids, floats, floats))]
        pairs = [f'"{name}": {value}' for name, value in zip(HIT, values, strict=True)]
        pairs += usually([[]], [['"score": 0.25'], ['"note": 1']])
        return f"{{{','.join(draw(st.permutations(pairs)))}}}"

    uids = [usually([f"v_{n}"], ["v_0", r"\"", "é"]) for n in range(draw(st.integers(0, 3)))]
    lists = (
        f'"{u}": [{",".join(prediction() for _ in range(draw(st.integers(0, 3))))}]' for u in uids
    )
    version = usually(['"1.0"'], ["1.0", '"2"'])
    header = f'"version": {version}, "challenge": "{CHALLENGE}"'
    return f'{{{header}, "results": {{{",".join(lists)}}}}}'.encode()


@settings(max_examples=300)
@given(submission_texts())
def test_the_quick_reader_takes_only_what_the_standard_parser_reads_alike(text):
    if not (found := read_well_formed(text, "1.0")):
        return
    objects = []
    content = json.loads(text, object_pairs_hook=lambda pairs: objects.append(pairs) or dict(pairs))
    entries = [entry for own in content["results"].values() for entry in own]
    assert content["version"] == "1.0"
    assert all(len(pairs) == len(dict(pairs)) for pairs in objects)
    assert all([type(e[name]) for name in HIT] == [list, int, int, float, float] for e in entries)
    assert found[0] == {uid: len(own) for uid, own in content["results"].items()}
    assert found[1].tolist() == [
        [*map(float, e["box"]), *(e[name] for name in list(HIT)[1:])] for e in entries
    ]


def test_our_own_submissions_take_the_quick_reader_and_faults_keep_their_place(
    tmp_path, annotations
):
    table = prediction_table([(B, (1, 2, 30, 40), 1, 0, 2, 1)])
    counts, values = read_well_formed(submission_json(table, [A, B], CLASSES), "1.0")
    assert (counts, values.tolist()) == ({A: 0, B: 1}, [[1, 2, 30, 40, 1, 0, 2, 1]])
    file = submitted(tmp_path, {A: [HIT], B: [HIT, {**HIT, "box": [30, 2, 1, 40]}]})
    assert check(file, annotations) == [f"{B}[1]: box has reversed corners"]
