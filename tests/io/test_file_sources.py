import functools
import gzip
import http.server
import json
import threading
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlptrials import UserError
from nlptrials.data.user_files import store_frames
from nlptrials.io.tables import limits, sources
from support.saved import EXPECTED, HEADER, ROWS, labelled, read, rows_of, save


def test_a_folder_for_each_class(tmp_path):
    for number, text, label in ROWS:
        (tmp_path / label).mkdir(exist_ok=True)
        save(tmp_path / label, f"{text}\n".encode("cp1252"), f"{number}.txt")
    save(tmp_path / "neutral", b"\0\1", ".DS_Store")
    save(tmp_path, "About these files", "README")
    assert sorted(rows_of(tmp_path)) == sorted(EXPECTED)
    assert any("has no label" in warning for warning in read(tmp_path).warnings)


def test_a_url_is_read_and_its_signature_is_never_shown(tmp_path):
    save(tmp_path, [HEADER, *ROWS])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/data.csv?signature=secret"
            assert rows_of(url) == EXPECTED
            assert "secret" not in " ".join(read(url).notes)
        finally:
            server.shutdown()


def test_hub_shards_are_one_table_with_named_classes(tmp_path, monkeypatch):
    info = {"info": {"features": {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}}}
    shards = {"train-0-of-2": [0, 1], "train-1-of-2": [-1, 1], "test-0-of-1": [0, 0]}
    for name, labels in shards.items():
        table = pa.table(
            {"text": [name] * 2, "label": labels}, metadata={"huggingface": json.dumps(info)}
        )
        pq.write_table(table, tmp_path / f"{name}.parquet")
    monkeypatch.setattr(sources, "dataset_files", lambda *_: [f"{s}.parquet" for s in shards])
    monkeypatch.setattr(sources, "dataset_file", lambda repo, path, *_: tmp_path / path)
    found = rows_of("hf://datasets/some/reviews/train-*.parquet")
    assert found == [("train-0-of-2", "neg"), ("train-0-of-2", "pos"), ("train-1-of-2", "pos")]
    with pytest.raises(UserError, match=r"test-\*\.parquet, train-\*\.parquet"):
        read("hf://datasets/some/reviews")


def test_a_frame_is_stored_by_its_content():
    frame = pd.DataFrame({"text": ["one", 2, "NA", "four"], "label": [1, 0, 1, None]})
    data = store_frames({"train": frame, "validation": 0.2, "text": ["text"]})
    assert rows_of(data["train"]) == [("one", "1"), ("2", "0"), ("NA", "1")]
    assert data == store_frames({"train": frame.copy(), "validation": 0.2, "text": ["text"]})
    assert store_frames({"train": frame[::-1]})["train"] != data["train"]
    with pytest.raises(UserError, match="one split"):
        store_frames({"train": {"train": frame}})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    "content",
    [
        "text,label\n{},a\n",
        '[{{"text": "{}", "label": "a"}}]',
        '{{"text": "{}", "label": "a"}}\n' * 2,
    ],
)
def test_a_row_past_the_limit_is_refused(tmp_path, content):
    text = "x" * (limits.ROW_CHARACTERS + 1)
    with pytest.raises(UserError, match="10,000,000 characters"):
        read(save(tmp_path, content.format(text, text)))


def test_a_long_document_is_within_the_limit(tmp_path):
    text = "One line of many.\n" * 30_000
    assert rows_of(save(tmp_path, [["text", "label"], [text, "a"], ["Hi", "b"]]))[0] == (text, "a")


@pytest.mark.parametrize("depth", [40, 100_000])
def test_deep_json_is_refused(tmp_path, depth):
    with pytest.raises(UserError, match="32 levels"):
        read(save(tmp_path, '{"text": "a", "label": ' + "[" * depth + "]" * depth + "}"))


def test_too_many_labels_are_refused(tmp_path):
    with pytest.raises(UserError, match="10,000 different labels"):
        read(save(tmp_path, labelled(f"class {n}" for n in range(10_001))))


def test_files_that_expand_too_far_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    save(tmp_path, gzip.compress(b"a,b\n" * (1 << 20)), "a.gz")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * (4 << 20))
    table = pa.table({"text": ["x" * 2000] * 4000, "label": [0, 1] * 2000})
    pq.write_table(table, tmp_path / "a.parquet")
    for name in ("a.gz", "a.xlsx", "a.parquet"):
        with pytest.raises(UserError, match="expands"):
            read(tmp_path / name)
