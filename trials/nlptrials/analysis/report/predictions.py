"""What a model's predictions show: confusions, scores for each class, and its worst mistakes."""

import dataclasses
import heapq
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from nlptrials.analysis.report.charts import Chart, Series, chart, finite, linear, thin
from nlptrials.analysis.report.marks import Mark, Piece, pieces_of
from nlptrials.data.examples import texts_of
from nlptrials.io.tables.cells import as_text
from nlptrials.io.tables.tools.spans import Span
from nlptrials.tasks import Task

MISTAKES = 15
SHOWN_COLUMNS = 6
MATRIX_CLASSES = 16  # With more, the worst confusions take the matrix's place.
CONFUSIONS = 15
LISTED_CLASSES = 200
SCATTER_POINTS = 1500
MATRIX_LETTERS = 40  # Of all the names together. With more, its columns have numbers.

Row = dict[str, Any]  # A line of predictions.jsonl.
GoldAndGuess = tuple[set[Any], set[Any]]  # As `Task.label_sets` gives them.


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
    marked: Sequence[Sequence[Piece]] = ()

    @property
    def texts(self) -> Sequence[Sequence[Piece]]:
        return self.marked or [pieces_of(text) for text in texts_of(self.row)]

    @property
    def columns(self) -> list[tuple[str, str]]:
        """The first of the row's other cells that are filled in, such as its id."""
        cells = [(name, as_text(cell)) for name, cell in self.row.get("columns", {}).items()]
        return [(name, cell) for name, cell in cells if cell][:SHOWN_COLUMNS]


@dataclasses.dataclass(frozen=True)
class Matrix:
    names: Sequence[str]
    counts: Sequence[Sequence[int]]  # [true, predicted]

    @property
    def is_numbered(self) -> bool:
        return sum(map(len, self.names)) > MATRIX_LETTERS


@dataclasses.dataclass(frozen=True)
class Confusion:
    gold: str
    predicted: str
    rows: int
    share: float  # Of the rows of the true class.


@dataclasses.dataclass(frozen=True)
class Findings:
    mistakes: Sequence[Mistake]  # The worst.
    wrong: int  # How many rows those were chosen from.
    classes: Sequence[ClassScore] = ()
    matrix: Matrix | None = None
    scatter: Chart | None = None
    unit: str = "rows"  # What a class's count is of.
    confusions: Sequence[Confusion] = ()


def findings(rows: Sequence[Row], task: Task) -> Findings:
    if task.gives_value and isinstance(task.answer_of(rows[0]), int | float):
        return _of_values(rows, task)
    if task.marked_spans(rows[0]):
        return _of_spans(rows, task)
    wrong = [row for row in rows if not task.is_right(row)]
    mistakes = _worst(Mistake(r, task.answer_of(r), task.confidence(r) or 0) for r in wrong)
    labels, matrix, confusions = task.schema.labels, None, []
    classes = _class_scores(labels, map(task.label_sets, rows)) if labels else []
    if labels and not task.takes_several_labels:
        cells = Counter((row["gold"], str(task.answer_of(row))) for row in rows)
        if len(labels) <= MATRIX_CLASSES:
            matrix = Matrix(labels, [[cells[gold, guess] for guess in labels] for gold in labels])
        else:
            confusions = _confusions(cells, Counter(row["gold"] for row in rows))
    classes = _commonest(classes, LISTED_CLASSES)
    if len(classes) > MATRIX_CLASSES:  # The weakest come first, and those with no rows last.
        classes.sort(key=lambda score: (not score.rows, score.f1))
    return Findings(mistakes, len(wrong), classes, matrix, confusions=confusions)


def _of_values(rows: Sequence[Row], task: Task) -> Findings:
    values = [(row, task.answer_of(row)) for row in rows]
    worst = _worst(Mistake(row, value, abs(value - row["gold"])) for row, value in values)
    return Findings(worst, len(rows), scatter=_scatter((row["gold"], v) for row, v in values))


def _of_spans(rows: Sequence[Row], task: Task) -> Findings:
    pairs = [(set(gold), set(guess)) for gold, guess in filter(None, map(task.marked_spans, rows))]
    wrong = [(row, *pair) for row, pair in zip(rows, pairs, strict=True) if pair[0] != pair[1]]
    worst = heapq.nlargest(MISTAKES, wrong, key=lambda each: task.confidence(each[0]) or 0)
    mistakes = [_marked(row, gold, guess, task.confidence(row) or 0) for row, gold, guess in worst]
    labels = sorted({span.label for gold, guess in pairs for span in gold | guess})
    classes = _class_scores(labels, pairs)
    return Findings(mistakes, len(wrong), _commonest(classes, LISTED_CLASSES), unit="spans")


def _marked(row: Row, gold: set[Span], guess: set[Span], size: float) -> Mistake:
    """Only the spans that differ."""
    text, differing = row["text"], gold ^ guess
    missed, made_up = ([s.shown(text) for s in sorted(own & differing)] for own in (gold, guess))
    pieces = pieces_of(text, (Mark(span.start, span.end) for span in differing))
    return Mistake(row | {"gold": missed}, made_up, size, [pieces])


def _scatter(gold_and_value: Iterable[tuple[float, float]]) -> Chart:
    points = thin(finite(gold_and_value), SCATTER_POINTS)
    values = [value for point in points for value in point]
    ends = [(value, value) for value in (min(values, default=0), max(values, default=0))]
    series = [Series(ends, "baseline", "a perfect prediction"), Series([], "cloud", marks=points)]
    return chart("Predicted against true", linear("true value", values), "predicted", series)


def _worst(mistakes: Iterable[Mistake]) -> list[Mistake]:
    return heapq.nlargest(MISTAKES, mistakes, key=lambda mistake: mistake.size)


def _class_scores(labels: Sequence[str], pairs: Iterable[GoldAndGuess]) -> list[ClassScore]:
    label_of = operator.itemgetter(-1)
    rows, predicted, right = Counter[str](), Counter[str](), Counter[str]()
    for gold, guess in pairs:
        rows.update(map(label_of, gold))
        predicted.update(map(label_of, guess))
        right.update(map(label_of, gold & guess))
    scores = []
    for name in labels:
        precision, recall = right[name] / max(predicted[name], 1), right[name] / max(rows[name], 1)
        f1 = 2 * right[name] / max(rows[name] + predicted[name], 1)
        scores.append(ClassScore(name, rows[name], precision, recall, f1))
    return scores


def _commonest(classes: Sequence[ClassScore], most: int) -> list[ClassScore]:
    kept = set(heapq.nlargest(most, classes, key=lambda score: score.rows))
    return [score for score in classes if score in kept]


def _confusions(cells: Counter[tuple[str, str]], sizes: Counter[str]) -> list[Confusion]:
    wrong = (
        Confusion(gold, guess, rows, rows / sizes[gold])
        for (gold, guess), rows in cells.items()
        if gold != guess
    )
    return heapq.nlargest(CONFUSIONS, wrong, key=lambda each: (each.rows, each.share))
