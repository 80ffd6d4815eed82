"""A new multi-label head starts at each label's share of the rows."""

import numpy as np
import pytest
from scipy.special import expit

from support.tiny import sample_rows, write_csv
from support.training import LSTM, fit, make_trial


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
