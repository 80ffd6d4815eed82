"""F1 and MCC from counts. The tests hold them to scikit-learn.

Its own functions check their input for a millisecond a call, and a bootstrap makes many thousands.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nlptrials.tasks.base import Array


@dataclasses.dataclass(frozen=True)
class Counts:
    """Each is [labels]."""

    hits: Array
    predicted: Array
    actual: Array

    def f1(self) -> Array:
        scores: Array = 2 * self.hits / np.maximum(self.predicted + self.actual, 1)
        return scores

    def average_f1(self, average: str) -> float:
        if average == "micro":
            return float(2 * self.hits.sum() / max(self.predicted.sum() + self.actual.sum(), 1))
        weights = self.actual if average == "weighted" else np.ones(len(self.actual))
        return float(self.f1() @ weights / max(weights.sum(), 1))

    def mcc(self) -> float:
        """For rows that have one label each."""
        predicted, actual = self.predicted.astype(float), self.actual.astype(float)
        rows = actual.sum()
        spread = (rows**2 - predicted @ predicted) * (rows**2 - actual @ actual)
        return float((self.hits.sum() * rows - predicted @ actual) / spread**0.5) if spread else 0.0


def macro_support(actual: Array, holds: Callable[[int], Array]) -> Array:
    """A mean over labels rests on the rarest. `holds` says which rows have a label."""
    present = np.flatnonzero(actual)
    rarest = int(present[actual[present].argmin()]) if len(present) else 0
    return holds(rarest) * len(present)


def set_errors(pairs: Iterable[tuple[set[Any], set[Any]]]) -> tuple[Array, Array]:
    """`Task.row_errors` for gold and predicted sets. Their ratio is what micro F1 lacks of 1."""
    counts = np.array([(len(one ^ other), len(one) + len(other)) for one, other in pairs], float)
    return counts[:, 0], counts[:, 1]
