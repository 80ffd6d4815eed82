"""`audit`. A row's embedding is made from its words here, so that the right answers are known."""

import csv
import shlex
import zlib

import numpy as np
import pytest
from openpyxl import load_workbook

from nlptrials.config.experiment import load_experiment
from nlptrials.data.corpus import load_corpus
from nlptrials.io.cache import Cache
from nlptrials.probe.model import Probe
from nlptrials.recipe import resolve
from support.tiny import write_csv
from support.training import LSTM, changed, write_config

TOPICS = ("card", "parcel", "login")


def embedding(text):
    """A direction for each topic that the text names, and noise from its first word."""
    noise = np.random.default_rng(zlib.crc32(text.split()[0].encode())).normal(size=32) * 0.15
    return noise + np.pad([float(topic in text) for topic in TOPICS], (0, 29))


@pytest.fixture
def audit(cli, tiny, tmp_path, monkeypatch):
    def embed(self, examples):
        return np.array([embedding(text) for (text,) in examples.tuples()], np.float32)

    def run(rows, *arguments, **data):
        train = rows if isinstance(rows, str) else write_csv("rows.csv", rows)
        settings = {"model_name_or_path": tiny("bert"), "probe": True}
        config = {"data": {"train": str(train), **data}, "hyperparameters": settings}
        return cli("audit", write_config(tmp_path / "a.yaml", config), *arguments)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Probe, "embed", embed)
    return run


def topical(count=90, **wrong):
    rows = [{"text": f"w{n} my {TOPICS[n % 3]}", "label": TOPICS[n % 3]} for n in range(count)]
    for name, label in wrong.items():
        rows[int(name[1:])]["label"] = label
    return rows


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_wrong_labels_are_the_suspects_and_make_the_confusions(audit):
    found = audit(topical(w3="login", w30="login", w7="card"), "--json").json
    wrong = {(s["row"], s["text"], s["label"], s["suggested"]) for s in found["suspects"]}
    assert wrong == {
        (3, "w3 my card", "login", "card"),
        (30, "w30 my card", "login", "card"),
        (7, "w7 my parcel", "card", "parcel"),
    }
    scores = [suspect["score"] for suspect in found["suspects"]]
    assert scores == sorted(scores, reverse=True)
    assert found["confusions"][0] == {
        "label": "login",
        "predicted": "card",
        "rows": 2,
        "share": 2 / 32,
    }
    assert [point["rows"] for point in found["learning_curve"]] == pytest.approx(
        [9, 18, 36, 72], abs=1
    )
    assert found["learning_curve"][-1]["score"] == pytest.approx(87 / 90)
    assert "only a suspect" in audit(topical()).out


def test_rows_that_were_left_out_keep_their_numbers(audit, tmp_path):
    lines = [f"{row['text']},{row['label']}" for row in topical(w1="", w60="login")]
    lines[40] = "a,row,that,does,not,fit"
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *lines]))
    found = audit("rows.csv", "--json", "--out", "out.csv", bad_rows="skip", validation=0.3).json
    assert [suspect["row"] for suspect in found["suspects"]] == [60]
    assert all(row["text"].split()[0] == f"w{row['row']}" for row in read("out.csv"))


def test_no_probe_learns_from_a_test_row_a_duplicate_or_a_row_of_the_same_group(audit, monkeypatch):
    rows = [row | {"user": f"u{n // 2}"} for n, row in enumerate(topical())]
    rows += [row | {"user": ""} for row in rows[:20]]
    unit, fits, fit, predict = np.r_[0:90, 0:20] // 2, [], Probe.fit, Probe.fold_logits

    def checked(self, train, held_out):
        assert not set(unit[train]) & set(unit[held_out])
        return predict(self, train, held_out)

    monkeypatch.setattr(Probe, "fold_logits", checked)
    monkeypatch.setattr(Probe, "fit", lambda self, own: fits.append(own) or fit(self, own))
    assert audit(rows, group="user", test=0.2, text="text", label="label").code == 0
    tested = load_corpus(load_experiment("a.yaml").data, Cache.open()).test.tuples()
    fitted = {(rows[row]["text"],) for row in np.concatenate(fits)}
    assert tested and fitted == {(row["text"],) for row in rows} - set(tested)


def test_a_test_file_is_never_opened(audit, tmp_path):
    (tmp_path / "test.csv").write_bytes(b"SQLite format 3")
    assert audit(topical(), "--json", test="test.csv").json["rows"] == 90


def test_more_labels_pay_only_while_the_curve_rises(audit):
    assert audit(topical(), "--json").json["more_labels"]["pays"] == "no"
    # Each first word has one label, and four rows: more rows show more of the words.
    rows = [{"text": f"w{n % 25} n{n}", "label": f"class {n % 25}"} for n in range(100)]
    assert audit(rows, "--json", kind="classification").json["more_labels"]["pays"] == "yes"


def test_a_missing_label_among_several_and_a_value_far_off_are_suspects(audit):
    rows = topical(120)
    for row in rows[::6]:
        row |= {"text": f"{row['text']} login", "label": "card;login"}
    rows[12]["label"] = "card"
    first = audit(rows, "--json", kind="multi_label").json["suspects"][0]
    assert (first["row"], first["label"], first["suggested"]) == (12, ["card"], ["card", "login"])
    rows = [row | {"label": 100.5 * (n % 3)} for n, row in enumerate(topical())]
    rows[9]["label"] = 200.5
    found = audit(rows, "--json", kind="regression").json
    assert found["suspects"][0]["row"] == 9 and found["suspects"][0]["suggested"] < 100
    assert len(found["suspects"]) < 6 and found["confusions"] == []


def test_the_rows_to_label_are_uncertain_and_unlike_each_other(audit):
    unsure = ["x1 card or parcel", "x1 card or parcel, please", "x2 login or card"]
    pool = [*(f"y{n} my card" for n in range(20)), *unsure, "w0 my card"]
    write_csv("pool.csv", [{"text": text} for text in pool])
    picked = audit(topical(), "--json", "--to-label", 2, unlabeled="pool.csv").json["to_label"]
    assert sorted(row["text"][:2] for row in picked) == ["x1", "x2"]
    picked = audit(topical(), "--json", unlabeled="pool.csv").json["to_label"]
    assert len(picked) == 22 and "w0 my card" not in [row["text"] for row in picked]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_the_sheet_keeps_text_as_text_and_the_printed_command_reads_it(audit, cli, name):
    rows = [{"message": row["text"], "team": row["label"]} for row in topical(w3="login")]
    rows[3]["message"] = "=1+1 my card"
    write_csv("pool.csv", [{"message": "x1 card or parcel"}])
    done = audit(rows, "--out", name, unlabeled="pool.csv")
    if name == "out.csv":
        first, second, *rest = read(name)
        assert (first["message"], first["suggested"], first["row"]) == (
            "'=1+1 my card",
            "card",
            "3",
        )
        assert (second["team"], second["audit"], len(rest)) == ("", "to label", 89)
    else:
        cell = load_workbook(name).active["A2"]
        assert (cell.value, cell.data_type) == ("=1+1 my card", "s")
    arguments = shlex.split(done.err.partition("nlptrials run")[2])
    checked = cli("check", *arguments, "--json").json
    assert sum(checked["labels"].values()) == 90
    assert set(checked["labels"]) == set(TOPICS)
    assert "exists already" in audit(rows, "--out", name).err


def test_any_model_is_replaced_by_a_sentence_encoder(cli, config, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(resolve, "GENERAL_ENCODER", tiny("roberta"))
    trained = {"model_name_or_path": tiny("bert", ("a", "b")), "pooling": "mean"}
    for settings, why in ((LSTM, "no sentence encoder"), (trained, "trained for labels")):
        own = changed(config, {"max_train_rows": 40}, **settings)
        done = cli("audit", write_config(tmp_path / "a.yaml", own), "--json")
        assert done.json["encoder"] == tiny("roberta") and why in done.err


def test_pairs_are_audited_with_a_warning(audit):
    rows = [
        {"a": f"w{n} card", "b": f"v{n} {TOPICS[n % 2]}", "label": "other" if n % 2 else "same"}
        for n in range(60)
    ]
    rows[4]["label"] = "other"
    found = audit(rows, "--json", text=["a", "b"]).json
    assert (found["suspects"][0]["row"], found["suspects"][0]["pair"]) == (4, "v4 card")
    assert "how alike" in found["warnings"][-1]


def test_what_cannot_be_audited_is_refused(audit):
    questions = [{"question": "Who?", "context": f"Ann {n}", "answer": "Ann"} for n in range(20)]
    questions[0]["answer"] = "0"
    assert "question_answering labels parts" in audit(questions, kind="question_answering").err
    assert "needs 16 rows" in audit(topical(9)).err
    assert "Name a .csv" in audit(topical(), "--out", "out.pdf").err


def test_a_benchmark_becomes_a_sheet_of_its_training_rows(cli, benchmarks, tiny, tmp_path):
    settings = {"model_name_or_path": tiny("bert"), "probe": True}
    path = write_config(
        tmp_path / "a.yaml", {"data": {"task": "sst2"}, "hyperparameters": settings}
    )
    train = load_corpus(load_experiment(path).data, Cache.open()).train.tuples()
    done = cli("audit", path, "--out", tmp_path / "out.csv")
    assert done.code == 0, done.err
    assert {int(row["row"]): (row["text"],) for row in read(tmp_path / "out.csv")} == dict(
        enumerate(train)
    )
    assert cli("check", *shlex.split(done.err.partition("nlptrials run")[2])).code == 0


def test_a_sheet_never_renames_a_label_that_looks_like_a_formula(audit, tmp_path):
    rows = [row | {"label": row["label"].replace("card", "@card")} for row in topical()]
    refused = audit(rows, "--out", "out.csv")
    assert refused.code == 2 and "--out out.xlsx" in refused.err
    assert not (tmp_path / "out.csv").exists()
    assert audit(rows, "--out", "out.xlsx").code == 0
    data = load_experiment(tmp_path / "a.yaml", ["data.train=out.xlsx"]).data
    assert list(load_corpus(data, Cache.open()).schema.labels) == ["@card", "login", "parcel"]
