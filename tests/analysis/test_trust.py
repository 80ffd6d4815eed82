"""`calibrate`, `target_precision`, intervals and out-of-scope rows, through whole runs."""

import csv
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import nlptrials
from nlptrials import UserError
from nlptrials.analysis.trust import confidence_figures
from nlptrials.data.examples import Examples, Schema
from nlptrials.runs.predictions import read_predictions
from nlptrials.tasks import task_for
from nlptrials.training.recorder import Recorder
from support.tiny import sample_rows, write_csv
from support.training import LSTM, assert_same_run, changed, fit, write_config

TEXTS = [row["text"] for row in sample_rows()[:12]]
PROBE = {"probe": True, "learning_rate": None, "epochs": None}
TRUSTING = {"calibrate": True, "target_precision": 0.6}
SEEDS = {"type": "categorical", "vals": [1, 2]}


def logits_of(out, texts=TEXTS):
    return np.array([each["logits"] for each in nlptrials.load(out).predict(texts, logits=True)])


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ({}, {}),
        ({}, LSTM),
        ({}, {"lora_rank": 2}),
        ({}, PROBE),
        ({"folds": 2}, PROBE),
        ({"folds": 2}, {"seed": SEEDS}),
    ],
    ids=["bert", "lstm", "lora", "probe", "probe under folds", "search under folds"],
)
def test_a_saved_model_has_its_logits_divided_by_the_temperature_once(
    config, tmp_path, data, settings
):
    config = changed(config, data | {"max_train_rows": 96}, **settings)
    config |= {"searcher": {"name": "grid"}} if "seed" in settings else {}
    nlptrials.run(config, out=tmp_path / "plain")
    result = nlptrials.run(changed(config, calibrate=True), out=tmp_path / "out")
    temperature = result["confidence"]["temperature"]
    assert abs(np.log(temperature)) > 0.01  # A hundred times the tolerance below.
    for read in (logits_of, lambda out: np.array([r["logits"] for r in read_predictions(out)])):
        expected = read(tmp_path / "plain") / temperature
        np.testing.assert_allclose(read(tmp_path / "out"), expected, atol=1e-4 * np.ptp(expected))


def test_a_kill_and_a_deleted_model_change_no_calibration(config, tmp_path, monkeypatch):
    config, out = changed(config, {"max_train_rows": 96}, epochs=2, **TRUSTING), tmp_path / "out"
    whole = nlptrials.run(config, out=tmp_path / "whole")
    upload_end = Recorder.on_checkpoint_upload_end

    def killed(self, uuid):
        upload_end(self, uuid)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recorder, "on_checkpoint_upload_end", killed)
        nlptrials.run(config, out=out)
    assert nlptrials.run(config, out=out)["confidence"] == whole["confidence"]
    assert_same_run(tmp_path / "whole", out)

    config, out = changed(config, epochs=1), tmp_path / "deleted"
    nlptrials.run(config, out=out)
    before = {file.name: file.read_bytes() for file in (out / "model").iterdir()}
    shutil.rmtree(out / "model")
    nlptrials.run(config, out=out)
    assert {file.name: file.read_bytes() for file in (out / "model").iterdir()} == before


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_every_output_accepts_the_same_rows(config, tmp_path, cli, capsys, monkeypatch, kind):
    out, export = tmp_path / "out", tmp_path / "export"
    settings = PROBE | {"calibrate": True, "target_precision": 0.55 - 0.3 * (kind[0] == "m")}
    result = nlptrials.run(
        changed(config, {"folds": 3, "kind": kind, "test": 0.2}, **settings), out=out
    )
    saved = read_predictions(out, "test_predictions.jsonl")
    texts, accepted = [row["text"] for row in saved], [row["accepted"] for row in saved]
    assert 0 < np.mean(accepted) == result["confidence"]["coverage"] < 1
    right = [row.get("label", row.get("labels")) == row["gold"] for row in saved if row["accepted"]]
    assert result["confidence"]["precision"] == np.mean(right)
    assert (result["confidence"]["min_logit"] is None) == (kind == "multi_label")

    texts, accepted = [*texts, "", " ", "🙂"], [*accepted, False, False, False]
    file = write_csv(tmp_path / "new.csv", [{"id": 1, "text": text} for text in texts])
    assert cli("predict", out, file, "--out", tmp_path / "sheet.csv").code == 0
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig", newline="") as sheet:
        assert [row["accepted"].lower() == "true" for row in csv.DictReader(sheet)] == accepted
    assert cli("export", out, "--format", "onnx", "--out", export).code == 0
    assert [each["accepted"] for each in nlptrials.load(export).predict(texts)] == accepted
    code = (export / "README.md").read_text().split("```python")[1].split("```")[0]
    monkeypatch.chdir(export)
    exec(re.sub(r"(?m)^texts = .*", "", code), {"texts": texts})
    assert ["not accepted" not in line for line in capsys.readouterr().out.splitlines()] == accepted


def test_a_target_that_cannot_be_met_is_said_and_accepts_nothing(config, tmp_path):
    config = changed(config, {"max_train_rows": 32}, target_precision=0.999)
    result = nlptrials.run(config, out=tmp_path)
    assert any("0.999 cannot be met" in line and "2,995" in line for line in result["warnings"])
    assert "0.999 cannot be met" in (tmp_path / "report.html").read_text()
    assert not any(each["accepted"] for each in nlptrials.load(tmp_path).predict(TEXTS))


@pytest.mark.parametrize("key", TRUSTING)
def test_a_regression_refuses_each_setting_by_name(config, tmp_path, key):
    rows = [{"text": text, "label": len(text) / 7} for text in TEXTS]
    data = {"train": write_csv(tmp_path / "rows.csv", rows)}
    with pytest.raises(UserError, match=f"hyperparameters.{key} has no use in regression"):
        fit(config, tmp_path / "out", data, **{key: TRUSTING[key]})


def test_copies_of_a_text_are_one_piece_of_evidence(config, tmp_path, cli):
    def figures(copies):
        rows, out = sample_rows()[::4], tmp_path / f"run{copies}"
        test = write_csv(tmp_path / f"test{copies}.csv", rows[::2] * copies)
        data = {"train": write_csv(tmp_path / "train.csv", rows[1::2]), "test": test}
        ran = nlptrials.run(changed(config, data, **PROBE), out=out)
        scored = cli("evaluate", out, "--data", test, "--json").json
        nlptrials.run(changed(config, data, max_seq_length=4, **PROBE), out=f"{out}_cut")
        compared = cli("compare", out, f"{out}_cut", "--json").json["runs"][1]
        ends = ran["intervals"]["accuracy"], scored["intervals"]["accuracy"], compared["interval"]
        return [np.ptp(each) for each in ends]

    assert figures(10) == pytest.approx(figures(1), rel=0.2)


def test_copies_do_not_narrow_the_interval_of_the_accepted_rows():
    options = {"target_precision": 0.7, "min_confidence": 0.5}
    task = task_for(
        Schema.from_json({"kind": "classification", "labels": "ab", "options": options})
    )

    def low(copies):
        numbers = np.repeat(np.arange(40), [1] * 30 + [copies] * 10)
        rows = Examples.of([f"a{n}" for n in numbers], targets=(numbers < 8).astype(int))
        logits = np.tile([3.0, 0], (len(rows), 1))
        return confidence_figures(task, logits, rows, None)["precision_interval"][0]

    assert low(50) == pytest.approx(low(1))


@pytest.mark.parametrize("group", [None, "user"])
def test_many_copies_of_a_right_text_leave_the_headline_as_unsure(config, tmp_path, cli, group):
    def written(name, rows):
        own = [row | {"user": f"{name}{number}"} for number, row in enumerate(rows)]
        return write_csv(tmp_path / f"{name}.csv", own)

    def run(name, test):
        data = {"train": written("train", rows[1::2]), "test": test, "group": group}
        return nlptrials.run(changed(config, data, **PROBE), out=tmp_path / name)

    rows = sample_rows()[::4]
    low = run("once", written("once", rows[::2]))["intervals"]["accuracy"][0]
    answers = nlptrials.load(tmp_path / "once").predict([row["text"] for row in rows[::2]])
    right = [
        row for row, own in zip(rows[::2], answers, strict=True) if own["label"] == row["label"]
    ]
    test = written("copies", rows[::2] + right[:5] * 100)
    ran = run("copies", test)
    scored = cli("evaluate", tmp_path / "copies", "--data", test, "--json").json
    lows = [each["intervals"]["accuracy"][0] for each in (ran, scored)]
    assert ran["test_metrics"]["accuracy"] > 0.9 and lows == pytest.approx([low, low], abs=0.03)


def test_every_headline_has_the_interval_of_its_groups(config, tmp_path, cli):
    def grouped(name, rows):
        own = [
            {"text": row["text"] + " ." * copy, "label": row["label"], "user": f"{name}{number}"}
            for number, row in enumerate(rows)
            for copy in range(6)
        ]
        return write_csv(tmp_path / f"{name}.csv", own)

    rows, out = sample_rows(), tmp_path / "out"
    data = {"train": grouped("train", rows[:60]), "test": grouped("test", rows[60:90])}
    config = changed(config, data | {"group": "user"}, **PROBE)
    config["searcher"] = {"name": "single", "metric": "accuracy", "smaller_is_better": False}
    ran = cli("run", write_config(tmp_path / "grouped.yaml", config), "--out", out)
    assert ran.code == 0, ran.err
    ends = json.loads((out / "result.json").read_text())["intervals"]["accuracy"]
    scored = cli("evaluate", out, "--data", data["test"])
    pages = [(out / name).read_text() for name in ("report.html", "model/README.md")]
    assert all("{:.4f} to {:.4f}".format(*ends) in each for each in (ran.out, scored.out, *pages))
    by_row = cli("evaluate", out, "--data", data["test"], "data.group=null", "--json").json
    assert np.ptp(ends) > 1.5 * np.ptp(by_row["intervals"]["accuracy"])
    assert len({row["group"] for row in read_predictions(out, "test_predictions.jsonl")}) == 30


def test_out_of_scope_rows_are_scored_apart_when_the_user_names_them(config, tmp_path, cli):
    rows = [{"text": row["text"], "label": row["label"]} for row in sample_rows()]
    other = [{"text": f"what is {n} times {n}", "label": "Chit chat"} for n in range(9)]
    data = {
        "train": write_csv(tmp_path / "train.csv", rows[:400]),
        "test": write_csv(tmp_path / "test.csv", other + rows[400:]),
    }
    config, out = changed(config, data, **PROBE | TRUSTING), tmp_path / "out"
    for names, message in [(None, "data.out_of_scope can name"), ("billing", "a training label")]:
        with pytest.raises(UserError, match=message):
            nlptrials.run(changed(config, {"out_of_scope": names}), out=out)
    result = nlptrials.run(changed(config, {"out_of_scope": "Chit chat"}), out=out)
    assert (result["rows"]["test"], result["rows"]["out_of_scope"]) == (80, 9)

    found = nlptrials.load(out).predict([row["text"] for row in other + rows[400:]], logits=True)
    right = [each["label"] == row["label"] for each, row in zip(found[9:], rows[400:], strict=True)]
    sure = [max(each["probabilities"].values()) for each in found]
    assert "data.out_of_scope=LABEL" in cli("evaluate", out, "--data", data["test"]).err
    scored = cli("evaluate", out, "--data", data["test"], "data.out_of_scope=[Chit chat]", "--json")
    assert (
        result["test_metrics"]["accuracy"] == scored.json["metrics"]["accuracy"] == np.mean(right)
    )
    for figures in (result["confidence"], scored.json["confidence"]):
        outside = figures["out_of_scope"]
        assert outside["auroc"] == pytest.approx(roc_auc_score(np.arange(89) >= 9, sure))
        largest = [max(each["logits"]) for each in found]
        assert outside["logit_auroc"] == pytest.approx(roc_auc_score(np.arange(89) >= 9, largest))
        assert outside["accepted"] == np.mean([each["accepted"] for each in found[:9]])


MINILM = "sentence-transformers/all-MiniLM-L12-v2"


@pytest.mark.real_data
@pytest.mark.hub(MINILM)
def test_most_of_clinc150s_out_of_scope_rows_are_not_accepted(tmp_path):
    """On its validation rows, with 10 training rows of each class."""
    splits = json.loads(Path(os.environ["NLPTRIALS_DATA"], "clinc150/data_full.json").read_bytes())

    def file(name, rows):
        return write_csv(tmp_path / name, [{"text": text, "label": label} for text, label in rows])

    data = {
        "train": file("train.csv", splits["train"][::10]),
        "test": file("test.csv", splits["val"][::5] + splits["oos_val"] + splits["oos_train"]),
        "out_of_scope": ["oos"],
        "folds": 5,
    }
    settings = {"model_name_or_path": MINILM, "probe": True, "epochs": 0, "names_as_rows": True}
    settings |= {"calibrate": True, "target_precision": 0.95}
    result = nlptrials.run({"data": data, "hyperparameters": settings}, out=tmp_path / "run")
    assert result["confidence"]["out_of_scope"]["accepted"] <= 0.25
    assert result["confidence"]["coverage"] > 0.85
