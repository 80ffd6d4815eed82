"""Scores slices of the rows, and looks for those on which a model is worse than chance explains."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy

from nlptrials.analysis.intervals import Units, intervals
from nlptrials.config.searcher import gain
from nlptrials.data.slices import LENGTH, OTHER, Slice, Slicer
from nlptrials.io.tables.cells import fold_name
from nlptrials.io.tables.own_sheets import added_columns
from nlptrials.tasks.base import Array
from nlptrials.tasks.held_out import Scored

Figures = dict[str, Any]

FALSE_ALARMS = 0.05  # The share of searches that name a slice, where none is truly worse.
SHUFFLES = 1000
SHUFFLED_AT_ONCE = 2_000_000  # Rows times shuffles.
FEWEST_ROWS = 20  # In a slice that is looked at, and outside it.
MOST_NAMED = 10


def score_slices(scored: Scored, columns: Iterable[str]) -> dict[str, list[Figures]]:
    """For each column, its slices, the worst first."""
    slicer, found = scored.task.slicer(scored.rows), {}
    metric = scored.task.slice_metric
    for column in slicer.find(columns):
        figures = [_figures(scored, each) for each in slicer.slices(column)]
        figures.sort(key=lambda each: (_merit(each["metrics"], metric), -each["rows"]))
        found[column] = figures
    return found


def _merit(scores: dict[str, float], metric: str) -> float:
    return gain(metric, scores[metric], 0.0) if metric in scores else math.inf


def _figures(scored: Scored, own: Slice) -> Figures:
    part = scored.take(own.rows)
    metrics = _defined_metrics(part)
    ends = intervals(part.task, part.logits, part.rows.gold, Units.of(part.rows), metrics)
    return {"value": own.value, "rows": len(own.rows), "metrics": metrics, "intervals": ends}


def _defined_metrics(part: Scored) -> dict[str, float]:
    """A user's metric, such as an AUC, may be undefined on a slice of one class."""
    scores, rows = {}, np.arange(len(part.rows))
    for name, scorer in part.task.scorers(part.logits, part.rows.gold).items():
        with contextlib.suppress(ValueError, ArithmeticError):
            scores[name] = scorer(rows)
    return {name: score for name, score in scores.items() if math.isfinite(score)}


def weak_slices(scored: Scored) -> Figures:
    """Looks at every other column of the file, and at length.

    The rows' errors are shuffled, and the worst slice of each shuffle shows what so many looks
    find by chance. A slice is named only if it is worse than nearly all of those.
    """
    size = len(scored.rows)
    slicer = scored.task.slicer(scored.rows)
    looks = [
        (column, each)
        for column in _columns_to_search(slicer, scored.task.schema.columns.get("group"))
        for each in slicer.slices(column)
        if FEWEST_ROWS <= len(each.rows) <= size - FEWEST_ROWS and each.value != OTHER
    ]
    found = []
    if looks:
        excess, by_chance = _excess_errors(scored, [each for _, each in looks])
        worst_first = np.argsort(-excess, kind="stable")[:MOST_NAMED]
        for column, own in (looks[at] for at in worst_first if excess[at] > by_chance):
            others = _defined_metrics(scored.take(np.setdiff1d(np.arange(size), own.rows)))
            found.append({"column": column, **_figures(scored, own), "other_rows": others})
    return {
        "metric": scored.task.slice_metric,
        "columns": list(dict.fromkeys(column for column, _ in looks)),
        "looks": len(looks),
        "found": found,
    }


def _columns_to_search(slicer: Slicer, group: Any) -> list[str]:
    """A group is one draw, so its own column says nothing. Nor do those that our sheets add."""
    passed_over = {fold_name(name) for name in (str(group), *added_columns(slicer.other_columns))}
    own = [name for name in slicer.other_columns if fold_name(name) not in passed_over]
    return list(dict.fromkeys([*own, LENGTH]))


def _excess_errors(scored: Scored, slices: Sequence[Slice]) -> tuple[Array, float]:
    """How much more each slice errs than the other rows, and the most that chance explains."""
    errors, totals = scored.task.row_errors(scored.answers())
    size, rows = len(errors), np.concatenate([each.rows for each in slices])
    owners = np.repeat(np.arange(len(slices)), [len(each.rows) for each in slices])
    members = scipy.sparse.csr_array((np.ones(len(rows)), (owners, rows)), (len(slices), size))

    def excess(orders: Array) -> Array:
        """From [rows, shuffles] to [slices, shuffles]: the log of a likelihood ratio."""
        inside = members @ errors[orders], members @ totals[orders]
        outside = errors.sum() - inside[0], totals.sum() - inside[1]
        ratio = _fit(*inside) + _fit(*outside) - _fit(errors.sum(), totals.sum())
        return np.where(inside[0] * outside[1] > outside[0] * inside[1], ratio, 0)

    random, at_once = np.random.default_rng(0), max(SHUFFLED_AT_ONCE // size, 1)
    worst = []
    for first in range(0, SHUFFLES, at_once):
        orders = [random.permutation(size) for _ in range(min(at_once, SHUFFLES - first))]
        worst.append(excess(np.stack(orders, 1)).max(0))
    by_chance = np.quantile(np.concatenate(worst), 1 - FALSE_ALARMS, method="higher")
    alike = _design_effect(errors, totals, Units.of(scored.rows))
    return excess(np.arange(size)[:, None])[:, 0], float(by_chance * alike + 1e-9)


def _fit(errors: Any, totals: Any) -> Any:
    """The binomial log-likelihood of so many errors, at their own rate."""
    xlogy, right = scipy.special.xlogy, np.maximum(totals - errors, 0)
    errors, totals = np.maximum(errors, 0), np.maximum(totals, 0)  # Sums are rounded.
    return xlogy(errors, errors) + xlogy(right, right) - xlogy(totals, totals)


def _design_effect(errors: Array, totals: Array, units: Units) -> float:
    """How many times the variance grows, as the rows of a group are wrong together.

    With no errors there is no slice to name, so unlike a threshold's test it needs no caution.
    """
    if not errors.any():
        return 1.0
    residuals = errors - totals * errors.sum() / totals.sum()
    of_units = np.add.reduceat(residuals[units.rows], units.ends - units.sizes)
    return max(float(np.square(of_units).sum() / (np.square(residuals).sum() or 1)), 1.0)
