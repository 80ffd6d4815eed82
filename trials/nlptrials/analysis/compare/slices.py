"""Finds the slices of the rows whose score fell from one run to another."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from nlptrials.analysis.compare.scored import Run
from nlptrials.analysis.intervals import LEVEL, Units
from nlptrials.config.searcher import beats
from nlptrials.data.examples import Ints
from nlptrials.data.slices import Slice
from nlptrials.tasks.base import Scorer

FEWEST_UNITS = 10  # Fewer rows may all change by chance, and resampling would find no spread.


def slices_of(runs: Sequence[Run], columns: Sequence[str]) -> list[tuple[str, Slice]]:
    """Takes the columns from the first run that saved them, as an earlier release did not."""
    scored = [run.seeds[0] for run in runs]
    own = next((each for each in scored if each.rows.columns is not None), scored[0])
    slicer = own.task.slicer(own.rows)
    return [(name, each) for name in slicer.find(columns, "--by") for each in slicer.slices(name)]


def worse_slices(
    reference: Run,
    other: Run,
    slices: Sequence[tuple[str, Slice]],
    metric: str,
    groups: Ints | None,
) -> list[dict[str, Any]]:
    """Those that fell: those beyond noise first, then by the fall.

    The intervals are widened by the number of slices, so that all of them hold together.
    """
    tail = (1 - LEVEL) / 2 / len(slices)
    before, after = _mean_scorer(reference, metric), _mean_scorer(other, metric)
    fallen: list[dict[str, Any]] = []
    for column, own in slices:
        old, new = before(own.rows), after(own.rows)
        if not beats(metric, old, new):
            continue
        units = Units(len(own.rows), None if groups is None else groups[own.rows])
        ends, is_beyond_noise = None, False
        if len(units) >= FEWEST_UNITS:
            drawn = (own.rows[rows] for rows in units.resamples(len(units)))
            spread = np.std([after(rows) - before(rows) for rows in drawn])
            t = scipy.special.stdtrit(len(units) - 1, 1 - tail)
            half = float(t * spread * math.sqrt(len(units) / (len(units) - 1)))
            if math.isfinite(half):
                ends = [new - old - half, new - old + half]
                is_beyond_noise = abs(new - old) > half
        fallen.append(
            {
                "column": column,
                "value": own.value,
                "rows": len(own.rows),
                "reference": old,
                "score": new,
                "interval": ends,
                "verdict": "worse" if is_beyond_noise else "noise",
            }
        )
    fallen.sort(key=lambda at: (at["verdict"] != "worse", -abs(at["score"] - at["reference"])))
    return fallen


def _mean_scorer(run: Run, metric: str) -> Scorer:
    scorers = [seed.task.scorer(metric, seed.logits, seed.rows.gold) for seed in run.seeds]
    return lambda rows: statistics.fmean(scorer(rows) for scorer in scorers)
