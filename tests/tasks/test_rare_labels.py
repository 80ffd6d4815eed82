"""A multi-label head starts at each label's share of the rows, and is calibrated back to it."""

import numpy as np
import pytest
from scipy.special import expit

import nlptrials
from nlptrials.runs.predictions import read_predictions
from support.tiny import sample_rows, write_csv
from support.training import LSTM, changed, fit, make_trial


@pytest.fixture
def tagged(config, tmp_path):
    rows = [
        {"text": row["text"], "label": ("common" if n % 4 else "other") + "|rare" * (n % 20 == 0)}
        for n, row in enumerate(sample_rows()[:400])
    ]
    config["data"] = {"train": write_csv(tmp_path / "tags.csv", rows), "validation": 0.1}
    return config


def first_answers(config, folder, **settings):
    trial = make_trial(config, folder, **settings)
    logits = trial.model.eval()(trial.tokens.batch(np.arange(50))).detach().numpy()
    return dict(zip(trial.plan.task.schema.labels, expit(logits).mean(0), strict=True))


@pytest.mark.parametrize("settings", [{}, LSTM], ids=["bert", "lstm"])
def test_an_untrained_model_gives_each_label_its_share(tagged, tmp_path, settings):
    shares = {"common": 0.75, "other": 0.25, "rare": 0.05}
    assert first_answers(tagged, tmp_path, **settings) == pytest.approx(shares, abs=0.03)


def test_balanced_labels_start_at_even_odds(tagged, tmp_path):
    found = first_answers(tagged, tmp_path, class_weights="balanced")
    assert list(found.values()) == pytest.approx([0.5] * 3, abs=0.03)


def test_softened_labels_start_between_their_shares_and_even_odds(tagged, tmp_path):
    found = first_answers(tagged, tmp_path, class_weights="softened")
    assert found == pytest.approx({"common": 0.62, "other": 0.38, "rare": 0.29}, abs=0.03)


def test_a_trained_head_keeps_its_bias(tagged, tmp_path):
    fit(tagged, tmp_path / "run", class_weights="balanced", learning_rate=1e-9)
    found = first_answers(tagged, tmp_path, model_name_or_path=str(tmp_path / "run"))
    assert found["rare"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("folds", [False, 2])
@pytest.mark.parametrize("epochs", [0, 1])
def test_calibration_takes_back_a_probes_weights_and_keeps_its_labels(
    tagged, tmp_path, folds, epochs
):
    texts = [row["text"] for row in sample_rows()[400:]]
    data = {"folds": folds, "validation": None if folds else 0.3}
    tagged = changed(tagged, data, probe=True, epochs=epochs, learning_rate=None)
    shares, labels = {}, {}
    for calibrate in (False, True):
        out = tmp_path / str(calibrate)
        result = nlptrials.run(changed(tagged, calibrate=calibrate), out=out)
        assert (result["confidence"].get("shift", 0) < 0) == calibrate
        for rows in (read_predictions(out), nlptrials.load(out).predict(texts)):
            share = np.mean([list(row["probabilities"].values()) for row in rows])
            shares.setdefault(calibrate, []).append(share)
            labels.setdefault(calibrate, []).append([row["labels"] for row in rows])
    assert shares[True] == pytest.approx([1.05 / 3] * 2, abs=0.02)
    assert min(shares[False]) > 0.4 and labels[True] == labels[False]


def test_a_test_files_new_label_can_be_listed_as_the_error_says(tagged, tmp_path):
    rows = [{"text": row["text"], "label": "common|new"} for row in sample_rows()[400:420]]
    tagged = changed(tagged, {"test": write_csv(tmp_path / "test.csv", rows)}, epochs=0)
    with pytest.raises(nlptrials.UserError, match=r"'new'.*with all of those in data\.labels"):
        nlptrials.run(tagged, out=tmp_path / "run")
    listed = changed(tagged, {"labels": ["common", "other", "rare", "new"]})
    assert nlptrials.run(listed, out=tmp_path / "run")["test_metrics"]["accuracy"] == 0
