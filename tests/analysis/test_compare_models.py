"""`compare --data`, on models whose answers are known."""

import json

import pytest
from sklearn.metrics import f1_score

import nlptrials
from support.tiny import ROOT, sample_rows, write_csv

EXPORT = ROOT / "tests/format_1/onnx"


def test_a_model_misses_the_labels_that_it_lacks(cli, tiny, tmp_path):
    rows = sample_rows()[:80]
    gold, file = [row["label"] for row in rows], write_csv(tmp_path / "rows.csv", rows)
    models = (tiny("bert", ("other", *sorted(set(gold), reverse=True))), EXPORT)
    found = cli("compare", *models, "--data", file, "--metric", "f1_macro", "--json").json
    for model, line in zip(models, found["runs"], strict=True):
        answers = [p["label"] for p in nlptrials.load(model).predict([row["text"] for row in rows])]
        assert line["mean"] == pytest.approx(f1_score(gold, answers, average="macro"))
    assert found["scored_on"] == "data" and "onnx lacks" in found["warnings"][0]
    assert "is infinite" in cli("compare", *models, "--data", file, "--metric", "loss").err
    outside = sorted(set(gold) - set(nlptrials.load(EXPORT).schema.labels))
    found = cli("compare", *models, f"data.out_of_scope={outside}", "--data", file, "--json").json
    assert found["rows"] == sum(label not in outside for label in gold)


def test_several_labels_are_averaged_over_the_same_set(cli, tiny, tmp_path):
    rows = [
        {"body": r["text"], "tags": "a;c" if n % 2 else "b"}
        for n, r in enumerate(sample_rows()[:30])
    ]
    kind = {"problem_type": "multi_label_classification"}
    models = (tiny("bert", ("b", "a"), **kind), tiny("bert", ("c", "d", "a"), **kind))
    file, keys = write_csv(tmp_path / "rows.csv", rows), ("data.text=body", "data.label=tags")
    found = cli("compare", *models, *keys, "--data", file, "--metric", "f1_macro", "--json").json
    gold = [[label in row["tags"] for label in "abcd"] for row in rows]
    for model, line in zip(models, found["runs"], strict=True):
        answers = nlptrials.load(model).predict([row["body"] for row in rows])
        chosen = [[label in answer["labels"] for label in "abcd"] for answer in answers]
        expected = f1_score(gold, chosen, average="macro", zero_division=0)
        assert line["mean"] == pytest.approx(expected)


def test_models_that_cannot_be_compared_are_refused(cli, tiny, tmp_path):
    file = write_csv(tmp_path / "rows.csv", sample_rows()[:20])
    for labels, message in ((("x", "y"), "do not match"), (("score",), "models of one kind")):
        refused = cli("compare", tiny("bert", labels), EXPORT, "--data", file)
        assert refused.code == 2 and message in refused.err


def test_runs_with_the_same_test_rows_compare_on_those(cli, config, tmp_path):
    config["data"] |= {"test": 0.1, "max_train_rows": 32}
    nlptrials.run(config, out=tmp_path / "a")
    config["data"]["validation"] = 0.1
    nlptrials.run(config, out=tmp_path / "b")
    found = cli("compare", tmp_path / "a", tmp_path / "b", "--metric", "loss", "--json").json
    result = json.loads((tmp_path / "b/result.json").read_text())
    assert (found["scored_on"], found["rows"]) == ("test", result["rows"]["test"])
    assert found["runs"][1]["mean"] == pytest.approx(result["test_metrics"]["loss"])
    refused = cli("compare", tmp_path / "a", tmp_path / "b", "--split", "validation")
    assert "different rows" in refused.err
