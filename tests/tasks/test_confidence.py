"""Temperatures and thresholds, on made-up logits whose truth is known."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats
from sklearn.calibration import calibration_curve

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples, Schema
from nlptrials.tasks import Classification, task_for
from nlptrials.tasks.confidence import Graded, rows_needed
from nlptrials.tasks.held_out import HeldOut

LABELS = list("abcde")


def calibrated(kind, rows):
    """Logits, and targets that are drawn with just their probabilities."""
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (rows, len(LABELS)))
    if kind == "multi_label":
        return logits, random.random(logits.shape) < special.expit(logits)
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def worded(logits):
    return Examples.of(["a"] * len(logits))


def held_out(kind, logits, targets, **settings):
    rows = Examples.of([f"a{n}" for n in range(len(targets))], targets=targets)
    task = task_for(Schema(kind, LABELS))
    scored = HeldOut(rows, logits).scored(task, Hyperparameters(**settings))
    return scored.task, scored.logits


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
@pytest.mark.parametrize("factor", [0.2, 3])
def test_the_temperature_undoes_a_known_scaling(kind, factor):
    logits, targets = calibrated(kind, 4000)
    task, found = held_out(kind, logits * factor, targets, calibrate=True)
    assert task.decision.temperature == pytest.approx(factor, rel=0.05)
    np.testing.assert_allclose(found, logits, rtol=0.05)
    assert task.probabilities(found, targets).calibration_error() < 0.03
    assert task.probabilities(logits * factor, targets).calibration_error() > 0.1


def test_ten_rows_that_are_all_right_claim_no_certainty():
    targets = np.arange(10) % 5
    task, logits = held_out("classification", np.eye(5)[targets], targets, calibrate=True)
    assert 0.8 < task.confidences(logits).mean() < 0.95


def test_the_bins_are_scikit_learns():
    random = np.random.default_rng(0)
    confidence, right = random.random(300), random.random(300) < 0.7
    bins = Graded(confidence, right).reliability()
    found = [[each[key] for each in bins] for key in ("right", "confidence")]
    np.testing.assert_allclose(found, calibration_curve(right, confidence, n_bins=15))


@pytest.mark.parametrize("every_row_passes", [True, False])
def test_rounding_moves_no_held_out_row_across_the_threshold(every_row_passes):
    chance = np.random.default_rng(0)
    # Each text is there twice, and its two logits differ only by the rounding of their batches.
    logits = np.repeat(np.linspace(4, 0.1, 150), 2) + chance.normal(0, 1e-7, 300)
    right = (np.arange(300) < 201) | every_row_passes
    targets = np.arange(0.7, 0.95, 0.01)
    thresholds = [Graded(special.expit(logits), right).threshold(t) for t in targets]
    for threshold in thresholds:
        low, high = (special.expit(logits + error) >= threshold for error in (-1e-5, 1e-5))
        assert (low == high).all() and low.all() == every_row_passes


def test_the_threshold_is_the_lowest_that_passes_a_binomial_test():
    random = np.random.default_rng(1)
    confidence = np.linspace(1, 0.5, 300)
    right = random.random(300) < confidence
    passing = [
        n
        for n in range(1, 301)
        if stats.binomtest(int(right[:n].sum()), n, 0.8, alternative="greater").pvalue <= 0.05
    ]
    assert (confidence >= Graded(confidence, right).threshold(0.8)).sum() == max(passing) < 300


def test_few_rows_or_few_groups_show_no_high_precision():
    def threshold(rows, groups=None):
        return Graded(np.full(rows, 0.99), np.ones(rows, bool)).threshold(0.95, groups)

    assert rows_needed(0.95) == 59  # 0.95 ** 59 is the first power below 0.05.
    assert threshold(58) is None and threshold(59) <= 0.99
    assert threshold(200, np.arange(200) // 10) is None


@pytest.mark.parametrize(
    ("sizes", "wrong", "passes"),
    [
        ([20] * 10 + [1] * 2, 1, False),
        ([200] * 10 + [1] * 90, 10, False),  # 90% of the groups are right, and 99.5% of the rows.
        ([1] * 400 + [100], 1, False),  # 80% of the rows are right.
        ([100] + [1] * 400, 4, True),
    ],
)
def test_groups_of_uneven_size_pass_only_if_both_rows_and_groups_do(sizes, wrong, passes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    graded = Graded(np.full(len(groups), 0.99), groups < len(sizes) - wrong)
    assert (graded.threshold(0.95, groups) is not None) == passes


def test_a_group_whose_rows_fail_apart_counts_as_many():
    rows = np.arange(1000)
    assert Graded(np.full(1000, 0.99), rows % 50 > 0).threshold(0.95, rows // 100) is not None


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_a_row_is_accepted_if_its_confidence_reaches_the_threshold(kind):
    logits, targets = calibrated(kind, 2000)
    task, _ = held_out(kind, logits, targets, target_precision=0.5 + 0.3 * (kind[0] == "c"))
    predictions, least = task.predictions(logits, worded(logits)), task.decision.min_confidence
    accepted = [each["accepted"] for each in predictions]
    familiar = logits.max(1) >= (task.decision.min_logit or -np.inf)
    assert (accepted == familiar & [task.confidence(each) >= least for each in predictions]).all()
    assert 0 < sum(accepted) < 2000


@pytest.mark.parametrize("shift", [0, -20])
def test_a_sure_row_that_no_label_fits_as_well_as_the_held_out_rows_is_not_accepted(shift):
    targets = np.arange(400) % 5
    logits = np.eye(5)[targets] * np.linspace(6, 10, 400)[:, None] + shift
    task, _ = held_out("classification", logits, targets, target_precision=0.95)
    task = task_for(Schema.from_json(task.schema.to_json()))
    assert 0.95 <= task.accepts(logits, worded(logits)).mean() < 1
    # Their probabilities are those of the surest rows.
    unfit = logits[-5:] - 5
    assert not any(each["accepted"] for each in task.predictions(unfit, worded(unfit)))


def test_a_model_that_stores_no_least_logit_goes_by_confidence_alone():
    options = {"target_precision": 0.9, "min_confidence": 0.9}
    task = task_for(
        Schema.from_json({"kind": "classification", "labels": "ab", "options": options})
    )
    logits = np.array([[-50.0, -60], [9, 8]])
    assert [each["accepted"] for each in task.predictions(logits, worded(logits))] == [True, False]


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_a_text_with_no_letter_or_digit_is_never_accepted(kind):
    options = {"target_precision": 0.9, "min_confidence": 0.5}
    task = task_for(Schema.from_json({"kind": kind, "labels": LABELS, "options": options}))

    def accepted(*columns):
        logits = np.tile([9.0, -9, -9, -9, -9], (len(columns[0]), 1))
        return [each["accepted"] for each in task.predictions(logits, Examples.of(*columns))]

    assert not any(accepted(["", " \t\n", "🙂", "👍🏽", "1\ufe0f\u20e3", "?!", "\u200b", "___"]))
    assert all(accepted(["ok 🙂", "7", "好", "नहीं"]))
    assert accepted(["a", "a", ""], ["b", " ", "b"]) == [True, False, False]


def test_a_subclass_with_predictions_of_its_own_takes_neither_setting():
    class Renamed(Classification):
        name = "renamed"

    class Ordinal(Classification):
        name = "ordinal"

        def predictions(self, logits, rows):
            return [{"rank": rank} for rank in (logits > 0).sum(1)]

    schema = Schema("classification", LABELS)
    assert Renamed(schema).confidence_keys and not Ordinal(schema).confidence_keys


@pytest.mark.parametrize("has_labels", [False, True])
def test_rows_with_no_label_or_all_of_them_fit_no_shift(has_labels):
    logits = calibrated("multi_label", 100)[0]
    targets = np.full(logits.shape, has_labels)
    settings = {"calibrate": True, "probe": True, "class_weights": "balanced"}
    task, found = held_out("multi_label", logits, targets, **settings)
    assert task.decision.shift == 0 and ((found > 0) == (logits > 0)).all()
    # The same settings do fit a shift once one answer differs.
    targets[0, 0] = not has_labels
    assert held_out("multi_label", logits, targets, **settings)[0].decision.shift != 0


@pytest.mark.parametrize("stray_labels", [0, 1])
@pytest.mark.parametrize("groups", [None, np.arange(200)])
def test_copies_of_a_few_texts_show_no_high_precision(stray_labels, groups):
    def least_confidence(texts):
        targets = np.arange(200) % 2
        gold = np.where(np.arange(200) < stray_labels, 2, targets)
        rows = Examples.of([f"a{n % texts}" for n in range(200)], targets=gold)
        rows = dataclasses.replace(rows, groups=groups)
        task = task_for(Schema("classification", LABELS))
        own = HeldOut(rows, 5 * np.eye(len(LABELS))[targets])
        return own.fit_decision(task, Hyperparameters(target_precision=0.95)).min_confidence

    assert least_confidence(200) > 0 and least_confidence(20) is None
