"""CoNLL's scores. An entity is right only if its start, its end and its type all are."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlptrials.io.tables.tools.spans import Span
from nlptrials.tasks.outputs import Array

# Each score is the hits divided by this mix of the predicted spans and the gold ones.
_MIXES = {"f1": (0.5, 0.5), "precision": (1.0, 0.0), "recall": (0.0, 1.0)}


class Measure(NamedTuple):
    score: str
    label: str | None = None  # None for all the types together.


PLAIN = {"accuracy": Measure("recall")}  # Each word is a gold span.


def of_entities(types: Iterable[str]) -> dict[str, Measure]:
    each = {f"{score}_{name}": Measure(score, name) for name in types for score in _MIXES}
    return {score: Measure(score) for score in _MIXES} | each


@dataclasses.dataclass(frozen=True)
class Matches:
    predicted: Sequence[Sequence[Span]]  # For each row.
    gold: Sequence[Sequence[Span]]

    @cached_property
    def _spans(self) -> list[tuple[Array, Array]]:
        """The rows and the labels of the hits, of the predicted spans and of the gold ones."""
        hits = [set(one) & set(other) for one, other in zip(self.predicted, self.gold, strict=True)]
        return [
            (
                np.repeat(np.arange(len(rows)), list(map(len, rows))),
                np.array([span.label for spans in rows for span in spans], object),
            )
            for rows in (hits, self.predicted, self.gold)
        ]

    def counts(self, measure: Measure) -> tuple[Array, Array]:
        """Each row's hits, and the spans that they are a share of."""
        hits, predicted, gold = (
            np.bincount(
                rows if measure.label is None else rows[labels == measure.label],
                minlength=len(self.gold),
            )
            for rows, labels in self._spans
        )
        return hits, np.dot(_MIXES[measure.score], [predicted, gold])

    def scorer(self, measure: Measure) -> Callable[[Array], float]:
        """The score on any choice of the rows."""
        hits, totals = self.counts(measure)
        return lambda rows: float(hits[rows].sum() / (totals[rows].sum() or 1))
