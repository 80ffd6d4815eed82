"""The baselines, and the headline of a model that does not beat them."""

import json
import random
import statistics

import numpy as np
import pytest

from nlptrials.analysis.baselines import score_baselines
from nlptrials.analysis.chance import chance_score
from nlptrials.analysis.intervals import intervals
from nlptrials.config.experiment import load_experiment
from nlptrials.data.examples import Examples, Schema
from nlptrials.recipe.plan import prepare
from nlptrials.runs.result import Result
from nlptrials.runs.scores_text import verdict_line
from nlptrials.tasks import task_for
from nlptrials.tasks.held_out import Scored
from support.tiny import sample_rows, write_csv
from support.training import changed, write_config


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


def test_a_model_of_random_labels_says_first_that_it_is_of_no_use(cli, config, tmp_path):
    chance = random.Random(0)
    rows = [row | {"label": chance.choice("ab")} for row in sample_rows()[:80]]
    noise = changed(config, {"train": write_csv(tmp_path / "noise.csv", rows)})
    printed = cli(
        "run", write_config(tmp_path / "noise.yaml", noise), "--out", tmp_path / "run"
    ).out
    verdict = printed.splitlines()[0]
    assert verdict.startswith("This model does not beat the majority baseline")
    assert verdict in (tmp_path / "run/model/README.md").read_text().partition("## ")[0]
    assert verdict in (tmp_path / "run/report.html").read_text().partition("<h2>")[0]
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["beats_baselines"] is False
    assert result["chance"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("interval", "tfidf", "verdict"),
    [
        ([0.6, 0.8], 0.65, None),
        ([0.45, 0.9], 0.65, "the majority baseline by more than noise: its validation accuracy"),
        ([0.6, 0.8], 0.75, "the TF-IDF baseline: its validation accuracy is 0.7000, against 0.75"),
    ],
)
def test_a_lucky_lead_over_a_constant_answer_does_not_count(interval, tfidf, verdict):
    scores = {"majority": 0.5, "tfidf": tfidf, "probe": 0.7}
    result = Result(
        metric="accuracy",
        metrics={"accuracy": 0.7},
        intervals={"accuracy": interval},
        schema={"labels": ["a", "b"]},
        baselines={name: {"metrics": {"accuracy": score}} for name, score in scores.items()},
    )
    assert verdict in verdict_line(result) if verdict else verdict_line(result) is None


@pytest.mark.parametrize(("knows", "is_useless"), [(0.0, True), (1.0, False)])
@pytest.mark.parametrize("metric", ["f1_macro", "f1_micro"])
def test_a_guess_is_of_no_use_though_its_f1_beats_the_baselines(metric, knows, is_useless):
    draw = np.random.default_rng(0)
    if metric == "f1_macro":
        kind, gold = "classification", draw.integers(4, size=400)
        logits = draw.normal(size=(400, 4)) + knows * np.eye(4)[gold]
        by_chance = 1 / 4
    else:
        kind, gold = "multi_label", draw.random((400, 4)) < 0.3
        logits = draw.normal(size=(400, 4)) + knows * gold
        by_chance = statistics.harmonic_mean([gold.mean(), (logits > 0).mean()])
    task = task_for(Schema(kind, tuple("abcd")))
    scored = Scored(task, logits, Examples.of(["text"] * 400, targets=gold))
    result = Result(
        metric=metric,
        metrics=scored.metrics(),
        intervals=intervals(task, logits, gold),
        chance=chance_score(scored, metric),
        baselines={name: {"metrics": {metric: 0.1}} for name in ("majority", "tfidf")},
    )
    assert result.chance == pytest.approx(by_chance, abs=0.01)
    assert (verdict_line(result) or "").startswith("This model does not beat chance") == is_useless
