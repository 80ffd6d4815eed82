"""95% intervals for a model's scores. docs/results.md says how often they hold."""

import math
from collections.abc import Collection, Iterator
from typing import Self

import numpy as np
import scipy

from nlptrials.data.examples import Examples, Ints
from nlptrials.tasks.base import Array, Scorer, Task

LEVEL = 0.95
RESAMPLES = 500  # They estimate a spread, which takes far fewer than a quantile does.
MOST_ROWS = 10_000  # In one resample. The spread of a larger set is scaled from it.
MOST_TRIED_ALONE = 500


class Units:
    """What is drawn whole: each group of rows, or else each text with its copies."""

    def __init__(self, rows: int, groups: Ints | None = None, copies: Ints | None = None) -> None:
        self.groups, self.copies = groups, copies
        groups = copies if groups is None else groups
        self.rows = np.arange(rows) if groups is None else np.argsort(groups, kind="stable")
        self.sizes = np.unique(self.rows if groups is None else groups, return_counts=True)[1]
        self.ends = self.sizes.cumsum()

    @classmethod
    def of(cls, rows: Examples) -> Self:
        return cls(len(rows), rows.groups, rows.copies)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def shows_spread(self) -> bool:
        """Every resample of one row or group is the same."""
        return len(self) > 1

    def rows_of(self, units: Ints) -> Ints:
        if len(self) == len(self.rows):
            return units
        sizes = self.sizes[units]
        places = np.repeat(self.ends[units] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        rows: Ints = self.rows[places]
        return rows

    def worth(self, support: Array) -> float:
        """How many independent trials a `Task.supports` comes to. A group counts as one row."""
        return float(np.maximum.reduceat(support[self.rows], self.ends - self.sizes).sum())

    def resamples(self, size: int) -> Iterator[Ints]:
        random = np.random.default_rng(0)
        return (self.rows_of(random.integers(len(self), size=size)) for _ in range(RESAMPLES))


def intervals(
    task: Task,
    logits: Array,
    targets: Array,
    units: Units | None = None,
    metrics: Collection[str] | None = None,
) -> dict[str, list[float]]:
    """For those metrics, or all the task's. One row or group gets none."""
    if units is None:
        units = Units(len(targets))
    if not units.shows_spread:
        return {}
    supports = task.supports(logits, targets)
    found = {
        name: interval(scorer, units, task.metric_range(name), supports.get(name))
        for name, scorer in task.scorers(logits, targets).items()
        if metrics is None or name in metrics
    }
    return {name: ends for name, ends in found.items() if np.isfinite(ends).all()}


def interval(
    scorer: Scorer, units: Units, limits: tuple[float, float], support: Array | None = None
) -> list[float]:
    """With copies, it also spans the interval of the rows with each text once.

    A few texts with many copies may all be right by luck, and resampling them then finds no spread.
    """
    low, high = _ends(scorer, units, limits, support)
    if units.copies is None:
        return [low, high]
    # The copies' labels may differ, and the first of each may be the odd one in a sorted file.
    shuffled = np.random.default_rng(0).permutation(len(units.rows))
    once = np.sort(shuffled[np.unique(units.copies[shuffled], return_index=True)[1]])
    own = Units(len(once), None if units.groups is None else units.groups[once])
    if not own.shows_spread:
        return [low, high]
    low_once, high_once = _ends(
        lambda rows: scorer(once[rows]), own, limits, None if support is None else support[once]
    )
    return [min(low, low_once), max(high, high_once)]


@np.errstate(all="ignore")
def _ends(
    scorer: Scorer, units: Units, limits: tuple[float, float], support: Array | None
) -> tuple[float, float]:
    """The bootstrap gives the score's spread, and the score's limits give the interval's shape.

    The bootstrap's own percentiles are too narrow near a limit, where few rows are wrong.
    """
    score, (least, most) = scorer(np.arange(len(units.rows))), limits
    size = min(len(units), max(MOST_ROWS * len(units) // len(units.rows), 100))
    draws = np.array([scorer(rows) for rows in units.resamples(size)])
    scale = math.sqrt(size / (len(units) - 1))
    t = float(scipy.special.stdtrit(len(units) - 1, (1 + LEVEL) / 2))
    if math.isfinite(most - least):
        share, variance = (
            (score - least) / (most - least),
            (draws.std() * scale / (most - least)) ** 2,
        )
        if 0 < share < 1 and variance > 1e-20:
            trials = share * (1 - share) / variance
        elif support is not None:
            trials = units.worth(support)
        else:
            trials = _telling_units(scorer, units, score)
        low, high = (least + end * (most - least) for end in _wilson(share, trials, t))
    elif draws.min() > least > -math.inf:
        factor = np.exp(t * np.log(draws - least).std() * scale)
        low, high = least + (score - least) / factor, least + (score - least) * factor
    else:
        low, high = max(score - t * draws.std() * scale, least), score + t * draws.std() * scale
    return float(min(low, score)), float(max(high, score))


def _wilson(share: float, trials: float, t: float) -> tuple[float, float]:
    """Wilson's interval, for a share of that many independent trials."""
    centre = share * trials + t**2 / 2
    half = t * math.sqrt(max(share * (1 - share), 0) * trials + t**2 / 4)
    return max((centre - half) / (trials + t**2), 0), min((centre + half) / (trials + t**2), 1)


def _telling_units(scorer: Scorer, units: Units, score: float) -> float:
    """How many units a score with no spread rests on, if the task does not say."""
    tried = np.random.default_rng(0).permutation(len(units))[:MOST_TRIED_ALONE, None]
    share = np.mean([scorer(units.rows_of(unit)) == score for unit in tried])
    return float(len(units) * (share or 1))
