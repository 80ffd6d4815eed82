import math
import warnings

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from nlptrials import UserError
from nlptrials.data.decision import Decision
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import match_labels, relabel
from nlptrials.tasks import task_for

SST2 = Schema("classification", ["negative", "positive"], ["0", "1"])
MNLI = Schema("classification", ["entailment", "neutral", "contradiction"])


def classes(*labels, **more):
    return Schema("classification", labels, **more)


@pytest.mark.parametrize("labels", [2, 5])
@pytest.mark.parametrize("rows", [1, 4, 200])
def test_classification_metrics_equal_scikit_learns(labels, rows):
    random = np.random.default_rng(rows)
    logits, gold = random.normal(size=(rows, labels)), random.integers(labels, size=rows)
    chosen = logits.argmax(1)
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    with warnings.catch_warnings(action="ignore"):
        loss = metrics.log_loss(gold, probabilities, labels=range(labels))
        expected = {
            f"f1_{average}": metrics.f1_score(gold, chosen, average=average)
            for average in ("macro", "micro", "weighted")
        } | {
            "accuracy": metrics.accuracy_score(gold, chosen),
            "mcc": metrics.matthews_corrcoef(gold, chosen),
            "loss": loss,
            "perplexity": math.exp(loss),
        }
        expected |= {"f1": metrics.f1_score(gold, chosen)} if labels == 2 else {}
    assert task_for(classes(*"abcde"[:labels])).metrics(logits, gold) == pytest.approx(expected)


def test_f1_is_that_of_the_positive_label():
    logits, gold = np.eye(2)[[0, 0, 0, 1]], np.array([0, 0, 1, 1])
    assert task_for(classes("a", "b")).metric("f1", logits, gold) == pytest.approx(2 / 3)
    assert task_for(classes("a", "b", positive_label="a")).metric("f1", logits, gold) == 0.8


def test_multi_label_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    logits, gold = random.normal(size=(50, 4)), random.random((50, 4)) < [0.5, 0.2, 0.1, 0]
    found = task_for(Schema("multi_label", list("abcd"))).metrics(logits, gold)
    assert found["accuracy"] == metrics.accuracy_score(gold, logits >= 0)
    for average in ("micro", "macro", "weighted"):
        expected = metrics.f1_score(gold, logits >= 0, average=average, zero_division=0)
        assert found[f"f1_{average}"] == pytest.approx(expected)


def test_each_label_gets_its_own_threshold():
    gold = np.array([[1, 1]] * 100 + [[0, 0]] * 100, bool)
    logits = logit([[0.22, 0.9]] * 100 + [[0.02, 0.78]] * 100)
    task = task_for(Schema("multi_label", ["a", "b"])).tuned(logits, gold)
    first, second = task.decision.thresholds
    assert 0.02 < first < 0.22 and 0.78 < second < 0.9
    assert [p["labels"] for p in task.predictions(logits, None)[99:101]] == [["a", "b"], []]


@pytest.mark.parametrize(("skill", "metric"), [(0, "f1_macro"), (1.5, "f1_micro"), (3, "f1_micro")])
def test_thresholds_do_not_flatter_the_rows_that_they_are_fitted_to(skill, metric):
    random = np.random.default_rng(0)
    gold = random.random((30 * 150, 12)) < 0.2 / np.sqrt(np.arange(1, 13))
    logits = skill * gold + random.normal(size=gold.shape)
    gaps = []
    for rows in np.split(np.arange(len(gold)), 30):
        task = task_for(Schema("multi_label", list("abcdefghijkl"))).tuned(logits[rows], gold[rows])
        own = task.metric(metric, logits[rows], gold[rows])
        gaps.append(own - task.metric(metric, logits, gold))
    assert np.mean(gaps) < 0.01


def test_a_temperature_changes_no_answer_of_several_labels():
    random = np.random.default_rng(0)
    gold = random.random((200, 3)) < 0.2
    logits, task = 2 * gold + random.normal(size=gold.shape), Schema("multi_label", list("abc"))
    sharp, soft = (task_for(task).tuned(own, gold) for own in (logits, logits / 3))
    assert soft.agreement(logits / 3, soft.adopted(logits, sharp)) == 1


def test_held_out_rows_with_no_label_leave_the_thresholds_at_a_half():
    task = task_for(Schema("multi_label", ["a"])).tuned(np.ones((4, 1)), np.zeros((4, 1), bool))
    assert task.decision.thresholds == [0.5]


def test_two_models_agree_by_their_own_thresholds():
    student, teacher = (
        task_for(Schema("multi_label", ["a"], decision=Decision(thresholds=[least])))
        for least in (0.5, 0.2)
    )
    ours, theirs = logit([[0.6], [0.4]]), logit([[0.3], [0.1]])  # Both say yes, then no.
    assert student.agreement(ours, theirs) == 0.5
    assert student.agreement(ours, student.adopted(theirs, teacher)) == 1


def test_regression_metrics_equal_scipys_and_keep_fractions():
    values, gold = np.array([0.1, 2.0, 2.0, 3.0]), np.array([0.4, 3.8, 1.0, 5.0], np.float32)
    task = task_for(Schema("regression"))
    assert task.metrics(values[:, None], gold) == pytest.approx(
        {
            "pearson": stats.pearsonr(values, gold).statistic,
            "spearman": stats.spearmanr(values, gold).statistic,
            "loss": (0.3**2 + 1.8**2 + 1 + 4) / 4,
        }
    )
    assert task.gold(gold) == [0.4, 3.8, 1.0, 5.0]
    assert task.metric("pearson", np.ones((4, 1)), gold) == 0


@pytest.mark.parametrize(("rare", "ratio"), [(1, 17.44), (50, 4.13), (5000, 1.04)])
def test_softened_weights_lift_a_class_only_while_it_has_few_rows(rare, ratio):
    gold = np.repeat([0, 1], [19 * rare, rare])
    weights = task_for(SST2).label_weights("softened", gold)
    assert weights[1] / weights[0] == pytest.approx(ratio, abs=0.01)
    assert weights[gold].mean() == pytest.approx(1)


def test_class_weights_are_balanced_or_named():
    task, gold = task_for(SST2), np.array([0, 0, 0, 1])
    assert task.label_weights("balanced", gold).tolist() == pytest.approx([2 / 3, 2])
    assert task.label_weights({"1": 3.0}, gold).tolist() == [1, 3]
    with pytest.raises(UserError, match="Did you mean positive"):
        task.label_weights({"postive": 3.0}, gold)


@pytest.mark.parametrize(
    ("model", "data", "order"),
    [
        (classes("CONTRADICTION", "NEUTRAL", "ENTAILMENT"), MNLI, [2, 1, 0]),
        (classes("POSITIVE", "NEGATIVE"), SST2, [1, 0]),
        (classes("LABEL_0", "LABEL_1"), SST2, [0, 1]),
        (SST2, classes("1", "0"), [1, 0]),
        (MNLI, classes("neutral"), [1]),
    ],
)
def test_labels_are_matched_by_name(model, data, order):
    assert match_labels(model, data) == order
    rows = Examples.of(["x"] * len(order), targets=np.arange(len(order)))
    assert relabel(rows, data, model).gold.tolist() == order


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (classes("LABEL_0", "LABEL_1", "LABEL_2"), MNLI),
        (classes("unacceptable", "acceptable", codes=["0", "1"]), SST2),
    ],
)
def test_labels_that_do_not_match_are_refused_with_both_lists(model, data):
    with pytest.raises(UserError) as refusal:
        match_labels(model, data)
    assert all(label in str(refusal.value) for label in [*model.labels, *data.labels])


def test_among_many_labels_the_unmatched_one_is_named():
    shared = [f"c{number}" for number in range(30)]
    with pytest.raises(UserError, match="it lacks other"):
        match_labels(classes(*shared, "last"), classes(*shared, "other"))


@pytest.mark.parametrize("classes", [2, 5])
def test_the_linear_baseline_of_few_rows_is_scikit_learns_on_the_sparse_features(classes):
    random = np.random.default_rng(0)
    rows = sparse.random(60, 400, 0.02, "csr", random_state=0)[np.r_[0:60, 0:5]]  # Five repeat.
    scored, targets = (
        sparse.random(9, 400, 0.02, "csr", random_state=1),
        random.integers(0, classes, 65),
    )
    task = task_for(Schema("classification", list("abcde")[:classes]))
    expected = LogisticRegression(C=10, max_iter=200).fit(rows, targets).predict_proba(scored)
    np.testing.assert_allclose(
        np.exp(task.linear_logits(rows, targets, scored)), expected, atol=1e-3
    )
