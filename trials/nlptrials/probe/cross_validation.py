"""Scores each row with a model that was fitted on the other folds."""

from collections.abc import Callable

from nlptrials.data.examples import Examples, Folds, Ints
from nlptrials.tasks.held_out import HeldOut
from nlptrials.tasks.outputs import Array

# Given the numbers of the rows to fit on and of the rows to score, it returns the latter's logits.
Fit = Callable[[Ints, Ints], Array]


def cross_validate(fit: Fit, rows: Examples, folds: Folds) -> HeldOut:
    logits = [fit(*folds.split(number)) for number in folds.numbers]
    return HeldOut.of_folds(rows, folds, logits)
