"""What `predict` takes in Python, and a predictor in another process."""

import pickle
import sys

import pandas as pd
import pyarrow as pa
import pytest

import nlptrials
from nlptrials import UserError
from support.questions import made_questions
from support.tiny import FAMILIES, ROOT, sample_rows, write_csv
from support.training import LSTM, fit

TEXTS = [row["text"] for row in sample_rows()[:3]]
BRIEF = {"epochs": None, "num_training_steps": 1}


def trained(config, tmp_path, rows, **data):
    config["data"] = {"train": write_csv(tmp_path / "rows.csv", rows), **data}
    fit(config, tmp_path / "run", **BRIEF)
    return nlptrials.load(tmp_path / "run")


def by_index(columns):
    return pd.DataFrame(columns, dtype=object).to_dict()


@pytest.mark.parametrize("table", [pd.DataFrame, dict, pa.table, by_index])
def test_a_table_gives_one_result_a_row_from_the_models_column(config, tmp_path, table):
    rows = [{"body": row["text"], "label": row["label"]} for row in sample_rows()[:40]]
    model = trained(config, tmp_path, rows, text="body")
    columns = {"id": [1, 2, 3], "text": TEXTS[::-1], "body": [*TEXTS[:2], None]}
    assert model.predict(table(columns)) == model.predict([*TEXTS[:2], ""])
    assert model.predict(table({"text": TEXTS})) == model.predict(TEXTS)
    assert model.predict(table({"body": []})) == []
    with pytest.raises(UserError, match=r"text \('body'\) among the columns \['a', 'b'\]"):
        model.predict(table({"a": TEXTS, "b": TEXTS}))


def test_pairs_are_found_by_name_and_a_map_of_strings_is_one_row(config, tmp_path):
    rows = made_questions(20)
    model = trained(config, tmp_path, rows)
    expected = model.predict([(row["question"], row["context"]) for row in rows])
    assert model.predict(pd.DataFrame(rows).iloc[:, ::-1]) == expected
    assert model.predict(rows[0]) == model.predict(rows[0]["question"], rows[0]["context"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([5], "texts is 5"),
        (["a", 2.5], "pairs is 2.5"),
        ([{"text": 5}], "Column 'text' is 5"),
        ([{"text": ["a"], "id": [1, 2]}], "have 1 and 2 rows"),
        ([{"text": ["a", "b"], "source": "web"}], "'text' has a list where one text belongs"),
        ([{"text": ["a"]}, ["b"]], "Leave out `pairs`"),
    ],
)
def test_what_holds_no_texts_is_refused(tiny, given, message):
    with pytest.raises(UserError, match=message):
        nlptrials.load(tiny("bert", ("no", "yes"))).predict(*given)


@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
def test_a_predictor_pickles(tiny, family):
    model = nlptrials.load(tiny(family, ("no", "yes")))
    expected = model.predict(TEXTS)
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS) == expected


@pytest.mark.parametrize(
    "settings", [LSTM, {"plugins": [str(ROOT / "examples/parts.py")], "head": "mean"}]
)
def test_a_pickle_opens_where_no_plugin_is_loaded(config, tmp_path, forget, monkeypatch, settings):
    fit(config, tmp_path / "run", **BRIEF, **settings)
    model = nlptrials.load(tmp_path / "run")
    pickled = pickle.dumps(model)
    forget()
    for name in [name for name in sys.modules if name.startswith("nlptrials_plugin_")]:
        monkeypatch.delitem(sys.modules, name)
    assert pickle.loads(pickled).predict(TEXTS) == model.predict(TEXTS)


def test_an_export_pickles(cli, tiny, tmp_path):
    cli("export", tiny("bert", ("no", "yes")), "--format", "onnx", "--out", tmp_path / "onnx")
    model = nlptrials.load(tmp_path / "onnx")
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS) == model.predict(TEXTS)
