"""Predictions for rows that a model did not train on, and the decision that is fitted to them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.decision import Decision
from nlptrials.data.examples import Examples, Folds, Ints
from nlptrials.tasks.base import Array, Prediction, Task
from nlptrials.tasks.confident import ConfidentTask, have_words
from nlptrials.tasks.outputs import in_row_order, rows_at_once


@dataclasses.dataclass(frozen=True)
class Scored:
    """Labelled rows with their final logits: calibrated already, and read by this task."""

    task: Task
    logits: Array  # One entry for each row.
    rows: Examples

    @classmethod
    def of(cls, task: Task, raw_logits: Array, rows: Examples) -> "Scored":
        """From the logits of a model whose temperature has not been folded in."""
        return Scored(task, task.decision.calibrate(raw_logits), rows)

    def metrics(self) -> dict[str, float]:
        return self.task.metrics(self.logits, self.rows.gold)

    def take(self, rows: Ints) -> "Scored":
        return Scored(self.task, self.logits[rows], self.rows.take(rows))

    def answers(self) -> Iterator[Prediction]:
        """Each row's prediction, with its gold answer."""
        size = rows_at_once(len(self.task.schema.labels))
        for numbers in np.split(np.arange(len(self.rows)), range(size, len(self.rows), size)):
            part = self.rows.take(numbers)
            predictions = self.task.predictions(self.logits[numbers], part)
            for gold, prediction in zip(self.task.gold(part.gold), predictions, strict=True):
                yield {"gold": gold, **prediction}


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """The validation rows, or the rows that folds scored, with their logits before calibration."""

    rows: Examples
    logits: Array
    fold: Ints | None = None  # [rows] The fold that scored each.

    @classmethod
    def of_folds(cls, rows: Examples, folds: Folds, logits: Sequence[Array]) -> Self:
        """`rows` are all the training rows, and `logits` each fold's, for those that it scores."""
        places = [folds.split(number)[1] for number in folds.numbers]
        scored = np.flatnonzero(folds.of_rows)
        return cls(rows.take(scored), in_row_order(places, logits), folds.of_scored_rows)

    def fit_decision(self, task: Task, settings: Hyperparameters) -> Decision:
        """The temperature, then any thresholds, then the least confidence and logit to accept."""
        decision, gold = Decision(), self.rows.gold
        if not len(self.rows):
            return Decision(target_precision=settings.target_precision)
        if not isinstance(task, ConfidentTask):
            return task.tuned(self.logits, gold).decision
        if settings.calibrate:
            # Weights raise each of several labels. A probe's head has a bias to take that back.
            shifts = task.takes_several_labels and settings.class_weights and settings.probe
            # Rows with no label would shift every answer to none, and fit no threshold to undo it.
            shows_share = gold.any() and not gold.all()
            decision = task.calibration(self.logits, gold, bool(shifts and shows_share))
        logits = decision.calibrate(self.logits)
        task = task.with_decision(decision).tuned(logits, gold)
        target = settings.target_precision
        if target is None:
            return task.decision
        worded = have_words(self.rows)
        rows = self.rows.where(worded)
        least = task.graded(logits, gold).take(worded).threshold(target, rows.groups, rows.copies)
        return dataclasses.replace(
            task.decision,
            target_precision=target,
            min_confidence=least,
            min_logit=None if least is None else task.fit_min_logit(logits),
        )

    def scored(self, task: Task, settings: Hyperparameters) -> Scored:
        """These rows as a model with the fitted decision answers them."""
        decided = task.with_decision(self.fit_decision(task, settings))
        return Scored.of(decided, self.logits, self.rows)
