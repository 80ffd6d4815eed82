"""Finds the classes whose F1 fell from one run to another."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nlptrials.analysis.compare.scored import Run
from nlptrials.analysis.intervals import LEVEL, RESAMPLES, Units
from nlptrials.data.examples import Schema
from nlptrials.data.labels import find_label
from nlptrials.tasks.base import Array
from nlptrials.tasks.counts import Counts


class Tally:
    """A run's hits, predicted labels and gold labels, summed over its seeds."""

    def __init__(self, run: Run, numbers: dict[str, int], spelling: Schema) -> None:
        """`numbers` gains the labels that it lacks, as `spelling` spells them."""
        self.seeds = len(run.seeds)
        found: tuple[list[tuple[int, str]], ...] = ([], [], [])
        for seed in run.seeds:
            for row, answer in enumerate(seed.answers()):
                gold, predicted = seed.task.label_sets(answer)
                for entries, own in zip(found, (gold & predicted, predicted, gold), strict=True):
                    entries += [(row, placed[-1]) for placed in own]
        number_of = {
            label: numbers.setdefault(_spelled(label, spelling), len(numbers))
            for label in sorted({label for entries in found for _, label in entries})
        }
        self.entries = [
            np.array([(row, number_of[label]) for row, label in entries], int).reshape(-1, 2).T
            for entries in found
        ]

    def counts(self, times_drawn: Array, labels: int) -> Counts:
        return Counts(*(np.bincount(at, times_drawn[rows], labels) for rows, at in self.entries))


def worse_classes(
    reference: Run, others: Iterable[Run], units: Units
) -> list[list[dict[str, Any]]]:
    """For each of the others, the classes that fell: those beyond noise first, then by the fall."""
    numbers: dict[str, int] = {}
    schema, rows = reference.seeds[0].task.schema, len(units.rows)
    before, *tallies = (Tally(run, numbers, schema) for run in (reference, *others))
    labels, found = list(numbers), []
    old = before.counts(np.ones(rows), len(labels))
    for after in tallies:
        changes = np.empty((RESAMPLES, len(labels)))
        for index, drawn in enumerate(units.resamples(len(units))):
            times = np.bincount(drawn, minlength=rows)
            one, other = (tally.counts(times, len(labels)).f1() for tally in (before, after))
            changes[index] = other - one
        low, high = np.quantile(changes, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
        old_f1, new_f1 = old.f1(), after.counts(np.ones(rows), len(labels)).f1()
        fallen = [
            {
                "label": labels[at],
                "support": round(old.actual[at] / before.seeds),
                "reference_f1": float(old_f1[at]),
                "f1": float(new_f1[at]),
                "interval": [float(low[at]), float(high[at])],
                "verdict": "worse" if high[at] < 0 and units.shows_spread else "noise",
            }
            for at in np.lexsort((new_f1 - old_f1, high >= 0))
            if new_f1[at] < old_f1[at]
        ]
        found.append(fallen)
    return found


def _spelled(label: str, schema: Schema) -> str:
    index = find_label(schema, label)
    return label if index is None else schema.labels[index]
