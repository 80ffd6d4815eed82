import enum
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import nlptrials
from nlptrials import TextClassifier
from nlptrials.config.document import read_document
from support.tiny import as_sentence_encoder, write_csv

WORDS = ("refund", "password", "order")
TEXTS = [f"{word} {word} {number}" for number in range(12) for word in WORDS]
CODES = [0, 1, 2] * 12
Team = enum.Enum("Team", ["BILLING", "ACCOUNT", "SHIPPING"])


@pytest.fixture(scope="module")
def encoder(tiny, tmp_path_factory):
    """The recipe fits only a head on so few rows."""
    return as_sentence_encoder(tiny("bert"), tmp_path_factory.mktemp("encoder") / "model")


@pytest.fixture
def classifier(encoder):
    return TextClassifier(encoder, overrides={"data.folds": 2}, verbose=False)


def test_no_epochs_means_the_probe_alone(classifier):
    classifier.set_params(epochs=0).fit(TEXTS, CODES)
    assert classifier.result_["steps"] == 0
    assert classifier.predict(TEXTS).tolist() == CODES


def test_a_learning_rate_fine_tunes_what_would_be_a_probe_alone(classifier):
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    assert classifier.fit(pairs, CODES).result_["steps"] == 0
    assert classifier.set_params(learning_rate=1e-4).fit(pairs, CODES).result_["steps"] > 0


def test_settings_may_hold_numpys_values_and_paths(classifier, encoder, tmp_path):
    given = {
        "data.folds": np.int64(2),
        "hyperparameters.class_weights": {"type": "const", "val": {np.str_("1"): np.float32(2)}},
        "hyperparameters.tokenizer_name": encoder,
        "hyperparameters.calibrate": np.False_,
        "hyperparameters.epochs": np.float64(0),
    }
    classifier.set_params(overrides=given).fit(TEXTS, CODES, out=tmp_path / "run")
    saved = read_document(tmp_path / "run" / "experiment.yaml")
    assert saved["data"]["folds"] == 2
    assert saved["hyperparameters"]["class_weights"]["val"] == {"1": 2}
    assert saved["hyperparameters"]["tokenizer_name"] == str(encoder)


@pytest.mark.parametrize(
    "labels",
    [(10, 9, -1), ("yes", "Yes", ""), (Team.SHIPPING, ("a", 1), 1.0)],
    ids=["numbers", "names that a file would merge", "objects"],
)
def test_labels_come_back_as_given_and_columns_follow_the_classes(classifier, labels):
    y = [labels[code] for code in CODES]
    classifier.fit(TEXTS, y)
    assert classifier.predict(TEXTS).tolist() == y
    assert sorted(map(repr, classifier.classes_.tolist())) == sorted(map(repr, labels))
    chances = classifier.predict_proba(TEXTS)
    assert classifier.classes_[chances.argmax(1)].tolist() == y
    np.testing.assert_allclose(chances.sum(1), 1)


def test_it_follows_the_recipe_leaves_nothing_and_pickles_whole(
    encoder, tmp_path, monkeypatch, cold_cache
):
    model = shutil.copytree(encoder, tmp_path / "model")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.chdir(scratch)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    fitted = TextClassifier(model).fit(pd.Series(TEXTS), pd.Series(CODES, dtype="category"))
    assert fitted.result_["hyperparameters"]["probe"]
    assert fitted.result_["rows"]["train"] == len(TEXTS)
    assert not list(scratch.iterdir())
    assert {path.name for path in cold_cache.root.glob("*")} <= {"kernels"}
    shutil.rmtree(model)
    again, texts = pickle.loads(pickle.dumps(fitted)), [*TEXTS, ""]
    np.testing.assert_array_equal(again.predict_proba(texts), fitted.predict_proba(texts))
    assert again.predict_proba([]).shape == (0, 3)
    assert again.predict([]).shape == (0,)
    with pytest.raises(NotFittedError):
        clone(fitted).predict(TEXTS)


@pytest.mark.parametrize("trouble", ["conflicting labels", "a validation row that trains"])
def test_a_pickle_holds_no_training_text(classifier, tmp_path, trouble):
    secret = "Zoe Quill owes 4417"
    texts, labels = [*TEXTS, secret], [*CODES, 0]
    if trouble == "conflicting labels":
        texts, labels = [*texts, secret], [*labels, 1]
    else:
        rows = [{"text": secret, "label": 0}, {"text": "my order", "label": 2}]
        held_out = {"data.validation": write_csv(tmp_path / "held.csv", rows)}
        classifier.set_params(overrides=held_out | {"data.include_seen": True})
    saved = pickle.dumps(classifier.fit(texts, labels))
    assert not [text for text in texts if text.encode() in saved]
    assert secret in " ".join(classifier.result_["warnings"])
    assert pickle.loads(saved).result_["metrics"] == classifier.result_["metrics"]


def test_cross_val_score_takes_it(classifier):
    scores = cross_val_score(classifier, TEXTS, CODES, cv=2, scoring="roc_auc_ovr")
    assert scores.min() > 0.95


def test_a_grid_search_finds_the_rate_that_learns(tiny):
    classifier = TextClassifier(tiny("bert"), epochs=8, verbose=False)
    classifier.set_params(overrides={"searcher.metric": "loss"})
    split = [(np.arange(27), np.arange(27, 36))]
    grid = {"learning_rate": np.array([1e-9, 5e-3])}
    search = GridSearchCV(classifier, grid, cv=split, scoring="neg_log_loss", refit=False)
    search.fit(np.array(TEXTS), np.array(CODES))
    assert search.best_params_ == {"learning_rate": 5e-3}


def test_pairs_are_read_by_name_and_a_kept_run_gives_a_frame(tiny, tmp_path):
    frame = pd.DataFrame({"a": TEXTS, "b": "help"}, index=range(200, 164, -1))
    seen = set()

    def hits(gold, answers):
        seen.update(gold, answers)
        return float(np.mean(np.equal(gold, answers)))

    fitted = TextClassifier(tiny("bert"), epochs=1, overrides={"searcher.metric": hits})
    fitted.fit(frame, CODES, out=tmp_path)
    assert (fitted.result_["metric"], seen) == ("hits", {0, 1, 2})
    chances = fitted.predict_proba(frame.assign(more=1)[["more", "b", "a"]])
    table = nlptrials.load(fitted.result_["out"]).predict_frame(frame["a"], frame["b"])
    assert table.index.equals(frame.index)
    assert table["label"].tolist() == list(map(str, fitted.predict(frame)))
    np.testing.assert_allclose(table[[f"probabilities.{code}" for code in range(3)]], chances)
    assert Path(tmp_path, "report.html").is_file()


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("one text", [0, 1], "Give a list or a column of texts"),
        (np.array([["a", "b", "c"]] * 2), [0, 1], r"shape \(2, 3\)"),
        (pd.Series(["a", None]), [0, 1], "Row 1 of X"),
        (["a", "b"], [0, np.nan], "Row 1 of y"),
        (["a", "b"], np.eye(2), "one label for each text"),
        (["a", "b", "c"], np.linspace(0, 1, 3), "y is continuous: row 1 is 0.5"),
        (["a", "b"], pd.Series([2.5, 7.25], dtype="float32"), "continuous.*kind: regression"),
        (TEXTS, np.arange(36) ** 2, "continuous: its 36 rows have 36 different numbers"),
        (["a", "b"], [0, 0], "at least two"),
        (["a", "b"], [0, 1, 0], "2 texts have 3 labels"),
    ],
)
def test_bad_input_is_refused_with_its_place(classifier, texts, labels, message):
    with pytest.raises(nlptrials.UserError, match=message):
        classifier.fit(texts, labels)


@pytest.mark.parametrize("weights", [np.ones(len(TEXTS)), [2.0] * len(TEXTS)])
def test_sample_weights_are_refused_by_name(classifier, weights):
    with pytest.raises(nlptrials.UserError, match=r"no sample weights.*out=DIR"):
        classifier.fit(TEXTS, CODES, weights)
