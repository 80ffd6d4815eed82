import csv
import dataclasses
import datetime
import io
import json
import tracemalloc

import numpy as np
import openpyxl
import pytest

import nlptrials
from nlptrials import loading
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.user_files import rows
from nlptrials.inference import streaming
from nlptrials.inference.predictor import Predictor
from nlptrials.inference.results import Destination
from nlptrials.io.outputs import Output
from nlptrials.tasks import task_for
from support.saved import EXPECTED, HEADER, ROWS, delimited, save

TEXTS = [text for text, _ in EXPECTED]
FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", "\t=1", " =1", '"=1"', "a\r=1"]


@dataclasses.dataclass
class ByLength(Predictor):
    """Answers from a text's length alone, so that a test knows each row's answer."""

    schema: Schema

    @property
    def task(self):
        return task_for(self.schema)

    def predictions(self, examples, logits):
        odd = np.array([len(text) % 2 for text in examples.texts[0].to_pylist()])
        scores = np.log([[0.75, 0.25], [0.25, 0.75]])[odd]
        return self.task.predictions(scores, examples)

    @property
    def encoder(self):
        return TextEncoder(tokenizer=None, max_length=128)


@pytest.fixture
def predict(cli, monkeypatch):
    def run(*arguments, text="text", labels=("even", "odd"), kind="classification"):
        model = ByLength(Schema(kind, labels, columns={"text": text, "label": "label"}))
        monkeypatch.setattr(loading, "load", lambda *_, **__: model)
        return cli("predict", "model", *arguments)

    return run


def answer(text):
    return ["even", "odd"][len(text) % 2]


def test_a_hub_style_model_predicts_on_texts_pairs_and_files(cli, tiny, tmp_path):
    folder = tiny("bert", ("no", "yes"))
    model = nlptrials.load(folder)

    def same(found, expected):
        assert [r["logits"] for r in found] == [
            pytest.approx(r["logits"], abs=1e-6) for r in expected
        ]

    found = cli("predict", folder, save(tmp_path, [HEADER, *ROWS]), "--logits", "--json").json
    same(found, model.predict(TEXTS, logits=True))
    pair = model.predict(["my order"], ["the invoice"], logits=True)
    line = cli("predict", folder, "--text", "my order", "--pair", "the invoice", "--logits").out
    same([json.loads(line)], pair)
    pairs = save(tmp_path, "sentence1,sentence2\nmy order,the invoice\n")
    same(cli("predict", folder, pairs, "--logits", "--json").json, pair)


def test_truncated_rows_are_marked_in_every_output_and_counted(cli, tiny, tmp_path):
    folder, texts = tiny("bert", ("no", "yes")), ["my " * 510, "my " * 510 + "card", "my card"]
    file = save(tmp_path, [["text", "label"], *zip(texts, ["no", "yes", "no"], strict=True)])
    printed = cli("predict", folder, file, "--json")
    assert [row.get("truncated", "absent") for row in printed.json] == ["absent", True, "absent"]
    cli("predict", folder, file, "--out", tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [row[-1] for row in sheet.values] == ["truncated", False, True, False]
    scored = cli("evaluate", folder, "--data", file)
    compared = cli("compare", folder, folder, "--data", file)
    for output in (printed, scored, compared):
        assert "1 of 3 row(s) are truncated" in output.err
    assert "truncated" not in cli("predict", folder, "--text", texts[0]).err


def test_json_lines_keep_texts_exact_and_in_order(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_ROWS", 3)
    texts = [*FORMULAS, "cafe\u0301\r\n", "a\u2028b", ""]
    path = save(tmp_path, delimited([["id", "text"], *enumerate(texts)], lineterminator="\r\n"))
    found = [json.loads(line) for line in predict(path).out.splitlines()]
    assert [(r["row"], r["text"], r["columns"]) for r in found] == [
        (n, text, {"id": str(n)}) for n, text in enumerate(texts)
    ]
    assert [r["label"] for r in found[:8]] == list(map(answer, FORMULAS))


@pytest.mark.parametrize(
    "lines",
    [
        ["Good, but slow", "Bad, and late"],
        ["Good, but slow"] * 9,
        ['"5 stars', "", 'a 12"'],
        ["Hello,world"],
        ["It came late", "text, please", "Thanks a lot"],
        ["[URGENT] help", "# not a comment"],
        ["Great", "Great", "This one is a longer line"],
    ],
)
def test_plain_lines_are_one_text_each(predict, tmp_path, monkeypatch, lines):
    content = "\n".join(lines) + "\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    for source in ("-", save(tmp_path, content, "lines.txt")):
        assert [row["text"] for row in predict(source, "--json", text="body").json] == lines


@pytest.mark.parametrize(
    ("remembered", "content"),
    [
        ("Kommentar", [["kommentar ", "longer"], *([text, text * 3] for text in TEXTS)]),
        ("Kommentar", [["Kommentar"], *([text] for text in TEXTS)]),
        ("Kommentar", [[text] for text in TEXTS]),
        (1, [["", text] for text in TEXTS]),
        (1, [[number, "2024-05-01", text] for number, text, _ in ROWS]),
        (0, [HEADER, *ROWS]),
    ],
)
def test_the_remembered_column_is_found_in_a_later_file(predict, tmp_path, remembered, content):
    found = predict(save(tmp_path, content), "--json", text=remembered).json
    assert [row["text"] for row in found] == TEXTS


def test_a_missing_column_is_refused_until_a_key_names_it(predict, tmp_path):
    path = save(tmp_path, [["id", "body", "label"], *ROWS])
    refused = predict(path, text="review")
    assert (refused.code, refused.out) == (2, "")
    assert "no column 'review'. Set data.text to one of: id, body, label" in refused.err
    assert len(predict(path, "data.text=body", "--json", text="review").json) == len(ROWS)


def test_csv_keeps_the_users_columns_and_dialect_and_overwrites_none(predict, tmp_path):
    table = [["text", "Prediction", "price"], *([text, "mine", "-1,5"] for text in TEXTS)]
    dialect = {"delimiter": ";", "lineterminator": "\r\n"}
    path = save(tmp_path, delimited(table, **dialect).encode("cp1252"))
    assert predict(path, "--out", tmp_path / "out.csv").code == 0
    expected = [[*table[0], "prediction_2", "confidence", "truncated"]]
    expected += [[*row, answer(row[0]), "0,75", "false"] for row in table[1:]]
    assert (tmp_path / "out.csv").read_bytes() == delimited(expected, **dialect).encode("cp1252")


def test_no_cell_can_run_as_a_formula(predict, tmp_path):
    records = [{"text": text, "=name": text} for text in FORMULAS]
    path = save(tmp_path, json.dumps(records))
    for name in ("out.csv", "out.xlsx"):
        assert predict(path, "--out", tmp_path / name, labels=("=a", "=b")).code == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *cells = csv.reader(file)
    assert header == ["text", "'=name", "prediction", "confidence", "truncated"]
    assert [row[0] for row in cells] == ["'" + text for text in FORMULAS[:6]] + FORMULAS[6:]
    assert {row[2] for row in cells} == {"'=a", "'=b"}
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for row in sheet for cell in row[:3]} == {"s"}
    assert [r["text"] for r in predict(tmp_path / "out.xlsx", "--json").json] == FORMULAS


def test_xlsx_keeps_numbers_dates_and_codes(predict, tmp_path):
    book, row = openpyxl.Workbook(), ["007", 1.5, datetime.datetime(2024, 5, 1), "It is odd"]
    book.active.append(["code", "price", "sent", "text"])
    book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    assert predict(tmp_path / "in.xlsx", "--out", tmp_path / "out.xlsx").code == 0
    found = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert found[1] == (*row, "odd", 0.75, False)


def test_a_failure_leaves_earlier_output_and_the_input_as_they_were(predict, tmp_path):
    out = save(tmp_path, "earlier", "out.xlsx")
    path = save(tmp_path, [HEADER, *ROWS, ["9", "word " * 7000, "neutral"]])
    assert "32,767" in predict(path, "--out", out).err
    assert "the input itself" in predict(path, "--out", path).err
    assert out.read_text() == "earlier"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["data.csv", "out.xlsx"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give one of FILE"),
        (["a.csv", "--text", "b"], "Give one of FILE"),
        (["a.csv", "a.csv"], "Give one of FILE"),
        (["a.csv", "--pair", "b"], "--pair is the second text"),
        (["--text", "a subject", "--text", "its body"], "--text takes one text"),
        (["a.csv", "--out", "b.pdf"], "Name a .csv"),
        (["--text", "a", "data.text=body"], "--text is none"),
    ],
)
def test_bad_arguments_are_refused(predict, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    assert predict(save(tmp_path, [HEADER, *ROWS], "a.csv")).code == 0
    refused = predict(*arguments)
    assert (refused.code, refused.out) == (2, "")
    assert cause in refused.err


@pytest.mark.parametrize(
    ("source", "target"), [("csv", "csv"), ("jsonl", "jsonl"), ("jsonl", "json")]
)
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, source, target):
    monkeypatch.setattr(rows, "CHUNK_ROWS", 100)
    model = ByLength(Schema("classification", ("even", "odd"), columns={"text": "text"}))
    peaks = []
    for count in (1500, 4500):
        records = [{"text": f"{n} " + "word " * 400} for n in range(count)]
        content = {
            "csv": "text\n" + "".join(record["text"] + "\n" for record in records),
            "jsonl": "\n".join(map(json.dumps, records)),
        }[source]
        path = save(tmp_path, content, f"in.{source}")
        tracemalloc.start()
        try:
            done = streaming.predict_file(
                model, str(path), {}, Destination(Output(tmp_path / f"o.{target}"))
            )
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert done == count
    assert peaks[1] - peaks[0] < 1_000_000  # The further rows hold 6 MB of text.


def test_a_submission_uses_glues_names_whatever_the_models_order(cli, tiny, tmp_path, monkeypatch):
    model = tiny("bert", ("CONTRADICTION", "NEUTRAL", "ENTAILMENT"))
    texts = Examples.of(TEXTS, TEXTS[::-1])
    tests = {"MNLI-m.tsv": texts, "MNLI-mm.tsv": texts.take(np.arange(3))}
    monkeypatch.setattr(streaming, "load_test", lambda *_: tests)
    assert "Give --out a folder" in cli("predict", model, "--task", "mnli").err
    assert cli("predict", model, "--task", "mnli", "--out", tmp_path / "glue").code == 0
    answers = [row["label"].lower() for row in nlptrials.load(model).predict(TEXTS, TEXTS[::-1])]
    lines = ["index\tprediction", *(f"{n}\t{label}" for n, label in enumerate(answers))]
    assert (tmp_path / "glue/MNLI-m.tsv").read_text().splitlines() == lines
    assert (tmp_path / "glue/MNLI-mm.tsv").read_text().splitlines() == lines[:4]


@pytest.mark.real_data
def test_a_submission_has_a_line_for_each_test_row(cli, tiny):
    lines = cli("predict", tiny("bert", ("0", "1")), "--task", "wnli").out.splitlines()
    assert len(lines) == 1 + 146
    assert {line.split("\t")[1] for line in lines[1:]} <= {"0", "1"}


@pytest.mark.parametrize("text", ["Thanks", "it was late and/or broken", "word " * 100])
def test_a_text_given_as_the_file_is_pointed_to_the_flag(predict, text):
    refused = predict(text)
    assert refused.code == 2 and "Name a file" in refused.err and "to --text" in refused.err
    assert json.loads(predict("--text", text).out)["text"] == text


@pytest.mark.parametrize("name", ["c{}", "same"])
def test_naming_the_other_columns_takes_linear_work(predict, tmp_path, monkeypatch, name):
    folded = []
    monkeypatch.setattr(
        "nlptrials.io.tables.cells.fold", lambda text: folded.append(text) or text.lower()
    )
    header = ["text", *(name.format(number) for number in range(500))]
    path = save(tmp_path, [header, ["a text", *range(500)]])
    (row,) = predict(path, "--json").json
    assert list(row["columns"].values()) == list(map(str, range(500)))
    assert len(folded) < 30 * 500  # Trying each number in turn would take 125,000.
