"""Zip archives, and the forms that the datasets library saves."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from nlptrials import UserError
from nlptrials.data.user_files import store_frames
from nlptrials.io.tables import limits
from nlptrials.io.tables.literals import parsed
from support.saved import EXPECTED, HEADER, ROWS, delimited, labelled, load, read, rows_of, save

SAVED = Path(__file__).parent / "by_datasets"
TOPICS = ["price", "delivery", "quality"]
CLEAN = delimited([HEADER, *ROWS])


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize(
    "files",
    [
        {"reviews.csv": CLEAN},
        {"a/": "", "a/reviews.csv": CLEAN, "__MACOSX/a/._reviews.csv": "x", "README.md": "Hi"},
        {"reviews.parquet": pd.DataFrame(ROWS, columns=HEADER).to_parquet()},
    ],
)
def test_a_zip_of_one_data_file_is_read(tmp_path, files):
    assert rows_of(save(tmp_path, zipped(files), "data.zip")) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"train.csv": CLEAN, "test.csv": CLEAN}), r"2 files \(train\.csv, test\.csv\)"),
        (zipped({"a.zip": zipped({"a.csv": CLEAN})}), "inside another"),
        (zipped({"a.csv": "a,b\n" * (1 << 20)}), "expands"),
        (zipped({"a.csv": CLEAN})[:60] + bytes(9) + zipped({"a.csv": CLEAN})[69:], "damaged zip"),
        (zipped({"a.csv": CLEAN + "9,short\n"}), r"data\.zip/a\.csv, line 11"),
    ],
    ids=range(5),
)
def test_any_other_zip_is_refused_with_the_cause(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, content, "data.zip"))


def test_each_saved_form_of_a_dataset_gives_its_rows_and_class_names():
    rows = rows_of(SAVED / "one.parquet")
    assert rows[:2] == [("The blender is great.", "good"), ("The jacket is awful.", "bad")]
    assert rows_of(SAVED / "one") == rows
    assert rows_of(SAVED / "one" / "data-00000-of-00002.arrow") == rows[:6]
    for name in ("one.csv", "one.jsonl"):
        assert rows_of(SAVED / name, label_names=["good", "bad"]) == rows


@pytest.mark.parametrize(
    "name", ["multi", *(f"{n}.{e}" for n in ("multi", "hot") for e in ("csv", "jsonl", "parquet"))]
)
def test_each_saved_form_of_several_labels_gives_their_names(name):
    keys = {} if name in ("multi", "multi.parquet") else {"label_names": TOPICS}
    labels = [own for _, own in rows_of(SAVED / name, **keys)]
    assert labels == [["price", "quality"], ["delivery"], []] * 4


def test_answers_that_numpy_printed_are_read():
    first, none, many = read(SAVED / "qa.csv").examples.gold
    assert (first.texts, first.span) == (('"very" good', "it's said"), (6, 17))
    assert (none.texts, many.texts) == ((), ("good",) * 30)


def test_a_cell_is_parsed_and_never_run():
    assert parsed("['very good' \"it's\"]") == ["very good", "it's"]
    assert parsed("[__import__('os').getcwd()]") == "[__import__('os').getcwd()]"


def test_each_key_reads_its_own_split_of_a_dataset_dict():
    folder = str(SAVED / "dict")
    corpus = load(folder, test=folder, validation=0.25)
    assert (len(corpus.train), len(corpus.validation), len(corpus.test)) == (6, 2, 4)
    with pytest.raises(UserError, match=r"Name one: .*dict/test"):
        load(folder, validation=folder)
    assert len(load(folder, validation=f"{folder}/test").validation) == 4


def test_a_saved_dataset_that_lost_rows_is_refused(tmp_path):
    folder = shutil.copytree(SAVED / "one", tmp_path / "one")
    shard = folder / "data-00001-of-00002.arrow"
    shard.write_bytes(shard.read_bytes()[:-40])
    with pytest.raises(UserError, match="damaged Arrow"):
        read(folder)
    shard.unlink()
    with pytest.raises(UserError, match="data-00001-of-00002"):
        read(folder)


@pytest.mark.parametrize("indent", [None, 1])
def test_json_past_its_limit_is_told_to_become_json_lines(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(limits, "JSON_DOCUMENT_CHARACTERS", 100_000)
    records = [{"text": f"row {n}", "label": n % 2} for n in range(9000)]
    for document in (records, {"data": records}):
        with pytest.raises(UserError, match=r"over 100,000 characters.* JSON Lines"):
            read(save(tmp_path, json.dumps(document, indent=indent)))
    assert len(rows_of(save(tmp_path, "\n".join(map(json.dumps, records))))) == 9000


def test_a_mistake_in_a_frame_names_the_frame(tmp_path):
    frame = pd.DataFrame({"text": ["one", "two"], "label": ["a", "c"]})
    path = store_frames({"train": frame})["train"]
    with pytest.raises(UserError, match=r"^the frame in data\.train has no column 'body'"):
        read(path, text="body")
    with pytest.raises(UserError, match=r"^the frame in data\.validation, row 2: label 'c'"):
        load(save(tmp_path, labelled("abab")), validation=path)
