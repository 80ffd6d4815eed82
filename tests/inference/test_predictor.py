"""What `predict` takes in Python, and a predictor in another process."""

import pickle
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import transformers
from tokenizers import Tokenizer

import nlptrials
from nlptrials import UserError
from nlptrials.inference.predictor import open_predictor
from nlptrials.io.cache import Cache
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


def reading(folder, **settings):
    return open_predictor(str(folder), "cpu", Cache.open(), **settings)


@pytest.fixture
def tagger(tiny, tmp_path):
    folder, tags = tmp_path / "tagger", dict(enumerate(["O", "B-item", "I-item"]))
    kind = transformers.AutoModelForTokenClassification
    kind.from_pretrained(tiny("bert"), id2label=tags).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tiny("bert")).save_pretrained(folder)
    return folder


@pytest.fixture
def tokenised(monkeypatch):
    """How many characters each call has given a tokenizer."""
    sizes = []

    def counting(method):
        def counted(self, texts, *others, **options):
            sizes.append(len(repr(texts)))
            return method(self, texts, *others, **options)

        return counted

    for name in ("encode", "encode_batch", "encode_batch_fast"):
        monkeypatch.setattr(Tokenizer, name, counting(getattr(Tokenizer, name)))
    return sizes


@pytest.mark.parametrize(
    ("truncation", "most"), [("head", 6), ("head_tail", 6), ("windows", 3 * 6)]
)
def test_a_row_is_truncated_if_any_of_its_tokens_is_not_read(tiny, truncation, most):
    model = reading(
        tiny("bert", ("no", "yes")), max_seq_length=8, truncation=truncation, max_windows=3
    )
    texts = ["my " * most, "my " * (most + 1), "", "my" + " " * 100_000 + "card" + " " * 100_000]
    found = [row.get("truncated", "absent") for row in model.predict(texts)]
    assert found[:3] == ["absent", True, "absent"]
    assert found[3] is True  # Only excerpts of so long a text are tokenised.
    assert model.predict_frame(texts[:3])["truncated"].tolist() == [False, True, False]
    assert model.predict_frame("my")["truncated"].tolist() == [False]
    pairs = model.predict([("my my", "my my my"), ("my my my", "my my my")])
    assert ["truncated" in row for row in pairs] == [False, True]


def test_a_question_may_be_truncated_and_a_context_or_a_tagged_text_never(tiny, tagger):
    model = reading(tiny("bert", answers=True), max_seq_length=16)
    found = model.predict([("my " * 6, "card " * 99), ("my " * 7, "card " * 99)])
    assert ["truncated" in row for row in found] == [False, True]
    assert "truncated" not in reading(tagger, max_seq_length=16).predict("card " * 99)[0]


@pytest.mark.parametrize("truncation", ["head", "head_tail", "windows"])
def test_a_huge_text_is_answered_from_the_parts_that_are_kept(tiny, tokenised, truncation):
    folder = tiny("bert", ("no", "yes"))
    model = reading(folder, max_seq_length=8, truncation=truncation, max_windows=2)
    huge, small = ("my parcel " * 9 + "the " * count + "card was " * 9 for count in (200_000, 9))
    found, expected = (model.predict([(text, text)], logits=True)[0] for text in (huge, small))
    assert found == expected and sum(tokenised) < 100_000


@pytest.mark.parametrize("word", ["my card ", "a,b"])
def test_a_text_that_no_windows_hold_is_refused_before_it_is_all_tokenised(
    tiny, tagger, tokenised, word
):
    text = word * (1_000_000 // len(word))
    for folder, row in [(tagger, text), (tiny("bert", answers=True), ("what?", text))]:
        with pytest.raises(UserError, match="max_windows is 64"):
            reading(folder, max_windows=64).predict([row])
    assert sum(tokenised) < 120_000


def test_the_windows_of_a_long_text_pass_through_the_model_a_few_at_a_time(tagger, monkeypatch):
    model, sizes = reading(tagger), []
    model.model.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0].ids)))
    (found,) = model.predict("my card " * 1700, logits=True)
    assert max(sizes) <= 1024 < sum(sizes)
    monkeypatch.setattr("nlptrials.inference.torch_runner.scoring_budget", lambda _: 10**6)
    (at_once,) = model.predict("my card " * 1700, logits=True)
    np.testing.assert_allclose(found["logits"], at_once["logits"], atol=1e-5)
