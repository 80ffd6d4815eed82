"""What a model's predictions show: confusions, scores for each class, and its worst mistakes."""

import dataclasses
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nlptrials.analysis.report.charts import Chart, Series, finite, linear, thin
from nlptrials.tasks.question_answering.scores import answer_scores

MISTAKES = 15
MATRIX_CLASSES = 16
LISTED_CLASSES = 200
SCATTER_POINTS = 1500

Row = Mapping[str, Any]  # A line of predictions.jsonl.
Confidence = Callable[[Any], float | None]


@dataclasses.dataclass(frozen=True)
class ClassScore:
    name: str
    rows: int
    precision: float
    recall: float
    f1: float


@dataclasses.dataclass(frozen=True)
class Mistake:
    row: Row
    predicted: Any
    size: float  # The model's confidence, or how far a value is off.


@dataclasses.dataclass(frozen=True)
class Matrix:
    names: Sequence[str]
    counts: Sequence[Sequence[int]]  # [true, predicted]
    others: int  # Classes pooled into a last row and column.


@dataclasses.dataclass(frozen=True)
class Findings:
    mistakes: Sequence[Mistake]
    measure: str  # What `Mistake.size` is.
    classes: Sequence[ClassScore] = ()
    matrix: Matrix | None = None
    scatter: Chart | None = None


def findings(rows: Sequence[Row], labels: Sequence[str], confidence: Confidence) -> Findings | None:
    """Choose by the field that the predictions have, so that any task with that field is shown."""
    studies = {"label": _one_label, "labels": _many_labels, "value": _values, "answer": _answers}
    for field, study in studies.items():
        if rows and field in rows[0]:
            return study(rows, labels, confidence)
    return None


def _one_label(rows: Sequence[Row], labels: Sequence[str], confidence: Confidence) -> Findings:
    classes = _class_scores(labels, (({row["gold"]}, {row["label"]}) for row in rows))
    wrong = (row for row in rows if row["label"] != row["gold"])
    mistakes = _worst(Mistake(row, row["label"], confidence(row) or 0) for row in wrong)
    matrix = _matrix(rows, [score.name for score in _commonest(classes, MATRIX_CLASSES)], labels)
    return Findings(mistakes, "confidence", _commonest(classes, LISTED_CLASSES), matrix)


def _many_labels(rows: Sequence[Row], labels: Sequence[str], confidence: Confidence) -> Findings:
    classes = _class_scores(labels, ((set(row["gold"]), set(row["labels"])) for row in rows))
    wrong = (row for row in rows if set(row["labels"]) != set(row["gold"]))
    mistakes = _worst(Mistake(row, row["labels"], confidence(row) or 0) for row in wrong)
    return Findings(mistakes, "confidence", _commonest(classes, LISTED_CLASSES))


def _values(rows: Sequence[Row], labels: Sequence[str], confidence: Confidence) -> Findings:
    errors = (Mistake(row, row["value"], abs(row["value"] - row["gold"])) for row in rows)
    points = thin(finite((row["gold"], row["value"]) for row in rows), SCATTER_POINTS)
    values = [value for point in points for value in point]
    ends = [(value, value) for value in (min(values, default=0), max(values, default=0))]
    scatter = Chart(
        "Predicted against true",
        linear("true value", values),
        linear("predicted", values),
        [Series(ends, "baseline", "a perfect prediction"), Series([], "cloud", marks=points)],
    )
    return Findings(_worst(errors), "error", scatter=scatter)


def _answers(rows: Sequence[Row], labels: Sequence[str], confidence: Confidence) -> Findings:
    wrong = (row for row in rows if not answer_scores(row["answer"], row["gold"], True)[0])
    mistakes = (Mistake(row, row["answer"] or [], confidence(row) or 0) for row in wrong)
    return Findings(_worst(mistakes), "confidence")


def _worst(mistakes: Iterable[Mistake]) -> list[Mistake]:
    return heapq.nlargest(MISTAKES, mistakes, key=lambda mistake: mistake.size)


def _class_scores(
    labels: Sequence[str], pairs: Iterable[tuple[set[str], set[str]]]
) -> list[ClassScore]:
    rows, predicted, right = Counter[str](), Counter[str](), Counter[str]()
    for gold, guess in pairs:
        rows.update(gold)
        predicted.update(guess)
        right.update(gold & guess)
    scores = []
    for name in labels:
        precision, recall = right[name] / max(predicted[name], 1), right[name] / max(rows[name], 1)
        f1 = 2 * right[name] / max(rows[name] + predicted[name], 1)
        scores.append(ClassScore(name, rows[name], precision, recall, f1))
    return scores


def _commonest(classes: Sequence[ClassScore], most: int) -> list[ClassScore]:
    kept = set(heapq.nlargest(most, classes, key=lambda score: score.rows))
    return [score for score in classes if score in kept]


def _matrix(rows: Sequence[Row], names: Sequence[str], labels: Sequence[str]) -> Matrix:
    index, others = {name: i for i, name in enumerate(names)}, len(labels) - len(names)
    pooled = len(names)
    cells = Counter((index.get(r["gold"], pooled), index.get(r["label"], pooled)) for r in rows)
    size = range(pooled + bool(others))
    return Matrix(names, [[cells[gold, guess] for guess in size] for gold in size], others)
