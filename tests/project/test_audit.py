"""`audit`. A row's embedding is made from its words here, so that the right answers are known."""

import csv
import shlex
import zlib

import numpy as np
import pytest
from openpyxl import Workbook, load_workbook

from nlptrials.config.experiment import load_experiment
from nlptrials.data.corpus import load_corpus
from nlptrials.io.cache import Cache
from nlptrials.probe.model import Probe
from nlptrials.recipe import resolve
from support.saved import rows_of, save
from support.tiny import sample_rows, write_csv
from support.training import LSTM, changed, write_config

TOPICS = ("card", "parcel", "login")


def embedding(text):
    """A direction for each topic that the text names, and noise from its first word."""
    noise = np.random.default_rng(zlib.crc32(text.split()[0].encode())).normal(size=32) * 0.15
    return noise + np.pad([float(topic in text) for topic in TOPICS], (0, 29))


@pytest.fixture
def audit(cli, tiny, tmp_path, monkeypatch):
    def embed(self, examples):
        first, *second = (np.array(list(map(embedding, c.to_pylist()))) for c in examples.texts)
        if second:  # Only the cosine.
            cosines = (first * second[0]).sum(1, keepdims=True)
            first = np.pad(cosines, ((0, 0), (0, self.model.features.width - 1)))
        return first.astype(np.float32)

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
    user = {(row["text"],): row["user"] for row in rows[:90]}
    fitted, predict = set(), Probe.fold_logits

    def checked(self, train, held_out):
        users = np.array([user[texts] for texts in self.train.tuples()])
        assert not set(users[train]) & set(users[held_out])
        fitted.update(self.train.tuples())
        return predict(self, train, held_out)

    monkeypatch.setattr(Probe, "fold_logits", checked)
    assert audit(rows, group="user", test=0.2, text="text", label="label").code == 0
    tested = load_corpus(load_experiment("a.yaml").data, Cache.open()).test.tuples()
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


def test_a_second_round_keeps_the_ids_and_doubles_no_row_or_column(audit):
    pool = [{"id": f"P{n}", "text": f"y{n} card or parcel"} for n in range(9)]
    keys = {"unlabeled": write_csv("pool.csv", pool), "text": "text", "label": "label"}
    audit(topical(w3="login"), "--out", "one.csv", "--to-label", 4, **keys)
    first = read("one.csv")
    first[0]["label"] = first[1]["label"] = "card"  # The suspect, and one row to label.
    audit(write_csv("one.csv", first), "--out", "two.csv", "--to-label", 9, **keys)
    second = read("two.csv")
    assert list(second[0]) == ["text", "label", "id", "suggested", "score", "audit", "row"]
    assert len(second) == len({row["text"] for row in second}) == 99
    assert {row["id"]: row["text"] for row in second if row["id"]} == {
        row["id"]: row["text"] for row in pool
    }
    assert sum(row["audit"] == "to label" for row in second) == 8
    corrected = next(row for row in second if row["text"] == "w3 my card")
    assert (corrected["audit"], corrected["row"]) == ("", "3")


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
    assert "which of their words differ" in found["warnings"][-1]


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


def trained_on(*overrides):
    """Each split's texts and labels, in the order in which a run gets them."""
    corpus = load_corpus(load_experiment("a.yaml", overrides).data, Cache.open())
    labels = corpus.schema.labels
    return {
        name: [(*texts, labels[at]) for texts, at in zip(rows.tuples(), rows.gold, strict=True)]
        for name, rows in corpus.splits().items()
    }


def formulas(card="card"):
    """Texts and groups that start as a formula does, or as a guarded one."""
    starts = ["@shop ", "- ", "=1+1 ", "", "'@home' ", "''- ", "'tis ", " +"]
    return [
        {
            "text": starts[n % 8] + row["text"],
            "label": row["label"].replace("card", card),
            "@user": f"@u{n // 2}",
        }
        for n, row in enumerate(topical(w3="login", w50="card"))
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.xlsx"])
@pytest.mark.parametrize(
    ("card", "keys"),
    [("card", {"test": 0.15}), ("@card", {"group": "@user", "max_train_rows": 40})],
)
def test_the_sheet_trains_exactly_as_the_file_did(audit, name, card, keys):
    rows = formulas(card)
    assert audit(rows, "--out", name, text="text", label="label", **keys).code == 0
    from_file = trained_on()
    assert set(from_file["train"]) <= {(row["text"], row["label"]) for row in rows}
    assert trained_on(f"data.train={name}") == from_file


def test_a_sheet_runs_no_formula_and_trains_the_same_once_sorted_and_saved_as_xlsx(audit):
    audit(formulas(), "--out", "out.csv", text="text", label="label")
    lines = sorted(read("out.csv"), key=lambda line: line["label"])
    book, header = Workbook(), [name.title() for name in lines[0]]
    for cells in [header, *(list(line.values()) for line in lines)]:
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
        book.active.append(cells[::-1])
    book.save("saved.xlsx")
    assert trained_on("data.train=saved.xlsx") == trained_on()


def test_a_sheet_with_no_header_and_a_sheet_of_a_sheet_train_the_same(audit, tmp_path):
    save(tmp_path, [[row["text"], row["label"]] for row in formulas()], "rows.csv")
    audit("rows.csv", "--out", "bare.csv", text=0, label=1, header=False)
    assert trained_on("data.train=bare.csv") == trained_on()
    audit(formulas(), "--out", "first.csv", text="text", label="label")
    from_file = trained_on()
    suspects = audit("first.csv", "--json", "--out", "second.csv", text="text", label="label").json
    assert trained_on("data.train=second.csv") == from_file
    lines = read("first.csv")
    assert {lines[each["row"]]["row"] for each in suspects["suspects"]} >= {"3", "50"}


def test_a_file_that_predict_wrote_is_read_without_its_guards(cli, tiny, tmp_path):
    rows = [["text", "label"], ["@shop hello", "a"], ["'- so' she said", "b"], ["- one", "b"]]
    path, out = save(tmp_path, rows), tmp_path / "out.csv"
    assert cli("predict", tiny("bert", ("a", "b")), path, "--out", out).code == 0
    assert rows_of(out) == rows_of(path) == [tuple(row) for row in rows[1:]]


def meanwhile(monkeypatch, act):
    """The user does something while the probe is fitted."""
    fit, pending = Probe.fit, [act]

    def interrupted(self, *rows):
        if pending:
            pending.pop()()
        return fit(self, *rows)

    monkeypatch.setattr(Probe, "fit", interrupted)


@pytest.mark.parametrize("arguments", [["--out", "out.csv"], ["--json"]])
@pytest.mark.parametrize("change", [lambda rows: rows[1:], lambda rows: rows[::-1]])
def test_a_file_that_changes_during_the_audit_is_refused(
    audit, monkeypatch, tmp_path, change, arguments
):
    rows = topical(w3="login")
    meanwhile(monkeypatch, lambda: write_csv("rows.csv", change(rows)))
    done = audit(rows, *arguments)
    assert (done.code, done.out) == (2, "") and "rows.csv changed while" in done.err
    assert not (tmp_path / "out.csv").exists()


def test_a_sheet_that_appears_during_the_audit_is_kept(audit, monkeypatch, tmp_path):
    meanwhile(monkeypatch, lambda: (tmp_path / "out.csv").write_text("my corrections"))
    done = audit(topical(), "--out", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "my corrections"
    assert done.code == 2 and "appeared while" in done.err


@pytest.mark.parametrize(
    ("count", "keys", "settings"),
    [
        (40, {}, {"names_as_rows": True, "class_weights": "balanced"}),
        (400, {"max_train_rows": 210}, {}),  # Too many for the recipe to use the names.
    ],
)
def test_the_audits_score_is_that_of_the_probe_that_a_run_fits(
    cli, tiny, tmp_path, count, keys, settings
):
    train = write_csv(tmp_path / "rows.csv", sample_rows()[:count])
    config = {
        "data": {"train": str(train), "test": 0.2, "folds": 5, **keys},
        "hyperparameters": {
            "model_name_or_path": tiny("bert"),
            "probe": True,
            "epochs": 0,
            "calibrate": False,
            **settings,
        },
        "searcher": {"name": "single", "metric": "loss"},
    }
    path = write_config(tmp_path / "a.yaml", config)
    ran = cli("run", path, "--out", tmp_path / "run", "--json").json["metrics"]["loss"]
    audited = cli("audit", path, "--json").json["learning_curve"][-1]["score"]
    assert audited == pytest.approx(ran, abs=1e-4)


def test_rows_of_a_tiny_class_are_too_rare_to_judge_and_are_no_suspects(audit):
    rows = topical(w3="login")
    rows += [{"text": "x1 any jobs", "label": "careers"}] * 6  # Duplicates teach nothing more.
    rows += [{"text": f"y{n} an interview", "label": "press"} for n in range(2)]
    rows += [{"text": "z1 my parcel", "label": "parcle"}]
    found = audit(rows, "--json", "--out", "out.csv").json
    assert [suspect["row"] for suspect in found["suspects"]] == [3]
    too_rare = {each["row"]: each["suggested"] for each in found["too_rare"]}
    assert sorted(too_rare) == list(range(90, 99)) and too_rare[98] == "parcel"
    assert [line["audit"] for line in read("out.csv")[:11]] == ["suspect", *["too rare"] * 9, ""]
    assert "Too rare to judge" in audit(rows).out


def test_beside_a_rare_label_a_rows_other_labels_are_still_judged(audit):
    rows = topical(120, w0="card;press", w3="login;press")
    found = audit(rows, "--json", kind="multi_label").json
    assert [(each["row"], each["suggested"]) for each in found["suspects"]] == [
        (3, ["card", "press"])
    ]
    assert [each["row"] for each in found["too_rare"]] == [0]
