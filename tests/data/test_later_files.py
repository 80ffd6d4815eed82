"""A later file is read as the training file was, but only where that is safe."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nlptrials
from nlptrials.data.user_files import load_scored
from nlptrials.io.cache import Cache
from support.saved import EXPECTED, delimited, read, rows_of, save
from support.tiny import sample_rows, write_csv
from support.training import fit

SCORES = [(text, n + 0.5) for n, (text, _) in enumerate(EXPECTED)]


def test_a_position_does_not_carry_over_to_a_file_with_a_header(tmp_path, capsys):
    first = save(tmp_path, delimited([row[::-1] for row in SCORES], delimiter=";"))
    schema = read(first).schema
    rows = [["id", "text", "score"], *([100 + n, *row] for n, row in enumerate(SCORES))]
    for path in (save(tmp_path, rows, "later.csv"), first):
        _, examples = load_scored(str(path), schema, Cache.open(), {})
        assert examples.gold.tolist() == [score for _, score in SCORES]
    assert "data.label is 0, as in training" in capsys.readouterr().err


def test_evaluate_takes_another_positive_label(cli, config, tmp_path):
    rows = [row | {"label": "ab"[n % 3 > 0]} for n, row in enumerate(sample_rows()[:30])]
    path = write_csv(tmp_path / "two.csv", rows)
    fit(config, tmp_path / "run", {"train": path})
    options = ("--json", "--include-seen")
    own, a, b = (
        cli("evaluate", tmp_path / "run", "--data", path, *keys, *options).json["metrics"]
        for keys in ([], ["data.positive_label=a"], ["data.positive_label=b"])
    )
    assert own["f1"] == a["f1"] != b["f1"]
    assert (a["f1"] + b["f1"]) / 2 == pytest.approx(own["f1_macro"])


def test_shards_may_be_named_by_number_alone(tmp_path):
    rows = [{"text": text, "label": label} for text, label in EXPECTED]
    for number in (0, 1):
        shard = pa.Table.from_pylist(rows[4 * number :][:4])
        pq.write_table(shard, tmp_path / f"000{number}.parquet")
    assert rows_of(tmp_path) == EXPECTED


def test_labels_that_a_model_tells_apart_by_case_are_scored_apart(cli, tiny, tmp_path):
    labels = ("US", "us", "other")
    model, texts = tiny("bert", labels), [row["text"] for row in sample_rows()[:12]]
    rows = [{"text": text, "label": labels[n % 2]} for n, text in enumerate(texts)]
    answers = nlptrials.load(model).predict(texts)
    chances = [each["probabilities"][row["label"]] for each, row in zip(answers, rows, strict=True)]
    done = cli("evaluate", model, "--data", write_csv(tmp_path / "rows.csv", rows), "--json")
    assert done.json["metrics"]["loss"] == pytest.approx(-np.log(chances).mean(), abs=1e-5)
    assert "read as one label" not in done.err
    merged = tiny("bert", ("us", "other"))
    for models in ((model, merged), (merged, model)):
        assert (
            "US, us, which are one" in cli("compare", *models, "--data", tmp_path / "rows.csv").err
        )


def test_two_models_may_spell_a_label_that_a_third_lacks_in_two_ways(cli, tiny, tmp_path):
    rows = [row | {"label": "abc"[n % 3]} for n, row in enumerate(sample_rows()[:12])]
    models = (tiny("bert", tuple(labels)) for labels in ("abc", "abC", "ab"))
    given = ("--data", write_csv(tmp_path / "rows.csv", rows), "--metric", "accuracy", "--json")
    assert cli("compare", *models, *given).json["rows"] == 12


def test_a_file_of_two_classes_gives_a_model_of_three_no_positive_label(cli, tiny, tmp_path):
    rows = [row | {"label": "ab"[n % 2]} for n, row in enumerate(sample_rows()[:12])]
    file = write_csv(tmp_path / "rows.csv", rows)
    for labels in (("a", "b"), ("a", "b", "c")):
        done = cli("evaluate", tiny("bert", labels), "--data", file, "--json")
        assert ("f1 is that of" in done.err) == ("f1" in done.json["metrics"]) == (len(labels) == 2)


def test_a_file_in_which_no_label_applies_is_scored(cli, tiny, tmp_path):
    model = tiny("bert", ("a", "b"), problem_type="multi_label_classification")
    texts = [row["text"] for row in sample_rows()[:12]]
    file = write_csv(tmp_path / "rows.csv", [{"text": text, "label": "[]"} for text in texts])
    chances = [
        list(each["probabilities"].values()) for each in nlptrials.load(model).predict(texts)
    ]
    found = cli("evaluate", model, "--data", file, "--json").json
    assert found["metrics"]["loss"] == pytest.approx(-np.log1p(-np.array(chances)).mean(), abs=1e-5)
