"""What a model's predictions show: confusions, scores for each class, and its worst mistakes."""

import dataclasses
import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from nlptrials.analysis.report.charts import Chart, Series, chart, finite, linear, thin
from nlptrials.tasks import Task

MISTAKES = 15
MATRIX_CLASSES = 16
LISTED_CLASSES = 200
SCATTER_POINTS = 1500

Row = dict[str, Any]  # A line of predictions.jsonl.
GoldAndGuess = tuple[set[str], set[str]]  # One row's labels.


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
    classes: Sequence[ClassScore] = ()
    matrix: Matrix | None = None
    scatter: Chart | None = None


def findings(rows: Sequence[Row], task: Task) -> Findings:
    """Chooses by the predictions' fields, so that a plug-in's task gets the same sections."""
    if "value" in rows[0]:
        errors = (Mistake(row, row["value"], abs(row["value"] - row["gold"])) for row in rows)
        return Findings(_worst(errors), scatter=_scatter(rows))
    wrong = (row for row in rows if not task.is_right(row))
    mistakes = _worst(Mistake(r, task.answer_of(r), task.confidence(r) or 0) for r in wrong)
    labels, classes, matrix = task.schema.labels, [], None
    if "label" in rows[0]:
        classes = _class_scores(labels, (({row["gold"]}, {row["label"]}) for row in rows))
        matrix = _matrix(rows, classes)
    elif "labels" in rows[0]:
        classes = _class_scores(labels, ((set(row["gold"]), set(row["labels"])) for row in rows))
    return Findings(mistakes, _commonest(classes, LISTED_CLASSES), matrix)


def _scatter(rows: Sequence[Row]) -> Chart:
    points = thin(finite((row["gold"], row["value"]) for row in rows), SCATTER_POINTS)
    values = [value for point in points for value in point]
    ends = [(value, value) for value in (min(values, default=0), max(values, default=0))]
    series = [Series(ends, "baseline", "a perfect prediction"), Series([], "cloud", marks=points)]
    return chart("Predicted against true", linear("true value", values), "predicted", series)


def _worst(mistakes: Iterable[Mistake]) -> list[Mistake]:
    return heapq.nlargest(MISTAKES, mistakes, key=lambda mistake: mistake.size)


def _class_scores(labels: Sequence[str], pairs: Iterable[GoldAndGuess]) -> list[ClassScore]:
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


def _matrix(rows: Sequence[Row], classes: Sequence[ClassScore]) -> Matrix:
    names = [score.name for score in _commonest(classes, MATRIX_CLASSES)]
    index, others = {name: i for i, name in enumerate(names)}, len(classes) - len(names)
    pooled = len(names)
    cells = Counter((index.get(r["gold"], pooled), index.get(r["label"], pooled)) for r in rows)
    size = range(pooled + bool(others))
    return Matrix(names, [[cells[gold, guess] for guess in size] for gold in size], others)
