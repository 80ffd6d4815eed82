"""Predicts each row with a probe that never saw it, its duplicates or its group."""

from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.analysis.intervals import Units, interval
from nlptrials.config.searcher import gain, smaller_is_better
from nlptrials.data.examples import Folds, Ints
from nlptrials.data.user_files.folds import by_class
from nlptrials.data.user_files.kinds import reader_of
from nlptrials.errors import UserError
from nlptrials.probe.cross_validation import cross_validate
from nlptrials.probe.model import Probe
from nlptrials.project.audit.rows import AuditRows
from nlptrials.recipe.resolve import PROBE_FOLDS
from nlptrials.tasks.base import Array

PARTS = 8
CURVE = (1, 2, 4)  # Of those parts. The curve ends with all of them.
FEWEST_UNITS = 2 * PARTS
WORTH_LABELLING = 0.01  # What doubling the rows has to gain. For a loss, as a share of it.


def check_enough(rows: AuditRows) -> None:
    if (count := len(np.unique(rows.units[~rows.in_test]))) < FEWEST_UNITS:
        raise UserError(
            f"audit needs {FEWEST_UNITS} rows that are neither duplicates, of one group nor test "
            f"rows, and there are {count}. Add rows, or check data.group and data.max_train_rows."
        )


class OutOfFold:
    """Out-of-fold logits. Test rows are predicted, but nothing is fitted or scored on them.

    The probe's own rows are the others, as they are in a run.
    """

    def __init__(self, probe: Probe, rows: AuditRows, metric: str, seed: int) -> None:
        self.metric = metric
        self.probe, self.fitted = probe, rows.fitted
        self.units = np.unique(rows.units[self.fitted], return_inverse=True)[1]
        self.examples = probe.train
        self.folds = Folds(PROBE_FOLDS, self._divided(PROBE_FOLDS, seed))
        self.parts = self._divided(PARTS, seed + 1)
        self.head = probe.fit()
        self.embeddings = probe.embed(rows.corpus.train)  # These and the logits are of all rows.
        self.logits = self.head.logits(self.embeddings)
        self.logits[self.fitted], self.trained_rows = self._out_of_fold(PARTS)
        self.task = probe.task.tuned(self.logits[self.fitted], self.examples.gold)

    def _divided(self, count: int, seed: int) -> Ints:
        classes = reader_of(self.probe.task.schema.kind).classes(self.examples.gold)
        return by_class(self.units, self.examples.text_hashes(), classes, count, seed)

    def _share(self, trained: Ints, parts: int) -> Ints:
        """Those of a fold's training rows that are in the first so many parts."""
        return trained[self.parts[trained] <= parts]

    def _sizes(self, parts: int) -> list[int]:
        """How many rows each fold then trains on."""
        splits = map(self.folds.split, self.folds.numbers)
        return [len(self._share(trained, parts)) for trained, _ in splits]

    def _out_of_fold(self, parts: int) -> tuple[Array, int]:
        """The logits from that many parts of each fold's training rows, and their mean number."""
        with console.progress("Fitting", self.folds.count, "folds") as progress:

            def fit(trained: Ints, scored: Ints) -> Array:
                progress.update()
                return self.probe.fold_logits(self._share(trained, parts), scored)

            logits = cross_validate(fit, self.examples, self.folds).logits
        return logits, round(float(np.mean(self._sizes(parts))))

    def learning_curve(self) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The score at each size, and whether the last doubling of the rows paid."""
        sizes = [parts for parts in CURVE if all(self._sizes(parts))]
        points = [*map(self._out_of_fold, sizes), (self.logits[self.fitted], self.trained_rows)]
        metric, gold = self.metric, self.examples.gold
        scorers = [self.task.tuned(own, gold).scorer(metric, own, gold) for own, _ in points]
        scores = [scorer(np.arange(len(gold))) for scorer in scorers]
        curve = [{"rows": rows, "score": s} for (_, rows), s in zip(points, scores, strict=True)]
        scale = scores[-1] if smaller_is_better(metric) else 1.0  # A loss has its own units.
        low, high = interval(
            lambda rows: gain(metric, scorers[-1](rows), scorers[-2](rows)),
            Units(len(gold), self.units),
            (-np.inf, np.inf),
        )
        verdict = "unclear"
        if high < WORTH_LABELLING * scale:
            verdict = "no"
        elif low > 0:
            verdict = "yes"
        gained = gain(metric, scores[-1], scores[-2])
        return curve, {"pays": verdict, "gain": gained, "interval": [low, high]}

    def constant_score(self) -> float:
        """The score of giving every row the same answer."""
        gold = self.examples.gold
        logits = np.tile(self.task.constant_logits(gold), (len(gold), 1))
        return self.task.tuned(logits, gold).metric(self.metric, logits, gold)
