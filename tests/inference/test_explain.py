"""The weights of a text's words, and the nearest training rows."""

import csv
import json
import math
import pickle
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import nlptrials
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.decision import Decision
from nlptrials.data.examples import Schema
from nlptrials.inference import explain
from nlptrials.inference.predictor import Predictor
from support.serving import classifier, running, tagger
from support.tiny import ROOT, sample_rows, write_csv
from support.training import LSTM, changed

# What each word adds to the logits.
CUES = {"good": (2.0, 0.0), "bad": (0.0, 3.0), "café": (1.0, 0.0), "好": (0.5, 0.0)}


class Additive:
    """A bag of words, so the right weights are known. It counts the tokens that it reads."""

    parts, tokens_read = (), 0

    def __init__(self, outputs):
        self.table = np.array([(0.0, 0.0), *CUES.values()], np.float32)[:, :outputs]

    def run(self, tokens, keep, progress):
        batch = tokens.batch(np.arange(len(tokens)))
        self.tokens_read += len(batch.ids)
        starts = np.cumsum(tokens.sizes) - tokens.sizes
        keep(np.add.reduceat(self.table[batch.ids], starts), batch)


def additive(kind="classification", thresholds=(), **reading):
    vocabulary = {word: number for number, word in enumerate(["?", *CUES])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "?"))
    tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    labels = () if kind == "regression" else ("up", "down")
    schema = Schema(kind, labels, pairs=None, decision=Decision(thresholds=thresholds))
    reading = Hyperparameters.parse("", {"max_seq_length": 512} | reading)
    return Predictor(Additive(len(labels) or 1), tokenizer, schema, reading)


def weights(text, words):
    return [(text[word["start"] : word["end"]], round(word["weight"], 4)) for word in words]


def weighed(model, text):
    """The words that have any weight."""
    found = weights(text, model.predict(text, explain=True)[0]["words"])
    return [(word, weight) for word, weight in found if weight]


def test_a_weight_is_the_fall_in_the_answers_log_odds():
    text = "Good, but I don't know: bad!"
    (answer,) = additive().predict(text, explain=True)
    assert answer["label"] == "down" and "logits" not in answer and "nearest" not in answer
    assert weights(text, answer["words"]) == [
        *[("Good", -2), (",", 0), ("but", 0), ("I", 0), ("don't", 0), ("know", 0)],
        *[(":", 0), ("bad", 3), ("!", 0)],
    ]


def test_a_regressions_weights_are_in_its_units():
    assert weighed(additive("regression"), "a good café") == [("good", 2), ("café", 1)]


def test_several_labels_add_up_and_no_label_is_explained_by_the_nearest():
    model = additive("multi_label", (0.85, 0.99))
    assert weighed(model, "good bad bad") == [("good", 2), ("bad", 3), ("bad", 3)]
    assert weighed(model, "good bad") == [("good", 2)]
    assert weighed(model, "a café") == [("café", -1)]


def test_each_text_of_a_pair_has_its_own_words():
    (answer,) = additive().predict([("so good", "good or bad")], explain=True)
    assert weights("so good", answer["words"]) == [("so", 0), ("good", 2)]
    assert weights("good or bad", answer["pair_words"]) == [("good", 2), ("or", 0), ("bad", -3)]


def test_spans_are_of_the_raw_text():
    cafe = unicodedata.normalize("NFD", "café")
    text = f"😀\r\n{cafe}\r\n很好 good"
    assert weighed(additive(), text) == [(cafe, 1), ("好", 0.5), ("good", 2)]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.text(st.sampled_from("ab '’.\n好\u0301\u200b😀"), max_size=30), st.sampled_from([8, 512]))
def test_any_text_gets_spans_in_order(text, length):
    words = additive(max_seq_length=length).predict(text, explain=True)[0]["words"]
    ends = [at for word in words for at in (word["start"], word["end"])]
    assert ends == sorted(ends) and all(0 <= at <= len(text) for at in ends)
    assert all(text[word["start"] : word["end"]].strip() for word in words)


@pytest.mark.parametrize("place", [0, 137, 499])
def test_a_cue_in_a_long_text_is_found_within_the_budget(place):
    model, words = additive(), ["so"] * 500
    words[place] = "bad"
    assert weighed(model, " ".join(words)) == [("bad", 3)]
    assert model.runner.tokens_read <= explain.MOST_TOKENS + 2 * 500


@pytest.mark.parametrize(
    ("truncation", "expected"),
    [("head", [("good", 2)]), ("head_tail", [("good", 2), ("café", 1)])],
)
def test_words_that_are_not_read_have_no_weight_and_lend_none(truncation, expected):
    text = "good " + "so " * 7 + "bad " * 100_000 + "so " * 7 + "café"
    model = additive(max_seq_length=8, truncation=truncation)
    assert weighed(model, text) == expected
    assert len(model.predict(text, explain=True)[0]["words"]) == 8


def test_a_real_models_weight_is_what_deleting_the_word_shows(tiny):
    """RoBERTa's tokenizer would read a space that was left behind."""
    model = nlptrials.load(tiny("roberta", ("a", "b", "c"), initializer_range=0.5))
    text, shorter = "my card, please", ["card, please", "my, please", "my card please", "my card,"]
    answer = model.predict(text, explain=True)[0]
    chances = [each["probabilities"][answer["label"]] for each in model.predict([text, *shorter])]
    whole, *others = (math.log(chance / (1 - chance)) for chance in chances)
    found = [word["weight"] for word in answer["words"]]
    assert found == pytest.approx([whole - other for other in others], abs=1e-3)


def test_an_export_explains_as_its_model_does(tiny, tmp_path, cli):
    model = classifier(tiny)
    assert cli("export", model, "--format", "onnx", "--out", tmp_path / "onnx").code == 0
    one, other = (
        cli("predict", each, "--text", "where is my parcel", "--explain", "--json").json[0]["words"]
        for each in (model, tmp_path / "onnx")
    )
    assert len(one) == 4 and other == [pytest.approx(word, abs=1e-3) for word in one]


def test_a_tagger_and_a_plugins_own_answers_are_refused(tmp_path, cli, config):
    out = tmp_path / "out.csv"
    refused = cli("predict", tagger(tmp_path / "m"), "--text", "a", "--explain", "--out", out)
    assert refused.code == 2 and "spans" in refused.err and not out.exists()

    class Own(type(additive().task)):
        def predictions(self, logits, rows):
            return [{"first": float(row[0])} for row in logits]

    model = additive()
    model.task = Own(model.schema)
    with pytest.raises(nlptrials.UserError, match="`evidence`"):
        model.predict("good", explain=True)
    Own.evidence = lambda self, logits, answered: logits[:, 0]
    assert weighed(model, "good bad") == [("good", 2)]


ODD = "my garden gnome sings loudly at midnight"


@pytest.fixture
def rows(tmp_path):
    own = sample_rows()[:150]
    own[2]["label"] = ""  # It is left out, and the later rows keep their numbers.
    own[77] |= {"text": ODD, "label": "billing"}
    write_csv(tmp_path / "rows.csv", own)
    return own


def run_on(config, tmp_path, **settings):
    data = {"train": str(tmp_path / "rows.csv"), "validation": None, "folds": 2}
    nlptrials.run(changed(config, data, **settings), out=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("settings", [{"probe": True, "epochs": 0}, LSTM], ids=["pooled", "lstm"])
def test_a_run_folder_gives_the_nearest_training_rows(config, rows, tmp_path, cli, settings):
    run = run_on(config, tmp_path, **settings)
    found = cli("predict", run, "--text", "the gnomes sing at midnight", "--explain", "--json")
    nearest = found.json[0]["nearest"]
    assert (nearest[0]["row"], nearest[0]["text"], nearest[0]["gold"]) == (77, ODD, "billing")
    assert len(nearest) == 3 and nearest[0]["similarity"] > nearest[2]["similarity"]
    assert all(rows[each["row"]]["text"] == each["text"] for each in nearest)
    assert "warning" not in found.err


def test_training_rows_reach_no_client_pickle_or_model_folder(config, rows, tmp_path, cli):
    run = run_on(config, tmp_path, probe=True, epochs=0)
    model = nlptrials.load(run)
    assert model.predict(ODD, explain=True)[0]["nearest"][0]["similarity"] == pytest.approx(1)
    assert b"gnome sings" not in pickle.dumps(model)
    assert "nearest" not in nlptrials.load(run / "model").predict(ODD, explain=True)[0]
    with running(model) as server:
        answer = server.post("/predict", "a gnome", explain=True)
    assert len(answer.json()[0]["words"]) == 2 and "sings" not in answer.text

    sheet = tmp_path / "sheet.csv"
    assert cli("predict", run, "--text", "=gnome sings", "--explain", "--out", sheet).code == 0
    with sheet.open(encoding="utf-8-sig") as file:
        (line,) = csv.DictReader(file)
    assert "gnome (" in line["words"] and not line["words"].startswith("=")
    assert line["nearest"].startswith(f"row 77 (billing): {ODD}")


def test_held_out_rows_are_never_nearest_and_a_changed_file_is_said(config, rows, tmp_path, cli):
    data = {"train": str(tmp_path / "rows.csv"), "test": 0.3}
    run = tmp_path / "run"
    nlptrials.run(changed(config, data, probe=True, epochs=0), out=run)
    tested = [json.loads(line) for line in (run / "test_predictions.jsonl").open()]
    command = ("predict", run, "--text", tested[0]["text"], "--explain", "--json")
    before = cli(*command)
    numbers = {each["row"] for each in before.json[0]["nearest"]}
    assert not numbers & {line["row"] for line in tested} and "warning" not in before.err

    write_csv(tmp_path / "rows.csv", [rows[0] | {"text": "new"}, *rows])
    after = cli(*command)
    assert {each["row"] - 1 for each in after.json[0]["nearest"]} == numbers
    row = rows[min(numbers)]
    row["label"] = "delivery" if row["label"] == "billing" else "billing"
    write_csv(tmp_path / "rows.csv", rows)
    assert "has changed since training" in cli(*command).err
    (tmp_path / "rows.csv").unlink()
    gone = cli(*command)
    assert gone.json[0]["words"] and "nearest" not in gone.json[0] and "left out" in gone.err


def test_the_server_explains_on_both_routes_and_only_a_few_texts(tiny):
    with running(classifier(tiny)) as server:
        expected = server.predictor.predict("my card", explain=True)[0]["words"]
        assert server.post("/predict", "my card", explain=True).json()[0]["words"] == expected
        batch = server.post("/", ["a", "my card"], parameters={"explain": True}).json()
        assert batch[1][0]["words"] == [pytest.approx(word, abs=1e-4) for word in expected]
        assert server.post("/", "my card", explain=True).json()[0][0]["words"] == expected
        assert "words" not in server.post("/predict", "my card").json()[0]
        assert server.post("/predict", [["a"]] * 9, explain=True).status_code == 422


def test_an_earlier_releases_run_is_explained(cli):
    found = cli("predict", ROOT / "tests/format_1/bert", "--text", "my card", "--explain", "--json")
    assert [word["end"] for word in found.json[0]["words"]] == [2, 7]


def test_a_sheet_of_ours_is_read_again_as_it_trained(config, tmp_path, cli):
    rows = [row | {"text": f"'- {row['text']}", "prediction": "x"} for row in sample_rows()[:60]]
    data = {"train": write_csv(tmp_path / "rows.csv", rows * 2), "max_train_rows": 50}
    nlptrials.run(changed(config, data, probe=True, epochs=0), out=tmp_path / "run")
    found = cli("predict", tmp_path / "run", "--text", "my card", "--explain", "--json")
    assert found.json[0]["nearest"][0]["text"].startswith("- ") and "warning" not in found.err
