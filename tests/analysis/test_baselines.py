"""The TF-IDF baseline is as strong with calibration as without it."""

import random

import pytest

from nlptrials.analysis.baselines import score_baselines
from nlptrials.config.experiment import load_experiment
from nlptrials.recipe.plan import prepare
from support.tiny import write_csv
from support.training import changed


def noisy_rows(count):
    """Each of four labels has a word, which hints at it and does not settle it."""
    draw, rows = random.Random(0), []
    for number in range(count):
        hinted = [label for label in "abcd" if draw.random() < 0.3]
        words = [f"hint{label}" for label in hinted] + [f"w{draw.randrange(60)}" for _ in range(6)]
        row = {label: int(draw.random() < (0.5 if label in hinted else 0.1)) for label in "abcd"}
        rows.append({"text": " ".join([*words, f"row{number}"]), **row})
    return rows


@pytest.mark.parametrize("label", ["a", list("abcd")])
def test_calibration_lowers_its_loss_and_changes_none_of_its_answers(config, tmp_path, label):
    file = write_csv(tmp_path / "rows.csv", noisy_rows(500))
    data = {"train": str(file), "text": "text", "label": label, "validation": 0.3, "test": 0.3}

    def scores(calibrate):
        plan = prepare(load_experiment(changed(config | {"data": data}, calibrate=calibrate)))
        return score_baselines(plan.corpus, plan.task, plan.settings)["tfidf"]

    plain, calibrated = scores(False), scores(True)
    assert calibrated["metrics"]["loss"] < plain["metrics"]["loss"]
    for split in ("metrics", "test_metrics"):
        for metric in ("accuracy", "f1_micro", "f1_macro"):
            assert calibrated[split][metric] == plain[split][metric]
