"""Intervals, against textbook ones and against a known truth."""

import numpy as np
import pytest
from scipy import stats

from nlptrials.analysis.intervals import Units, interval, intervals
from nlptrials.data.examples import Examples, Schema
from nlptrials.io.tables.tools.spans import Span
from nlptrials.tasks import Classification, task_for
from nlptrials.tasks.outputs import ragged
from nlptrials.tasks.token_classification.tags import Tagged

BINARY = task_for(Schema("classification", ["no", "yes"]))


def accuracy_interval(right, groups=None):
    return interval(lambda rows: right[rows].mean(), Units(len(right), groups), (0, 1))


@pytest.mark.parametrize(
    ("right", "rows"), [(69, 72), (72, 72), (0, 40), (794, 872), (27000, 30000)]
)
def test_an_accuracy_gets_wilsons_interval(right, rows):
    low, high = stats.binomtest(right, rows).proportion_ci(method="wilson")
    found = accuracy_interval(np.arange(rows) < right)
    assert found == pytest.approx([low, high], abs=0.08 * (high - low))


def test_copies_within_a_group_add_no_certainty():
    right = np.arange(60) < 45
    copies, groups = np.tile(right, 9), np.tile(np.arange(60) * 2, 9)
    assert accuracy_interval(copies, groups) == pytest.approx(accuracy_interval(right))
    assert np.ptp(accuracy_interval(copies)) < np.ptp(accuracy_interval(right)) / 2.5


@pytest.mark.parametrize("metric", ["accuracy", "f1", "loss"])
def test_many_copies_of_the_texts_that_are_right_add_no_certainty(metric):
    targets = np.arange(40) % 2
    logits = 4 * np.eye(2)[np.where(np.arange(40) < 36, targets, 1 - targets)]

    def worse_end(copies):
        rows = np.repeat(np.arange(40), [copies] * 10 + [1] * 30)
        units = Units.of(Examples.of([f"a{row}" for row in rows]))
        low, high = intervals(BINARY, logits[rows], targets[rows], units)[metric]
        return high if metric == "loss" else low

    assert worse_end(50) == pytest.approx(worse_end(1))


def test_an_interval_with_copies_holds_the_score_of_the_rows_and_of_the_texts():
    rows = np.repeat(np.arange(200), [1] * 199 + [200])
    right = rows < 199
    low, high = interval(lambda at: right[at].mean(), Units(len(rows), copies=rows), (0, 1))
    assert low < 0.5 and high > 0.995


@pytest.mark.parametrize("place", [0, 19])
def test_stray_labels_that_are_sorted_first_or_last_do_not_stand_for_their_texts(place):
    rows = np.arange(1200)
    right = (rows % 20 != place) | (rows >= 600)
    # Half the texts would be wrong if they did. A draw of one row from each takes only a few.
    assert interval(lambda at: right[at].mean(), Units(1200, copies=rows // 20), (0, 1))[0] > 0.8


def test_one_text_in_several_groups_gets_the_interval_of_the_groups():
    right, groups = np.arange(40) < 30, np.arange(40) // 2
    units = Units(40, groups, copies=np.zeros(40, int))
    assert interval(lambda at: right[at].mean(), units, (0, 1)) == accuracy_interval(right, groups)


def test_a_perfect_f1_rests_on_its_positives_alone():
    targets = (np.arange(400) < 12).astype(int)
    found = intervals(BINARY, np.eye(2)[targets], targets)
    assert found["accuracy"][0] > 0.98 and found["f1"][0] < 0.8 and found["f1"][1] == 1


@pytest.mark.parametrize(("entities", "in_a_row"), [(66, 1), (20, 2)])
def test_a_recall_of_zero_rests_on_the_gold_entities(entities, in_a_row):
    task = task_for(Schema("token_classification", ["O", "B-X", "I-X"], options={"scheme": "IOB2"}))
    spans = (Span(0, 1, "X"), Span(2, 3, "X"))[:in_a_row]
    golds = [Tagged("a b", spans if row < entities / in_a_row else ()) for row in range(1200)]
    nothing = ragged([np.array([[0, 1, 9, 0, 0], [2, 3, 9, 0, 0]], np.float32)] * 1200)
    found = intervals(task, nothing, np.array(golds, object))
    expected = stats.binomtest(0, entities).proportion_ci(method="wilson")
    assert found["recall_X"] == pytest.approx(expected, abs=0.001)
    assert found["precision_X"] == pytest.approx([0, 1])  # Nothing was predicted.


def test_an_f1_of_zero_rests_on_its_positives_and_on_their_groups():
    targets = (np.arange(400) < 12).astype(int)
    never = np.eye(2)[np.zeros(400, int)]
    by_row = intervals(BINARY, never, targets)["f1"][1]
    groups = Units(400, np.arange(400) // 4)
    assert 0.24 < by_row < intervals(BINARY, never, targets, groups)["f1"][1]


def test_a_correlation_gets_about_fishers_interval():
    random = np.random.default_rng(0)
    targets = random.normal(size=400)
    values = targets + random.normal(size=400)
    found = intervals(task_for(Schema("regression")), values[:, None], targets)["pearson"]
    assert found == pytest.approx(stats.pearsonr(values, targets).confidence_interval(), abs=0.01)


def test_one_row_or_one_group_gets_no_interval():
    assert intervals(BINARY, np.eye(2)[:1], np.array([0])) == {}
    assert intervals(BINARY, np.eye(2), np.array([0, 0]), Units(2, np.array([3, 3]))) == {}


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_a_scorer_gives_the_metric_of_the_rows_that_are_drawn(kind):
    random, task = np.random.default_rng(0), task_for(Schema(kind, list("ab")))
    logits, rows = random.normal(size=(50, 2)), random.integers(50, size=50)
    targets = random.random((50, 2)) < 0.4 if kind == "multi_label" else random.integers(2, size=50)
    found = {name: scorer(rows) for name, scorer in task.scorers(logits, targets).items()}
    assert found == pytest.approx(task.metrics(logits[rows], targets[rows]))


def test_a_plug_ins_own_metric_gets_an_interval():
    class Margin(Classification):
        name, metric_names = "margin", ("margin",)

        def metric(self, name, logits, targets):
            return float(logits[:, 0].mean())

    logits = np.random.default_rng(0).normal(-3, 1, (200, 2))
    found = intervals(Margin(Schema("margin", list("ab"))), logits, np.zeros(200, int))["margin"]
    expected = stats.ttest_1samp(logits[:, 0], 0).confidence_interval()
    assert found == pytest.approx(expected, abs=0.02)
